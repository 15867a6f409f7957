//! Runs the model. A backend owns the weights and the KV pool, and knows nothing of requests.

mod batch;
mod candle;
mod cpu;
#[cfg(test)]
mod tests;

pub use batch::{Batch, Row, Segment, Want};
pub use cpu::vector;

use crate::checkpoint::{Architecture, Checkpoint, CheckpointError};

/// Positions in one block of the KV pool.
pub const BLOCK_TOKENS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Precision {
    /// Weights and KV cache in f32
    F32,
    /// Weights and KV cache in f16, arithmetic in f32
    F16,
    /// Weights in int8, activations in int16, KV cache in f16
    Int8,
}

impl std::fmt::Display for Precision {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Int8 => "int8",
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Native(Precision),
    /// The readable reference, always in f32.
    Candle,
}

#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error("the system refused memory or a thread: {0}")]
    System(#[from] std::io::Error),
    #[error(transparent)]
    Candle(#[from] candle_core::Error),
}

/// Receives what a row asked for: `(segment, position, values)`. A segment's rows arrive in order.
pub type Sink<'a> = dyn FnMut(usize, usize, &[f32]) + 'a;

pub trait Backend: Send {
    /// Runs every row, stores its K and V in its segment's blocks, and hands the wanted outputs to `sink`.
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> Result<(), BackendError>;
}

/// The most that a backend will be asked to do at once.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub step_rows: usize,
    pub threads: usize,
}

/// What a backend allocates.
#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    pub weight_bytes: usize,
    pub scratch_bytes: usize,
    pub kv_block_bytes: usize,
}

impl Kind {
    pub fn precision(self) -> Precision {
        match self {
            Self::Native(precision) => precision,
            Self::Candle => Precision::F32,
        }
    }

    pub fn footprint(self, architecture: &Architecture, capacity: Capacity) -> Footprint {
        match self {
            Self::Native(precision) => cpu::footprint(precision, architecture, capacity),
            Self::Candle => candle::footprint(architecture, capacity),
        }
    }

    /// `sample` is some ordinary text's tokens, from which f16 and int8 learn the range of the last hidden state.
    pub fn load(
        self,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        kv_blocks: usize,
        sample: &[u32],
    ) -> Result<Box<dyn Backend>, BackendError> {
        match self {
            Self::Native(precision) => cpu::load(precision, cpu::Isa::best(), checkpoint, capacity, kv_blocks, sample),
            Self::Candle => Ok(Box::new(candle::Gpt2::load(checkpoint, kv_blocks)?)),
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Native(precision) => write!(formatter, "{precision} on {}", cpu::Isa::best().name()),
            Self::Candle => formatter.write_str("f32 on candle"),
        }
    }
}
