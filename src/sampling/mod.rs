//! From one row of logits to a token, and to log-probabilities. The sampler and the scorer never allocate once built.

mod device;
mod logprobs;
mod penalties;
mod sampler;
mod spans;
#[cfg(test)]
mod tests;

pub use device::DeviceSampler;
pub use logprobs::{Extras, LogSoftmax, Logprobs, Scorer};
pub use sampler::{Draw, Sampler};
pub use spans::Candidate;

/// The most alternatives that can be reported for one position.
pub const MAX_TOP_LOGPROBS: usize = crate::backend::MAX_DEVICE_TOP_LOGPROBS;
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

impl Sampling {
    /// One bit for each of the tokens, which is 1 if it may start a reply to `prompt`; or `None` if all may.
    pub fn allowed_first(&self, prompt: &[u32], tokens: usize) -> Option<Vec<u32>> {
        let mut allowed = (!self.bans.allowed.is_empty()).then(|| self.bans.allowed.clone());
        let mut ban = |token: u32| {
            allowed.get_or_insert_with(|| vec![u32::MAX; tokens.div_ceil(32)])[token as usize / 32] &=
                !(1 << (token % 32));
        };
        self.logit_bias.iter().filter(|(_, bias)| *bias <= BANNING_BIAS).for_each(|&(token, _)| ban(token));
        penalties::for_each_ban(self, prompt, 0, ban);
        allowed
    }

    /// Whether the filters and the temperature give another distribution than in their usual order.
    fn filters_first(&self) -> bool {
        self.temperature_last
            && self.temperature != 1.0
            && (self.top_p < 1.0 || self.min_p > 0.0 || self.typical_p < 1.0)
    }

    fn is_greedy(&self) -> bool {
        self.temperature < GREEDY_TEMPERATURE || self.top_p == 0.0
    }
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SamplingError {
    #[error("the model's output is not a number; if the checkpoint is sound, try --precision f32")]
    NotFinite,
    #[error("the request's settings rule out every token")]
    NothingAllowed,
}
