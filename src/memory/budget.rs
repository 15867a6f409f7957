//! The memory budget that all requests in flight share. Memory is charged before it is allocated.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{MIB, Mebibytes};

/// The last sixteenth of the budget is kept for requests that hold no more than `SMALL_REQUEST_BYTES`.
const SPARED_SHARE: usize = 16;
const SMALL_REQUEST_BYTES: usize = 128 * 1024;
/// Freed heap that may stay resident beyond the budget, so that a nearly full budget does not trim at every request.
pub const UNTRIMMED_SLACK_BYTES: usize = MIB / 2;

/// The fixed cost of a request: its task, its structs and the reply chunks being sent.
pub const REQUEST_BYTES: usize = 12 * 1024;

/// The most memory that parsing a body can take, besides the body. The worst case is a list of one-digit token ids: two
/// bytes of JSON become four, in a `Vec` with up to twice the capacity. Short items of other lists cost more each, but
/// those lists have length limits. `http/tests/charges.rs` measures each shape.
pub fn parsing_bytes(body_bytes: usize) -> usize {
    const MAX_LIST_BYTES: usize = 1536 * 1024;
    4 * body_bytes + (24 * body_bytes).min(MAX_LIST_BYTES)
}

/// The extra memory that a parse error can take. serde quotes a mistyped string in full, in a growing `String`, and
/// escapes each unprintable character to as many as ten bytes.
pub fn quoting_bytes(body: &[u8]) -> usize {
    let characters = body.utf8_chunks().flat_map(|chunk| chunk.valid().chars()).filter(|&character| character > '~');
    2 * characters.map(|character| character.escape_debug().len().saturating_sub(character.len_utf8())).sum::<usize>()
}

/// The real size of an allocation, with the allocator's header and rounding.
pub fn heap_bytes(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { bytes + 32 }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum BudgetError {
    #[error("other requests hold all the memory set aside for requests; try again shortly")]
    Spent,
    #[error(
        "this request needs at least {} but one may use at most {}; ask for fewer prompts, choices, \
         tokens, layers or log-probabilities at once, or raise --memory-limit",
        // The first figure is rounded up so that the two never print the same.
        Mebibytes(needed.saturating_add(MIB / 10)),
        Mebibytes(*allowed)
    )]
    TooLarge { needed: usize, allowed: usize },
}

type Result<T> = std::result::Result<T, BudgetError>;

pub struct Budget {
    total: AtomicUsize,
    free: AtomicUsize,
    /// Bytes returned since the heap was last trimmed, which may still be resident.
    untrimmed: AtomicUsize,
}

impl Budget {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { total: AtomicUsize::new(bytes), free: AtomicUsize::new(bytes), untrimmed: AtomicUsize::new(0) })
    }

    pub fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    /// Fails, and changes nothing, while requests hold more than the new total. Calls must not overlap.
    pub fn resize(&self, bytes: usize) -> Result<()> {
        let before = self.total();
        self.take(before.saturating_sub(bytes), 0)?;
        self.total.store(bytes, Relaxed);
        self.free.fetch_add(bytes.saturating_sub(before), Relaxed);
        Ok(())
    }

    pub fn used(&self) -> usize {
        self.total().saturating_sub(self.free.load(Relaxed))
    }

    fn take(&self, bytes: usize, spared: usize) -> Result<()> {
        let take = |free: usize| free.checked_sub(bytes).filter(|&left| left >= spared);
        let left = self.free.fetch_update(Relaxed, Relaxed, take).map_err(|_| BudgetError::Spent)? - bytes;
        // The allocator keeps freed pages but cannot reuse them for large buffers. Return them to the system before
        // granting their bytes again, so that the memory plan holds for any order of requests.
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

/// One request's share of the budget, returned on drop. Whatever owns the request's memory must keep this alive.
pub struct Reservation {
    budget: Arc<Budget>,
    held: AtomicUsize,
    /// The part of `held` that covers the parsed body.
    parsed: AtomicUsize,
    /// The part of `held` that is set aside for the reply and not yet used.
    prepaid: AtomicUsize,
    /// What the request needs of the budget beside `held`, in a reservation that it shares with others.
    shared: AtomicUsize,
}

impl Reservation {
    pub fn new(budget: &Arc<Budget>) -> Self {
        let [held, parsed, prepaid, shared] = Default::default();
        Self { budget: Arc::clone(budget), held, parsed, prepaid, shared }
    }

    pub fn grow(&self, bytes: usize) -> Result<()> {
        let needed = (self.held.load(Relaxed) + self.shared.load(Relaxed)).saturating_add(bytes);
        let total = self.budget.total();
        let spared = if needed > SMALL_REQUEST_BYTES && bytes > 0 { total / SPARED_SHARE } else { 0 };
        if needed > total - spared {
            return Err(BudgetError::TooLarge { needed, allowed: total - spared });
        }
        self.budget.take(bytes, spared)?;
        self.held.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Counts shared memory toward this request's size, so that a request that could never fit is told so.
    pub fn count_shared(&self, bytes: usize) {
        self.shared.store(bytes, Relaxed);
    }

    pub(super) fn shrink(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Relaxed);
        self.budget.give_back(bytes);
    }

    /// Sets the charge for the parsed body: the worst case during parsing, and the real size afterwards.
    pub fn set_parsed(&self, bytes: usize) -> Result<()> {
        let before = self.parsed.load(Relaxed);
        self.grow(bytes.saturating_sub(before))?;
        self.shrink(before.saturating_sub(bytes));
        self.parsed.store(bytes, Relaxed);
        Ok(())
    }

    /// Charges for temporary memory, which is returned when the `Loan` is dropped.
    pub fn borrow(self: &Arc<Self>, bytes: usize) -> Result<Loan> {
        self.grow(bytes)?;
        Ok(Loan { reservation: Arc::clone(self), bytes })
    }

    /// Reserves a reply's likely size, so that a request is refused before the model runs and not after.
    pub fn prepay(&self, bytes: usize) -> Result<()> {
        self.grow(bytes)?;
        self.refund(bytes);
        Ok(())
    }

    /// Charges for a part of the reply, using prepaid bytes first.
    pub fn charge(&self, bytes: usize) -> Result<()> {
        self.grow(bytes - self.take_prepaid(bytes))
    }

    /// Uses up to `bytes` of the prepaid bytes, and returns how many there were.
    pub(super) fn take_prepaid(&self, bytes: usize) -> usize {
        let (Ok(prepaid) | Err(prepaid)) =
            self.prepaid.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(bytes)));
        prepaid.min(bytes)
    }

    /// Credits a freed part of the reply to the prepaid bytes.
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
        request.set_parsed(70).unwrap();
        assert!(request.borrow(31).is_err() && request.set_parsed(101).is_err());
        request.set_parsed(10).unwrap();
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
