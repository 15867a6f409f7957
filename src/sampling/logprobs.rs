//! The model's own log-probabilities, before any sampling setting.

use backend::vector;

use super::spans::{Candidate, SamplingError, Spans, by_rank};

/// The most alternatives that can be reported for one position.
pub const MAX_TOP_LOGPROBS: usize = backend::MAX_DEVICE_TOP_LOGPROBS;

/// What to report beside a token's own log-probability.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    pub top: usize,
    pub set: Option<&'a [u32]>,
    pub uncertainty: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Logprobs<'a> {
    pub of_token: f32,
    /// Of all the tokens in the given set together.
    pub of_set: f32,
    /// The token's rank from 1, and the distribution's entropy in nats.
    pub uncertainty: Option<(u32, f32)>,
    /// The most likely tokens, best first.
    pub top: &'a [Candidate],
}

/// Turns one row's logits into log-probabilities.
#[derive(Clone, Copy)]
pub struct LogSoftmax {
    largest: f32,
    log_total: f32,
}

impl LogSoftmax {
    pub fn of(self, logit: f32) -> f32 {
        (logit - self.largest) - self.log_total
    }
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

    pub fn score(&mut self, logits: &[f32], token: u32, extras: Extras) -> Result<Logprobs<'_>, SamplingError> {
        let ((softmax, _), own) = (self.normalise(logits, extras.top)?, logits[token as usize]);
        let of_set = extras.set.map_or(0.0, |set| self.probability(set).max(f64::MIN_POSITIVE).ln() as f32);
        let uncertainty = extras.uncertainty.then(|| {
            let logits = &logits[..self.row.values.len()];
            let shortfall = vector::weighted_shortfall(&self.row.values, logits, softmax.largest);
            let rank = 1 + logits.iter().map(|&logit| u32::from(logit > own)).sum::<u32>();
            (rank, softmax.log_total + shortfall / self.row.total() as f32)
        });
        Ok(Logprobs { of_token: softmax.of(own), of_set, uncertainty, top: &self.top })
    }

    /// The probability of these tokens together, in the row that was last normalised.
    pub fn probability(&self, set: &[u32]) -> f64 {
        set.iter().map(|&id| f64::from(self.row.values[id as usize])).sum::<f64>() / self.row.total()
    }

    /// Also returns the `top` most likely tokens, best first.
    pub fn normalise(&mut self, logits: &[f32], top: usize) -> Result<(LogSoftmax, &[Candidate]), SamplingError> {
        self.row.load(logits)?;
        let largest = self.row.survey()?;
        self.top.clear();
        if top > 0 {
            self.top.extend_from_slice(self.row.best(top));
            self.top.sort_unstable_by(by_rank);
        }
        let softmax = LogSoftmax { largest, log_total: self.row.exponentiate(largest, 1.0).ln() as f32 };
        self.top.iter_mut().for_each(|(_, value)| *value = softmax.of(*value));
        Ok((softmax, &self.top))
    }
}
