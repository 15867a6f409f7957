//! The threads, the scratch and the KV pool that all models on the CPU take turns to use.

use std::io;
use std::sync::Arc;

use checkpoint::{Architecture, Checkpoint};
use half::f16;

use super::model::{CpuBackend, Memory, SharedArenas};
use super::simd::Isa;
use super::slab::{FloatSlab, Int8Slab, Int12Slab, W8a8Slab};
use super::threads::{Cpu, ThreadPool};
use crate::{Backend, BackendError, Capacity, Footprint, Precision, SharedMemory};

/// Calls a function of `CpuBackend`, with the precision's type of slab.
macro_rules! with_slab {
    ($precision:expr, $function:ident $arguments:tt) => {
        match $precision {
            Precision::F32 => CpuBackend::<FloatSlab<f32>>::$function $arguments,
            Precision::F16 => CpuBackend::<FloatSlab<f16>>::$function $arguments,
            Precision::Int12 => CpuBackend::<Int12Slab>::$function $arguments,
            Precision::Int8 => CpuBackend::<Int8Slab>::$function $arguments,
            Precision::W8a8 => CpuBackend::<W8a8Slab>::$function $arguments,
        }
    };
}

pub fn footprint(precision: Precision, architecture: &Architecture, capacity: Capacity) -> Footprint {
    with_slab!(precision, footprint(architecture, capacity))
}

pub struct Runtime {
    isa: Isa,
    pool: ThreadPool,
    memory: SharedArenas,
}

impl Runtime {
    pub fn new(isa: Isa, pool: ThreadPool) -> Self {
        Self { isa, pool, memory: Arc::default() }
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
        with_slab!(precision, load(cpu, memory, checkpoint, capacity, sample))
    }
}
