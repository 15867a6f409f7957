//! The one thread that owns the model. A step is: schedule, run, deliver.

use std::sync::mpsc::{Receiver, TryRecvError};

use super::EngineConfig;
use super::scheduler::{Job, Scheduler};
use super::sequence::Predictor;
use crate::backend::{Backend, BackendError, Batch};
use crate::sampling::{Remote, Sampler, Scorer};

pub struct Worker {
    pub scheduler: Scheduler,
    batch: Batch,
    backend: Box<dyn Backend>,
    predictor: Predictor,
}

impl Worker {
    pub fn new(config: EngineConfig, backend: Box<dyn Backend>) -> Self {
        Self {
            scheduler: Scheduler::new(config),
            batch: Batch::new(super::step_rows(config.max_batch), config.max_batch, config.context),
            predictor: Predictor {
                sampler: Sampler::new(config.tokens),
                scorer: Scorer::new(config.vocab),
                remote: backend.makes_digests().then(|| Remote::new(config.tokens)),
            },
            backend,
        }
    }

    /// Sleeps whenever nothing can run. Whoever changes that, with a job, a mask or a cancellation, unparks it.
    pub fn run(mut self, inbox: &Receiver<Job>) -> Result<(), BackendError> {
        loop {
            match inbox.try_recv() {
                Ok(job) => self.scheduler.enqueue(job),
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
        let Self { scheduler, batch, backend, predictor } = self;
        scheduler.plan(batch);
        if batch.rows().is_empty() {
            return Ok(false);
        }
        if let Some(remote) = &mut predictor.remote {
            (0..batch.segments().len())
                .for_each(|segment| scheduler.sequence(segment).ask_for_digests(batch, segment, remote));
        }
        backend.step(batch, &mut |segment, position, values| {
            scheduler.sequence(segment).receive(position, values, predictor);
        })?;
        scheduler.advance();
        Ok(true)
    }
}
