//! Causal attention over the paged KV pool.
//!
//! Keys and values are always read as the pool stores them, in prefill too, and every sum runs in ascending order of
//! its index. So a position's result does not depend on how its sequence was cut into steps.

use std::ops::Range;

use super::Cpu;
use super::block::CACHE_LINE_BYTES;
use super::math::{self, Float};
use super::matrix::{STRIP, padded};
use super::pool::Divided;
use super::simd::{self, Kernel, LANES, Lanes, Simd, TILE_ROWS, TileKernel};
use crate::backend::{BLOCK_TOKENS, Batch, Segment, Want};
use crate::checkpoint::Architecture;

const _: () = assert!(BLOCK_TOKENS == LANES, "a block's keys lie one position to a lane");

/// Rows that one task attends for, so that they reuse one head's keys and values while those are in cache.
const ROWS_PER_TASK: usize = 4 * TILE_ROWS;

/// Where things are in one layer's pool, counted in vectors: `[head][keys, values][block][page]`.
///
/// A page of keys is `[channel][position]` and a page of values is `[position][channel]`, so that both products are
/// sums of whole vectors.
#[derive(Clone, Copy)]
pub struct KvShape {
    heads: usize,
    head_size: usize,
    blocks: usize,
}

impl KvShape {
    pub fn new(model: &Architecture, blocks: usize) -> Self {
        Self { heads: model.heads, head_size: model.head_size(), blocks }
    }

    pub fn layer_vectors(&self) -> usize {
        self.heads * 2 * self.blocks * self.page_vectors()
    }

    fn head_vectors(&self) -> usize {
        self.head_size.div_ceil(LANES)
    }

    fn page_vectors(&self) -> usize {
        self.head_vectors() * BLOCK_TOKENS
    }

    fn page(&self, plane: usize, block: u32) -> Range<usize> {
        let start = (plane * self.blocks + block as usize) * self.page_vectors();
        start..start + self.page_vectors()
    }

    fn keys(&self, head: usize, block: u32) -> Range<usize> {
        self.page(2 * head, block)
    }

    fn values(&self, head: usize, block: u32) -> Range<usize> {
        self.page(2 * head + 1, block)
    }
}

/// Floats of scratch that each thread needs.
pub fn score_floats(model: &Architecture) -> usize {
    // One more vector keeps the rows out of each other's cache sets.
    TILE_ROWS * (model.context.next_multiple_of(STRIP) + LANES)
}

pub struct Attention<'a> {
    pub batch: &'a Batch,
    pub shape: KvShape,
    pub scale: f32,
    /// `[row][padded(3 * width)]`
    pub qkv: &'a [f32],
    /// Whether to skip each segment's rows before the first that wants an output.
    pub only_wanted: bool,
}

impl Attention<'_> {
    /// Stores the batch's keys and values in `pool`, then writes `out`, `[row][padded(width)]`.
    pub fn run<T: Float>(&self, cpu: &mut Cpu, pool: &mut [Lanes<T>], scores: &mut [f32], out: &mut [f32]) {
        let (isa, heads, segments) = (cpu.isa, self.shape.heads, self.batch.segments());
        let divided = Divided::new(pool);
        cpu.pool.run(heads, |head, _| isa.run(Store { attention: self, pool: &divided, head }));

        let bands = |segment: &Segment| self.attending(segment).len().div_ceil(ROWS_PER_TASK);
        let tasks_per_head: usize = segments.iter().map(bands).sum();
        let thread_floats = scores.len() / cpu.pool.threads();
        let (pool, scores, out) = (&*pool, Divided::new(scores), Divided::new(out));
        cpu.pool.run(heads * tasks_per_head, |task, thread| {
            let (head, mut band) = (task / tasks_per_head, task % tasks_per_head);
            let mut segments = segments.iter();
            let segment = loop {
                let segment = segments.next().expect("the tasks were counted from these segments");
                if band < bands(segment) {
                    break segment;
                }
                band -= bands(segment);
            };
            let first_row = self.attending(segment).start + band * ROWS_PER_TASK;
            for rows in simd::tiles(first_row..segment.rows.end.min(first_row + ROWS_PER_TASK)) {
                // SAFETY: a thread runs one task at a time.
                let scores = unsafe { scores.part(thread * thread_floats..(thread + 1) * thread_floats) };
                let tile = Attend { attention: self, pool, segment, head, first_row: rows.start, scores, out: &out };
                isa.run_tile(rows.len(), tile);
            }
        });
    }

    fn attending(&self, segment: &Segment) -> Range<usize> {
        let rows = self.batch.rows()[segment.rows.clone()].iter();
        let skipped = rows.take_while(|row| self.only_wanted && row.want == Want::Nothing).count();
        segment.rows.start + skipped..segment.rows.end
    }

    fn width(&self) -> usize {
        self.shape.heads * self.shape.head_size
    }

    /// One head's query (`part` 0), key (1) or value (2).
    #[inline(always)]
    fn projection(&self, row: usize, part: usize, head: usize) -> &[f32] {
        let start = row * padded(3 * self.width()) + part * self.width() + head * self.shape.head_size;
        &self.qkv[start..start + self.shape.head_size]
    }
}

