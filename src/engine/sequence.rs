//! One sequence's progress. It has no phases: it knows how many of its tokens are computed, and that is all.

use std::sync::Arc;
use std::time::Instant;

use super::blocks::{BlockPool, PrefixId};
use super::draft::Drafter;
use super::mailbox::{Failure, Finish, Mailbox, Output};
use super::{Pooling, Stats, Task};
use crate::backend::{BLOCK_TOKENS, Batch, Digest, Want};
use crate::sampling::{Draw, Remote, Sampler, SamplingError, Scorer};

/// What turns a row's output into a token and its log-probabilities.
pub struct Predictor {
    pub sampler: Sampler,
    pub scorer: Scorer,
    /// If the backend makes digests.
    pub remote: Option<Remote>,
}

pub struct Sequence {
    mailbox: Arc<Mailbox>,
    index: usize,
    task: Task,
    context: usize,
    /// The prompt and the reply so far, with room for all of it.
    tokens: Vec<u32>,
    /// The token at position 0. It moves only when the context slides.
    window_start: usize,
    /// `tokens[window_start..computed]` have their K and V in `table`'s blocks.
    computed: usize,
    /// The first token whose row has yet to give an output.
    next_wanted: usize,
    table: Vec<u32>,
    /// Whether blocks go to and from the prefix cache. A sequence that will slide overwrites its own.
    shares_blocks: bool,
    published_blocks: usize,
    prefix: PrefixId,
    drafter: Drafter,
    /// In the step being planned or run: rows for known tokens, then rows for guessed ones.
    pub rows: usize,
    draft_rows: usize,
    draft_hits: usize,
    /// When it joined the queue or last drew a token, and how many it had drawn by then.
    last_event: (Instant, usize),
}

impl Sequence {
    pub fn new(mailbox: Arc<Mailbox>, index: usize, task: Task, context: usize, prefix_cache: bool) -> Self {
        let mut tokens = Vec::with_capacity(task.prompt.len() + task.max_tokens);
        tokens.extend_from_slice(&task.prompt);
        let positions = task.positions(&mailbox.work);
        let next_wanted = match mailbox.work.pooling {
            Some(Pooling::Mean) => 0,
            Some(Pooling::Last) => tokens.len() - 1,
            None => task.score_from - 1,
        };
        let mut sequence = Self {
            index,
            context,
            tokens,
            window_start: 0,
            computed: 0,
            next_wanted,
            table: Vec::new(),
            shares_blocks: prefix_cache && positions <= context,
            published_blocks: 0,
            prefix: PrefixId::default(),
            drafter: Drafter::default(),
            rows: 0,
            draft_rows: 0,
            draft_hits: 0,
            last_event: (Instant::now(), 0),
            mailbox,
            task,
        };
        sequence.table.reserve_exact(sequence.blocks());
        sequence.finish_if_complete();
        sequence
    }

    fn output(&self) -> &Output {
        &self.mailbox.outputs[self.index]
    }

    fn generated(&self) -> usize {
        self.tokens.len() - self.task.prompt.len()
    }

    fn positions(&self) -> usize {
        self.task.positions(&self.mailbox.work)
    }

    fn finish(&self, finish: Finish) {
        if self.output().end(finish) {
            self.mailbox.mark_started();
            self.mailbox.wake_readers();
        }
    }

    fn finish_if_complete(&self) {
        if self.next_wanted == self.positions() {
            self.finish(Finish::Length);
        }
    }

    /// Whether it has finished or been cancelled.
    pub fn is_over(&self) -> bool {
        if self.output().is_cancelled() {
            self.finish(Finish::Cancelled);
        }
        self.output().finish().is_some()
    }

    /// The tokens whose rows need not run if the cache has them.
    fn reusable(&self) -> &[u32] {
        if self.shares_blocks { &self.tokens[..self.next_wanted] } else { &[] }
    }

    /// Whether one of `running` is about to publish the next block that this one could reuse.
    pub fn should_wait_for(&self, running: &[Sequence], pool: &BlockPool) -> bool {
        let end = (pool.matches(self.reusable()).count() + 1) * BLOCK_TOKENS;
        let Some(prefix) = self.reusable().get(..end) else { return false };
        running.iter().any(|other| other.shares_blocks && other.computed < end && other.tokens.starts_with(prefix))
    }

