//! One sequence in the scheduler. It has no prefill or decode phase: each step runs some of its uncomputed tokens.

mod consumer;
mod kv;

use std::sync::Arc;
use std::time::Instant;

use backend::{BLOCK_TOKENS, Batch, RowOutput};
use text::CacheScope;

use self::consumer::Consumer;
use self::kv::KvState;
use super::beams::Search;
use super::blocks::{BlockPool, Text};
use super::samplers::Samplers;
use super::speculation::{DraftModel, MAX_NGRAM_TOKENS, NgramDrafter};
use super::stats::TokenClock;
use super::{Failure, Finish, GenerateParams, Mailbox, Operation, SequenceInput, Stats, Variant};

pub struct Sequence {
    pub variant: Arc<Variant>,
    consumer: Consumer,
    /// A beam search, which takes over from the consumer at the prompt's last token.
    search: Option<Box<Search>>,
    kv: KvState,
    drafter: NgramDrafter,
    clock: TokenClock,
    context: usize,
    /// The rows for known tokens in the step being planned or run. Rows for draft tokens follow them.
    /// Once a search has begun, this is the number for each beam.
    pub rows: usize,
}

impl Sequence {
    /// `index` is the input's in its submission.
    pub fn new(
        mailbox: &Arc<Mailbox>,
        index: usize,
        input: SequenceInput,
        variant: Arc<Variant>,
        scope: CacheScope,
    ) -> Self {
        let (config, context) = (&variant.model.config, variant.model.config.context);
        let search = match &mailbox.operation {
            Operation::Search(params) => Some(Box::new(Search::new(mailbox, params, index, input.clone(), config))),
            _ => None,
        };
        let output = search.as_ref().map_or(index, |search| search.first_result());
        let consumer = Consumer::new(Arc::clone(mailbox), output, input, config);
        let positions = consumer.positions();
        let blocks = search.as_ref().map_or(positions.min(context).div_ceil(BLOCK_TOKENS), |search| search.blocks());
        let (uses_prefix_cache, runs_all_layers) =
            (config.prefix_cache && positions <= context, mailbox.operation.runs_all_layers(config));
        let kv = KvState::new(variant.prefix_root(scope), blocks, uses_prefix_cache, runs_all_layers);
        let (drafter, clock) = (NgramDrafter::default(), TokenClock::start());
        Self { variant, consumer, search, kv, drafter, clock, context, rows: 0 }
    }

    /// How many of the batch's slots it takes.
    pub fn slots(&self) -> usize {
        self.search.as_ref().map_or(1, |search| search.width())
    }

    pub fn blocks(&self) -> usize {
        self.kv.blocks
    }

    pub fn fail_unless_it_fits(&self, kv_blocks: usize) {
        if self.kv.blocks > kv_blocks {
            self.consumer.finish(Finish::Failed(Failure::PoolShrank));
        }
    }

    /// The search, once its beams have a token each.
    fn begun_search(&self) -> Option<&Search> {
        self.search.as_deref().filter(|search| search.generated() > 0)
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
        let Some(prefix) = reusable.1.get(..end) else { return false };
        let computes_it = |other: &Self| other.kv.computed < end && other.consumer.tokens.starts_with(prefix);
        running.iter().any(|other| other.kv.publishes && other.kv.root == reusable.0 && computes_it(other))
    }

    pub fn blocks_to_take(&self, pool: &BlockPool) -> usize {
        pool.cost(reusable(&self.consumer, &self.kv), self.kv.blocks)
    }

    /// Says whether there were blocks enough. A sequence that resumes after a slide is not counted again.
    pub fn try_start(&mut self, pool: &mut BlockPool, stats: &Stats) -> bool {
        let (slots, Self { variant, consumer, search, kv, clock, .. }) = (self.slots(), self);
        if !kv.acquire(reusable(consumer, kv), pool) {
            return false;
        }
        variant.stats.running.add(slots);
        if !kv.has_just_slid() {
            search.iter_mut().for_each(|search| search.share_out(&kv.table));
            consumer.mailbox.mark_started();
            consumer.output().set_cached_tokens(kv.computed);
            stats.count_start(&variant.stats, clock, consumer.input.prompt.len(), kv.computed);
        }
        true
    }

    pub fn release(&mut self, pool: &mut BlockPool) {
        self.variant.stats.running.subtract(self.slots());
        self.kv.release(pool, matches!(self.consumer.output().finish(), Some(Finish::Failed(_))));
    }

    /// The rows that could run now. The row that draws a constrained token waits for its mask.
    pub fn ready_rows(&self) -> usize {
        let consumer = &self.consumer;
        let awaits_mask = match &self.search {
            Some(search) => search.awaits_masks(),
            None => consumer.output().awaits_mask(consumer.generated()),
        };
        if self.begun_search().is_some() {
            return usize::from(!awaits_mask);
        }
        (consumer.tokens.len() - usize::from(awaits_mask)).min(consumer.positions()) - self.kv.computed
    }

