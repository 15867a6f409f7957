//! The server's phase (serving, draining or ended), and the open requests that a shutdown waits for.

use tokio::sync::watch;

use crate::api::{ApiError, Result};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Serving,
    /// Open requests go on, and new ones are refused.
    Draining,
    Stopped,
    Failed,
}

impl Phase {
    fn error(self) -> ApiError {
        match self {
            Self::Failed => {
                ApiError::new(503, Some("worker_failed"), "the model has failed, and the server is exiting")
            }
            _ => ApiError::new(503, Some("shutting_down"), "the server is shutting down; try again"),
        }
    }
}

#[derive(Default)]
pub struct Lifecycle {
    phase: watch::Sender<Phase>,
    /// Each open request holds one receiver of this channel.
    open: watch::Sender<()>,
}

/// A guard for one open request. Draining waits until all are dropped.
pub struct OpenRequest(#[expect(dead_code, reason = "held for its drop")] watch::Receiver<()>);

impl Lifecycle {
    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    pub fn check_serving(&self) -> Result<()> {
        match self.phase() {
            Phase::Serving => Ok(()),
            phase => Err(phase.error()),
        }
    }

    /// Registers a request. Returns `None` once draining has begun, so that steady traffic cannot prolong the drain.
    pub fn open_request(&self) -> Option<OpenRequest> {
        // Subscribe before reading the phase, so that either the drain waits for the request or the request sees it.
        let request = OpenRequest(self.open.subscribe());
        (self.phase() == Phase::Serving).then_some(request)
    }

    pub async fn drain(&self) {
        self.enter(Phase::Draining);
        self.open.closed().await;
    }

    /// Resolves when open requests must be interrupted, with the error to send them.
    pub fn ended(&self) -> impl Future<Output = ApiError> + use<> {
        let mut phase = self.phase.subscribe();
        async move { phase.wait_for(|&phase| phase > Phase::Draining).await.map_or(Phase::Stopped, |phase| *phase).error() }
    }
}
