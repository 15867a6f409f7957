//! The GPU backend, on wgpu. Everything is allocated and built at start, and a step is one submission.

mod adapter;
mod device;
mod kv_pool;
mod layout;
mod loras;
mod model;
mod pipelines;
mod program;
mod runtime;
mod table;
#[cfg(test)]
mod tests;
mod weights;

pub use self::adapter::Adapter;
pub use self::runtime::Runtime;