struct Store<'a, T> {
    attention: &'a Attention<'a>,
    pool: &'a Divided<'a, Lanes<T>>,
    head: usize,
}

impl<T: Float> Kernel for Store<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { attention, pool, head } = self;
        let Attention { batch, shape, .. } = attention;
        for (index, row) in batch.rows().iter().enumerate() {
            let block = batch.table(&batch.segments()[row.segment])[row.position / BLOCK_TOKENS];
            let slot = row.position % BLOCK_TOKENS;
            // SAFETY: each head's pages belong to one task.
            let (keys, values) = unsafe { (pool.part(shape.keys(head, block)), pool.part(shape.values(head, block))) };
            for (key, channels) in attention.projection(index, 1, head).chunks(LANES).zip(keys.chunks_exact_mut(LANES))
            {
                for (channel, value) in channels.iter_mut().zip(T::store(simd, math::load_padded(simd, key, 0.0))) {
                    channel[slot] = value;
                }
            }
            let stored = &mut values[slot * shape.head_vectors()..];
            for (value, stored) in attention.projection(index, 2, head).chunks(LANES).zip(stored) {
                *stored = T::store(simd, math::load_padded(simd, value, 0.0));
            }
        }
    }
}

/// A few consecutive rows of one sequence, for one head.
struct Attend<'a, T> {
    attention: &'a Attention<'a>,
    pool: &'a [Lanes<T>],
    segment: &'a Segment,
    head: usize,
    first_row: usize,
    scores: &'a mut [f32],
    out: &'a Divided<'a, f32>,
}

