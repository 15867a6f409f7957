//! Causal attention over the paged KV pool.
//!
//! Keys and values are always read as the pool stores them, in prefill too, and every sum runs in ascending order of
//! its index. So a position's result does not depend on how its sequence was cut into steps.

use std::array::from_fn;
use std::ops::Range;

use checkpoint::Architecture;

use super::kv_pool::{Planes, Square};
use super::math::{self, Float};
use super::matrix::{STRIP, padded};
use super::pool::Divided;
use super::simd::{self, Kernel, LANES, Lanes, Simd, TILE_ROWS, TileKernel};
use super::slab::CACHE_LINE_BYTES;
use super::threads::Cpu;
use crate::{BLOCK_TOKENS, Batch, KvLayout, Segment, Want};

const _: () = assert!(BLOCK_TOKENS == LANES, "a block's keys lie one position to a lane");

/// Rows that one task attends for, so that they reuse one head's keys and values while those are in cache.
const ROWS_PER_TASK: usize = 12 * TILE_ROWS;

/// How far ahead of its reading a task fetches keys and values.
const PREFETCH_PAGES: usize = 8;

/// A layer has two planes in the KV pool for each head: its keys, and then its values.
///
/// A page has one [`Square`] for each 16 channels. Keys lie in it as `[channel][position]` and values as
/// `[position][channel]`, so that both products are sums of whole vectors.
#[derive(Clone, Copy)]
pub struct KvShape {
    heads: usize,
    head_size: usize,
}

impl KvShape {
    pub fn new(model: &Architecture) -> Self {
        Self { heads: model.heads, head_size: model.head_size() }
    }

    pub fn of_layer<T>(&self) -> KvLayout {
        KvLayout { planes: 2 * self.heads, page_bytes: self.head_vectors() * size_of::<Square<T>>() }
    }

    fn head_vectors(&self) -> usize {
        self.head_size.div_ceil(LANES)
    }
}

/// Floats of scratch that each thread needs.
pub fn score_floats(model: &Architecture) -> usize {
    TILE_ROWS * (model.head_size().next_multiple_of(LANES) + model.context.next_multiple_of(STRIP))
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
    pub fn run<T: Float>(&self, cpu: &mut Cpu, pool: &Planes<T>, scores: &mut [f32], out: &mut [f32]) {
        let (isa, heads, segments) = (cpu.isa, self.shape.heads, self.batch.segments());
        cpu.pool.run(heads, |head, _| {
            self.copy_blocks(pool, head);
            isa.run(Store { attention: self, pool, head })
        });

        let bands = |segment: &Segment| self.attending(segment).len().div_ceil(ROWS_PER_TASK);
        let tasks_per_head: usize = segments.iter().map(bands).sum();
        let thread_floats = scores.len() / cpu.pool.threads();
        let (scores, out) = (Divided::new(scores), Divided::new(out));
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
                let cold = rows.start == first_row;
                let tile =
                    Attend { attention: self, pool, segment, head, first_row: rows.start, cold, scores, out: &out };
                isa.run_tile(rows.len(), tile);
            }
        });
    }

    fn copy_blocks<T: Float>(&self, pool: &Planes<T>, head: usize) {
        for copy in &self.batch.copies {
            assert_ne!(copy.from, copy.to);
            for plane in [2 * head, 2 * head + 1] {
                // SAFETY: the two pages differ, and only this head's task touches its planes.
                let [from, to] = [copy.from, copy.to].map(|block| unsafe { pool.page_mut(plane, block) });
                to.copy_from_slice(from);
            }
        }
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
    pool: &'a Planes<'a, T>,
    head: usize,
}

