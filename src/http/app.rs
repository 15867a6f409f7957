//! The state that all of the server's connections share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::access::Access;
use super::lifecycle::Lifecycle;
use super::metrics::Metrics;
use super::origins::Origins;
use super::pages::Listing;
use crate::api::{ApiError, Result};
use crate::host::{Changes, Host};

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub client_timeout: Duration,
    pub queue_timeout: Duration,
    pub drain_timeout: Duration,
}

/// Asks for a reload, and is told what that changed.
pub type ReloadRequest = oneshot::Sender<Arc<Changes>>;

/// The server's shared state. `host` is empty until the model has loaded, so that probes are answered from the start.
pub struct App {
    pub(super) host: OnceLock<Arc<Host>>,
    /// The runtime that parses, tokenises and serialises, so that this work never stalls the I/O threads.
    pub(super) handlers: Handle,
    pub(super) limits: Limits,
    pub access: Access,
    pub(super) origins: Origins,
    pub(super) reloads: mpsc::Sender<ReloadRequest>,
    pub(super) lifecycle: Lifecycle,
    pub(super) metrics: Metrics,
    /// The replies of `/v1/models` and `/info`.
    pub(super) model_list: Listing,
    pub(super) info: Listing,
    /// Whether a connection is waiting for a slot. While one is, responses turn keep-alive off.
    pub(super) crowded: AtomicBool,
}

impl App {
    pub fn new(
        limits: Limits,
        access: Access,
        origins: Origins,
        handlers: Handle,
        reloads: mpsc::Sender<ReloadRequest>,
    ) -> Arc<Self> {
        let (host, lifecycle, metrics, model_list, info, crowded) = Default::default();
        Arc::new(Self {
            host,
            handlers,
            limits,
            access,
            origins,
            reloads,
            lifecycle,
            metrics,
            model_list,
            info,
            crowded,
        })
    }

    pub fn set_ready(&self, host: Arc<Host>) {
        self.metrics.add_host(self.host.get_or_init(|| host));
    }

    pub fn count_reload(&self, succeeded: bool) {
        self.metrics.count_reload(succeeded);
    }

    pub(super) fn host(&self) -> Result<&Arc<Host>> {
        self.lifecycle.check_serving()?;
        self.host.get().ok_or_else(|| ApiError::new(503, Some("model_loading"), "the model is still loading"))
    }
}
