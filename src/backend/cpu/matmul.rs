//! The matrix product. Work is split over outputs and rows, never over a sum.

use std::ops::Range;

use super::Cpu;
use super::arena::Arena;
use super::block::{Block, CACHE_LINE_BYTES, Prefetcher};
use super::inputs::Inputs;
use super::math;
use super::matrix::{Matrix, STRIP, padded};
use super::pool::Divided;
use super::simd::{self, Kernel, LANES, Simd, TILE_ROWS, TILE_VECTORS, TileKernel};
use crate::checkpoint::Activation;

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
    let (isa, strips, strip_blocks) = (cpu.isa, out.stride / STRIP, TILE_VECTORS * matrix.groups());
    // With many threads a narrow matrix has too few strips to go round, so its rows are shared out too.
    let bands = (2 * cpu.pool.threads()).div_ceil(strips).min(inputs.rows.div_ceil(TILE_ROWS));
    cpu.pool.run(strips * bands, |task, _| {
        let (strip, band) = (task / bands, task % bands);
        let rows = inputs.rows * band / bands..inputs.rows * (band + 1) / bands;
        let (weights, column) = (&blocks[strip * strip_blocks..][..strip_blocks], strip * STRIP);
        let tiles = simd::tiles(rows.clone());
        let tile_count = tiles.len();
        for (index, rows) in tiles.enumerate() {
            // This thread most likely runs the next strip too. Each tile fetches its share of it.
            let step_bytes = CACHE_LINE_BYTES.div_ceil(tile_count);
            let next_strip = weights.as_ptr_range().end.cast::<u8>();
            let prefetcher =
                Prefetcher { address: next_strip.wrapping_add(size_of_val(weights) * index / tile_count), step_bytes };
            let tile = Tile { inputs, weights, bias, out: &out, first_row: rows.start, column, finish, prefetcher };
            isa.run_tile(rows.len(), tile);
        }
        if let Finish::Activate(activation) = finish {
            isa.run(Activate { out: &out, rows, column, activation });
        }
    });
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
        let groups = weights.len() / TILE_VECTORS;
        let bias = bias[column..column + STRIP].as_chunks().0;
        for first_panel in (0..TILE_VECTORS).step_by(P) {
            let mut sums = [[simd.splat(0.0); P]; R];
            for group in 0..groups {
                let x = inputs.groups[group * inputs.rows + first_row..].first_chunk().expect("the rows were filled");
                let blocks = std::array::from_fn(|panel| &weights[(first_panel + panel) * groups + group]);
                B::accumulate::<S, R, P>(simd, &mut sums, x, blocks, &mut prefetcher);
            }
            for (row, sums) in (first_row..).zip(sums) {
                let terms = inputs.terms[row];
                // SAFETY: tasks have distinct pairs of strip and band.
                let out = unsafe { out.strip(row, column) };
                for (panel, sum) in (first_panel..).zip(sums) {
                    let rest = if finish == Finish::Add { simd.load(&out[panel]) } else { simd.splat(terms.offset) };
                    let biased = simd.mul_add(sum, simd.splat(terms.scale), simd.load(&bias[panel]));
                    out[panel] = simd.to_array(simd.add(biased, rest));
                }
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