impl<T: Float> TileKernel for Attend<'_, T> {
    #[inline(always)]
    fn run<S: Simd, const R: usize, const P: usize>(self, simd: S) {
        let Self { attention, pool, segment, head, first_row, scores, out } = self;
        let (shape, stride) = (attention.shape, scores.len() / TILE_ROWS);
        // The first row sees `visible` positions and each later row one more.
        let visible = segment.first_position + first_row - segment.rows.start + 1;
        let positions = visible + R - 1;
        let table = &attention.batch.table(segment)[..positions.div_ceil(BLOCK_TOKENS)];
        let last_block = table.len() - 1;
        let vectors_per_line = CACHE_LINE_BYTES / size_of::<Lanes<T>>();

        let queries: [&[f32]; R] = std::array::from_fn(|row| attention.projection(first_row + row, 0, head));
        for first_block in (0..table.len()).step_by(P) {
            // Past the last block a tile repeats it, which is cheaper than a narrower kernel.
            let block = |offset: usize| table[last_block.min(first_block + offset)];
            let keys: [_; P] = std::array::from_fn(|page| &pool[shape.keys(head, block(page))][..shape.head_size]);
            let upcoming: [_; P] = std::array::from_fn(|page| {
                let more = first_block + P + page <= last_block;
                let range = if more {
                    shape.keys(head, block(P + page))
                } else {
                    shape.values(head, table[last_block.min(page)])
                };
                pool.as_ptr().wrapping_add(range.start)
            });
            let mut sums = [[simd.splat(0.0); P]; R];
            for channel in 0..shape.head_size {
                let mut vectors = [simd.splat(0.0); P];
                for page in 0..P {
                    if R == 1 || channel % vectors_per_line == 0 {
                        simd.prefetch(upcoming[page].wrapping_add(channel).cast());
                    }
                    vectors[page] = T::load(simd, &keys[page][channel]);
                }
                math::add_outer_product(simd, &mut sums, std::array::from_fn(|row| queries[row][channel]), vectors);
            }
            for (row, sums) in sums.into_iter().enumerate() {
                let scores = scores[row * stride + first_block * BLOCK_TOKENS..].as_chunks_mut().0;
                for page in 0..P {
                    // The softmax would take an overflow to minus infinity for a masked position.
                    scores[page] = simd.to_array(math::if_finite(simd, sums[page], sums[page]));
                }
            }
        }

        let mut totals = [0.0; R];
        for (row, total) in totals.iter_mut().enumerate() {
            // Masked positions get a weight of exactly zero, whatever their keys hold.
            let scores = &mut scores[row * stride..][..table.len() * BLOCK_TOKENS];
            scores[visible + row..].fill(f32::NEG_INFINITY);
            let largest = math::max(simd, scores);
            *total = math::exponentiate(simd, scores, largest, attention.scale);
        }

        let head_vectors = shape.head_vectors();
        for first_vector in (0..head_vectors).step_by(P) {
            let columns: [usize; P] = std::array::from_fn(|vector| (first_vector + vector).min(head_vectors - 1));
            let mut sums = [[simd.splat(0.0); P]; R];
            for (index, &block) in table[..visible.div_ceil(BLOCK_TOKENS)].iter().enumerate() {
                let start = index * BLOCK_TOKENS;
                let weights: [&[f32]; R] = std::array::from_fn(|row| &scores[row * stride + start..][..BLOCK_TOKENS]);
                let upcoming = pool.as_ptr().wrapping_add(shape.values(head, table[last_block.min(index + 2)]).start);
                let slots = pool[shape.values(head, block)].chunks_exact(head_vectors);
                for (slot, values) in (0..BLOCK_TOKENS.min(visible - start)).zip(slots) {
                    let mut vectors = [simd.splat(0.0); P];
                    for vector in 0..P {
                        if vector % vectors_per_line == 0 {
                            simd.prefetch(upcoming.wrapping_add(slot * head_vectors + columns[vector]).cast());
                        }
                        vectors[vector] = T::load(simd, &values[columns[vector]]);
                    }
                    math::add_outer_product(simd, &mut sums, std::array::from_fn(|row| weights[row][slot]), vectors);
                }
            }
            // A row must not touch a later position's values even with a weight of zero, since they may be infinite.
            for later in 1..R {
                let position = visible + later - 1;
                let values = &pool[shape.values(head, table[position / BLOCK_TOKENS])];
                for vector in 0..P {
                    let value = T::load(simd, &values[position % BLOCK_TOKENS * head_vectors + columns[vector]]);
                    for row in 0..R {
                        if row >= later {
                            let weight = simd.splat(scores[row * stride + position]);
                            sums[row][vector] = simd.mul_add(weight, value, sums[row][vector]);
                        }
                    }
                }
            }
            for (row, sums) in sums.into_iter().enumerate() {
                let start = (first_row + row) * padded(attention.width()) + head * shape.head_size;
                // SAFETY: each pair of row and head belongs to one task.
                let out = unsafe { out.part(start..start + shape.head_size) };
                for (sum, out) in sums.into_iter().zip(out.chunks_mut(LANES).skip(first_vector)) {
                    math::store_clipped(simd, simd.mul(sum, simd.splat(1.0 / totals[row])), out);
                }
            }
        }
    }
}
