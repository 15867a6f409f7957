//! A row of values with one summary for each span of them, so that searches skip most of the row.

use backend::vector;

const SPAN: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SamplingError {
    #[error("the model's output is not a number; if the checkpoint is sound, try --precision f32")]
    NotFinite,
    #[error("the request's settings rule out every token")]
    NothingAllowed,
}

/// An id and its value.
pub type Candidate = (u32, f32);

/// Best first; the lower id wins a tie.
pub fn by_rank(a: &Candidate, b: &Candidate) -> std::cmp::Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

pub struct Spans {
    pub values: Vec<f32>,
    maxima: Vec<f32>,
    sums: Vec<f32>,
    sorted_maxima: Vec<f32>,
    pub candidates: Vec<Candidate>,
}

impl Spans {
    pub fn bytes(length: usize) -> usize {
        length * (size_of::<f32>() + size_of::<Candidate>()) + 3 * length.div_ceil(SPAN) * size_of::<f32>()
    }

    pub fn new(length: usize) -> Self {
        // Filled with something other than zero, so that the pages are resident from the start.
        let summary = || vec![1.0; length.div_ceil(SPAN)];
        let candidates = vec![(1, 1.0); length];
        Self { values: vec![1.0; length], maxima: summary(), sums: summary(), sorted_maxima: summary(), candidates }
    }

    /// Logits past the row's length belong to padding that has no token.
    ///
    /// Overflow is looked for here, because later a ban can hide it and minus infinity means a ban.
    pub fn load(&mut self, logits: &[f32]) -> Result<(), SamplingError> {
        let finite = vector::copy_finite(&logits[..self.values.len()], &mut self.values);
        finite.then_some(()).ok_or(SamplingError::NotFinite)
    }

    /// Bans each token whose bit is 0.
    pub fn mask(&mut self, words: impl Iterator<Item = u32>) {
        for (values, word) in self.values.chunks_mut(32).zip(words) {
            for (bit, value) in values.iter_mut().enumerate() {
                *value = if word >> bit & 1 == 1 { *value } else { f32::NEG_INFINITY };
            }
        }
    }

    /// Bans every other token.
    pub fn keep_only(&mut self, tokens: &[u32]) {
        self.candidates.clear();
        self.candidates.extend(tokens.iter().map(|&id| (id, self.values[id as usize])));
        self.values.fill(f32::NEG_INFINITY);
        self.candidates.iter().for_each(|&(id, value)| self.values[id as usize] = value);
    }

    /// Finds the largest value. The methods that look for large values need this done first.
    pub fn survey(&mut self) -> Result<f32, SamplingError> {
        if !vector::span_maxima(&self.values, SPAN, &mut self.maxima) {
            return Err(SamplingError::NotFinite);
        }
        let largest = self.maxima.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        if largest == f32::NEG_INFINITY { Err(SamplingError::NothingAllowed) } else { Ok(largest) }
    }

    /// Sets `candidates` to every value of at least `floor`, in order of id.
    pub fn gather(&mut self, floor: f32) {
        self.candidates.clear();
        for (span, values) in self.values.chunks(SPAN).enumerate().filter(|&(span, _)| self.maxima[span] >= floor) {
            let ids = (span * SPAN) as u32..;
            self.candidates.extend(ids.zip(values.iter().copied()).filter(|&(_, value)| value >= floor));
        }
    }

    /// The `count` best, in no order but for the worst of them, which is last.
    pub fn best(&mut self, count: usize) -> &mut [Candidate] {
        let count = count.min(self.values.len());
        // At least `count` values reach the `count`th largest of the spans' maxima.
        let floor = if count <= self.maxima.len() {
            self.sorted_maxima.copy_from_slice(&self.maxima);
            *self.sorted_maxima.select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a)).1
        } else {
            f32::NEG_INFINITY
        };
        self.gather(floor);
        self.candidates.select_nth_unstable_by(count - 1, by_rank);
        &mut self.candidates[..count]
    }

    /// Replaces each value by `e^((value - largest) * scale)` and returns their sum.
    pub fn exponentiate(&mut self, largest: f32, scale: f32) -> f64 {
        vector::exponentiate(&mut self.values, largest, scale, SPAN, &mut self.sums);
        // Exponentiation keeps the order only to within rounding, hence the margin.
        self.maxima.iter_mut().for_each(|value| *value = ((*value - largest) * scale).exp() * 1.001);
        self.total()
    }

    /// Sets every value below `floor` to `fill`.
    pub fn replace_below(&mut self, floor: f32, fill: f32) {
        for value in &mut self.values {
            *value = if *value < floor { fill } else { *value };
        }
    }

    /// Sets every weight below `floor` to zero.
    pub fn drop_weights_below(&mut self, floor: f32) {
        vector::zero_below(&mut self.values, floor, SPAN, &mut self.sums);
    }

    /// The least weight among the fewest best tokens that hold this share of the `total` weight.
    pub fn nucleus_floor(&mut self, share: f32, total: f64) -> f32 {
        // All the weights below this one together cannot make up the part that is cut, so they need no sorting.
        let negligible = (1.0 - f64::from(share)) * total / self.values.len() as f64;
        self.gather(negligible as f32 * 0.999);
        floor_of_best(&mut self.candidates, f64::from(share) * total, |(_, weight)| weight.into())
    }

    /// Keeps the tokens whose surprisal is nearest the entropy (Meister et al. 2022, "Locally Typical Sampling").
    pub fn keep_typical(&mut self, mass: f32) {
        let total = self.total();
        self.gather(f32::MIN_POSITIVE);
        let Self { values, candidates, .. } = self;
        candidates.iter_mut().for_each(|(_, weight)| *weight = weight.ln());
        let weight = |id: u32| f64::from(values[id as usize]);
        let mean_log = (candidates.iter().map(|&(id, log)| weight(id) * f64::from(log)).sum::<f64>() / total) as f32;
        let closeness = |log: f32| -(log - mean_log).abs();
        candidates.iter_mut().for_each(|(_, log)| *log = closeness(*log));
        let floor = floor_of_best(candidates, f64::from(mass) * total, |(id, _)| weight(id));
        candidates.iter().filter(|&&(_, closeness)| closeness < floor).for_each(|&(id, _)| values[id as usize] = 0.0);
        self.drop_weights_below(f32::MIN_POSITIVE);
    }

    pub fn total(&self) -> f64 {
        self.sums.iter().map(|&sum| f64::from(sum)).sum()
    }

    /// The id at which the running sum of weights passes `fraction` of their total. Its weight is never zero.
    pub fn locate(&self, fraction: f64) -> u32 {
        let (span, rest) = pass(&self.sums, fraction * self.total());
        let values = &self.values[span * SPAN..self.values.len().min((span + 1) * SPAN)];
        (span * SPAN + pass(values, rest).0) as u32
    }
}

/// The first index at which the running sum passes `target`, and how far into that weight it does. If rounding
/// leaves the sum short, the last positive weight stands in.
fn pass(weights: &[f32], mut target: f64) -> (usize, f64) {
    let mut found = (0, target);
    for (index, &weight) in weights.iter().enumerate().filter(|&(_, &weight)| weight > 0.0) {
        found = (index, target);
        target -= f64::from(weight);
        if target < 0.0 {
            break;
        }
    }
    found
}

/// The least value among the fewest best candidates whose weights add up to `mass`, found by halving in linear time.
fn floor_of_best(mut candidates: &mut [Candidate], mut mass: f64, weight: impl Fn(Candidate) -> f64) -> f32 {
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
