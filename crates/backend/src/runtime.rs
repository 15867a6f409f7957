//! What the models on one device share: the KV pool, and the CPU's threads and scratch or the GPU itself.

use checkpoint::{Architecture, Checkpoint};

use crate::{
    BLOCK_TOKENS, Backend, BackendChoice, BackendError, Capacity, Footprint, GpuGauge, Precision, SharedMemory,
    ThreadPool, candle, cpu, gpu,
};

/// A draft model is always int8, which is the fastest for one row. Its rounding cannot reach the output.
const DRAFT: BackendChoice = BackendChoice::Native(Precision::Int8);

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

    /// Sizes the memory for one model, and loads that.
    pub(crate) fn load_alone(
        &self,
        choice: BackendChoice,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        kv_blocks: usize,
        sample: &[u32],
    ) -> Result<Box<dyn Backend>, BackendError> {
        let on_host = choice.footprint(&checkpoint.architecture, capacity);
        let kv = choice.gpu_footprint(&checkpoint.architecture, capacity).map_or(on_host.kv, |on_gpu| on_gpu.kv);
        self.arrange(SharedMemory { kv, kv_blocks, scratch_bytes: on_host.shared_bytes })?;
        self.load(choice.precision(), checkpoint, capacity, sample)
    }

    pub fn gpu_gauge(&self) -> Option<GpuGauge> {
        if let Self::Gpu(runtime) = self { Some(runtime.gauge()) } else { None }
    }
}

impl BackendChoice {
    /// Loads a model that shares nothing with another.
    pub fn load(
        self,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        kv_blocks: usize,
        sample: &[u32],
    ) -> Result<Box<dyn Backend>, BackendError> {
        Runtime::new(self, capacity.threads)?.load_alone(self, checkpoint, capacity, kv_blocks, sample)
    }
}

pub fn draft_footprint(architecture: &Architecture, capacity: Capacity) -> Footprint {
    DRAFT.footprint(architecture, capacity)
}

/// Loads a draft model with a KV pool of one context. It runs on the served model's threads.
pub fn load_draft(
    pool: ThreadPool,
    checkpoint: &mut Checkpoint,
    capacity: Capacity,
    sample: &[u32],
) -> Result<Box<dyn Backend>, BackendError> {
    let kv_blocks = checkpoint.architecture.context.div_ceil(BLOCK_TOKENS);
    Runtime::Cpu(cpu::Runtime::new(cpu::Isa::best(), pool)).load_alone(DRAFT, checkpoint, capacity, kv_blocks, sample)
}
