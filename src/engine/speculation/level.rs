//! The level at which the served model's logits lie, to which a draft model's are shifted.
//!
//! A softmax ignores the level, but the repetition penalty multiplies. It bans a token among 124M's logits, which are
//! near -100, and barely moves one among 774M's, whose best is near 12.

use std::sync::atomic::{AtomicU32, Ordering};

use backend::RowOutput;

/// How many of a row's logits are averaged.
const SAMPLED_LOGITS: usize = 512;

/// The bits of the latest row's level. It stays unknown if the logits stay on a GPU.
pub struct LogitLevel(AtomicU32);

impl LogitLevel {
    pub fn unknown() -> Self {
        Self(AtomicU32::new(f32::NAN.to_bits()))
    }

    pub fn observe(&self, output: RowOutput) {
        if let RowOutput::Logits(logits) = output {
            self.0.store(level(logits).to_bits(), Ordering::Relaxed);
        }
    }

    /// What to add to a draft model's logits.
    pub fn shift(&self, logits: &[f32]) -> f32 {
        let shift = f32::from_bits(self.0.load(Ordering::Relaxed)) - level(logits);
        if shift.is_finite() { shift } else { 0.0 }
    }
}

fn level(logits: &[f32]) -> f32 {
    let sample = logits.iter().step_by(logits.len().div_ceil(SAMPLED_LOGITS));
    sample.clone().sum::<f32>() / sample.len() as f32
}
