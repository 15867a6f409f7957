//! The one thread that owns the model. A step is: schedule, run, deliver.

use std::sync::mpsc::{Receiver, TryRecvError};

use super::EngineConfig;
use super::scheduler::{Scheduler, WaitingRequest};
use super::sequence::Samplers;
use crate::backend::{Backend, BackendError, Batch};

pub struct Worker {
    pub scheduler: Scheduler,
    batch: Batch,
    backend: Box<dyn Backend>,
    samplers: Samplers,
}

impl Worker {
    pub fn new(config: EngineConfig, backend: Box<dyn Backend>) -> Self {
        Self {
            scheduler: Scheduler::new(config),
            batch: Batch::new(super::step_rows(config.max_batch), config.max_batch, config.context),
            samplers: Samplers::new(&config),
            backend,
        }
    }

    /// The thread parks whenever nothing can run. A new request, a mask or a cancellation unparks it.
    pub fn run(mut self, inbox: &Receiver<WaitingRequest>) -> Result<(), BackendError> {
        loop {
            match inbox.try_recv() {
                Ok(request) => self.scheduler.enqueue(request),
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => {
                    if !self.step()? {
                        std::thread::park();
                    }
                }
            }
        }
    }

    /// Says whether anything ran.
    pub fn step(&mut self) -> Result<bool, BackendError> {
        let Self { scheduler, batch, backend, samplers } = self;
        scheduler.plan(batch, samplers);
        if batch.rows().is_empty() {
            return Ok(false);
        }
        backend.step(batch, &mut |segment, position, output| {
            scheduler.sequence(segment).receive(position, output, samplers);
        })?;
        scheduler.advance();
        Ok(true)
    }
}
