//! The sampling settings, and what each does to a row of logits: penalties and bans, then the temperature, top-k,
//! top-p, min-p and typical-p.

use backend::{MAX_EDITS, Query};

use super::spans::Spans;

/// Below this, a temperature is as good as zero and its reciprocal could overflow.
const GREEDY_TEMPERATURE: f32 = 1e-6;
/// In OpenAI's API, this bias is the way to ban a token.
pub const BANNING_BIAS: f32 = -100.0;

/// One request's sampling settings. The default draws from the model's own distribution.
#[derive(Debug, Clone, PartialEq)]
pub struct Sampling {
    /// 0 picks the most likely token.
    pub temperature: f32,
    /// Whether the filters see the distribution before the temperature has reshaped it.
    pub temperature_last: bool,
    /// 0 is off.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub typical_p: f32,
    /// Over the prompt and the reply, as in transformers.
    pub repetition_penalty: f32,
    /// How many of the last tokens that penalty looks at.
    pub repetition_range: usize,
    /// Over the reply only, as in OpenAI's API.
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    /// 0 is off.
    pub no_repeat_ngram_size: usize,
    pub logit_bias: Vec<(u32, f32)>,
    /// Tokens that end the reply.
    pub stop_tokens: Vec<u32>,
    /// How many tokens come before a stop token may.
    pub min_tokens: usize,
    /// The same, counting the prompt.
    pub min_length: usize,
    pub bans: Bans,
    pub seed: u64,
}

/// The tokens that may not be drawn.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Bans {
    pub always: Vec<u32>,
    /// As the reply's first token.
    pub at_start: Vec<u32>,
    /// The last token of each is banned after the others.
    pub phrases: Vec<Vec<u32>>,
    /// If it is not empty, one bit for each token, which is 0 for a banned one.
    pub allowed: Vec<u32>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 1.0,
            temperature_last: false,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            typical_p: 1.0,
            repetition_penalty: 1.0,
            repetition_range: usize::MAX,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            no_repeat_ngram_size: 0,
            logit_bias: Vec::new(),
            stop_tokens: Vec::new(),
            min_tokens: 0,
            min_length: 0,
            bans: Bans::default(),
            seed: 0,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Change {
    Add(f32),
    /// Divides a positive logit, and multiplies a negative one.
    Penalise(f32),
    Subtract(f32),
    Ban,
}

impl Change {
    pub fn apply(self, logit: &mut f32) {
        *logit = match self {
            Self::Add(bias) => *logit + bias,
            Self::Penalise(penalty) if *logit < 0.0 => *logit * penalty,
            Self::Penalise(penalty) => *logit / penalty,
            Self::Subtract(cut) => *logit - cut,
            Self::Ban => f32::NEG_INFINITY,
        };
    }
}

/// Penalties and bans.
impl Sampling {
    /// One bit for each of the tokens, which is 1 if it may start a reply to `prompt`; or `None` if all may.
    pub fn allowed_first(&self, prompt: &[u32], tokens: usize) -> Option<Vec<u32>> {
        let mut allowed = (!self.bans.allowed.is_empty()).then(|| self.bans.allowed.clone());
        let mut ban = |token: u32| {
            allowed.get_or_insert_with(|| vec![u32::MAX; tokens.div_ceil(32)])[token as usize / 32] &=
                !(1 << (token % 32));
        };
        self.logit_bias.iter().filter(|(_, bias)| *bias <= BANNING_BIAS).for_each(|&(token, _)| ban(token));
        self.for_each_ban(prompt, 0, ban);
        allowed
    }

    /// Visits the changes to the logits that depend on the text so far, in transformers' order. `counts` has a zero for
    /// each token, and has again on return.
    pub(super) fn for_each_change(
        &self,
        history: &[u32],
        generated: usize,
        counts: &mut [u32],
        mut change: impl FnMut(u32, Change),
    ) {
        for &(token, bias) in &self.logit_bias {
            change(token, Change::Add(bias));
        }
        if self.repetition_penalty != 1.0 {
            let recent = &history[history.len().saturating_sub(self.repetition_range)..];
            for_each_distinct(recent, counts, |token, _| change(token, Change::Penalise(self.repetition_penalty)));
        }
        if self.counts_reply() {
            for_each_distinct(&history[history.len() - generated..], counts, |token, count| {
                change(token, Change::Subtract(self.presence_penalty + self.frequency_penalty * count as f32));
            });
        }
        self.for_each_ban(history, generated, |token| change(token, Change::Ban));
    }