    /// Adds draft rows after the one that draws the next token, and returns how many. N-grams may add up to `most`.
    pub fn draft(&mut self, most: usize, model: Option<&mut DraftModel>, samplers: &mut Samplers) -> usize {
        let Self { consumer, kv, drafter, .. } = self;
        let Operation::Generate(params) = &consumer.mailbox.operation else { return 0 };
        let known = consumer.tokens.len();
        let room = consumer.positions().min(kv.window_start + self.context).saturating_sub(known);
        if room.min(most) == 0 || params.constrained || kv.computed + self.rows < known {
            return 0;
        }
        let from_ngrams = drafter.propose(&consumer.tokens);
        // N-grams cost nothing, so the draft model gives way while they mostly hit.
        if let Some(model) = model.filter(|_| self.rows == 1 && from_ngrams < MAX_NGRAM_TOKENS) {
            model.switch_to(kv.root);
            model.extend(&mut consumer.tokens, room, &params.sampling, &consumer.input, samplers);
        }
        if consumer.tokens.len() == known {
            consumer.tokens.extend_from_slice(&drafter.draft()[..from_ngrams.min(room).min(most)]);
        }
        consumer.drafted = consumer.tokens.len() - known;
        consumer.drafted
    }

    /// Adds its segments to the batch, and tells `added` the index of each one's beam.
    pub fn push_rows(&self, batch: &mut Batch, samplers: &mut Samplers, mut added: impl FnMut(usize)) {
        if let Some(search) = self.begun_search() {
            return search.push_rows(batch, added);
        }
        let Self { consumer, kv, .. } = self;
        // A draft row counts only if the drafts before it were accepted, so it may take them as its history.
        for index in kv.computed..kv.computed + self.rows + consumer.drafted {
            let want = consumer.want(index, batch, samplers);
            batch.push_row(consumer.tokens[index], index - kv.window_start, want);
        }
        batch.end_segment(kv.computed - kv.window_start, &kv.table);
        consumer.mailbox.operation.layers().inspect(|layers| batch.read_at(layers));
        added(0);
    }

    pub fn receive(&self, beam: usize, position: usize, output: RowOutput, samplers: &mut Samplers) {
        match (&self.search, output) {
            (Some(search), RowOutput::Logits(logits)) if position + 1 >= self.consumer.input.prompt.len() => {
                search.evaluate(beam, logits, samplers);
            }
            _ => self.consumer.evaluate(self.kv.window_start + position, output, samplers),
        }
    }

    /// Accounts for the step that has just run, and returns how many draft tokens it accepted.
    pub fn advance(&mut self, pool: &mut BlockPool, stats: &Stats, now: Instant) -> usize {
        let Self { variant, consumer, kv, clock, .. } = self;
        let (known, drafted, rows) = (consumer.known(), consumer.drafted, std::mem::take(&mut self.rows));
        if let Some(search) = &mut self.search {
            if search.generated() == 0 {
                consumer.commit((kv.computed + rows).min(known - 1));
                kv.advance(rows, &consumer.tokens, pool);
            }
            if kv.computed == known && consumer.output().finish().is_none() {
                search.advance();
                stats.count_tokens(&variant.stats, clock, search.generated(), now);
            }
            return 0;
        }
        consumer.commit(kv.computed + rows + drafted);
        consumer.tokens.get(known).inspect(|&&drawn| self.drafter.observe(drawn));
        let accepted = consumer.tokens.len().saturating_sub(known + 1);
        stats.count_tokens(&variant.stats, clock, consumer.generated(), now);
        stats.draft_tokens.add(drafted);
        stats.accepted_draft_tokens.add(accepted);
        kv.advance(rows + accepted, &consumer.tokens, pool);
        if consumer.mailbox.operation.slides() {
            kv.slide_if_full(consumer.tokens.len(), self.context);
        }
        if matches!(consumer.mailbox.operation, Operation::Generate(GenerateParams { incremental: true, .. })) {
            consumer.mailbox.wake_readers();
        }
        accepted
    }
}

/// The tokens whose rows need not run if the prefix cache has them.
fn reusable<'a>(consumer: &'a Consumer, kv: &KvState) -> Text<'a> {
    (kv.root, if kv.uses_prefix_cache { &consumer.tokens[..consumer.next_wanted] } else { &[] })
}

impl Drop for Sequence {
    /// However the worker ends, no reader is left waiting.
    fn drop(&mut self) {
        self.consumer.finish(Finish::Failed(Failure::WorkerGone));
        if let (Some(search), Some(finish)) = (&self.search, self.consumer.output().finish()) {
            search.end(finish);
        }
    }
}
