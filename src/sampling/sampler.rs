//! Picks the next token: the settings turn the logits into weights, and one draw picks among them.

use std::sync::atomic::{AtomicU32, Ordering};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::spans::{Candidate, Spans};
use super::{LogSoftmax, Sampling, SamplingError};

/// Everything but the logits that decides one token.
#[derive(Clone, Copy)]
pub struct Draw<'a> {
    pub settings: &'a Sampling,
    /// Which of its prompt's choices this is.
    pub choice: usize,
    /// The prompt, then the `generated` tokens of the reply.
    pub history: &'a [u32],
    pub generated: usize,
    /// One bit for each token that a grammar allows.
    pub allowed: Option<&'a [AtomicU32]>,
    /// The tokens that fit the end of a healed prompt.
    pub among: Option<&'a [u32]>,
}

impl<'a> Draw<'a> {
    /// A draw in which only the settings rule tokens out.
    pub fn new(settings: &'a Sampling, choice: usize, history: &'a [u32], generated: usize) -> Self {
        Self { settings, choice, history, generated, allowed: None, among: None }
    }

    /// Depends on the seed, the choice and the position alone, so neither batching nor drafting can shift it.
    pub(super) fn uniform(&self) -> f64 {
        let mut generator = ChaCha8Rng::seed_from_u64(self.settings.seed);
        generator.set_stream(self.choice as u64);
        generator.set_word_pos(2 * self.generated as u128);
        generator.random()
    }
}

pub struct Sampler {
    row: Spans,
    counts: Vec<u32>,
}

impl Sampler {
    pub fn bytes(vocab: usize) -> usize {
        Spans::bytes(vocab) + vocab * size_of::<u32>()
    }

    pub fn new(vocab: usize) -> Self {
        Self { row: Spans::new(vocab), counts: vec![0; vocab] }
    }

    pub fn sample(&mut self, logits: &[f32], draw: Draw) -> Result<u32, SamplingError> {
        self.row.load(logits)?;
        self.adjust(draw).map(|largest| self.pick(largest, draw))
    }

    /// Up to `count` best ways to extend a beam, in no order. As in transformers, penalties apply to log-probabilities.
    pub fn best_steps(
        &mut self,
        logits: &[f32],
        softmax: LogSoftmax,
        draw: Draw,
        count: usize,
    ) -> Result<impl Iterator<Item = Candidate>, SamplingError> {
        self.row.load(logits)?;
        self.row.values.iter_mut().for_each(|value| *value = softmax.of(*value));
        let best = match self.adjust(draw) {
            Err(SamplingError::NothingAllowed) => &mut [],
            surveyed => surveyed.map(|_| self.row.best(count))?,
        };
        Ok(best.iter().copied().filter(|&(_, value)| value > f32::NEG_INFINITY))
    }

    /// As [`Self::sample`], with `shift` added to every logit first. Also returns the token's probability after the
    /// penalties and bans, at a temperature of 1.
    pub fn draft(&mut self, logits: &[f32], shift: f32, draw: Draw) -> Result<(u32, f32), SamplingError> {
        let adjusted = |sampler: &mut Self| {
            sampler.row.load(logits)?;
            sampler.row.values.iter_mut().for_each(|logit| *logit += shift);
            sampler.adjust(draw)
        };
        let token = adjusted(self).map(|largest| self.pick(largest, draw))?;
        let total = adjusted(self).map(|largest| self.row.exponentiate(largest, 1.0))?;
        Ok((token, self.row.values[token as usize] / total as f32))
    }

    /// The probability with which `sample` picks each token.
    #[cfg(test)]
    pub fn distribution(&mut self, logits: &[f32], draw: Draw) -> Vec<f64> {
        self.row.load(logits).unwrap();
        let largest = self.adjust(draw).unwrap();
        draw.settings.weigh(&mut self.row, largest);
        self.row.values.iter().map(|&weight| f64::from(weight) / self.row.total()).collect()
    }

    fn pick(&mut self, largest: f32, draw: Draw) -> u32 {
        if draw.settings.is_greedy() {
            return self.row.best(1)[0].0;
        }
        draw.settings.weigh(&mut self.row, largest);
        self.row.locate(draw.uniform())
    }

    /// Applies the penalties, bans and masks to the row, and returns its largest value.
    fn adjust(&mut self, draw: Draw) -> Result<f32, SamplingError> {
        draw.settings.for_each_change(draw.history, draw.generated, &mut self.counts, |token, change| {
            change.apply(&mut self.row.values[token as usize])
        });
        self.row.mask(draw.settings.bans.allowed.iter().copied());
        self.row.mask(draw.allowed.unwrap_or_default().iter().map(|word| word.load(Ordering::Relaxed)));
        draw.among.inspect(|tokens| self.row.keep_only(tokens));
        self.row.survey()
    }
}
