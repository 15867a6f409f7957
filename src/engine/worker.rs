//! The one thread that runs the models. A step is: schedule, run, deliver.

use std::sync::mpsc::{Receiver, SyncSender, TryRecvError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use backend::{Backend, BackendError, Batch};

use super::config::step_rows;
use super::model::Runner;
use super::scheduler::Scheduler;
use super::waiting::WaitingRequest;
use super::{DraftModel, EngineConfig, Model, Room};

pub enum Message {
    Enqueue(WaitingRequest),
    /// The sender is told when the blocks that are no longer usable are free.
    Room(Room, SyncSender<()>),
}

pub struct Worker {
    pub scheduler: Scheduler,
    batch: Batch,
    last_model: Weak<Model>,
    awaiting_room: Option<SyncSender<()>>,
    /// How long the thread pool has worked in parallel since the worker last slept.
    parallel_time: Duration,
}

fn parallel_time(backend: &dyn Backend) -> Duration {
    backend.thread_pool().map_or(Duration::ZERO, |pool| pool.parallel_time())
}

impl Worker {
    pub fn new(config: EngineConfig) -> Self {
        Self {
            scheduler: Scheduler::new(config),
            batch: Batch::new(step_rows(config.max_batch), config.max_batch, config.context),
            last_model: Weak::new(),
            awaiting_room: None,
            parallel_time: Duration::ZERO,
        }
    }

    /// The thread parks whenever nothing can run. A message, a mask or a cancellation unparks it.
    pub fn run(mut self, inbox: &Receiver<Message>) -> Result<(), BackendError> {
        let mut woken = Instant::now();
        loop {
            match inbox.try_recv() {
                Ok(Message::Enqueue(request)) => self.scheduler.enqueue(request),
                Ok(Message::Room(room, done)) => {
                    self.scheduler.set_room(room);
                    self.awaiting_room = Some(done);
                }
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) if self.step()? => {}
                Err(TryRecvError::Empty) => {
                    // `benches/serial.py` reads this line.
                    let (busy, parallel) = (woken.elapsed(), std::mem::take(&mut self.parallel_time));
                    tracing::trace!(
                        "busy for {} us, and {} us of that in parallel",
                        busy.as_micros(),
                        parallel.as_micros()
                    );
                    if let Some(model) = self.last_model.upgrade() {
                        model.runner().draft_model.iter_mut().for_each(DraftModel::go_idle);
                    }
                    std::thread::park();
                    woken = Instant::now();
                }
            }
        }
    }

    /// Says whether anything ran.
    pub fn step(&mut self) -> Result<bool, BackendError> {
        let Self { scheduler, batch, .. } = self;
        scheduler.admit();
        if let Some(done) = self.awaiting_room.take_if(|_| scheduler.blocks.has_shrunk()) {
            let _ = done.try_send(());
        }
        let Some(model) = scheduler.next_model() else { return Ok(false) };
        self.last_model = Arc::downgrade(&model);
        let Runner { backend, draft_model, samplers } = &mut *model.runner();
        let (turn_began, parallel_before) = (Instant::now(), parallel_time(&**backend));
        scheduler.plan(&model, batch, draft_model.as_mut(), &mut samplers.lock(0));
        let (began, served_level) = (Instant::now(), draft_model.as_ref().map(DraftModel::served_level));
        backend.step_in_parallel(batch, &|thread, segment, position, output| {
            served_level.iter().for_each(|level| level.observe(output));
            scheduler.receive(segment, position, output, &mut samplers.lock(thread));
        })?;
        let accepted = scheduler.advance();
        draft_model.iter_mut().for_each(|model| model.count_step(batch.rows().len(), accepted, began.elapsed()));
        scheduler.charge(&model, turn_began.elapsed());
        self.parallel_time += parallel_time(&**backend) - parallel_before;
        // The batch must not keep an adapter alive.
        batch.clear();
        Ok(true)
    }
}
