//! The GPU backend, on wgpu. Everything is allocated and built at start, and a step is one submission.

mod runtime;

mod model;

mod kv_pool;
mod loras;
mod pipelines;
mod weights;

mod program;

mod layout;

mod table;

mod device;

mod adapter;

#[cfg(test)]
mod tests;

pub use self::adapter::Adapter;
use self::layout::BufferPlan;
use self::model::GpuBackend;
pub use self::runtime::Runtime;
use super::{BackendError, Capacity, GpuFootprint, Precision, SharedMemory};
use checkpoint::{Architecture, Checkpoint};

impl Adapter {
    pub fn footprint(&self, precision: Precision, model: &Architecture, capacity: Capacity) -> GpuFootprint {
        let mut layout = BufferPlan::new(model, precision, capacity, self.binding_bytes);
        program::ops(&mut layout, &|_| false);
        layout.footprint()
    }

    /// Loads a model on a device of its own.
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
