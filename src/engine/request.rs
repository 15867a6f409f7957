//! What the engine is asked to do. The service has already checked it against the model.

use std::sync::Arc;

use super::EngineConfig;
use super::mailbox::Record;
use crate::backend::BLOCK_TOKENS;
use crate::sampling::Sampling;

/// What a sequence costs beside its buffers: its structs and the allocator's headers.
const SEQUENCE_OVERHEAD_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    Mean,
    Last,
}

/// The log-probabilities to record with each token.
#[derive(Debug, Clone, Default)]
pub struct Report {
    pub top: usize,
    /// A 1 for each token whose probability is to be summed at each position, a 0 for the others.
    pub set: Option<Arc<[f32]>>,
}

/// What a request's sequences have in common.
#[derive(Debug, Clone, Default)]
pub struct Work {
    pub sampling: Sampling,
    pub report: Option<Report>,
    /// If set, a sequence gives its pooled hidden states and no tokens.
    pub pooling: Option<Pooling>,
    /// When the context is full, drop its older half and go on.
    pub slide: bool,
    /// Each token waits for a mask; see [`super::Mailbox::allow`].
    pub constrained: bool,
    /// Wake the reader at each token, not only when a sequence ends.
    pub incremental: bool,
}

/// One sequence.
#[derive(Debug, Clone)]
pub struct Task {
    /// Not empty. It fits in the context, but for a last token that is only scored.
    pub prompt: Arc<[u32]>,
    /// The first prompt token to score, from 1; the prompt's length for none.
    pub score_from: usize,
    pub max_tokens: usize,
    /// Which of its prompt's choices this is.
    pub choice: usize,
}

impl Task {
    pub(super) fn records(&self) -> usize {
        self.prompt.len() - self.score_from + self.max_tokens
    }

    /// The last token of a text is never run, unless for its hidden state.
    pub(super) fn positions(&self, work: &Work) -> usize {
        self.prompt.len() + self.max_tokens - usize::from(work.pooling.is_none())
    }
}

impl Work {
    pub(super) fn output_words(&self, task: &Task, config: &EngineConfig) -> usize {
        if self.pooling.is_some() { config.width } else { task.records() * Record::words(self.report.as_ref()) }
    }

    pub(super) fn mask_words(&self, config: &EngineConfig) -> usize {
        if self.constrained { config.tokens.div_ceil(32) } else { 0 }
    }
}

pub struct Request {
    pub work: Work,
    pub tasks: Vec<Task>,
}

impl Request {
    /// What submitting this request allocates.
    pub fn bytes(&self, config: &EngineConfig) -> usize {
        let words = |task: &Task| {
            let tokens = task.prompt.len() + task.max_tokens;
            tokens + tokens.div_ceil(BLOCK_TOKENS) + self.work.output_words(task, config) + self.work.mask_words(config)
        };
        self.tasks.iter().map(|task| words(task) * size_of::<u32>() + SEQUENCE_OVERHEAD_BYTES).sum()
    }
}