impl<T: Float> Kernel for Store<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { attention, pool, head } = self;
        let batch = attention.batch;
        for (index, row) in batch.rows().iter().enumerate() {
            let block = batch.table(&batch.segments()[row.segment])[row.position / BLOCK_TOKENS];
            let slot = row.position % BLOCK_TOKENS;
            // SAFETY: each head's pages belong to one task.
            let (keys, values) = unsafe { (pool.page_mut(2 * head, block), pool.page_mut(2 * head + 1, block)) };
            for (key, channels) in attention.projection(index, 1, head).chunks(LANES).zip(keys) {
                for (channel, value) in channels.iter_mut().zip(T::store(simd, math::load_padded(simd, key, 0.0))) {
                    channel[slot] = value;
                }
            }
            for (value, positions) in attention.projection(index, 2, head).chunks(LANES).zip(values) {
                positions[slot] = T::store(simd, math::load_padded(simd, value, 0.0));
            }
        }
    }
}

/// A few consecutive rows of one sequence, for one head.
struct Attend<'a, T> {
    attention: &'a Attention<'a>,
    pool: &'a Planes<'a, T>,
    segment: &'a Segment,
    head: usize,
    first_row: usize,
    /// Whether it is its task's first tile, for which the keys and values have yet to come from memory.
    cold: bool,
    scores: &'a mut [f32],
    out: &'a Divided<'a, f32>,
}

