//! The native backend: packed weights, hand-written kernels and no allocation after loading.

mod arena;
#[allow(unsafe_code)]
mod attention;
mod balance;
mod forward;
mod hadamard;
mod head;
#[allow(unsafe_code)]
mod inputs;
#[allow(unsafe_code)]
mod kv_pool;
#[allow(unsafe_code)]
mod linear;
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
#[allow(unsafe_code)]
mod simd;
mod slab;
#[cfg(test)]
mod tests;
mod threads;
pub mod vector;
mod weights;

pub use self::runtime::{Runtime, footprint};
pub use self::simd::Isa;
pub use self::threads::ThreadPool;
