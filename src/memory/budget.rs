//! The one byte budget that all requests in flight draw on. Memory is charged before it is allocated.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{MIB, Mebibytes};
use crate::platform;

/// The last sixteenth is kept for requests that hold no more than `SMALL_REQUEST_BYTES`.
const SPARED_SHARE: usize = 16;
const SMALL_REQUEST_BYTES: usize = 128 * 1024;
/// Freed heap that may stay resident beyond the budget, so that a nearly full budget does not trim at every request.
pub const UNTRIMMED_SLACK_BYTES: usize = MIB / 2;

/// A request's task, its structs and the pieces of its reply that are on their way out.
pub const REQUEST_BYTES: usize = 12 * 1024;

/// What parsing a body of this size can take, beside the body. The worst case is a list of one-digit token ids: two
/// bytes of body become four, in a list that may have twice the room it uses. Short items of other lists take more
/// each, but those lists have limits. `http/tests/charges.rs` measures each shape.
pub fn parsing_bytes(body_bytes: usize) -> usize {
    const MAX_LIST_BYTES: usize = 768 * 1024;
    4 * body_bytes + (24 * body_bytes).min(MAX_LIST_BYTES)
}

/// What an error can add to that. serde quotes a string of the wrong type whole, in a growing message, and writes a
/// character that cannot be printed as an escape of up to ten bytes.
pub fn quoting_bytes(body: &[u8]) -> usize {
    let characters = body.utf8_chunks().flat_map(|chunk| chunk.valid().chars()).filter(|&character| character > '~');
    2 * characters.map(|character| character.escape_debug().len().saturating_sub(character.len_utf8())).sum::<usize>()
}

/// What an allocation of this size takes, with the allocator's header and rounding.
pub fn heap_bytes(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { bytes + 32 }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum BudgetError {
    #[error("other requests hold all the memory set aside for requests; try again shortly")]
    Spent,
    #[error(
        "this request needs at least {} but one may use at most {}; ask for fewer prompts, choices, \
         tokens or log-probabilities at once, or raise --memory-limit",
        // Rounded up, so that the two figures differ.
        Mebibytes(needed.saturating_add(MIB / 10)),
        Mebibytes(*allowed)
    )]
    TooLarge { needed: usize, allowed: usize },
}

type Result<T> = std::result::Result<T, BudgetError>;

pub struct Budget {
    total: usize,
    free: AtomicUsize,
    /// Returned since the heap was last trimmed, and so perhaps still resident.
    untrimmed: AtomicUsize,
}

impl Budget {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { total: bytes, free: AtomicUsize::new(bytes), untrimmed: AtomicUsize::new(0) })
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn used(&self) -> usize {
        self.total - self.free.load(Relaxed)
    }

    fn take(&self, bytes: usize, spared: usize) -> Result<()> {
        let take = |free: usize| free.checked_sub(bytes).filter(|&left| left >= spared);
        let left = self.free.fetch_update(Relaxed, Relaxed, take).map_err(|_| BudgetError::Spent)? - bytes;
        // The allocator keeps freed pages, and cannot use them for large buffers. They go back to the system before
        // their bytes are granted again, so the plan holds for any order of traffic.
        if self.untrimmed.load(Relaxed) > left + UNTRIMMED_SLACK_BYTES {
            self.untrimmed.store(0, Relaxed);
            platform::release_freed_memory();
        }
        Ok(())
    }

    fn give_back(&self, bytes: usize) {
        self.untrimmed.fetch_add(bytes, Relaxed);
        self.free.fetch_add(bytes, Relaxed);
    }
}

/// One request's share. Whatever owns the request's memory keeps this alive, and it is returned when dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    held: AtomicUsize,
    /// The parts of `held` that are for the body, and for what it is parsed into.
    body: AtomicUsize,
    parsed: AtomicUsize,
    /// The part of `held` that is set aside for the reply and not yet used.
    prepaid: AtomicUsize,
}

impl Reservation {
    pub fn new(budget: &Arc<Budget>) -> Self {
        let [held, body, parsed, prepaid] = Default::default();
        Self { budget: Arc::clone(budget), held, body, parsed, prepaid }
    }

