//! A buffer that charges a request's reservation before it grows.

use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use super::budget::{BudgetError, Reservation, heap_bytes};

type Result<T = ()> = std::result::Result<T, BudgetError>;

/// The heap memory that a value owns, apart from the value itself. The default suits a type that owns none.
pub trait HeapSize {
    fn heap_size(&self) -> usize {
        0
    }
}

impl HeapSize for u8 {}
impl HeapSize for u32 {}
impl HeapSize for f32 {}
impl HeapSize for usize {}
impl HeapSize for Range<usize> {}

impl HeapSize for String {
    fn heap_size(&self) -> usize {
        heap_bytes(self.capacity())
    }
}

impl<T: HeapSize> HeapSize for Vec<T> {
    fn heap_size(&self) -> usize {
        heap_bytes(self.capacity() * size_of::<T>()) + self.iter().map(T::heap_size).sum::<usize>()
    }
}

/// A list that is shared was charged to its first owner, so it counts as nothing.
impl<T> HeapSize for Arc<[T]> {
    fn heap_size(&self) -> usize {
        if Arc::strong_count(self) > 1 { 0 } else { heap_bytes(2 * size_of::<usize>() + size_of_val(&**self)) }
    }
}

impl<T: HeapSize> HeapSize for Option<T> {
    fn heap_size(&self) -> usize {
        self.as_ref().map_or(0, T::heap_size)
    }
}

impl<A: HeapSize, B: HeapSize> HeapSize for (A, B) {
    fn heap_size(&self) -> usize {
        self.0.heap_size() + self.1.heap_size()
    }
}

/// A `Vec` or a `String` that pays for its capacity, from the reply's prepaid bytes first, and is repaid on drop.
pub struct Metered<T> {
    buffer: T,
    charge: Charge,
}

/// What one buffer has taken from its reservation.
struct Charge {
    memory: Arc<Reservation>,
    prepaid: usize,
    grown: usize,
}

impl Charge {
    fn add(&mut self, bytes: usize) -> Result {
        let prepaid = self.memory.take_prepaid(bytes);
        self.prepaid += prepaid;
        self.memory.grow(bytes - prepaid)?;
        self.grown += bytes - prepaid;
        Ok(())
    }

    /// Pays for room for `more` items in a buffer of this length and capacity. Returns how many to reserve.
    fn add_room<Item>(&mut self, length: usize, capacity: usize, more: usize) -> Result<usize> {
        if more <= capacity - length {
            return Ok(0);
        }
        // Growing by a quarter keeps appending linear, and wastes less of the budget than doubling would.
        let room = more.saturating_add(length / 4);
        let bytes = |items: usize| heap_bytes(items.saturating_mul(size_of::<Item>()).min(isize::MAX as usize));
        self.add(bytes(length.saturating_add(room)) - bytes(capacity)).map(|()| room)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.memory.refund(self.prepaid);
        self.memory.shrink(self.grown);
    }
}

impl<T: Default> Metered<T> {
    pub fn new(memory: &Arc<Reservation>) -> Self {
        Self { buffer: T::default(), charge: Charge { memory: Arc::clone(memory), prepaid: 0, grown: 0 } }
    }

    /// Gives up the buffer, which then stays charged until its request ends.
    pub fn into_inner(mut self) -> T {
        (self.charge.prepaid, self.charge.grown) = (0, 0);
        self.buffer
    }
}

impl<T> Metered<Vec<T>> {
    pub fn with_capacity(capacity: usize, memory: &Arc<Reservation>) -> Result<Self> {
        let mut list = Self::new(memory);
        list.reserve(capacity).map(|()| list)
    }

    fn reserve(&mut self, more: usize) -> Result {
        let room = self.charge.add_room::<T>(self.buffer.len(), self.buffer.capacity(), more)?;
        self.buffer.reserve_exact(room);
        Ok(())
    }

    /// Also charges for what the item owns. That exists already, so its size must have a small bound.
    pub fn push(&mut self, item: T) -> Result
    where
        T: HeapSize,
    {
        self.charge.add(item.heap_size())?;
        self.reserve(1)?;
        self.buffer.push(item);
        Ok(())
    }

    pub fn extend(&mut self, items: impl IntoIterator<Item = T>) -> Result
    where
        T: HeapSize,
    {
        let mut items = items.into_iter();
        self.reserve(items.size_hint().0)?;
        items.try_for_each(|item| self.push(item))
    }

    pub fn extend_from_slice(&mut self, items: &[T]) -> Result
    where
        T: Copy,
    {
        self.reserve(items.len())?;
        self.buffer.extend_from_slice(items);
        Ok(())
    }

    pub fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.buffer
    }

    /// Removes some items. The capacity stays, and so does the charge.
    pub fn remove(&mut self, items: impl std::ops::RangeBounds<usize>) {
        self.buffer.drain(items);
    }
}

impl Metered<String> {
    pub fn push_str(&mut self, text: &str) -> Result {
        let room = self.charge.add_room::<u8>(self.buffer.len(), self.buffer.capacity(), text.len())?;
        self.buffer.reserve_exact(room);
        self.buffer.push_str(text);
        Ok(())
    }
}

impl<T> Deref for Metered<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.buffer
    }
}

impl AsRef<[u8]> for Metered<Vec<u8>> {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

/// A refusal is an `io::Error` that downcasts to [`BudgetError`].
impl io::Write for Metered<Vec<u8>> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend_from_slice(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::memory::Budget;

    fn reservation(bytes: usize) -> (Arc<Budget>, Arc<Reservation>) {
        let budget = Budget::new(bytes);
        (Arc::clone(&budget), Arc::new(Reservation::new(&budget)))
    }

    #[test]
    fn the_charge_follows_the_heap_and_ends_with_the_buffer() {
        let (budget, memory) = reservation(100_000);
        let (mut words, mut text) = (Metered::<Vec<String>>::new(&memory), Metered::<String>::new(&memory));
        for length in 0..100 {
            words.push("a".repeat(length)).unwrap();
            text.push_str(&words[length]).unwrap();
            assert_eq!(budget.used(), words.heap_size() + text.heap_size());
        }
        drop(words);
        assert_eq!(text.into_inner().heap_size(), budget.used());
    }

    #[test]
    fn a_refused_write_allocates_nothing_and_keeps_what_was_written() {
        let (budget, memory) = reservation(100);
        let mut bytes = Metered::<Vec<u8>>::new(&memory);
        bytes.write_all(b"kept").unwrap();
        let refusal = bytes.write_all(&[0; 100]).unwrap_err().downcast::<BudgetError>();
        assert!(matches!(refusal, Ok(BudgetError::TooLarge { .. })));
        assert_eq!((&bytes[..], bytes.capacity(), budget.used()), (&b"kept"[..], 4, heap_bytes(4)));
        assert!(Metered::<Vec<u32>>::with_capacity(usize::MAX, &memory).is_err());
    }

    #[test]
    fn prepaid_bytes_are_used_first_and_stay_set_aside() {
        let (budget, memory) = reservation(1000);
        memory.prepay(500).unwrap();
        for (capacity, used) in [(400, 500), (600, heap_bytes(600)), (400, 500)] {
            let _bytes = Metered::<Vec<u8>>::with_capacity(capacity, &memory).unwrap();
            assert_eq!(budget.used(), used);
        }
    }
}
