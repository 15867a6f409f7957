//! Runs the model. A backend owns one model's weights, shares its device's KV pool, and knows nothing of requests.

mod batch;
mod candle;
mod conditioning;
mod cpu;
mod device;
mod device_sample;
#[cfg_attr(not(feature = "gpu"), path = "no_gpu.rs")]
mod gpu;
mod lora;
mod runtime;
#[cfg(test)]
mod tests;

pub use batch::{Batch, BlockCopy, Row, RowOutput, Segment, Want};
pub use conditioning::check_storable;
pub use cpu::{ThreadPool, draft_footprint, load_draft, vector};
pub use device::{AdapterInfo, Device, GpuFootprint, GpuGauge, GpuUsage, NO_ADAPTER};
pub use device_sample::{DeviceSample, Edit, MAX_DEVICE_TOP_LOGPROBS, MAX_EDITS, Query};
pub use gpu::Adapter;
pub use lora::{Linear, Lora, LoraSlots};
pub use runtime::{KvLayout, Runtime, SharedMemory};

use checkpoint::{Architecture, Checkpoint, CheckpointError};

/// Positions in one block of the KV pool.
pub const BLOCK_TOKENS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Precision {
    F32,
    F16,
    Int8,
    W8a8,
}

impl Precision {
    /// The most exact first.
    pub const ALL: [Self; 4] = [Self::F32, Self::F16, Self::Int8, Self::W8a8];

    pub fn description(self) -> &'static str {
        match self {
            Self::F32 => "Weights and KV cache in f32",
            Self::F16 => "Weights and KV cache in f16, arithmetic in f32",
            Self::Int8 => "Weights in int8, KV cache in f16, activations in int16 on a CPU and f32 on a GPU",
            Self::W8a8 => {
                "As int8, with activations in int8 too: faster on a CPU with VNNI or sdot. On a GPU it means int8"
            }
        }
    }

    /// A GPU's activations are always f32.
    fn on_gpu(self) -> Self {
        if self == Self::W8a8 { Self::Int8 } else { self }
    }
}

impl std::fmt::Display for Precision {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Int8 => "int8",
            Self::W8a8 => "w8a8",
        })
    }
}

/// Which backend runs the model, and at what precision.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackendChoice {
    Native(Precision),
    Gpu(Precision, Adapter),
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
    #[error("{0}")]
    Gpu(String),
    #[cfg_attr(not(feature = "gpu"), allow(dead_code))]
    #[error("{0}")]
    GpuRefused(String),
}

/// Receives what a row asked for: `(segment, position, output)`. A segment's rows arrive in order.
pub type Sink<'a> = dyn FnMut(usize, usize, RowOutput) + 'a;

/// A sink that several threads call at once: `(thread, segment, position, output)`. A segment's hidden states arrive in
/// order, and its logits in any order.
pub type ParallelSink<'a> = dyn Fn(usize, usize, usize, RowOutput) + Sync + 'a;

pub trait Backend: Send {
    /// Makes the batch's copies, runs every row, stores its K and V in its segment's blocks, and hands the wanted
    /// outputs to `sink`.
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> Result<(), BackendError>;

    /// As `step`, but a backend with a thread pool calls `sink` on that pool.
    fn step_in_parallel(&mut self, batch: &Batch, sink: &ParallelSink) -> Result<(), BackendError> {
        self.step(batch, &mut |segment, position, output| sink(0, segment, position, output))
    }

    fn thread_pool(&self) -> Option<ThreadPool> {
        None
    }

    /// Whether rows may want a [`DeviceSample`] in place of their logits.
    fn samples_on_device(&self) -> bool {
        false
    }

    /// Makes room for the adapters of one step, on a device that cannot read them where they are.
    fn reserve_loras(&mut self, _slots: LoraSlots) -> Result<(), BackendError> {
        Ok(())
    }
}

/// The most that a backend will be asked to do at once.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub step_rows: usize,
    /// Rows of a step that draw a token.
    #[cfg_attr(not(feature = "gpu"), allow(dead_code))]
    pub draws: usize,
    pub threads: usize,
}

/// What a backend allocates in the process's own memory.
#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    pub weight_bytes: usize,
    pub scratch_bytes: usize,
    /// Scratch that models take turns to use, so that only the largest counts.
    pub shared_bytes: usize,
    pub kv: KvLayout,
}

impl BackendChoice {
    pub fn precision(self) -> Precision {
        match self {
            Self::Native(precision) | Self::Gpu(precision, _) => precision,
            Self::Candle => Precision::F32,
        }
    }

    pub fn footprint(self, architecture: &Architecture, capacity: Capacity) -> Footprint {
        match self {
            Self::Native(precision) => cpu::footprint(precision, architecture, capacity),
            Self::Gpu(precision, adapter) => {
                adapter.footprint(precision, architecture, capacity).on_host(adapter.info().kind)
            }
            Self::Candle => candle::footprint(architecture, capacity),
        }
    }

    pub fn gpu_footprint(self, architecture: &Architecture, capacity: Capacity) -> Option<GpuFootprint> {
        let Self::Gpu(precision, adapter) = self else { return None };
        Some(adapter.footprint(precision, architecture, capacity))
    }

    /// Whether it is a GPU whose buffers count toward the process's own limit.
    pub fn is_gpu_in_host_memory(self) -> bool {
        matches!(self, Self::Gpu(_, adapter) if adapter.info().kind != device::AdapterKind::Discrete)
    }

    /// The same device at another precision. For candle, that is the native backend.
    pub fn at(self, precision: Precision) -> Self {
        if let Self::Gpu(_, adapter) = self { Self::Gpu(precision.on_gpu(), adapter) } else { Self::Native(precision) }
    }

    /// The instruction set, or the GPU and its API.
    pub fn arithmetic(self) -> String {
        match self {
            Self::Native(_) => cpu::Isa::best().name().to_owned(),
            Self::Gpu(_, adapter) => format!("{} through {}", adapter.info().name, adapter.info().api),
            Self::Candle => "candle".to_owned(),
        }
    }

    /// Loads a model that shares nothing with another.
    pub fn load(
        self,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        kv_blocks: usize,
        sample: &[u32],
    ) -> Result<Box<dyn Backend>, BackendError> {
        match self {
            Self::Native(precision) => cpu::load(precision, cpu::Isa::best(), checkpoint, capacity, kv_blocks, sample),
            Self::Gpu(precision, adapter) => {
                Ok(Box::new(adapter.load(precision, checkpoint, capacity, kv_blocks, sample)?))
            }
            Self::Candle => Ok(Box::new(candle::Gpt2::load(checkpoint)?)),
        }
    }
}

impl std::fmt::Display for BackendChoice {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} on {}", self.precision(), self.arithmetic())
    }
}
