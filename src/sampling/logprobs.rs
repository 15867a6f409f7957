//! The model's own log-probabilities, before any sampling setting.

use super::spans::{Candidate, Spans, by_rank};
use super::{MAX_TOP_LOGPROBS, SamplingError};
use crate::backend::vector;

pub struct Logprobs<'a> {
    pub of_token: f32,
    /// Of all the tokens in the given set together.
    pub of_set: f32,
    /// The most likely tokens, best first.
    pub top: &'a [Candidate],
}

pub struct Scorer {
    row: Spans,
    top: Vec<Candidate>,
}

impl Scorer {
    pub fn bytes(vocab: usize) -> usize {
        Spans::bytes(vocab)
    }

    pub fn new(vocab: usize) -> Self {
        Self { row: Spans::new(vocab), top: Vec::with_capacity(MAX_TOP_LOGPROBS) }
    }

    /// `set` has a 1 for each token in it and a 0 for the others.
    pub fn score(
        &mut self,
        logits: &[f32],
        token: u32,
        top: usize,
        set: Option<&[f32]>,
    ) -> Result<Logprobs<'_>, SamplingError> {
        self.row.load(logits)?;
        let largest = self.row.survey()?;
        self.top.clear();
        if top > 0 {
            self.top.extend_from_slice(self.row.best(top));
            self.top.sort_unstable_by(by_rank);
        }
        let log_total = self.row.exponentiate(largest, 1.0).ln() as f32;
        let logprob = |logit: f32| (logit - largest) - log_total;
        self.top.iter_mut().for_each(|(_, value)| *value = logprob(*value));
        let of_set = set.map_or(0.0, |set| vector::dot(&self.row.values, set).max(f32::MIN_POSITIVE).ln() - log_total);
        Ok(Logprobs { of_token: logprob(logits[token as usize]), of_set, top: &self.top })
    }
}
