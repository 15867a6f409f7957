//! One sequence in the scheduler. It has no prefill or decode phase: each step runs some of its uncomputed tokens.

mod consumer;
mod kv;

use std::sync::Arc;
use std::time::Instant;

use self::consumer::Consumer;
pub use self::consumer::Samplers;
use self::kv::KvState;
use super::blocks::BlockPool;
use super::speculation::NgramDrafter;
use super::stats::TokenClock;
use super::{EngineConfig, Failure, Finish, Mailbox, Stats, Task};
use crate::backend::{BLOCK_TOKENS, Batch, RowOutput};

pub struct Sequence {
    consumer: Consumer,
    kv: KvState,
    drafter: NgramDrafter,
    clock: TokenClock,
    context: usize,
    /// The rows for known tokens in the step being planned or run. Rows for draft tokens follow them.
    pub rows: usize,
    draft_rows: usize,
    accepted_drafts: usize,
}

impl Sequence {
    pub fn new(mailbox: Arc<Mailbox>, index: usize, task: Task, config: &EngineConfig) -> Self {
        let (consumer, context) = (Consumer::new(mailbox, index, task, config), config.context);
        let kv = KvState::new(consumer.positions(), context, config.prefix_cache);
        let (drafter, clock) = (NgramDrafter::default(), TokenClock::start());
        Self { consumer, kv, drafter, clock, context, rows: 0, draft_rows: 0, accepted_drafts: 0 }
    }

    /// Whether the sequence has finished or been cancelled.
    pub fn is_over(&self) -> bool {
        if self.consumer.output().is_cancelled() {
            self.consumer.finish(Finish::Cancelled);
        }
        self.consumer.output().finish().is_some()
    }

    pub fn belongs_to(&self, mailbox: &Arc<Mailbox>) -> bool {
        Arc::ptr_eq(&self.consumer.mailbox, mailbox)
    }

    pub fn has_just_slid(&self) -> bool {
        self.kv.has_just_slid()
    }

    /// Whether one of `running` is about to publish the next block that this sequence could reuse.
    pub fn should_wait_for(&self, running: &[Sequence], pool: &BlockPool) -> bool {
        let reusable = reusable(&self.consumer, &self.kv);
        let end = (pool.matches(reusable).count() + 1) * BLOCK_TOKENS;
        let Some(prefix) = reusable.get(..end) else { return false };
        let computes_it = |other: &Self| other.kv.computed < end && other.consumer.tokens.starts_with(prefix);
        running.iter().any(|other| other.kv.uses_prefix_cache && computes_it(other))
    }

    pub fn blocks_to_take(&self, pool: &BlockPool) -> usize {
        pool.cost(reusable(&self.consumer, &self.kv), self.kv.blocks)
    }

    /// Says whether there were blocks enough. A sequence that resumes after a slide is not counted again.
    pub fn try_start(&mut self, pool: &mut BlockPool, stats: &Stats) -> bool {
        let Self { consumer, kv, clock, .. } = self;
        let has_blocks = kv.acquire(reusable(consumer, kv), pool);
        if has_blocks && !kv.has_just_slid() {
            consumer.mailbox.mark_started();
            consumer.output().set_cached_tokens(kv.computed);
            stats.count_start(clock, consumer.task.prompt.len(), kv.computed);
        }
        has_blocks
    }

    pub fn release(&mut self, pool: &mut BlockPool) {
        self.kv.release(pool, matches!(self.consumer.output().finish(), Some(Finish::Failed(_))));
    }

    /// The rows that could run now. The row that draws a constrained token waits for its mask.
    pub fn ready_rows(&self) -> usize {
        let consumer = &self.consumer;
        let awaits_mask =
            consumer.mailbox.operation.is_constrained() && consumer.output().mask(consumer.generated()).is_none();
        (consumer.tokens.len() - usize::from(awaits_mask)).min(consumer.positions()) - self.kv.computed
    }

    /// Adds up to `most` draft rows after the one that draws the next token, and returns how many.
    pub fn draft(&mut self, most: usize) -> usize {
        let Self { consumer, kv, .. } = self;
        let end = consumer.positions().min(kv.window_start + self.context);
        let room = end.saturating_sub(consumer.tokens.len()).min(most);
        if room > 0 && !consumer.mailbox.operation.is_constrained() && kv.computed + self.rows == consumer.tokens.len()
        {
            self.draft_rows = self.drafter.propose(&consumer.tokens).min(room);
        }
        self.draft_rows
    }

    pub fn push_rows(&mut self, batch: &mut Batch, samplers: &mut Samplers) {
        let Self { consumer, kv, .. } = self;
        let known = consumer.tokens.len();
        // A draft row counts only if the drafts before it were accepted, so it may take them as its history.
        consumer.tokens.extend_from_slice(&self.drafter.draft()[..self.draft_rows]);
        for index in kv.computed..kv.computed + self.rows + self.draft_rows {
            let want = consumer.want(index, known, batch, samplers);
            batch.push_row(consumer.tokens[index], index - kv.window_start, want);
        }
        consumer.tokens.truncate(known);
        batch.end_segment(kv.computed - kv.window_start, &kv.table);
    }

    /// Takes the output of the row at `position`, unless that row ran a draft token that was rejected.
    pub fn receive(&mut self, position: usize, output: RowOutput, samplers: &mut Samplers) {
        let index = self.kv.window_start + position;
        if self.consumer.output().finish().is_some() || index != self.consumer.next_wanted {
            return;
        }
        if let Some(depth) = index.checked_sub(self.kv.computed + self.rows) {
            if self.drafter.draft()[depth] != self.consumer.tokens[index] {
                return;
            }
            self.accepted_drafts += 1;
        }
        if let Some(token) = self.consumer.consume(output, samplers) {
            self.drafter.observe(token);
        }
    }

    /// Accounts for the step that has just run.
    pub fn advance(&mut self, pool: &mut BlockPool, stats: &Stats, now: Instant) {
        let Self { consumer, kv, clock, .. } = self;
        stats.count_tokens(clock, consumer.generated(), now);
        kv.advance(self.rows + self.accepted_drafts, &consumer.tokens, pool);
        (self.rows, self.draft_rows, self.accepted_drafts) = (0, 0, 0);
        if consumer.mailbox.operation.slides() {
            kv.slide_if_full(consumer.tokens.len(), self.context);
        }
        if consumer.mailbox.operation.decoding().is_some_and(|params| params.incremental) {
            consumer.mailbox.wake_readers();
        }
    }
}

/// The tokens whose rows need not run if the prefix cache has them.
fn reusable<'a>(consumer: &'a Consumer, kv: &KvState) -> &'a [u32] {
    if kv.uses_prefix_cache { &consumer.tokens[..consumer.next_wanted] } else { &[] }
}

impl Drop for Sequence {
    /// However the worker ends, no reader is left waiting.
    fn drop(&mut self) {
        self.consumer.finish(Finish::Failed(Failure::WorkerGone));
    }
}