    fn for_each_ban(&self, history: &[u32], generated: usize, mut ban: impl FnMut(u32)) {
        let size = self.no_repeat_ngram_size;
        if (1..=history.len()).contains(&size) {
            let opening = &history[history.len() + 1 - size..];
            for ngram in history.windows(size).filter(|ngram| ngram.starts_with(opening)) {
                ban(ngram[size - 1]);
            }
        }
        if generated < self.min_tokens || history.len() < self.min_length {
            self.stop_tokens.iter().for_each(|&token| ban(token));
        }
        let Bans { always, at_start, phrases, .. } = &self.bans;
        let begun =
            phrases.iter().filter_map(|phrase| phrase.split_last().filter(|(_, start)| history.ends_with(start)));
        for &token in always.iter().chain(at_start.iter().filter(|_| generated == 0)).chain(begun.map(|(last, _)| last))
        {
            ban(token);
        }
    }

    fn counts_reply(&self) -> bool {
        self.presence_penalty != 0.0 || self.frequency_penalty != 0.0
    }
}

fn for_each_distinct(tokens: &[u32], counts: &mut [u32], mut visit: impl FnMut(u32, u32)) {
    for &token in tokens {
        counts[token as usize] += 1;
    }
    for &token in tokens {
        match std::mem::take(&mut counts[token as usize]) {
            0 => {}
            count => visit(token, count),
        }
    }
}

/// The temperature and the filters.
impl Sampling {
    /// The settings that choose a healed prompt's fork. Another seed keeps that draw apart from the first token's.
    pub fn for_forks(&self) -> Self {
        let Self { temperature, top_k, top_p, min_p, seed, .. } = *self;
        Self { temperature, top_k, top_p, min_p, seed: !seed, ..Self::default() }
    }

    /// Turns logits into weights, of which the largest is 1. Each filter is a floor, so it keeps ties whole.
    pub(super) fn weigh(&self, row: &mut Spans, largest: f32) {
        if (1..row.values.len()).contains(&self.top_k) {
            let floor = row.best(self.top_k)[self.top_k - 1].1;
            row.replace_below(floor, f32::NEG_INFINITY);
        }
        let sharpness = self.temperature.recip();
        let total = row.exponentiate(largest, if self.filters_first() { 1.0 } else { sharpness });
        let floor = if self.top_p < 1.0 { row.nucleus_floor(self.top_p, total).max(self.min_p) } else { self.min_p };
        if floor > 0.0 {
            row.drop_weights_below(floor);
        }
        if self.typical_p < 1.0 {
            row.keep_typical(self.typical_p);
        }
        if self.filters_first() {
            // The filters have dropped tokens by their weights, so those that are left become logits again.
            row.values
                .iter_mut()
                .for_each(|weight| *weight = if *weight > 0.0 { weight.ln() } else { f32::NEG_INFINITY });
            let largest = row.values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            row.exponentiate(largest, sharpness);
        }
    }

    /// Whether the filters and the temperature give another distribution than in their usual order.
    fn filters_first(&self) -> bool {
        self.temperature_last
            && self.temperature != 1.0
            && (self.top_p < 1.0 || self.min_p > 0.0 || self.typical_p < 1.0)
    }

    pub(super) fn is_greedy(&self) -> bool {
        self.temperature < GREEDY_TEMPERATURE || self.top_p == 0.0
    }
}

/// Sampling on a backend's device.
impl Sampling {
    /// Whether every draw of a text of up to `length` tokens fits in a query.
    pub fn fits_a_query(&self, length: usize) -> bool {
        let looks_back = self.repetition_penalty != 1.0 || self.counts_reply() || self.no_repeat_ngram_size > 0;
        let Bans { always, at_start, phrases, allowed } = &self.bans;
        let listed = self.logit_bias.len() + self.stop_tokens.len() + always.len() + at_start.len() + phrases.len();
        let most_changed = listed + if looks_back { length } else { 0 };
        self.typical_p == 1.0 && !self.filters_first() && allowed.is_empty() && most_changed <= MAX_EDITS
    }

    /// Adds the temperature and the filters to a query.
    pub(super) fn filtering(&self, query: Query) -> Query {
        Query {
            inverse_temperature: if self.is_greedy() { 0.0 } else { self.temperature.recip() },
            top_k: if self.top_k < query.tokens as usize { self.top_k as u32 } else { 0 },
            top_p: self.top_p,
            min_p: self.min_p,
            ..query
        }
    }
}
