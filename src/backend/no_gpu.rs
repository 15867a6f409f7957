//! Stands in for `gpu` in a build without that feature, where there is never an adapter.

use super::{AdapterInfo, Backend, BackendError, Capacity, GpuFootprint, Precision};
use crate::checkpoint::{Architecture, Checkpoint};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Adapter {}

impl Adapter {
    pub fn all() -> Result<Vec<Self>, BackendError> {
        Err(BackendError::Gpu("this build has no GPU support; build it with the `gpu` feature".to_owned()))
    }

    pub fn info(&self) -> AdapterInfo {
        match *self {}
    }

    pub fn footprint(&self, _: Precision, _: &Architecture, _: Capacity) -> GpuFootprint {
        match *self {}
    }

    pub fn load(
        &self,
        _: Precision,
        _: &mut Checkpoint,
        _: Capacity,
        _: usize,
        _: &[u32],
    ) -> Result<Box<dyn Backend>, BackendError> {
        match *self {}
    }
}
