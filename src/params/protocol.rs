//! The last layer of defaults, which is each protocol's own.

#[derive(Debug, Clone, Copy)]
pub struct ProtocolDefaults {
    pub max_tokens: usize,
    pub temperature: f32,
    /// 0 is off.
    pub top_k: usize,
    /// Whether a request that has no sampling setting is sampled all the same.
    pub samples: bool,
    /// Whether a model's `num_return_sequences` applies. OpenAI's clients count on one choice for each prompt.
    pub takes_model_choices: bool,
}

impl ProtocolDefaults {
    pub const fn new(max_tokens: usize) -> Self {
        Self { max_tokens, temperature: 1.0, top_k: 0, samples: true, takes_model_choices: false }
    }
}
