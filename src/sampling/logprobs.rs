//! The model's own log-probabilities, before any sampling setting.

use backend::vector;

use super::spans::{Candidate, SamplingError, Spans, by_rank};

/// What to report beside a token's own log-probability.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    pub top: usize,
    pub set: Option<&'a [u32]>,
    pub uncertainty: bool,
}

/// How sure the model was at one token.
#[derive(Debug, Clone, Copy)]
pub struct Uncertainty {
    /// The token's, where the likeliest has 1.
    pub rank: u32,
    /// The distribution's, in nats.
    pub entropy: f32,
    /// Of the natural log-probability of a token that is drawn from the distribution.
    pub variance: f32,
}

#[derive(Clone, Copy, Default)]
pub struct Logprobs<'a> {
    pub of_token: f32,
    /// Of all the tokens in the given set together.
    pub of_set: f32,
    pub uncertainty: Option<Uncertainty>,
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
}

impl Scorer {
    pub fn bytes(vocab: usize) -> usize {
        Spans::bytes(vocab)
    }

    pub fn new(vocab: usize) -> Self {
        Self { row: Spans::new(vocab) }
    }

    pub fn score(&mut self, logits: &[f32], token: u32, extras: Extras) -> Result<Logprobs<'_>, SamplingError> {
        let (softmax, top) = self.normalise(logits, extras.top).map(|(softmax, top)| (softmax, top.len()))?;
        let own = logits[token as usize];
        let of_set = extras.set.map_or(0.0, |set| self.probability(set).max(f64::MIN_POSITIVE).ln() as f32);
        let uncertainty = extras.uncertainty.then(|| {
            let logits = &logits[..self.row.values.len()];
            let (sum, squares) = vector::weighted_shortfalls(&self.row.values, logits, softmax.largest);
            let [mean, mean_square] = [sum, squares].map(|sum| sum / self.row.total() as f32);
            let rank = 1 + logits.iter().map(|&logit| u32::from(logit > own)).sum::<u32>();
            Uncertainty { rank, entropy: softmax.log_total + mean, variance: (mean_square - mean * mean).max(0.0) }
        });
        Ok(Logprobs { of_token: softmax.of(own), of_set, uncertainty, top: &self.row.candidates[..top] })
    }

    /// The probability of these tokens together, in the row that was last normalised.
    pub fn probability(&self, set: &[u32]) -> f64 {
        set.iter().map(|&id| f64::from(self.row.values[id as usize])).sum::<f64>() / self.row.total()
    }

    /// Also returns the `top` most likely tokens, best first.
    pub fn normalise(&mut self, logits: &[f32], top: usize) -> Result<(LogSoftmax, &[Candidate]), SamplingError> {
        self.row.load(logits)?;
        let largest = self.row.survey()?;
        let top = top.min(self.row.values.len());
        if top > 0 {
            self.row.best(top).sort_unstable_by(by_rank);
        }
        let softmax = LogSoftmax { largest, log_total: self.row.exponentiate(largest, 1.0).ln() as f32 };
        let best = &mut self.row.candidates[..top];
        best.iter_mut().for_each(|(_, value)| *value = softmax.of(*value));
        Ok((softmax, best))
    }
}
