//! The native backend: packed weights, hand-written kernels and no allocation after loading.

mod arena;
#[allow(unsafe_code)]
mod attention;
mod hadamard;
mod head;
#[allow(unsafe_code)]
mod inputs;
#[allow(unsafe_code)]
mod kv_pool;
#[allow(unsafe_code)]
mod lora;
mod math;
#[allow(unsafe_code)]
mod matmul;
mod matrix;
mod model;
mod norm;
#[allow(unsafe_code)]
mod pool;
mod runtime;
mod shared_pool;
#[allow(unsafe_code)]
mod simd;
mod slab;
#[cfg(test)]
mod tests;
pub mod vector;
mod weights;

use half::f16;

pub use self::runtime::Runtime;
pub use self::shared_pool::ThreadPool;
pub use self::simd::Isa;

use self::matmul::Workspace;
use self::model::CpuBackend;
use self::slab::{FloatSlab, Int8Slab, W8a8Slab};
use super::{BLOCK_TOKENS, Backend, BackendError, Capacity, Footprint, Precision};
use checkpoint::{Architecture, Checkpoint};

/// What kernels run on.
struct Cpu {
    isa: Isa,
    pool: ThreadPool,
    /// One for each thread.
    workspaces: Box<[Workspace]>,
    /// Whether a product with one row prefetches its weights. It changes only the speed.
    prefetch_for_one_row: bool,
}

impl Cpu {
    fn new(isa: Isa, pool: ThreadPool) -> Self {
        let workspaces = vec![bytemuck::Zeroable::zeroed(); pool.threads()].into();
        Self { isa, pool, workspaces, prefetch_for_one_row: true }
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
    Runtime::new(isa, ThreadPool::new(capacity.threads)?).load_alone(precision, checkpoint, capacity, kv_blocks, sample)
}

/// A draft model is always int8, which is the fastest for one row. Its rounding cannot reach the output.
pub fn draft_footprint(architecture: &Architecture, capacity: Capacity) -> Footprint {
    CpuBackend::<Int8Slab>::footprint(architecture, capacity)
}

/// Loads a draft model with a KV pool of one context. It runs on the served model's threads.
pub fn load_draft(
    pool: ThreadPool,
    checkpoint: &mut Checkpoint,
    capacity: Capacity,
    sample: &[u32],
) -> Result<Box<dyn Backend>, BackendError> {
    let kv_blocks = checkpoint.architecture.context.div_ceil(BLOCK_TOKENS);
    Runtime::new(Isa::best(), pool).load_alone(Precision::Int8, checkpoint, capacity, kv_blocks, sample)
}
