//! The limit on how many requests may wait.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::stats::VariantStats;

pub struct Queue {
    length: AtomicUsize,
    max_length: usize,
}

/// A request's slot in the queue, held from when its body has been read until its last sequence starts.
pub struct QueueSlot {
    queue: Arc<Queue>,
    /// Those of the model that the request is for, which count its share of the queue.
    stats: Arc<VariantStats>,
    held: bool,
}

impl Queue {
    pub fn new(max_length: usize) -> Arc<Self> {
        Arc::new(Self { length: AtomicUsize::new(0), max_length })
    }

    pub fn len(&self) -> usize {
        self.length.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.len() >= self.max_length
    }

    /// `None` when the queue is full.
    pub fn join(self: &Arc<Self>, stats: &Arc<VariantStats>) -> Option<QueueSlot> {
        self.length.fetch_update(Relaxed, Relaxed, |length| (length < self.max_length).then_some(length + 1)).ok()?;
        stats.queued_requests.add(1);
        Some(QueueSlot { queue: Arc::clone(self), stats: Arc::clone(stats), held: true })
    }
}

impl QueueSlot {
    /// A slot for work that must come before this request's own. It is given even when the queue is full, since the
    /// request has been admitted and only one of the two is with the worker at a time.
    pub fn another(&self) -> Self {
        let mut slot = Self { queue: Arc::clone(&self.queue), stats: Arc::clone(&self.stats), held: false };
        slot.set_held(true);
        slot
    }

    /// Gives the slot up, or takes it again. A request that comes back from the batch is let in even when the queue is
    /// full, so the queue can pass its limit by the size of the batch.
    pub(super) fn set_held(&mut self, held: bool) {
        match (std::mem::replace(&mut self.held, held), held) {
            (false, true) => {
                self.queue.length.fetch_add(1, Relaxed);
                self.stats.queued_requests.add(1);
            }
            (true, false) => {
                self.queue.length.fetch_sub(1, Relaxed);
                self.stats.queued_requests.subtract(1);
            }
            _ => {}
        }
    }
}

impl Drop for QueueSlot {
    fn drop(&mut self) {
        self.set_held(false);
    }
}