    pub fn belongs_to(&self, mailbox: &Arc<Mailbox>) -> bool {
        Arc::ptr_eq(&self.mailbox, mailbox)
    }

    /// Whether the context has slid, and nothing of the new window is computed yet.
    pub fn has_just_slid(&self) -> bool {
        self.window_start > 0 && self.computed == self.window_start
    }

    fn blocks(&self) -> usize {
        self.positions().min(self.context).div_ceil(BLOCK_TOKENS)
    }

    pub fn blocks_to_take(&self, pool: &BlockPool) -> usize {
        pool.cost(self.reusable(), self.blocks())
    }

    /// Takes every block that it can ever need, so that it cannot fail for memory later.
    pub fn try_start(&mut self, pool: &mut BlockPool, stats: &Stats) -> bool {
        let mut table = std::mem::take(&mut self.table);
        let acquired = pool.acquire(self.reusable(), self.blocks(), &mut table);
        self.table = table;
        let Some((reused, prefix)) = acquired else { return false };
        if self.has_just_slid() {
            return true;
        }
        self.mailbox.mark_started();
        (self.published_blocks, self.prefix, self.computed) = (reused, prefix, reused * BLOCK_TOKENS);
        self.output().set_cached_tokens(self.computed);
        stats.prompt_tokens.add(self.task.prompt.len());
        stats.cached_tokens.add(self.computed);
        stats.queue_time.observe(self.last_event.0.elapsed());
        true
    }

    /// A sequence that failed may have overflowed in any earlier step, so none of its blocks stays in the cache.
    pub fn release(&mut self, pool: &mut BlockPool) {
        if self.has_failed() {
            pool.withdraw(&self.table[self.output().cached_tokens() / BLOCK_TOKENS..]);
        }
        pool.release(&self.table);
        self.table.clear();
    }

    fn has_failed(&self) -> bool {
        matches!(self.output().finish(), Some(Finish::Failed(_)))
    }

    /// Rows that could run now. The row that draws a constrained token waits for its mask.
    pub fn ready_rows(&self) -> usize {
        let awaits_mask = self.mailbox.work.constrained && self.output().mask(self.generated()).is_none();
        (self.tokens.len() - usize::from(awaits_mask)).min(self.positions()) - self.computed
    }

    /// Adds up to `most` guessed rows after the one that draws the next token, and returns how many.
    pub fn draft(&mut self, most: usize) -> usize {
        let last_position = self.positions().min(self.window_start + self.context);
        let room = last_position.saturating_sub(self.tokens.len()).min(most);
        if room > 0 && !self.mailbox.work.constrained && self.computed + self.rows == self.tokens.len() {
            self.draft_rows = self.drafter.propose(&self.tokens).min(room);
        }
        self.draft_rows
    }

    pub fn push_rows(&self, batch: &mut Batch) {
        let known = &self.tokens[self.computed..][..self.rows];
        let tokens = known.iter().chain(&self.drafter.guess()[..self.draft_rows]).zip(self.computed..);
        let want = if self.mailbox.work.pooling.is_some() { Want::Hidden } else { Want::Logits };
        let rows = tokens.map(|(&token, index)| (token, if index >= self.next_wanted { want } else { Want::Nothing }));
        batch.push(self.computed - self.window_start, &self.table, rows);
    }

    /// It depends on the request alone, so a request's answer cannot depend on its company.
    fn suits_digests(&self) -> bool {
        let work = &self.mailbox.work;
        !work.constrained
            && work.report.as_ref().is_none_or(|report| report.set.is_none())
            && Remote::can_draw(&work.sampling, self.task.prompt.len() + self.task.max_tokens)
    }

    /// Makes the rows of its segment want digests in place of logits, if that can answer the request.
    pub fn ask_for_digests(&mut self, batch: &mut Batch, segment: usize, remote: &mut Remote) {
        if !self.suits_digests() {
            return;
        }
        let (known, work) = (self.tokens.len(), &self.mailbox.work);
        let top = work.report.as_ref().map(|report| report.top);
        // A guessed row counts only if the guesses before it were right, so it may take them as its history.
        self.tokens.extend_from_slice(&self.drafter.guess()[..self.draft_rows]);
        for (row, next) in batch.segments()[segment].rows.clone().zip(self.computed + 1..) {
            if batch.rows()[row].want != Want::Logits {
                continue;
            }
            if next < known {
                batch.ask(row, remote.score(self.tokens[next], top), &[]);
            } else {
                let (query, edits) = remote.draw(self.draw(next), top);
                batch.ask(row, query, edits);
            }
        }
        self.tokens.truncate(known);
    }

