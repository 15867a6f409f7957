//! Serves until it is told to stop, and then drains.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::app::App;
use super::lifecycle::Phase;
use super::listeners::Listeners;
use super::{acceptor, connections, routes};

/// How long interrupted requests get to send their errors before the server exits.
const INTERRUPT_GRACE: Duration = Duration::from_secs(1);

impl App {
    /// Serves until `stop` resolves and open requests have drained, or until `model` fails. If `stop` resolves a second
    /// time, draining is cut short.
    pub async fn run<E: From<std::io::Error>>(
        self: &Arc<Self>,
        listeners: Listeners,
        model: impl Future<Output = E>,
        mut stop: impl AsyncFnMut(),
    ) -> Result<(), E> {
        let router = routes::router(self);
        let waiting = acceptor::start(listeners, Arc::clone(self), router.clone())?;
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
