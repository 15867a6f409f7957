mod allocation;
mod drafting;
mod layers;
mod scheduling;
mod sharing;
mod toy;

use std::sync::Arc;

use backend::Backend;

use super::waiting::WaitingRequest;
use super::worker::Worker;
use super::*;

#[derive(Clone, Copy)]
struct Config {
    model: ModelConfig,
    kv_blocks: usize,
    max_batch: usize,
    max_queue: usize,
    speculation: bool,
}

/// A worker that is stepped by hand.
struct Bench {
    worker: Worker,
    /// What the next request is for.
    variant: Arc<Variant>,
    queue: Arc<Queue>,
}

fn variant(config: ModelConfig, backend: Box<dyn Backend>, draft_model: Option<DraftModel>) -> Arc<Variant> {
    Arc::new(Variant { model: Arc::new(Model::new(config, backend, draft_model)), lora: None, stats: Arc::default() })
}

impl Bench {
    fn new(config: Config, backend: Box<dyn Backend>, draft_model: Option<DraftModel>) -> Self {
        let Config { model, kv_blocks, max_batch, max_queue, speculation } = config;
        let mut worker = Worker::new(EngineConfig { context: model.context, max_batch, max_queue, speculation });
        worker.scheduler.set_room(Room { kv_blocks, usable_blocks: kv_blocks, has_several_variants: false });
        Self { worker, variant: variant(model, backend, draft_model), queue: Queue::new(max_queue) }
    }

    /// `None` when the queue is full.
    fn request(&self, operation: Operation, inputs: Vec<SequenceInput>) -> Option<(WaitingRequest, MailboxReader)> {
        let submission = Submission { operation, inputs };
        let opened = submission.open(&self.variant.model.config, thread::current(), Box::new(()));
        let stats = &self.worker.scheduler.stats;
        Some(WaitingRequest::new(
            opened,
            &self.variant,
            CacheScope::default(),
            stats,
            self.queue.join(&self.variant.stats)?,
        ))
    }

    fn submit(&mut self, params: GenerateParams, inputs: Vec<SequenceInput>) -> Option<MailboxReader> {
        let (request, reader) = self.request(Operation::Generate(params), inputs)?;
        self.worker.scheduler.enqueue(request);
        Some(reader)
    }

    /// Submits one sequence with the default settings.
    fn generate(&mut self, prompt: &[u32], max_tokens: usize) -> Option<MailboxReader> {
        self.submit(GenerateParams::default(), vec![input(prompt, max_tokens)])
    }

    fn step(&mut self) -> bool {
        self.worker.step().unwrap()
    }

    /// Steps until nothing can run, and returns how many steps that took.
    fn drain(&mut self) -> usize {
        (0..100_000).find(|_| !self.step()).expect("the worker never went idle")
    }
}

fn input(prompt: &[u32], max_tokens: usize) -> SequenceInput {
    SequenceInput::new(prompt.into(), max_tokens)
}

fn tokens(output: &SequenceOutput) -> Vec<u32> {
    (0..output.len()).map(|index| output.record(index).token()).collect()
}

fn three_beams(goal: Goal) -> Operation {
    Operation::Search(Arc::new(SearchParams { width: 3, results: 2, goal }))
}

fn replies(GenerateParams { sampling, top_logprobs, constrained, .. }: GenerateParams) -> Goal {
    let (length_penalty, early_stopping) = (1.0, EarlyStopping::Never);
    Goal::Replies(ReplyGoal { sampling, top_logprobs, constrained, length_penalty, early_stopping, stop_rule: None })
}
