//! The one byte budget that all requests in flight draw on.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Result, ServiceError};

/// The last sixteenth is kept for requests that hold no more than `SMALL_REQUEST_BYTES`.
const SPARED_SHARE: usize = 16;
const SMALL_REQUEST_BYTES: usize = 128 * 1024;
/// What one byte of a body can become at once: itself, a parsed string, a rendered prompt, and a four-byte id.
const MEMORY_PER_BODY_BYTE: usize = 7;
/// The request's task, its structs and the pieces of its reply that are on their way out.
const MEMORY_PER_REQUEST: usize = 8 * 1024;

/// What a request holds before the service has seen it.
pub fn request_memory(body_bytes: usize) -> usize {
    MEMORY_PER_REQUEST + MEMORY_PER_BODY_BYTE * body_bytes
}

pub struct Budget {
    total: usize,
    free: AtomicUsize,
}

impl Budget {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { total: bytes, free: AtomicUsize::new(bytes) })
    }

    pub fn used(&self) -> usize {
        self.total - self.free.load(Relaxed)
    }
}

/// One request's share. Whatever owns the request's memory keeps this alive, and it is returned when dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    held: AtomicUsize,
    /// The part of `held` that is set aside for the reply and not yet used.
    prepaid: AtomicUsize,
}

impl Reservation {
    pub(super) fn new(budget: &Arc<Budget>) -> Self {
        Self { budget: Arc::clone(budget), held: AtomicUsize::new(0), prepaid: AtomicUsize::new(0) }
    }

    pub fn grow(&self, bytes: usize) -> Result<()> {
        let needed = self.held.load(Relaxed).saturating_add(bytes);
        let spared = if needed > SMALL_REQUEST_BYTES && bytes > 0 { self.budget.total / SPARED_SHARE } else { 0 };
        if needed > self.budget.total - spared {
            return Err(ServiceError::OverBudget { needed, budget: self.budget.total - spared });
        }
        self.budget
            .free
            .fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes).filter(|&left| left >= spared))
            .map_err(|_| ServiceError::BudgetSpent)?;
        self.held.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Sets aside a reply's likely size, so that a refusal comes before the work and not after it.
    pub(super) fn prepay(&self, bytes: usize) -> Result<()> {
        self.grow(bytes)?;
        self.prepaid.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Accounts for a part of the reply, out of what was prepaid while that lasts.
    pub fn charge(&self, bytes: usize) -> Result<()> {
        let (Ok(prepaid) | Err(prepaid)) =
            self.prepaid.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(bytes)));
        self.grow(bytes.saturating_sub(prepaid))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.free.fetch_add(*self.held.get_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_budget_is_told_apart_from_one_that_is_too_small() {
        let budget = Budget::new(100);
        let (first, second) = (Reservation::new(&budget), Reservation::new(&budget));
        first.prepay(60).unwrap();
        assert!(matches!(second.grow(41), Err(ServiceError::BudgetSpent)));
        assert!(matches!(second.grow(101), Err(ServiceError::OverBudget { needed: 101, budget: 100 })));
        second.grow(40).unwrap();
        first.charge(60).unwrap();
        assert!(matches!(first.charge(1), Err(ServiceError::BudgetSpent)));
        drop(first);
        second.grow(60).unwrap();
    }

    #[test]
    fn large_requests_leave_room_for_small_ones() {
        let budget = Budget::new(16 << 20);
        let [large, other, small] = [(); 3].map(|()| Reservation::new(&budget));
        assert!(matches!(large.grow((15 << 20) + 1), Err(ServiceError::OverBudget { .. })));
        large.grow(15 << 20).unwrap();
        assert!(matches!(other.grow(SMALL_REQUEST_BYTES + 1), Err(ServiceError::BudgetSpent)));
        small.grow(SMALL_REQUEST_BYTES).unwrap();
    }
}