impl<T: Float> TileKernel for Attend<'_, T> {
    #[inline(always)]
    fn run<S: Simd, const R: usize, const P: usize>(self, simd: S) {
        let Self { attention, pool, segment, head, first_row, cold, scores, out } = self;
        let (shape, head_vectors) = (attention.shape, attention.shape.head_vectors());
        // The first row sees `visible` positions and each later row one more.
        let visible = segment.first_position + first_row - segment.rows.start + 1;
        let table = &attention.batch.table(segment)[..(visible + R - 1).div_ceil(BLOCK_TOKENS)];
        let last_block = table.len() - 1;
        // A task reads its head's keys and then its values, and the thread's next task is often the next head.
        let page_ahead = |pages_read: usize| {
            let page = pages_read + PREFETCH_PAGES;
            pool.page((2 * head + page / table.len()) % (2 * shape.heads), table[page % table.len()])
        };
        // `[vector][row]` and `[block][row]`, so that the rows lie at constant offsets from one another.
        let (queries, scores) = scores.as_chunks_mut().0.as_chunks_mut::<R>().0.split_at_mut(head_vectors);
        for row in 0..R {
            for (queries, query) in queries.iter_mut().zip(attention.projection(first_row + row, 0, head).chunks(LANES))
            {
                queries[row] = simd.to_array(math::load_padded(simd, query, 0.0));
            }
        }

        for first_block in (0..table.len()).step_by(P) {
            // Past the last block a tile repeats it, which is cheaper than a narrower kernel.
            let keys: [_; P] = from_fn(|page| pool.page(2 * head, table[last_block.min(first_block + page)]));
            let mut sums = [[simd.splat(0.0); P]; R];
            for (vector, queries) in queries.iter().enumerate() {
                // The pages are fetched in the order in which they lie, which memory serves fastest.
                let (pages, square) = (vector * P / head_vectors, vector * P % head_vectors);
                let upcoming = cold.then(|| page_ahead(first_block + pages)[square..].as_ptr());
                add_products(simd, &mut sums, queries, keys.map(|page| &page[vector]), LANES, upcoming);
            }
            for (page, scores) in scores[first_block..][..P].iter_mut().enumerate() {
                for row in 0..R {
                    // The softmax would take an overflow to minus infinity for a masked position.
                    scores[row] = simd.to_array(math::if_finite(simd, sums[row][page], sums[row][page]));
                }
            }
        }

        let weights = &mut scores[..table.len()];
        let totals = masked_exponentials(simd, weights, visible, attention.scale);

        for first_vector in (0..head_vectors).step_by(P) {
            let columns: [usize; P] = from_fn(|vector| (first_vector + vector).min(head_vectors - 1));
            let values = |block: usize| {
                let page = pool.page(2 * head + 1, table[last_block.min(block)]);
                columns.map(|column| &page[column])
            };
            let mut sums = [[simd.splat(0.0); P]; R];
            for (block, weights) in weights[..visible.div_ceil(BLOCK_TOKENS)].iter().enumerate() {
                let upcoming = cold.then(|| page_ahead(table.len() + block)[first_vector..].as_ptr());
                add_products(simd, &mut sums, weights, values(block), visible - block * BLOCK_TOKENS, upcoming);
            }
            // A row must not touch a later position's values even with a weight of zero, since they may be infinite.
            for later in 1..R {
                let (block, slot) = ((visible + later - 1) / BLOCK_TOKENS, (visible + later - 1) % BLOCK_TOKENS);
                let (squares, weights) = (values(block), &weights[block]);
                for vector in 0..P {
                    let value = T::load(simd, &squares[vector][slot]);
                    for row in 0..R {
                        if row >= later {
                            sums[row][vector] = simd.mul_add(simd.splat(weights[row][slot]), value, sums[row][vector]);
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

/// `sums[r][p] += x[r][i] * squares[p][i]`, for each `i` below `count` in turn. It fetches `P` squares from `upcoming` at
/// the same pace, since a burst of prefetches would stall it.
#[inline(always)]
fn add_products<S: Simd, T: Float, const R: usize, const P: usize>(
    simd: S,
    sums: &mut [[S::Floats; P]; R],
    x: &[Lanes<f32>; R],
    squares: [&Square<T>; P],
    count: usize,
    upcoming: Option<*const Square<T>>,
) {
    for index in 0..count.min(LANES) {
        if let Some(upcoming) = upcoming {
            for offset in (0..size_of::<[Lanes<T>; P]>()).step_by(CACHE_LINE_BYTES) {
                simd.prefetch(upcoming.cast::<[Lanes<T>; P]>().wrapping_add(index).wrapping_byte_add(offset).cast());
            }
        }
        let mut vectors = [simd.splat(0.0); P];
        for square in 0..P {
            vectors[square] = T::load(simd, &squares[square][index]);
        }
        math::add_outer_product(simd, sums, from_fn(|row| x[row][index]), vectors);
    }
}

/// Turns `[block][row]` scores into softmax weights, and returns each row's total, by which they are not yet divided.
/// Row `r` sees `visible + r` positions, and the others get a weight of exactly zero whatever their scores were.
#[inline(always)]
fn masked_exponentials<S: Simd, const R: usize>(
    simd: S,
    scores: &mut [[Lanes<f32>; R]],
    visible: usize,
    scale: f32,
) -> [f32; R] {
    let (slots, masked) = (simd.load(&from_fn(|slot| slot as f32)), simd.splat(f32::NEG_INFINITY));
    for (block, scores) in scores.iter_mut().enumerate().skip(visible / BLOCK_TOKENS) {
        for (row, scores) in scores.iter_mut().enumerate() {
            let seen = simd.splat((visible + row) as f32 - (block * BLOCK_TOKENS) as f32);
            *scores = simd.to_array(simd.if_less(slots, seen, simd.load(scores), masked));
        }
    }
    let mut largest = [masked; R];
    for scores in &*scores {
        for row in 0..R {
            largest[row] = simd.max(largest[row], simd.load(&scores[row]));
        }
    }
    for largest in &mut largest {
        *largest = simd.splat(math::max_lane(simd, *largest));
    }
    let mut sums = [simd.splat(0.0); R];
    for scores in scores {
        for row in 0..R {
            let weights = math::weigh(simd, simd.load(&scores[row]), largest[row], scale);
            (scores[row], sums[row]) = (simd.to_array(weights), simd.add(sums[row], weights));
        }
    }
    let mut totals = [0.0; R];
    for row in 0..R {
        totals[row] = math::sum_lanes(simd, sums[row]);
    }
    totals
}
