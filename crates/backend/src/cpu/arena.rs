//! Memory that is measured first and allocated once, so that the plan and the allocation cannot disagree.

use std::io;
use std::marker::PhantomData;

use bytemuck::Pod;
use platform::{Pages, make_resident, resident_pages};

use super::slab::CACHE_LINE_BYTES;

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

    pub fn carve(&mut self) -> Carver<'_> {
        Carver { rest: Some(self.all_mut()), bytes: 0 }
    }
}

/// Cuts an arena into buffers. The default has no arena and gives empty buffers, to measure what they would take.
#[derive(Default)]
pub struct Carver<'a> {
    rest: Option<&'a mut [u8]>,
    pub bytes: usize,
}

impl<'a> Carver<'a> {
    pub fn take<T: Pod>(&mut self, length: usize) -> &'a mut [T] {
        let bytes = (length * size_of::<T>()).next_multiple_of(CACHE_LINE_BYTES);
        self.bytes += bytes;
        let Some(rest) = &mut self.rest else { return &mut [] };
        let taken = rest.split_off_mut(..bytes).expect("the arena was measured by the same calls");
        bytemuck::cast_slice_mut(&mut taken[..length * size_of::<T>()])
    }
}
