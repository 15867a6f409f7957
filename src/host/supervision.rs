//! Notices a worker that has died or hangs.

use std::thread::JoinHandle;
use std::time::Duration;

use backend::BackendError;
use tokio::time::MissedTickBehavior;

use super::state::Host;

pub type WorkerThread = JoinHandle<Result<(), BackendError>>;

impl Host {
    /// Returns only if something is wrong, and says what.
    pub async fn supervise(&self, worker: WorkerThread, step_seconds: u64) -> String {
        tokio::select! {
            ended = tokio::task::spawn_blocking(move || worker.join()) => match ended {
                Ok(Ok(Err(error))) => format!("the model worker failed: {error}"),
                _ => "the model worker died".to_owned(),
            },
            () = self.stalled(step_seconds) => format!(
                "the model worker made no progress for {step_seconds} s; if the machine is merely slow, raise \
                 --step-timeout"
            ),
        }
    }

    /// Counts ticks rather than time, so that a process that was suspended or throttled is not taken for a hung one.
    async fn stalled(&self, step_seconds: u64) {
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut last, mut unchanged) = (None, 0);
        while unchanged < step_seconds {
            ticks.tick().await;
            let heartbeat = self.shared.engine.heartbeat();
            unchanged = if heartbeat.is_some() && heartbeat == last { unchanged + 1 } else { 0 };
            last = heartbeat;
        }
    }
}
