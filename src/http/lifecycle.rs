//! Where the server stands between its start and its end, and which requests it still owes an answer.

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
    /// Its receivers are the open requests.
    open: watch::Sender<()>,
}

/// Draining waits until all of these are dropped.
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

    /// `None` once draining has begun, or steady traffic would keep it from ending.
    pub fn open_request(&self) -> Option<OpenRequest> {
        // In this order, a request is either waited for or sees that it is too late.
        let request = OpenRequest(self.open.subscribe());
        (self.phase() == Phase::Serving).then_some(request)
    }

    pub async fn drain(&self) {
        self.enter(Phase::Draining);
        self.open.closed().await;
    }

    /// Resolves when open requests must give up, with what to tell them.
    pub async fn ended(&self) -> ApiError {
        // It cannot fail while `self` holds the sender.
        let _ = self.phase.subscribe().wait_for(|&phase| phase > Phase::Draining).await;
        self.phase().error()
    }
}
