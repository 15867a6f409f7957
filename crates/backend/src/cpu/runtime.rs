//! The threads, the scratch and the KV pool that all models on the CPU take turns to use.

use std::io;
use std::sync::Arc;

use half::f16;
use parking_lot::FairMutex;

use super::arena::Arena;
use super::kv_pool::KvPool;
use super::model::CpuBackend;
use super::slab::{FloatSlab, Int8Slab, W8a8Slab};
use super::{Cpu, Isa, ThreadPool};
use crate::{Backend, BackendError, Capacity, Precision, SharedMemory};
use checkpoint::Checkpoint;

/// No step relies on what another has left in the scratch.
pub struct Memory {
    pub scratch: Arena,
    pub kv: KvPool,
}

/// A step holds the lock throughout. It is fair, so that a busy worker cannot starve a model that is loading.
pub type SharedArenas = Arc<FairMutex<Memory>>;

pub struct Runtime {
    isa: Isa,
    pool: ThreadPool,
    memory: SharedArenas,
}

impl Runtime {
    pub fn new(isa: Isa, pool: ThreadPool) -> Self {
        let memory = Memory { scratch: Arena::default(), kv: KvPool::default() };
        Self { isa, pool, memory: Arc::new(FairMutex::new(memory)) }
    }

    pub fn surviving_blocks(&self, next: SharedMemory) -> usize {
        self.memory.lock().kv.surviving_blocks(next.kv, next.kv_blocks)
    }

    pub fn arrange(&self, next: SharedMemory) -> io::Result<()> {
        let Memory { scratch, kv } = &mut *self.memory.lock();
        if next.scratch_bytes < scratch.bytes() {
            scratch.replace(next.scratch_bytes)?;
        }
        kv.resize(next.kv, next.kv_blocks)?;
        if next.scratch_bytes > scratch.bytes() { scratch.replace(next.scratch_bytes) } else { Ok(()) }
    }

    pub fn load(
        &self,
        precision: Precision,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        sample: &[u32],
    ) -> Result<Box<dyn Backend>, BackendError> {
        let (cpu, memory) = (Cpu::new(self.isa, self.pool.clone()), Arc::clone(&self.memory));
        Ok(match precision {
            Precision::F32 => Box::new(CpuBackend::<FloatSlab<f32>>::load(cpu, memory, checkpoint, capacity, sample)?),
            Precision::F16 => Box::new(CpuBackend::<FloatSlab<f16>>::load(cpu, memory, checkpoint, capacity, sample)?),
            Precision::Int8 => Box::new(CpuBackend::<Int8Slab>::load(cpu, memory, checkpoint, capacity, sample)?),
            Precision::W8a8 => Box::new(CpuBackend::<W8a8Slab>::load(cpu, memory, checkpoint, capacity, sample)?),
        })
    }

    /// Sizes the memory for one model, and loads that.
    pub fn load_alone(
        &self,
        precision: Precision,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        kv_blocks: usize,
        sample: &[u32],
    ) -> Result<Box<dyn Backend>, BackendError> {
        let footprint = super::footprint(precision, &checkpoint.architecture, capacity);
        self.arrange(SharedMemory { kv: footprint.kv, kv_blocks, scratch_bytes: footprint.shared_bytes })?;
        self.load(precision, checkpoint, capacity, sample)
    }
}
