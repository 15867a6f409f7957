//! One beam: its tokens, its KV blocks, and the steps that it proposes.
//!
//! A beam writes only to blocks of its own. A block that is full is never written again, so beams with a common
//! ancestor share it, and a fork copies at most the one block that is partly filled.

use std::cmp::Ordering;

use backend::{BLOCK_TOKENS, Batch, BlockCopy, Want};
use parking_lot::Mutex;

use crate::engine::samplers::Samplers;
use crate::engine::{SequenceInput, TokenRecord};
use crate::sampling::{Candidate, Draw, Logprobs, SamplingError};

/// A way to extend a beam.
#[derive(Clone, Copy)]
pub struct Step {
    /// The index of the beam.
    pub parent: usize,
    pub token: u32,
    /// The sum of the reply's log-probabilities with this token's, after penalties.
    pub sum: f32,
    /// The model's own log-probability for the token.
    logprob: f32,
}

impl Step {
    pub fn by_rank(a: &Self, b: &Self) -> Ordering {
        b.sum.total_cmp(&a.sum).then((a.parent, a.token).cmp(&(b.parent, b.token)))
    }
}

struct Proposal {
    steps: Vec<Step>,
    /// The model's most likely tokens, if the request asked for them.
    top: Vec<Candidate>,
    /// The probability of the set that `propose_among` was given.
    of_set: f64,
    failure: Option<SamplingError>,
}

pub struct Beam {
    /// A beam is idle while there are fewer ways to go on than beams.
    pub is_live: bool,
    /// The prompt and the reply. The last token has yet to be run.
    pub tokens: Vec<u32>,
    /// The reply in the mailbox's form.
    pub records: Vec<u32>,
    has_logprobs: bool,
    pub table: Vec<u32>,
    pub sum: f32,
    /// The parent's partly filled block, which the next step copies.
    inherited: Option<BlockCopy>,
    proposal: Mutex<Proposal>,
}

impl Beam {
    pub fn new(
        input: &SequenceInput,
        record_words: usize,
        top_logprobs: Option<usize>,
        proposals: usize,
        is_live: bool,
    ) -> Self {
        let (steps, top) = (Vec::with_capacity(proposals), Vec::with_capacity(top_logprobs.unwrap_or(0)));
        Self {
            is_live,
            records: Vec::with_capacity(record_words),
            table: Vec::with_capacity(input.length().div_ceil(BLOCK_TOKENS)),
            tokens: input.token_buffer(),
            has_logprobs: top_logprobs.is_some(),
            sum: 0.0,
            inherited: None,
            proposal: Mutex::new(Proposal { steps, top, of_set: 0.0, failure: None }),
        }
    }

    pub fn push_row(&self, batch: &mut Batch) {
        let position = self.tokens.len() - 1;
        batch.copies.extend(self.inherited);
        batch.push(position, &self.table, [(self.tokens[position], Want::Logits)]);
    }

    pub fn propose(&self, index: usize, logits: &[f32], draw: Draw, [count, top]: [usize; 2], samplers: &mut Samplers) {
        let proposal = &mut *self.proposal.lock();
        let outcome = samplers.scorer.normalise(logits, top).and_then(|(softmax, top)| {
            top.clone_into(&mut proposal.top);
            let step = |(token, gain): Candidate| Step {
                parent: index,
                token,
                sum: self.sum + gain,
                logprob: softmax.of(logits[token as usize]),
            };
            proposal.steps.extend(samplers.host.best_steps(logits, softmax, draw, count)?.map(step));
            Ok(())
        });
        proposal.failure = outcome.err();
    }

    /// Proposes the `count` likeliest of the listed tokens, with no penalties.
    pub fn propose_among(
        &self,
        index: usize,
        logits: &[f32],
        [set, others]: [&[u32]; 2],
        count: usize,
        samplers: &mut Samplers,
    ) {
        let Proposal { steps, of_set, failure, .. } = &mut *self.proposal.lock();
        let softmax = match samplers.scorer.normalise(logits, 0) {
            Ok((softmax, _)) => softmax,
            Err(error) => return *failure = Some(error),
        };
        *of_set = samplers.scorer.probability(set);
        for &token in set.iter().chain(others) {
            let logprob = softmax.of(logits[token as usize]);
            if steps.get(count - 1).is_none_or(|worst| logprob > worst.logprob) {
                steps.truncate(count - 1);
                let rank = steps.partition_point(|better| better.logprob >= logprob);
                steps.insert(rank, Step { parent: index, token, sum: self.sum + logprob, logprob });
            }
        }
    }

    pub fn set_probability(&mut self) -> f64 {
        self.proposal.get_mut().of_set
    }

    /// Moves the proposed steps to `steps`.
    pub fn take_steps(&mut self, steps: &mut Vec<Step>) -> Result<(), SamplingError> {
        let proposal = self.proposal.get_mut();
        steps.append(&mut proposal.steps);
        proposal.failure.take().map_or(Ok(()), Err)
    }

    /// The reply's records, followed by one for the step.
    pub fn records_with(&mut self, step: &Step) -> impl Iterator<Item = u32> {
        self.records.iter().copied().chain(self.proposal.get_mut().record(step, self.has_logprobs))
    }

    pub fn extend(&mut self, step: &Step) {
        self.records.extend(self.proposal.get_mut().record(step, self.has_logprobs));
        self.tokens.push(step.token);
        (self.sum, self.inherited) = (step.sum, None);
    }

    /// Becomes a copy of `parent` that has taken the step.
    pub fn fork(&mut self, parent: &mut Self, step: &Step) {
        let (full, filled) = (parent.tokens.len() / BLOCK_TOKENS, parent.tokens.len() % BLOCK_TOKENS);
        self.table[..full].copy_from_slice(&parent.table[..full]);
        self.inherited = (filled > 0).then(|| BlockCopy { from: parent.table[full], to: self.table[full] });
        self.tokens.clear();
        self.tokens.extend(parent.tokens.iter().chain([&step.token]));
        self.records.clear();
        self.records.extend(parent.records_with(step));
        (self.sum, self.is_live) = (step.sum, true);
    }
}

impl Proposal {
    fn record(&self, step: &Step, has_logprobs: bool) -> impl Iterator<Item = u32> + use<'_> {
        let logprobs = Logprobs { of_token: step.logprob, top: &self.top, ..Logprobs::default() };
        TokenRecord::encode(step.token, has_logprobs.then_some(logprobs))
    }
}
