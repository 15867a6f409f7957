//! Picks the next token: penalties, then temperature, top-k, top-p, min-p and typical-p, then one draw.

use std::sync::atomic::{AtomicU32, Ordering};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::spans::{Candidate, Spans, by_rank};
use super::{LogSoftmax, Sampling, SamplingError, penalties};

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
        let settings = draw.settings;
        self.row.load(logits)?;
        let largest = self.adjust(draw)?;
        if settings.is_greedy() {
            return Ok(self.row.best(1)[0].0);
        }
        self.weigh(largest, settings);
        Ok(self.row.locate(draw.uniform()))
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

    /// The model's own probability for a token, among the tokenizer's tokens.
    pub fn probability(&mut self, logits: &[f32], token: u32) -> Result<f32, SamplingError> {
        self.row.load(logits)?;
        let largest = self.row.survey()?;
        let total = self.row.exponentiate(largest, 1.0);
        Ok(self.row.values[token as usize] / total as f32)
    }

    /// The probability with which `sample` picks each token.
    #[cfg(test)]
    pub fn distribution(&mut self, logits: &[f32], draw: Draw) -> Vec<f64> {
        self.row.load(logits).unwrap();
        let largest = self.adjust(draw).unwrap();
        self.weigh(largest, draw.settings);
        self.row.values.iter().map(|&weight| f64::from(weight) / self.row.total()).collect()
    }

    /// Applies the penalties, bans and masks to the row, and returns its largest value.
    fn adjust(&mut self, draw: Draw) -> Result<f32, SamplingError> {
        penalties::for_each_change(draw.settings, draw.history, draw.generated, &mut self.counts, |token, change| {
            change.apply(&mut self.row.values[token as usize])
        });
        self.row.mask(draw.settings.bans.allowed.iter().copied());
        self.row.mask(draw.allowed.unwrap_or_default().iter().map(|word| word.load(Ordering::Relaxed)));
        draw.among.inspect(|tokens| self.row.keep_only(tokens));
        self.row.survey()
    }

    /// Turns logits into weights, of which the largest is 1. Each filter is a floor, so it keeps ties whole.
    fn weigh(&mut self, largest: f32, settings: &Sampling) {
        if (1..self.row.values.len()).contains(&settings.top_k) {
            let floor = self.row.best(settings.top_k)[settings.top_k - 1].1;
            self.row.replace_below(floor, f32::NEG_INFINITY);
        }
        let sharpness = settings.temperature.recip();
        let total = self.row.exponentiate(largest, if settings.filters_first() { 1.0 } else { sharpness });
        let mut floor = settings.min_p;
        if settings.top_p < 1.0 {
            // All the weights below this one together cannot make up the part that is cut, so they need no sorting.
            let negligible = (1.0 - f64::from(settings.top_p)) * total / self.row.values.len() as f64;
            self.row.gather(negligible as f32 * 0.999);
            let mass = f64::from(settings.top_p) * total;
            floor = floor.max(nucleus_floor(&mut self.row.candidates, mass, |(_, weight)| weight.into()));
        }
        if floor > 0.0 {
            self.row.drop_weights_below(floor);
        }
        if settings.typical_p < 1.0 {
            self.keep_typical(settings.typical_p);
        }
        if settings.filters_first() {
            // The filters have dropped tokens by their weights, so those that are left become logits again.
            self.row
                .values
                .iter_mut()
                .for_each(|weight| *weight = if *weight > 0.0 { weight.ln() } else { f32::NEG_INFINITY });
            let largest = self.row.values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            self.row.exponentiate(largest, sharpness);
        }
    }

    /// Keeps the tokens whose surprisal is nearest the entropy (Meister et al. 2022, "Locally Typical Sampling").
    fn keep_typical(&mut self, mass: f32) {
        let total = self.row.total();
        self.row.gather(f32::MIN_POSITIVE);
        let Spans { values, candidates, .. } = &mut self.row;
        candidates.iter_mut().for_each(|(_, weight)| *weight = weight.ln());
        let weight = |id: u32| f64::from(values[id as usize]);
        let mean_log = (candidates.iter().map(|&(id, log)| weight(id) * f64::from(log)).sum::<f64>() / total) as f32;
        let closeness = |log: f32| -(log - mean_log).abs();
        candidates.iter_mut().for_each(|(_, log)| *log = closeness(*log));
        let floor = nucleus_floor(candidates, f64::from(mass) * total, |(id, _)| weight(id));
        candidates.iter().filter(|&&(_, closeness)| closeness < floor).for_each(|&(id, _)| values[id as usize] = 0.0);
        self.row.drop_weights_below(f32::MIN_POSITIVE);
    }
}

/// The least value among the fewest best candidates whose weights add up to `mass`, found by halving in linear time.
fn nucleus_floor(mut candidates: &mut [Candidate], mut mass: f64, weight: impl Fn(Candidate) -> f64) -> f32 {
    while candidates.len() > 1 {
        let half = candidates.len() / 2;
        candidates.select_nth_unstable_by(half, by_rank);
        let (better, worse) = candidates.split_at_mut(half);
        let better_mass: f64 = better.iter().copied().map(&weight).sum();
        if better_mass >= mass {
            candidates = better;
        } else {
            mass -= better_mass;
            candidates = worse;
        }
    }
    candidates.first().map_or(0.0, |&(_, value)| value)
}
