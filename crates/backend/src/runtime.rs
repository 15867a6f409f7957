//! What the models on one device share: the KV pool, and the CPU's threads and scratch or the GPU itself.

use super::{Backend, BackendChoice, BackendError, Capacity, GpuGauge, Precision, ThreadPool, candle, cpu, gpu};
use checkpoint::Checkpoint;

/// A KV block has one page in each plane. A model uses the first planes and the start of each page, so a pool in the
/// union of several layouts can give any block to any of those models.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct KvLayout {
    pub planes: usize,
    pub page_bytes: usize,
}

impl KvLayout {
    pub fn union(self, other: Self) -> Self {
        Self { planes: self.planes.max(other.planes), page_bytes: self.page_bytes.max(other.page_bytes) }
    }

    pub fn block_bytes(self) -> usize {
        self.planes * self.page_bytes
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SharedMemory {
    pub kv: KvLayout,
    pub kv_blocks: usize,
    /// Only the CPU's models share their scratch.
    pub scratch_bytes: usize,
}

pub enum Runtime {
    Cpu(cpu::Runtime),
    Gpu(gpu::Runtime),
    /// Each of candle's models has a cache of its own.
    Candle,
}

impl Runtime {
    /// It has no memory until [`Self::arrange`] is called.
    pub fn new(device: BackendChoice, threads: usize) -> Result<Self, BackendError> {
        Ok(match device {
            BackendChoice::Native(_) => Self::Cpu(cpu::Runtime::new(cpu::Isa::best(), ThreadPool::new(threads)?)),
            BackendChoice::Gpu(_, adapter) => Self::Gpu(gpu::Runtime::open(adapter)?),
            BackendChoice::Candle => Self::Candle,
        })
    }

    /// How many of the first KV blocks would keep their contents through `arrange`.
    pub fn surviving_blocks(&self, next: SharedMemory) -> usize {
        match self {
            Self::Cpu(runtime) => runtime.surviving_blocks(next),
            Self::Gpu(runtime) => runtime.surviving_blocks(next),
            Self::Candle => next.kv_blocks,
        }
    }

    /// Frees before it allocates. No sequence may hold a block that does not survive.
    pub fn arrange(&self, next: SharedMemory) -> Result<(), BackendError> {
        match self {
            Self::Cpu(runtime) => Ok(runtime.arrange(next)?),
            Self::Gpu(runtime) => runtime.arrange(next),
            Self::Candle => Ok(()),
        }
    }

    /// Loading touches no block of the pool, so other models can run meanwhile. `sample` is some ordinary text's tokens,
    /// from which rounded precisions learn the range of the last hidden state.
    pub fn load(
        &self,
        precision: Precision,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        sample: &[u32],
    ) -> Result<Box<dyn Backend>, BackendError> {
        match self {
            Self::Cpu(runtime) => runtime.load(precision, checkpoint, capacity, sample),
            Self::Gpu(runtime) => Ok(Box::new(runtime.load(precision, checkpoint, capacity, sample)?)),
            Self::Candle => Ok(Box::new(candle::Gpt2::load(checkpoint)?)),
        }
    }

    pub fn gpu_gauge(&self) -> Option<GpuGauge> {
        if let Self::Gpu(runtime) = self { Some(runtime.gauge()) } else { None }
    }
}
