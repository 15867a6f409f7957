//! The HTTP server. This is the only module that knows axum.

mod connections;
mod routes;

mod acceptor;
mod access;
mod exchange;
mod intake;
mod stream;

mod activity;
mod lifecycle;
mod metrics;
mod playground;
mod probe;
mod response;

#[cfg(test)]
mod tests;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use acceptor::listen;
pub use access::Access;
use lifecycle::{Lifecycle, Phase};
use metrics::Metrics;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use crate::api::models::Catalogue;
use crate::api::{ApiError, Result};
use crate::config::{EngineSettings, HttpSettings};
use crate::memory::Demand;
use crate::service::Service;

/// How long the errors of interrupted requests get to reach their clients.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Ready {
    pub service: Arc<Service>,
    pub catalogue: Catalogue,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub client_timeout: Duration,
    pub queue_timeout: Duration,
    pub drain_timeout: Duration,
}

impl Limits {
    pub fn new(http: &HttpSettings, engine: &EngineSettings) -> Self {
        Self {
            connections: Demand::max_connections(engine.max_queue, engine.max_batch),
            client_timeout: Duration::from_secs(http.client_timeout),
            queue_timeout: Duration::from_secs(http.queue_timeout),
            drain_timeout: Duration::from_secs(http.drain_timeout),
        }
    }
}

/// The server listens before the model is loaded, so that probes get an answer from the start.
pub struct App {
    ready: OnceLock<Arc<Ready>>,
    /// Parses, tokenises and serialises, so that the threads that move bytes never wait for that.
    handlers: Handle,
    limits: Limits,
    access: Access,
    lifecycle: Lifecycle,
    metrics: Metrics,
    /// A connection is waiting for a place, so others should not be kept alive.
    crowded: AtomicBool,
}

impl App {
    pub fn new(limits: Limits, access: Access, handlers: Handle) -> Arc<Self> {
        let (ready, lifecycle, metrics, crowded) = Default::default();
        Arc::new(Self { ready, handlers, limits, access, lifecycle, metrics, crowded })
    }

    pub fn set_ready(&self, ready: Ready) {
        self.metrics.add_service(&self.ready.get_or_init(|| Arc::new(ready)).service);
    }

    fn ready(&self) -> Result<&Arc<Ready>> {
        self.lifecycle.check_serving()?;
        self.ready.get().ok_or_else(|| ApiError::new(503, Some("model_loading"), "the model is still loading"))
    }

    /// Serves until `stop` is answered and open requests have drained, or until `model` fails. A second answer from
    /// `stop` cuts the draining short.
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
        // What is left of a reply may still be on its way to a slow reader.
        let _ = timeout_at(deadline.max(Instant::now() + FAREWELL), connections).await;
        result
    }
}
