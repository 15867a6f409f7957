//! Stands in for `gpu` in a build without that feature, where there is never an adapter.

use checkpoint::{Architecture, Checkpoint};

use super::candle::Gpt2 as NoBackend;
use super::{AdapterInfo, BackendError, Capacity, GpuFootprint, GpuGauge, Precision, SharedMemory};

type Result<T> = std::result::Result<T, BackendError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Adapter {}

impl Adapter {
    pub fn all() -> Result<Vec<Self>> {
        Err(BackendError::Gpu("this build has no GPU support; build it with the `gpu` feature".to_owned()))
    }

    pub fn info(&self) -> AdapterInfo {
        match *self {}
    }

    pub fn through_next_api(&self) -> Option<Self> {
        match *self {}
    }

    pub fn footprint(&self, _: Precision, _: &Architecture, _: Capacity) -> GpuFootprint {
        match *self {}
    }
}

pub enum Runtime {}

impl Runtime {
    pub fn open(adapter: Adapter) -> Result<Self> {
        match adapter {}
    }

    pub fn surviving_blocks(&self, _: SharedMemory) -> usize {
        match *self {}
    }

    pub fn arrange(&self, _: SharedMemory) -> Result<()> {
        match *self {}
    }

    pub fn load(&self, _: Precision, _: &mut Checkpoint, _: Capacity, _: &[u32]) -> Result<NoBackend> {
        match *self {}
    }

    pub fn gauge(&self) -> GpuGauge {
        match *self {}
    }
}
