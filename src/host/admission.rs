//! The one way to a model: a request gets a memory reservation, a queue slot and its model, and then makes its call.

use std::sync::Arc;
use std::time::Duration;

use text::CacheScope;

use super::catalogue::State;
use super::state::Host;
use crate::engine::{Counter, Stats, VariantStats};
use crate::memory::{BudgetError, REQUEST_BYTES, Reservation, parsing_bytes};
use crate::service::{Question, RequestProgress, Result, ServedModel, ServiceError, Ticket};

/// While several models are served, one that has half of the queue leaves this fraction of it to the others.
const SPARED_QUEUE_SHARE: usize = 8;

/// A request that has its place in the queue, and the version of the model that will answer it.
pub struct Admitted {
    pub model: Arc<ServedModel>,
    pub ticket: Ticket,
}

impl Admitted {
    pub async fn run<Q: Question>(self, call: Q) -> Result<Q::Answer> {
        self.model.run(self.ticket, call).await
    }
}

impl Host {
    /// Asks the default model, with a call that holds `bytes` of text. A call that has yet to be parsed needs its model
    /// first, so it goes through [`Self::reserve`], [`Self::admit`] and [`Admitted::run`] in turn.
    pub async fn run<Q: Question>(&self, call: Q, bytes: usize) -> Result<Q::Answer> {
        let memory = self.reserve()?;
        memory.grow(bytes)?;
        memory.set_parsed(parsing_bytes(bytes))?;
        let admitted = self.admit(None, memory, Arc::default(), CacheScope::default()).await?;
        admitted.ok_or_else(unavailable)?.run(call).await
    }

    /// Opens a request's memory reservation. It refuses early if the queue is full, but takes no slot, because a
    /// sender that stalls must not hold one.
    pub fn reserve(&self) -> Result<Arc<Reservation>> {
        if self.shared.engine.queue.is_full() {
            return Err(ServiceError::QueueFull);
        }
        Ok(Arc::new(Reservation::new(&self.budget)))
    }

    /// Gives a queue slot to a request for the named model, or else the default. `None` means that no model has the name.
    pub async fn admit(
        &self,
        name: Option<&str>,
        memory: Arc<Reservation>,
        progress: Arc<RequestProgress>,
        cache_scope: CacheScope,
    ) -> Result<Option<Admitted>> {
        memory.grow(REQUEST_BYTES)?;
        let stats = self.catalogue().find(name).map(|entry| Arc::clone(&entry.stats));
        let Some(stats) = stats else { return Ok(None) };
        let queue = &self.shared.engine.queue;
        let slot = queue.join(&stats).filter(|_| !self.is_crowding(&stats)).ok_or(ServiceError::QueueFull)?;
        let ticket = Ticket { slot, memory, progress, cache_scope };
        Ok(self.model(name).await?.inspect(|_| stats.requests.add(1)).map(|model| Admitted { model, ticket }))
    }

    /// Whether a model's requests, with the one that has just joined them, are crowding the others out of the queue.
    fn is_crowding(&self, stats: &VariantStats) -> bool {
        let (most, is_alone) = (self.max_queue(), self.catalogue.borrow().0.len() == 1);
        let is_nearly_full = self.shared.engine.queue.len() > most - most / SPARED_QUEUE_SHARE;
        !is_alone && is_nearly_full && stats.queued_requests.get() as usize > most / 2
    }

    /// Waits while the model is being replaced. `None` means that no model has the name.
    pub async fn model(&self, name: Option<&str>) -> Result<Option<Arc<ServedModel>>> {
        let mut catalogue = self.catalogue.subscribe();
        loop {
            let Some(entry) = catalogue.borrow_and_update().find(name).cloned() else { return Ok(None) };
            match &entry.state {
                State::Ready(model) => return Ok(Some(Arc::clone(model))),
                State::Failed => return Err(unavailable()),
                State::Replacing => {}
            }
            let _waiter = Waiter::new(&entry.stats.waiting);
            tokio::select! {
                _ = catalogue.changed() => {}
                () = self.eviction.notified() => return Err(BudgetError::Spent.into()),
            }
        }
    }

    /// Fails if the default model was lost in a reload.
    pub fn check_ready(&self) -> Result<()> {
        if matches!(self.catalogue().0[0].state, State::Failed) { Err(unavailable()) } else { Ok(()) }
    }

    pub fn max_queue(&self) -> usize {
        self.shared.engine.config().max_queue
    }

    pub fn stats(&self) -> &Stats {
        &self.shared.engine.stats
    }

    /// Waits until no request holds memory. The worker lets go of a cancelled one at its next step.
    pub async fn until_idle(&self) {
        while self.budget.used() > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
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
