//! Drafts tokens with a smaller model, for a sequence that has the batch to itself.
//!
//! The draft model has one context of KV cache. It draws with the request's own settings and random numbers, so at any
//! temperature it picks the served model's token wherever their distributions nearly agree.

use std::time::{Duration, Instant};

use backend::{BLOCK_TOKENS, Backend, Batch, Capacity, RowOutput, Want};

use super::ledger::{Ledger, learn};
use super::level::LogitLevel;
use crate::engine::SequenceInput;
use crate::engine::blocks::PrefixId;
use crate::engine::samplers::Samplers;
use crate::sampling::{Draw, Sampling};

/// With the row before them, these fill one tile of the CPU's matrix product.
const MAX_MODEL_TOKENS: usize = 5;
const STEP_ROWS: usize = 72;
/// With less of the text than this, the draft model is too seldom right.
const MIN_WINDOW_TOKENS: usize = 16;
/// The most that catching up with a text may cost, in steps for each token that is left to generate.
const CATCH_UP_SHARE: f32 = 0.15;
/// A further draft token must repay its cost this many times, since a new round would use that time at a gain too.
const MARGIN: f32 = 1.4;
/// Acceptance is learned for this many equal ranges of the draft model's probability for its token.
const CONFIDENCE_LEVELS: usize = 8;

pub struct DraftModel {
    backend: Box<dyn Backend>,
    batch: Batch,
    table: Vec<u32>,
    context: usize,
    /// The tokens in the KV cache, and the index in their sequence of the first.
    cached: Vec<u32>,
    window_start: usize,
    /// The root of the sequence that those tokens came from.
    root: PrefixId,
    ledger: Ledger,
    acceptance: f32,
    acceptance_by_confidence: [f32; CONFIDENCE_LEVELS],
    /// The confidence level of each token that is waiting to be checked.
    pending: Vec<usize>,
    served_level: LogitLevel,
}

impl DraftModel {
    pub fn capacity(threads: usize) -> Capacity {
        Capacity { step_rows: STEP_ROWS, draws: 1, threads }
    }

    /// `size_ratio` is this model's size over the served one's.
    pub fn new(backend: Box<dyn Backend>, context: usize, size_ratio: f32) -> Self {
        Self {
            backend,
            batch: Batch::new(STEP_ROWS, 1, context),
            table: (0..context.div_ceil(BLOCK_TOKENS) as u32).collect(),
            context,
            cached: Vec::with_capacity(context),
            window_start: 0,
            root: PrefixId::default(),
            ledger: Ledger::new(size_ratio),
            acceptance: 0.7,
            acceptance_by_confidence: std::array::from_fn(|level| 0.5 + 0.5 * level as f32 / CONFIDENCE_LEVELS as f32),
            pending: Vec::with_capacity(MAX_MODEL_TOKENS),
            served_level: LogitLevel::unknown(),
        }
    }

    /// Forgets a text that came from another cache scope, since reusing it would show in timing.
    pub(in crate::engine) fn switch_to(&mut self, root: PrefixId) {
        if std::mem::replace(&mut self.root, root) != root {
            self.cached.clear();
        }
    }

    /// Appends draft tokens for as long as the next one is likely to pay. The sequence has `room` for more tokens.
    pub(in crate::engine) fn extend(
        &mut self,
        tokens: &mut Vec<u32>,
        room: usize,
        settings: &Sampling,
        input: &SequenceInput,
        samplers: &mut Samplers,
    ) {
        if !self.choose_window(tokens, room) {
            return;
        }
        // The chance that every token so far is accepted.
        let mut survival = 1.0;
        for _ in 0..room.min(MAX_MODEL_TOKENS).min(self.context + 1 + self.window_start - tokens.len()) {
            let generated = tokens.len() - input.prompt.len();
            let draw = Draw::new(settings, input.choice, tokens, generated);
            let Some((token, probability)) = self.draw(draw, samplers) else { return };
            let level = ((probability * CONFIDENCE_LEVELS as f32) as usize).min(CONFIDENCE_LEVELS - 1);
            tokens.push(token);
            self.pending.push(level);
            survival *= self.acceptance_by_confidence[level];
            let next_pays = survival * self.acceptance > MARGIN * self.ledger.token_cost();
            if !next_pays || settings.stop_tokens.contains(&token) || self.ledger.affordable_rows(0.0) == 0 {
                return;
            }
        }
    }

    pub(in crate::engine) fn served_level(&self) -> &LogitLevel {
        &self.served_level
    }

    /// Counts a step of the served model, which accepted this many draft tokens.
    pub(in crate::engine) fn count_step(&mut self, rows: usize, accepted: usize, time: Duration) {
        if self.pending.is_empty() {
            return self.ledger.count_plain_step(rows, time);
        }
        self.ledger.count_check(self.pending.len(), accepted, time);
        // Tokens after the first rejected one were never compared.
        for (depth, level) in self.pending.drain(..).enumerate().take(accepted + 1) {
            learn(&mut self.acceptance, f32::from(depth < accepted));
            learn(&mut self.acceptance_by_confidence[level], f32::from(depth < accepted));
        }
    }

    pub(in crate::engine) fn go_idle(&mut self) {
        self.ledger.go_idle();
    }

    /// Leaves in the cache only what belongs to the window of `tokens` that the model is to read. Of a text that it
    /// has not been following, it reads as much of the end as it can afford. Says whether it can afford enough.
    fn choose_window(&mut self, tokens: &[u32], room: usize) -> bool {
        let affordable = self.ledger.affordable_rows(CATCH_UP_SHARE * room as f32);
        // The last token is always run, for its logits.
        let reusable = |start: usize| {
            let window = tokens.get(start..tokens.len() - 1).unwrap_or_default();
            window.iter().zip(&self.cached).take_while(|(token, cached)| token == cached).count()
        };
        let (mut start, mut reused) = (self.window_start, reusable(self.window_start));
        let length = tokens.len().saturating_sub(start);
        if reused == 0 || length > (2 * reused).max(reused + affordable).min(self.context) {
            let length = tokens.len().min(affordable.max(MIN_WINDOW_TOKENS)).min(self.context.div_ceil(2));
            start = tokens.len() - length;
            reused = reusable(start);
        }
        let is_affordable = tokens.len() - start - reused <= affordable;
        if is_affordable {
            self.window_start = start;
            self.cached.truncate(reused);
        }
        is_affordable
    }

    /// Runs the tokens that the cache lacks, and draws the next. Also returns the model's probability for it.
    fn draw(&mut self, draw: Draw, samplers: &mut Samplers) -> Option<(u32, f32)> {
        let (window, mut drawn) = (&draw.history[self.window_start..], None);
        for chunk in window[self.cached.len()..].chunks(STEP_ROWS) {
            let (began, first) = (Instant::now(), self.cached.len());
            let want = |position: usize| if position + 1 == window.len() { Want::Logits } else { Want::Nothing };
            self.batch.clear();
            self.batch.push(first, &self.table, (first..).zip(chunk).map(|(position, &token)| (token, want(position))));
            // Whatever goes wrong in the draft model, there is only no draft.
            let mut sink = |_, _, output: RowOutput| {
                if let RowOutput::Logits(logits) = output {
                    drawn = samplers.host.draft(logits, self.served_level.shift(logits), draw).ok();
                }
            };
            self.backend.step(&self.batch, &mut sink).ok()?;
            self.cached.extend_from_slice(chunk);
            self.ledger.count_draft_step(chunk.len(), began.elapsed());
        }
        drawn
    }
}
