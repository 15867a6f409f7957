//! What this crate's unit tests share.

pub mod heap;

pub use ::testing::*;
use backend::{Backend, BackendError, Batch, Sink};

/// A backend that calls a hook before each step of another.
pub struct Hooked<F>(pub Box<dyn Backend>, pub F);

impl<F: FnMut(&Batch) -> Result<(), BackendError> + Send> Backend for Hooked<F> {
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> Result<(), BackendError> {
        self.1(batch)?;
        self.0.step(batch, sink)
    }
}