    /// For the token at `index`.
    fn draw(&self, index: usize) -> Draw<'_> {
        let (settings, generated) = (&self.mailbox.work.sampling, index - self.task.prompt.len());
        Draw {
            settings,
            choice: self.task.choice,
            history: &self.tokens[..index],
            generated,
            allowed: self.output().mask(generated),
        }
    }

    /// Takes the output of the row at `position`.
    pub fn receive(&mut self, position: usize, values: &[f32], predictor: &mut Predictor) {
        let index = self.window_start + position;
        if self.output().finish().is_some() || index != self.next_wanted {
            return;
        }
        if let Some(depth) = index.checked_sub(self.computed + self.rows) {
            if self.drafter.guess()[depth] != self.tokens[index] {
                return;
            }
            self.draft_hits += 1;
        }
        let result = match self.mailbox.work.pooling {
            Some(pooling) => self.pool_hidden(pooling, values),
            None => self.predict(index + 1, values, predictor),
        };
        if let Err(error) = result {
            self.finish(Finish::Failed(error.into()));
        }
        self.next_wanted += 1;
        self.finish_if_complete();
    }

    fn pool_hidden(&self, pooling: Pooling, hidden: &[f32]) -> Result<(), SamplingError> {
        let rows = if pooling == Pooling::Mean { self.tokens.len() } else { 1 };
        self.output().add_to_vector(hidden, (rows as f32).recip());
        if hidden.iter().all(|value| value.is_finite()) { Ok(()) } else { Err(SamplingError::NotFinite) }
    }

    /// Scores the token at `index`, first drawing it if it is past the prompt.
    fn predict(&mut self, index: usize, values: &[f32], predictor: &mut Predictor) -> Result<(), SamplingError> {
        let (work, draws) = (&self.mailbox.work, index == self.tokens.len());
        let report = work.report.as_ref();
        let (token, logprobs) = match predictor.remote.as_mut().filter(|_| self.suits_digests()) {
            Some(remote) => remote.read(Digest::from_values(values), report.map(|report| report.top))?,
            None => {
                let token =
                    if draws { predictor.sampler.sample(values, self.draw(index))? } else { self.tokens[index] };
                let logprobs =
                    report.map(|report| predictor.scorer.score(values, token, report.top, report.set.as_deref()));
                (token, logprobs.transpose()?)
            }
        };
        if draws {
            self.drafter.observe(token);
            self.tokens.push(token);
        }
        self.output().push(token, logprobs);
        if draws && work.sampling.stop_tokens.contains(&token) {
            self.finish(Finish::StopToken);
        }
        Ok(())
    }

    pub fn count_tokens(&mut self, stats: &Stats, now: Instant) {
        let (then, counted) = self.last_event;
        if self.generated() > counted {
            stats.generated_tokens.add(self.generated() - counted);
            if counted == 0 { &stats.first_token_time } else { &stats.token_gap }.observe(now - then);
            self.last_event = (now, self.generated());
        }
    }

    /// Accounts for the step that has just run.
    pub fn advance(&mut self, pool: &mut BlockPool) {
        self.computed += std::mem::take(&mut self.rows) + std::mem::take(&mut self.draft_hits);
        self.draft_rows = 0;
        while self.shares_blocks && self.published_blocks < self.computed / BLOCK_TOKENS {
            let tokens = self.tokens.as_chunks().0[self.published_blocks];
            self.prefix = pool.publish(self.table[self.published_blocks], self.prefix, tokens);
            self.published_blocks += 1;
        }
        if self.mailbox.work.slide && self.tokens.len() - self.window_start > self.context {
            // Positions are absolute in GPT-2, so what is kept must be computed again.
            self.window_start = self.tokens.len() - self.context / 2;
            self.computed = self.window_start;
        }
        if self.mailbox.work.incremental {
            self.mailbox.wake_readers();
        }
    }
}

impl Drop for Sequence {
    /// However the worker ends, no reader is left waiting.
    fn drop(&mut self) {
        self.finish(Finish::Failed(Failure::WorkerGone));
    }
}
