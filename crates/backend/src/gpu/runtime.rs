//! The open device and the KV pool, which all models on a GPU share.

use std::sync::Arc;

use checkpoint::{Architecture, Checkpoint};
use parking_lot::FairMutex;

use super::device::Gpu;
use super::kv_pool::KvPool;
use super::layout::BufferPlan;
use super::model::GpuBackend;
use super::{Adapter, program};
use crate::{BackendError, Capacity, GpuFootprint, GpuGauge, Precision, SharedMemory};

pub struct Runtime {
    adapter: Adapter,
    gpu: Gpu,
    kv: Arc<FairMutex<KvPool>>,
}

impl Runtime {
    pub fn open(adapter: Adapter) -> Result<Self, BackendError> {
        Ok(Self { adapter, gpu: Gpu::open(&adapter)?, kv: Arc::default() })
    }

    /// A kernel sees a plane as one binding, so any change replaces the whole pool.
    pub fn surviving_blocks(&self, next: SharedMemory) -> usize {
        let kv = self.kv.lock();
        if (kv.layout, kv.blocks) == (next.kv, next.kv_blocks) { kv.blocks } else { 0 }
    }

    pub fn arrange(&self, next: SharedMemory) -> Result<(), BackendError> {
        // This frees the buffers of any model that has been dropped.
        self.gpu.flush()?;
        if self.surviving_blocks(next) == 0 {
            let kv = &mut *self.kv.lock();
            std::mem::take(kv).destroy();
            self.gpu.flush()?;
            *kv = KvPool::new(&self.gpu, next.kv, next.kv_blocks, self.adapter.binding_bytes)?;
        }
        Ok(())
    }

    pub fn load(
        &self,
        precision: Precision,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        sample: &[u32],
    ) -> Result<GpuBackend, BackendError> {
        GpuBackend::load(&self.adapter, self.gpu.clone(), Arc::clone(&self.kv), precision, checkpoint, capacity, sample)
    }

    pub fn gauge(&self) -> GpuGauge {
        self.gpu.gauge()
    }
}

impl Adapter {
    pub(crate) fn footprint(&self, precision: Precision, model: &Architecture, capacity: Capacity) -> GpuFootprint {
        let mut layout = BufferPlan::new(model, precision, capacity, self.binding_bytes);
        program::ops(&mut layout, &|_| false);
        layout.footprint()
    }

    /// Loads a model for tests, which look inside the backend.
    #[cfg(test)]
    pub fn load(
        &self,
        precision: Precision,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        kv_blocks: usize,
        sample: &[u32],
    ) -> Result<GpuBackend, BackendError> {
        let (runtime, kv) = (Runtime::open(*self)?, self.footprint(precision, &checkpoint.architecture, capacity).kv);
        runtime.arrange(SharedMemory { kv, kv_blocks, scratch_bytes: 0 })?;
        runtime.load(precision, checkpoint, capacity, sample)
    }
}
