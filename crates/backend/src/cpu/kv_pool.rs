//! The KV pool's memory, in chunks, so that it can grow and shrink at its end while the rest is in use.

use std::io;
use std::marker::PhantomData;

use bytemuck::Pod;
use platform::{Pages, resident_pages};

use super::simd::{LANES, Lanes};
use crate::KvLayout;

/// One context of GPT-2's.
const CHUNK_BLOCKS: usize = 64;

/// 16 channels of one block's keys or values.
pub type Square<T> = [Lanes<T>; LANES];

/// `[plane][block][page]`, so that one head reads the pages of neighbouring blocks in order.
struct Chunk {
    /// The first byte of `_pages`, through which every access goes.
    start: *mut u8,
    blocks: usize,
    _pages: Pages,
}

// SAFETY: a chunk owns what `start` points to, and `Planes` holds the rules for access to it.
unsafe impl Send for Chunk {}
// SAFETY: as above.
unsafe impl Sync for Chunk {}

#[derive(Default)]
pub struct KvPool {
    layout: KvLayout,
    chunks: Vec<Chunk>,
}

impl KvPool {
    fn blocks(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.blocks).sum()
    }

    pub fn surviving_blocks(&self, layout: KvLayout, blocks: usize) -> usize {
        match self.blocks() {
            _ if layout != self.layout => 0,
            present if present == blocks => blocks,
            present => present.min(blocks) / CHUNK_BLOCKS * CHUNK_BLOCKS,
        }
    }

    pub fn resize(&mut self, layout: KvLayout, blocks: usize) -> io::Result<()> {
        let kept = self.surviving_blocks(layout, blocks);
        self.chunks.truncate(kept.div_ceil(CHUNK_BLOCKS));
        self.layout = layout;
        for first in (kept..blocks).step_by(CHUNK_BLOCKS) {
            let blocks = CHUNK_BLOCKS.min(blocks - first);
            let mut pages = resident_pages(blocks * layout.block_bytes())?;
            self.chunks.push(Chunk { start: pages.as_mut_ptr(), blocks, _pages: pages });
        }
        Ok(())
    }

    /// One layer's planes, for a model whose own layout for a layer is `own`. The pool of a model's trial steps has one
    /// layer, which serves for all.
    pub fn planes<T: Pod>(&mut self, layer: usize, own: KvLayout) -> Planes<'_, T> {
        let KvLayout { planes, page_bytes } = self.layout;
        let first = if planes == own.planes { 0 } else { layer * own.planes };
        assert!(first + own.planes <= planes && own.page_bytes <= page_bytes && page_bytes % align_of::<T>() == 0);
        let squares = own.page_bytes / size_of::<Square<T>>();
        Planes { chunks: &self.chunks, page_bytes, first, count: own.planes, squares, element: PhantomData }
    }
}

/// Exclusive access to some of the pool's planes, which tasks divide among themselves.
pub struct Planes<'a, T> {
    chunks: &'a [Chunk],
    page_bytes: usize,
    first: usize,
    count: usize,
    squares: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Planes<'_, T> {
    #[inline(always)]
    fn locate(&self, plane: usize, block: u32) -> *mut [Square<T>] {
        let (chunk, block) = (&self.chunks[block as usize / CHUNK_BLOCKS], block as usize % CHUNK_BLOCKS);
        assert!(plane < self.count && block < chunk.blocks);
        let start = chunk.start.wrapping_add(((self.first + plane) * chunk.blocks + block) * self.page_bytes);
        std::ptr::slice_from_raw_parts_mut(start.cast(), self.squares)
    }

    #[inline(always)]
    pub fn page(&self, plane: usize, block: u32) -> &[Square<T>] {
        // SAFETY: the page is in bounds and aligned by the assertions, and `page_mut`'s contract keeps writers away.
        unsafe { &*self.locate(plane, block) }
    }

    #[cfg(test)]
    pub fn fill(&mut self, value: T) {
        let blocks = self.chunks.iter().map(|chunk| chunk.blocks as u32).sum();
        for (plane, block) in (0..self.count).flat_map(|plane| (0..blocks).map(move |block| (plane, block))) {
            // SAFETY: `&mut self` rules out any other reference.
            unsafe { self.page_mut(plane, block) }.fill([[value; LANES]; LANES]);
        }
    }

    /// # Safety
    /// No other reference to this page may be alive at the same time.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn page_mut(&self, plane: usize, block: u32) -> &mut [Square<T>] {
        // SAFETY: in bounds and aligned by the assertions, and exclusive by the caller's promise.
        unsafe { &mut *self.locate(plane, block) }
    }
}
