//! A checkpoint and its tokenizer, from which backends are loaded.

use crate::backend::{Backend, BackendChoice, BackendError, Capacity, Precision};
use crate::checkpoint::{Checkpoint, CheckpointError};
use crate::platform;
use crate::text::{SAMPLE_TEXT, Tokenizer};

const MIN_SAMPLE_TOKENS: usize = 256;

pub struct OpenCheckpoint {
    pub checkpoint: Checkpoint,
    pub tokenizer: Tokenizer,
}

impl OpenCheckpoint {
    pub fn new(checkpoint: Checkpoint) -> Result<Self, CheckpointError> {
        let tokenizer = Tokenizer::load(&checkpoint)?;
        // Parsing leaves more garbage than the tokenizer keeps, and the weights need that room.
        platform::release_freed_memory();
        Ok(Self { checkpoint, tokenizer })
    }

    pub fn load(
        &mut self,
        backend: BackendChoice,
        capacity: Capacity,
        kv_blocks: usize,
    ) -> Result<Box<dyn Backend>, BackendError> {
        let needs_sample = !matches!(backend, BackendChoice::Native(Precision::F32) | BackendChoice::Candle);
        let sample = if needs_sample { self.sample() } else { Vec::new() };
        backend.load(&mut self.checkpoint, capacity, kv_blocks, &sample)
    }

    /// Tokens of ordinary text. A model of another script, or of no language at all, gets its own tokens instead.
    fn sample(&self) -> Vec<u32> {
        let prose = self.tokenizer.encode(&self.tokenizer.known_part(SAMPLE_TEXT)).unwrap_or_default();
        let own_tokens = (0..self.tokenizer.vocabulary.len() as u32).cycle().take(MIN_SAMPLE_TOKENS);
        if prose.len() < MIN_SAMPLE_TOKENS { own_tokens.collect() } else { prose }
    }
}
