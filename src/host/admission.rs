//! Lets a request in: its memory reservation, its queue slot and its model.

use std::sync::Arc;
use std::time::Duration;

use super::catalogue::{Entry, State};
use super::state::Host;
use crate::cache_scope::CacheScope;
use crate::engine::{Counter, Stats};
use crate::memory::{BudgetError, REQUEST_BYTES, Reservation, parsing_bytes};
use crate::service::{self, RequestProgress, ServedModel, ServiceError, Ticket};

/// While several models are served, one that has half of the queue leaves this fraction of it to the others.
const SPARED_QUEUE_SHARE: usize = 8;

impl Host {
    /// Waits while the model is being replaced. Returns `None` if nothing has that name.
    pub async fn model(&self, name: Option<&str>) -> Option<service::Result<Arc<ServedModel>>> {
        let mut catalogue = self.catalogue.subscribe();
        loop {
            let entry = Arc::clone(catalogue.borrow_and_update().find(name)?);
            match &entry.state {
                State::Ready(model) => return Some(Ok(Arc::clone(model))),
                State::Failed => return Some(Err(unavailable())),
                State::Replacing => {}
            }
            let _waiter = Waiter::new(&entry.stats.waiting);
            tokio::select! {
                changed = catalogue.changed() => changed.ok()?,
                () = self.eviction.notified() => return Some(Err(BudgetError::Spent.into())),
            }
        }
    }

    /// Fails if the default model was lost in a reload.
    pub fn check_ready(&self) -> service::Result<()> {
        if matches!(self.catalogue().0[0].state, State::Failed) { Err(unavailable()) } else { Ok(()) }
    }

    pub fn max_queue(&self) -> usize {
        self.shared.engine.config().max_queue
    }

    pub fn stats(&self) -> &Stats {
        &self.shared.engine.stats
    }

    /// Refuses a request for a model that is crowding the others out of the queue.
    pub fn check_share_of_queue(&self, entry: &Entry) -> service::Result<()> {
        let (most, is_alone) = (self.max_queue(), self.catalogue.borrow().0.len() == 1);
        let is_nearly_full = self.shared.engine.queue.len() >= most - most / SPARED_QUEUE_SHARE;
        let is_crowding = !is_alone && is_nearly_full && entry.stats.waiting.get() as usize >= most / 2;
        if is_crowding { Err(ServiceError::QueueFull) } else { Ok(()) }
    }

    /// Waits until no request holds memory. The worker lets go of a cancelled one at its next step.
    pub async fn until_idle(&self) {
        while self.budget.used() > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Opens a request's memory reservation. It refuses early if the queue is full, but takes no slot, because a
    /// sender that stalls must not hold one.
    pub fn reserve(&self) -> service::Result<Reservation> {
        if self.shared.engine.queue.is_full() {
            Err(ServiceError::QueueFull)
        } else {
            Ok(Reservation::new(&self.budget))
        }
    }

    /// Gives a queue slot to a request that has been read and routed.
    pub fn admit(
        &self,
        memory: Reservation,
        progress: Arc<RequestProgress>,
        cache_scope: CacheScope,
    ) -> service::Result<Ticket> {
        let slot = self.shared.engine.queue.join().ok_or(ServiceError::QueueFull)?;
        Ok(Ticket { slot, memory: Arc::new(memory), progress, cache_scope })
    }

    /// As `reserve`, for a request whose `bytes` of text are already in memory.
    pub fn reserve_text(&self, bytes: usize) -> service::Result<Reservation> {
        let memory = self.reserve()?;
        memory.set_body(REQUEST_BYTES + bytes)?;
        memory.set_parsed(parsing_bytes(bytes))?;
        Ok(memory)
    }

    pub fn admit_text(&self, bytes: usize) -> service::Result<Ticket> {
        self.admit(self.reserve_text(bytes)?, Arc::default(), CacheScope::default())
    }
}

/// Counts in a gauge for as long as it lives, since a request's future may be dropped at any time.
struct Waiter<'a>(&'a Counter);

impl<'a> Waiter<'a> {
    fn new(gauge: &'a Counter) -> Self {
        gauge.add(1);
        Self(gauge)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.subtract(1);
    }
}

fn unavailable() -> ServiceError {
    ServiceError::Unavailable("this model's new version failed to load; the server's log has the reason".to_owned())
}
