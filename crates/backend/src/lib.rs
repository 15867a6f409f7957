//! GPT-2's forward pass: on the CPU with our own kernels, on a GPU through wgpu, and in candle as the reference.
//!
//! A [`BackendChoice`] names a device and a precision, and gives a model's [`Footprint`] before anything is allocated.
//! The device's [`Runtime`] holds the KV pool and loads each model as a [`Backend`], which runs one [`Batch`] a step.
//! Nothing here knows of requests. To read the model itself, start at `run_layers` in `cpu/forward.rs`.

mod batch;
mod candle;
mod choice;
mod conditioning;
mod cpu;
mod device_sample;
mod error;
mod footprint;
#[cfg_attr(not(feature = "gpu"), path = "no_gpu.rs")]
mod gpu;
mod gpu_info;
mod lora;
mod precision;
mod runtime;
mod step;
#[cfg(test)]
mod tests;

pub use batch::{BLOCK_TOKENS, Batch, BlockCopy, Layers, Row, RowOutput, Segment, Want};
pub use choice::{BackendChoice, Device, NO_ADAPTER};
pub use conditioning::check_storable;
pub use cpu::{ThreadPool, vector};
pub use device_sample::{DeviceSample, Edit, MAX_DEVICE_TOP_LOGPROBS, MAX_EDITS, Query};
pub use error::BackendError;
pub use footprint::{Capacity, Footprint, KvLayout, SharedMemory};
pub use gpu::Adapter;
pub use gpu_info::{AdapterInfo, AdapterKind, GpuFootprint, GpuGauge, GpuUsage};
pub use lora::{Lora, LoraSlots};
pub use precision::Precision;
pub use runtime::{Runtime, draft_footprint, load_draft};
pub use step::{Backend, ParallelSink, Sink};
