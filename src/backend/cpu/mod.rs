//! The native backend: packed weights, hand-written kernels and no allocation after loading.

mod arena;
#[allow(unsafe_code)]
mod attention;
mod hadamard;
mod head;
#[allow(unsafe_code)]
mod inputs;
mod math;
#[allow(unsafe_code)]
mod matmul;
mod matrix;
mod model;
mod norm;
#[allow(unsafe_code)]
mod pool;
#[allow(unsafe_code)]
mod simd;
mod slab;
#[cfg(test)]
mod tests;
pub mod vector;
mod weights;

use half::f16;

pub use self::simd::Isa;

use self::matmul::Workspace;
use self::model::CpuBackend;
use self::slab::{FloatSlab, Int8Slab, W8a8Slab};
use super::{Backend, BackendError, Capacity, Footprint, Precision};
use crate::checkpoint::{Architecture, Checkpoint};

/// What kernels run on.
struct Cpu {
    isa: Isa,
    pool: pool::Pool,
    /// One for each thread.
    workspaces: Box<[Workspace]>,
    /// Whether a product with one row prefetches its weights. It changes only the speed.
    prefetch_for_one_row: bool,
}

impl Cpu {
    fn new(isa: Isa, threads: usize) -> std::io::Result<Self> {
        let workspaces = vec![bytemuck::Zeroable::zeroed(); threads].into();
        Ok(Self { isa, pool: pool::Pool::new(threads)?, workspaces, prefetch_for_one_row: true })
    }
}

pub fn footprint(precision: Precision, architecture: &Architecture, capacity: Capacity) -> Footprint {
    match precision {
        Precision::F32 => CpuBackend::<FloatSlab<f32>>::footprint(architecture, capacity),
        Precision::F16 => CpuBackend::<FloatSlab<f16>>::footprint(architecture, capacity),
        Precision::Int8 => CpuBackend::<Int8Slab>::footprint(architecture, capacity),
        Precision::W8a8 => CpuBackend::<W8a8Slab>::footprint(architecture, capacity),
    }
}

pub fn load(
    precision: Precision,
    isa: Isa,
    checkpoint: &mut Checkpoint,
    capacity: Capacity,
    kv_blocks: usize,
    sample: &[u32],
) -> Result<Box<dyn Backend>, BackendError> {
    let cpu = Cpu::new(isa, capacity.threads)?;
    Ok(match precision {
        Precision::F32 => Box::new(CpuBackend::<FloatSlab<f32>>::load(cpu, checkpoint, capacity, kv_blocks, sample)?),
        Precision::F16 => Box::new(CpuBackend::<FloatSlab<f16>>::load(cpu, checkpoint, capacity, kv_blocks, sample)?),
        Precision::Int8 => Box::new(CpuBackend::<Int8Slab>::load(cpu, checkpoint, capacity, kv_blocks, sample)?),
        Precision::W8a8 => Box::new(CpuBackend::<W8a8Slab>::load(cpu, checkpoint, capacity, kv_blocks, sample)?),
    })
}
