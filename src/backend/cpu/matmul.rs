//! The matrix product. Work is split over outputs and rows, never over a sum.

use std::ops::Range;

use super::Cpu;
use super::arena::Arena;
use super::block::{Block, CACHE_LINE_BYTES, PANELS, Prefetcher};
use super::inputs::Inputs;
use super::math;
use super::matrix::{Matrix, STRIP, padded};
use super::pool::Divided;
use super::simd::{self, Kernel, LANES, Simd, TILE_ROWS, TileKernel};
use crate::checkpoint::Activation;

/// More than one block of any precision, because a narrow tile reads a block in several passes.
const PREFETCH_BYTES: usize = 18 * 1024;

/// What happens to `inputs * weights + bias`.
#[derive(Clone, Copy, PartialEq)]
pub enum Finish {
    Store,
    Activate(Activation),
    /// A residual connection.
    Add,
}

/// `out` is `[row][padded(outputs)]`.
pub fn multiply<B: Block>(
    cpu: &mut Cpu,
    inputs: &Inputs<B>,
    arena: &Arena,
    matrix: &Matrix<B>,
    finish: Finish,
    out: &mut [f32],
) {
    let out = Output { values: Divided::new(out), stride: padded(matrix.outputs) };
    let (blocks, bias) = (arena.get(matrix.blocks), arena.get(matrix.bias));
    let (isa, strips, strip_blocks) = (cpu.isa, out.stride / STRIP, matrix.groups());
    // With many threads a narrow matrix has too few strips to go round, so its rows are shared out too.
    let bands = (2 * cpu.pool.threads()).div_ceil(strips).min(inputs.rows.div_ceil(TILE_ROWS));
    let prefetches = inputs.rows > 1 || cpu.prefetch_for_one_row;
    cpu.pool.run(strips * bands, |task, _| {
        let (strip, band) = (task / bands, task % bands);
        let rows = inputs.rows * band / bands..inputs.rows * (band + 1) / bands;
        let (weights, column) = (&blocks[strip * strip_blocks..][..strip_blocks], strip * STRIP);
        let tiles = simd::tiles(rows.clone());
        let tile_count = tiles.len();
        for (index, rows) in tiles.enumerate() {
            let prefetcher = prefetcher(weights, prefetches, index, tile_count);
            let tile = Tile { inputs, weights, bias, out: &out, first_row: rows.start, column, finish, prefetcher };
            isa.run_tile(rows.len(), tile);
        }
        if let Finish::Activate(activation) = finish {
            isa.run(Activate { out: &out, rows, column, activation });
        }
    });
}

/// For the tile at `index` among the `tiles` that read this strip.
fn prefetcher<B>(strip: &[B], enabled: bool, index: usize, tiles: usize) -> Prefetcher {
    let (ahead_bytes, step_bytes) = match tiles {
        _ if !enabled => (0, 0),
        1 => (PREFETCH_BYTES, CACHE_LINE_BYTES),
        // Memory would be idle after the first tile, so each fetches its share of this thread's likely next strip.
        _ => (size_of_val(strip) + size_of_val(strip) * index / tiles, CACHE_LINE_BYTES.div_ceil(tiles)),
    };
    Prefetcher { address: strip.as_ptr().cast::<u8>().wrapping_add(ahead_bytes), step_bytes }
}

struct Output<'a> {
    values: Divided<'a, f32>,
    stride: usize,
}

impl Output<'_> {
    /// # Safety
    /// The calling task must own this row of this strip, and hold no other reference to it.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    unsafe fn strip(&self, row: usize, column: usize) -> &mut [[f32; LANES]] {
        let start = row * self.stride + column;
        // SAFETY: passed on to the caller.
        unsafe { self.values.part(start..start + STRIP).as_chunks_mut().0 }
    }
}

/// A few rows by one strip.
struct Tile<'a, B: Block> {
    inputs: &'a Inputs<'a, B>,
    weights: &'a [B],
    bias: &'a [f32],
    out: &'a Output<'a>,
    first_row: usize,
    column: usize,
    finish: Finish,
    prefetcher: Prefetcher,
}

impl<B: Block> TileKernel for Tile<'_, B> {
    #[inline(always)]
    fn run<S: Simd, const R: usize, const P: usize>(self, simd: S) {
        let Self { inputs, weights, bias, out, first_row, column, finish, mut prefetcher } = self;
        let mut sums = [[simd.splat(0.0); PANELS]; R];
        for (group, block) in weights.iter().enumerate() {
            let x = inputs.groups[group * inputs.rows + first_row..].first_chunk().expect("the rows were filled");
            for part in 0..PANELS / P {
                block.accumulate::<S, R, P>(simd, part * P, x, &mut sums, &mut prefetcher);
            }
        }
        let bias = bias[column..column + STRIP].as_chunks().0;
        for (row, sums) in (first_row..).zip(sums) {
            let terms = inputs.terms[row];
            // SAFETY: tasks have distinct pairs of strip and band.
            let out = unsafe { out.strip(row, column) };
            for (panel, sum) in sums.into_iter().enumerate() {
                let rest = if finish == Finish::Add { simd.load(&out[panel]) } else { simd.splat(terms.offset) };
                let biased = simd.mul_add(sum, simd.splat(terms.scale), simd.load(&bias[panel]));
                out[panel] = simd.to_array(simd.add(biased, rest));
            }
        }
    }
}

struct Activate<'a> {
    out: &'a Output<'a>,
    rows: Range<usize>,
    column: usize,
    activation: Activation,
}

impl Kernel for Activate<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for row in self.rows {
            // SAFETY: these are the rows that this task has just computed.
            for lanes in unsafe { self.out.strip(row, self.column) } {
                *lanes = simd.to_array(math::activate(simd, self.activation, simd.load(lanes)));
            }
        }
    }
}
