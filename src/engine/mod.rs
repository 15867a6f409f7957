//! The worker thread and its scheduler. Tokens go in and tokens come out: there is no text and no I/O here.

mod beams;
mod blocks;
mod config;
mod goal;
mod mailbox;
mod model;
mod operation;
mod output;
mod queue;
mod samplers;
mod scheduler;
mod sequence;
mod speculation;
mod stats;
mod submission;
#[cfg(test)]
mod tests;
mod waiting;
mod worker;

use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle, Thread};

pub use backend::Layers;
use backend::{BLOCK_TOKENS, BackendError, Capacity};
use text::CacheScope;

use self::config::step_rows;
pub use self::config::{EngineConfig, ModelConfig};
pub use self::goal::{EarlyStopping, Goal, PhraseRule, PhraseState, ReplyGoal, StopRule};
pub use self::mailbox::{Mailbox, MailboxReader};
pub use self::model::{Model, Variant};
pub use self::operation::{GenerateParams, Operation, ScoreParams, SearchParams, SequenceInput};
pub use self::output::{Failure, Finish, SequenceOutput, TokenRecord};
pub use self::queue::{Queue, QueueSlot};
pub use self::samplers::SamplerSets;
pub use self::scheduler::Room;
pub use self::speculation::DraftModel;
pub use self::stats::{Counter, Stats, VariantStats};
pub use self::submission::Submission;
use self::waiting::WaitingRequest;
use self::worker::{Message, Worker};

pub fn capacity(max_batch: usize, threads: usize) -> Capacity {
    // Only the GPU reads this, and it has no draft model.
    let draws = max_batch + speculation::MAX_NGRAM_TOKENS;
    Capacity { step_rows: step_rows(max_batch), draws, threads }
}

/// What the engine itself allocates, beside backends and samplers, with the largest pool that its batch could use.
pub fn scratch_bytes(context: usize, max_batch: usize, max_queue: usize) -> usize {
    let most_blocks = max_batch * context.div_ceil(BLOCK_TOKENS);
    let lists = (2 * max_queue + max_batch) * size_of::<WaitingRequest>() + max_batch * 512 + step_rows(max_batch) * 64;
    most_blocks * blocks::BYTES_PER_BLOCK + lists
}

/// A handle to the worker, which ends when the handle is dropped.
pub struct Engine {
    config: EngineConfig,
    requests: Option<SyncSender<Message>>,
    pub queue: Arc<Queue>,
    worker: Thread,
    pub stats: Arc<Stats>,
}

impl Engine {
    /// Also returns the worker's thread, which ends early only if a backend fails. Nothing runs until it is given room.
    pub fn start(config: EngineConfig) -> std::io::Result<(Self, JoinHandle<Result<(), BackendError>>)> {
        // Beside the queued requests, it may hold a change of room and the change that undoes it.
        let (requests, inbox) = mpsc::sync_channel(config.max_queue + 2);
        let worker = Worker::new(config);
        let stats = Arc::clone(&worker.scheduler.stats);
        let thread = thread::Builder::new().name("worker".to_owned()).spawn(move || worker.run(&inbox))?;
        let queue = Queue::new(config.max_queue);
        Ok((Self { config, requests: Some(requests), queue, worker: thread.thread().clone(), stats }, thread))
    }

    pub fn config(&self) -> &EngineConfig {
        &self.config
    }

    /// A counter that rises while the worker is alive, or `None` if the worker has nothing to do.
    pub fn heartbeat(&self) -> Option<u64> {
        (self.stats.waiting.get() + self.stats.running.get() > 0).then(|| {
            let rounds = self.stats.rounds.get();
            self.worker.unpark();
            rounds
        })
    }

    /// Blocks until no sequence holds a block beyond the usable ones. A later call ends an earlier one's wait.
    pub fn set_room(&self, room: Room) -> Result<(), Failure> {
        let (done, until_done) = mpsc::sync_channel(1);
        self.send(Message::Room(room, done));
        until_done.recv().map_err(|_| Failure::WorkerGone)
    }

    /// Allocates the submission's buffers and queues it. `keep_alive` is dropped when those buffers are.
    pub fn submit(
        &self,
        variant: &Arc<Variant>,
        scope: CacheScope,
        submission: Submission,
        slot: QueueSlot,
        keep_alive: impl Send + Sync + 'static,
    ) -> MailboxReader {
        let opened = submission.open(&variant.model.config, self.worker.clone(), Box::new(keep_alive));
        let (request, reader) = WaitingRequest::new(opened, variant, scope, &self.stats, slot);
        self.send(Message::Enqueue(request));
        reader
    }

    /// The channel has room for every queue slot and one more message. If the worker is gone, dropping the message
    /// tells whoever waits for it.
    fn send(&self, message: Message) {
        if let Some(requests) = &self.requests {
            let _ = requests.try_send(message);
        }
        self.worker.unpark();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.requests = None;
        self.worker.unpark();
    }
}
