//! The HTTP server. This is the only module that knows axum.

mod connections;
mod routes;

mod acceptor;
mod access;
mod exchange;
mod intake;

mod activity;
mod lifecycle;
mod metrics;
mod model_metrics;
mod origins;
mod pages;
mod playground;
mod probe;
mod response;

#[cfg(test)]
mod tests;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use acceptor::listen;
pub use access::{Access, Keys};
use lifecycle::{Lifecycle, Phase};
use metrics::Metrics;
pub use origins::Origins;
use pages::Listing;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::api::{ApiError, Result};
use crate::host::{Changes, Host};

/// How long interrupted requests get to send their errors before the server exits.
const INTERRUPT_GRACE: Duration = Duration::from_secs(1);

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
    host: OnceLock<Arc<Host>>,
    /// The runtime that parses, tokenises and serialises, so that this work never stalls the I/O threads.
    handlers: Handle,
    limits: Limits,
    pub access: Access,
    origins: Origins,
    reloads: mpsc::Sender<ReloadRequest>,
    lifecycle: Lifecycle,
    metrics: Metrics,
    /// The replies of `/v1/models` and `/info`.
    model_list: Listing,
    info: Listing,
    /// Whether a connection is waiting for a slot. While one is, responses turn keep-alive off.
    crowded: AtomicBool,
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

    fn host(&self) -> Result<&Arc<Host>> {
        self.lifecycle.check_serving()?;
        self.host.get().ok_or_else(|| ApiError::new(503, Some("model_loading"), "the model is still loading"))
    }

    /// Serves until `stop` resolves and open requests have drained, or until `model` fails. If `stop` resolves a second
    /// time, draining is cut short.
    pub async fn run<E: From<std::io::Error>>(
        self: &Arc<Self>,
        listener: TcpListener,
        model: impl Future<Output = E>,
        mut stop: impl AsyncFnMut(),
    ) -> std::result::Result<(), E> {
        let router = routes::router(self);
        let waiting = acceptor::start(listener, Arc::clone(self), router.clone())?;
        let connections = tokio::spawn(connections::serve(waiting, Arc::clone(self), router));
        let drained = async {
            stop().await;
            let deadline = Instant::now() + self.limits.drain_timeout;
            tracing::info!("stopping; open requests have {} s to finish", self.limits.drain_timeout.as_secs());
            tokio::select! {
                _ = timeout_at(deadline, self.lifecycle.drain()) => deadline,
                () = stop() => Instant::now(),
            }
        };
        let (result, phase, deadline) = tokio::select! {
            error = model => (Err(error), Phase::Failed, Instant::now()),
            deadline = drained => (Ok(()), Phase::Stopped, deadline),
        };
        self.lifecycle.enter(phase);
        // The end of a reply may still be on its way to a slow reader.
        let _ = timeout_at(deadline.max(Instant::now() + INTERRUPT_GRACE), connections).await;
        result
    }
}
