//! Memory that is measured first and allocated once, so that the plan and the allocation cannot disagree.

use std::io;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::slab::CACHE_LINE_BYTES;
use platform::{Pages, make_resident, resident_pages};

/// A place for some `T`s in an [`Arena`].
#[derive(Clone, Copy)]
pub struct Span<T> {
    start_byte: usize,
    length: usize,
    element: PhantomData<T>,
}

impl<T> Span<T> {
    fn bytes(&self) -> std::ops::Range<usize> {
        self.start_byte..self.start_byte + self.length * size_of::<T>()
    }
}

#[derive(Default)]
pub struct ArenaPlan {
    bytes: usize,
}

impl ArenaPlan {
    pub fn reserve<T>(&mut self, length: usize) -> Span<T> {
        let span = Span { start_byte: self.bytes, length, element: PhantomData };
        self.bytes = span.bytes().end.next_multiple_of(CACHE_LINE_BYTES);
        span
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// One mapping for everything lets even small tensors lie in huge pages.
    pub fn allocate(&self) -> io::Result<Arena> {
        resident_pages(self.bytes).map(Some).map(Arena)
    }
}

#[derive(Default)]
pub struct Arena(Option<Pages>);

impl Arena {
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |pages| pages.len())
    }

    /// The new pages are mapped first, so that a refusal leaves the old ones, but touched only once those are freed.
    pub fn replace(&mut self, bytes: usize) -> io::Result<()> {
        make_resident(self.0.insert(Pages::map_anon(bytes)?));
        Ok(())
    }

    fn all_mut(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().unwrap_or_default()
    }

    pub fn get<T: Pod>(&self, span: Span<T>) -> &[T] {
        bytemuck::cast_slice(&self.0.as_deref().unwrap_or_default()[span.bytes()])
    }

    pub fn get_mut<T: Pod>(&mut self, span: Span<T>) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.all_mut()[span.bytes()])
    }

    /// For borrowing several spans at once, in the order they were reserved.
    pub fn carve(&mut self) -> Carver<'_> {
        Carver { rest: self.all_mut(), start_byte: 0 }
    }
}

pub struct Carver<'a> {
    rest: &'a mut [u8],
    start_byte: usize,
}

impl<'a> Carver<'a> {
    pub fn take<T: Pod>(&mut self, span: Span<T>) -> &'a mut [T] {
        let (taken, rest) = std::mem::take(&mut self.rest).split_at_mut(span.bytes().end - self.start_byte);
        let skipped = span.start_byte - self.start_byte;
        (self.rest, self.start_byte) = (rest, span.bytes().end);
        bytemuck::cast_slice_mut(&mut taken[skipped..])
    }
}
