//! The GPU backend, on wgpu. Everything is allocated and built at start, and a step is one submission.

mod model;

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
use super::{Backend, BackendError, Capacity, GpuFootprint, Precision};
use crate::checkpoint::{Architecture, Checkpoint};

impl Adapter {
    pub fn footprint(&self, precision: Precision, model: &Architecture, capacity: Capacity) -> GpuFootprint {
        let mut layout = BufferPlan::new(model, precision, capacity, 0, self.binding_bytes);
        program::ops(&mut layout, &|_| false);
        layout.footprint()
    }

    pub fn load(
        &self,
        precision: Precision,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        kv_blocks: usize,
        sample: &[u32],
    ) -> Result<Box<dyn Backend>, BackendError> {
        Ok(Box::new(GpuBackend::load(self, precision, checkpoint, capacity, kv_blocks, sample)?))
    }
}