    pub fn grow(&self, bytes: usize) -> Result<()> {
        let needed = self.held.load(Relaxed).saturating_add(bytes);
        let spared = if needed > SMALL_REQUEST_BYTES && bytes > 0 { self.budget.total / SPARED_SHARE } else { 0 };
        if needed > self.budget.total - spared {
            return Err(BudgetError::TooLarge { needed, allowed: self.budget.total - spared });
        }
        self.budget.take(bytes, spared)?;
        self.held.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn shrink(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Relaxed);
        self.budget.give_back(bytes);
    }

    /// Sets what the body takes now, as it arrives.
    pub fn set_body(&self, bytes: usize) -> Result<()> {
        self.resize(&self.body, bytes)
    }

    /// Sets what the parsed body takes now: the worst case while it is being parsed, and then its real size.
    pub fn set_parsed(&self, bytes: usize) -> Result<()> {
        self.resize(&self.parsed, bytes)
    }

    fn resize(&self, part: &AtomicUsize, bytes: usize) -> Result<()> {
        let before = part.load(Relaxed);
        self.grow(bytes.saturating_sub(before))?;
        self.shrink(before.saturating_sub(bytes));
        part.store(bytes, Relaxed);
        Ok(())
    }

    /// Appends to a list, first charging for any room that it must gain.
    pub fn extend<T: Clone>(&self, list: &mut Vec<T>, items: &[T]) -> Result<()> {
        let needed = list.len() + items.len();
        if needed > list.capacity() {
            let capacity = needed + list.len() / 4;
            self.grow((capacity - list.capacity()) * size_of::<T>())?;
            list.reserve_exact(capacity - list.len());
        }
        list.extend_from_slice(items);
        Ok(())
    }

    /// Charges for memory that is needed only while the loan lives.
    pub fn borrow(self: &Arc<Self>, bytes: usize) -> Result<Loan> {
        self.grow(bytes)?;
        Ok(Loan { reservation: Arc::clone(self), bytes })
    }

    /// Sets aside a reply's likely size, so that a refusal comes before the work and not after it.
    pub fn prepay(&self, bytes: usize) -> Result<()> {
        self.grow(bytes)?;
        self.refund(bytes);
        Ok(())
    }

    /// Accounts for a part of the reply, out of what was prepaid while that lasts.
    pub fn charge(&self, bytes: usize) -> Result<()> {
        let (Ok(prepaid) | Err(prepaid)) =
            self.prepaid.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(bytes)));
        self.grow(bytes.saturating_sub(prepaid))
    }

    /// Makes a freed part of the reply available to the rest of it.
    pub fn refund(&self, bytes: usize) {
        self.prepaid.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.give_back(*self.held.get_mut());
    }
}

pub struct Loan {
    reservation: Arc<Reservation>,
    bytes: usize,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.reservation.shrink(self.bytes);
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
        assert!(matches!(second.grow(41), Err(BudgetError::Spent)));
        assert!(matches!(second.grow(101), Err(BudgetError::TooLarge { needed: 101, allowed: 100 })));
        second.grow(40).unwrap();
        first.charge(60).unwrap();
        assert!(matches!(first.charge(1), Err(BudgetError::Spent)));
        drop(first);
        second.grow(60).unwrap();
    }

    #[test]
    fn input_and_loans_are_returned_before_the_request_ends() {
        let budget = Budget::new(100);
        let request = Arc::new(Reservation::new(&budget));
        request.set_body(70).unwrap();
        assert!(request.borrow(31).is_err() && request.set_body(101).is_err());
        request.set_body(10).unwrap();
        let loan = request.borrow(90).unwrap();
        assert_eq!(budget.used(), 100);
        drop(loan);
        assert_eq!(budget.used(), 10);
    }

    #[test]
    fn large_requests_leave_room_for_small_ones() {
        let budget = Budget::new(16 << 20);
        let [large, other, small] = [(); 3].map(|()| Reservation::new(&budget));
        assert!(matches!(large.grow((15 << 20) + 1), Err(BudgetError::TooLarge { .. })));
        large.grow(15 << 20).unwrap();
        assert!(matches!(other.grow(SMALL_REQUEST_BYTES + 1), Err(BudgetError::Spent)));
        small.grow(SMALL_REQUEST_BYTES).unwrap();
    }
}
