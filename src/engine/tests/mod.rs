mod allocation;
mod drafting;
mod scheduling;
mod toy;

use std::sync::Arc;

use super::scheduler::WaitingRequest;
use super::worker::Worker;
use super::*;

/// A worker that is stepped by hand.
struct Bench {
    worker: Worker,
    config: EngineConfig,
    queue: Arc<Queue>,
}

impl Bench {
    fn new(config: EngineConfig, backend: Box<dyn Backend>, draft_model: Option<DraftModel>) -> Self {
        Self { worker: Worker::new(config, backend, draft_model), config, queue: Queue::new(config.max_queue) }
    }

    /// `None` when the queue is full.
    fn request(&self, operation: Operation, tasks: Vec<Task>) -> Option<(WaitingRequest, MailboxReader)> {
        let (request, stats) = (Request { operation, tasks }, &self.worker.scheduler.stats);
        Some(WaitingRequest::new(request, &self.config, stats, self.queue.join()?, thread::current(), Box::new(())))
    }

    fn submit(&mut self, params: DecodeParams, tasks: Vec<Task>) -> Option<MailboxReader> {
        let (request, reader) = self.request(Operation::Decode(params), tasks)?;
        self.worker.scheduler.enqueue(request);
        Some(reader)
    }

    fn step(&mut self) -> bool {
        self.worker.step().unwrap()
    }

    /// Steps until nothing can run, and returns how many steps that took.
    fn drain(&mut self) -> usize {
        (0..100_000).find(|_| !self.step()).expect("the worker never went idle")
    }
}

fn task(prompt: &[u32], max_tokens: usize) -> Task {
    Task { prompt: prompt.into(), score_from: prompt.len(), max_tokens, choice: 0 }
}

fn tokens(output: &SequenceOutput) -> Vec<u32> {
    (0..output.len()).map(|index| output.record(index).token()).collect()
}
