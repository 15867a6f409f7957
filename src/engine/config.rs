//! The sizes that the engine and its models are built with.

/// A step prefills up to this many prompt tokens, or half as many while other sequences are decoding.
pub const PREFILL_ROWS: usize = 144;

#[derive(Debug, Clone, Copy)]
pub struct EngineConfig {
    /// The longest context of the first models. A later model with a longer one makes a list grow once.
    pub context: usize,
    pub max_batch: usize,
    pub max_queue: usize,
    pub speculation: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct ModelConfig {
    pub context: usize,
    pub width: usize,
    pub layers: usize,
    /// Logits in a row.
    pub vocab: usize,
    /// Ids below this are tokens; the rest of the vocabulary is padding and is never drawn.
    pub tokens: usize,
    pub prefix_cache: bool,
    pub samples_on_device: bool,
    pub sampler_sets: usize,
}

/// The most rows in one step.
pub fn step_rows(max_batch: usize) -> usize {
    max_batch + PREFILL_ROWS
}
