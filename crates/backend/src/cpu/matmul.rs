//! The matrix product. Work is split over outputs and rows, never over a sum.
//!
//! A task is one strip of weights and a band of rows. It takes the strip's slabs in order, a short run at a time, and
//! passes every tile of the band over one run while that is in the first-level cache.

use std::ops::Range;

use checkpoint::Activation;

use super::arena::Arena;
use super::balance::scale_inputs;
use super::inputs::{Encoded, RowTerms};
use super::math;
use super::matrix::{Matrix, STRIP, padded};
use super::pool::Divided;
use super::simd::{Isa, Kernel, Simd, TILE_ROWS, TileKernel};
use super::slab::{CACHE_LINE_BYTES, Group, Groups, PANELS, Panels, Prefetcher, Product, Slab};
use super::threads::{BAND_ROWS, Cpu, Workspace};

/// How far ahead one tile prefetches: more than a run of any precision, which a narrow tile reads in several passes.
/// Several tiles look twice as far, since the first of them needs all of the next run at once.
const PREFETCH_BYTES: usize = 18 * 1024;
/// From this many tiles, arithmetic sets the pace rather than memory, and widening a slab once for all of them pays.
const MANY_TILES: usize = 4;

/// What happens to `inputs * weights + bias`.
#[derive(Clone, Copy, PartialEq)]
pub enum Epilogue {
    Store,
    Activate(Activation),
    /// A residual connection.
    Add,
}

/// `out` is `[row][padded(outputs)]`.
pub fn multiply<B: Slab>(
    cpu: &mut Cpu,
    inputs: Encoded<B>,
    arena: &Arena,
    matrix: &Matrix<B>,
    epilogue: Epilogue,
    out: &mut [f32],
) {
    let (isa, out, strips) = (cpu.isa, Divided::new(out.as_chunks_mut().0), padded(matrix.outputs) / STRIP);
    for_each_band(cpu, inputs, arena, matrix, &|band| isa.run(Write { band, epilogue, out: &out, strips }));
}

/// Activates the product, and encodes it in `space` as the next product's inputs. A strip of outputs is a group of
/// inputs, so this saves a pass over the rows for any precision that needs no scale for a whole row.
pub fn multiply_and_encode<'a, B: Slab>(
    cpu: &mut Cpu,
    inputs: Encoded<B>,
    arena: &Arena,
    matrix: &Matrix<B>,
    activation: Activation,
    next_scales: &[f32],
    space: &'a mut [f32],
) -> &'a [B::Input] {
    assert!(!B::SCALES_ROWS);
    let (isa, rows) = (cpu.isa, inputs.terms.len());
    let bytes = rows * matrix.outputs.div_ceil(STRIP) * size_of::<B::Input>();
    let groups = bytemuck::cast_slice_mut(&mut space[..bytes / size_of::<f32>()]);
    let out = Divided::new(&mut *groups);
    for_each_band(cpu, inputs, arena, matrix, &|band| {
        isa.run(Encode::<B> { band, activation, next_scales, out: &out, rows })
    });
    groups
}

/// The finished sums of one task.
struct Band<'a> {
    strip: usize,
    rows: Range<usize>,
    sums: &'a mut [Group<f32>],
    terms: &'a [RowTerms],
    bias: &'a Group<f32>,
}

fn for_each_band<B: Slab>(
    cpu: &mut Cpu,
    inputs: Encoded<B>,
    arena: &Arena,
    matrix: &Matrix<B>,
    epilogue: &(dyn Fn(Band) + Sync),
) {
    let (slabs, bias) = (arena.get(matrix.slabs), arena.get(matrix.bias).as_chunks().0);
    let (isa, all_rows, strips, strip_slabs) = (cpu.isa, inputs.terms.len(), bias.len(), matrix.groups());
    // With many threads a narrow matrix has too few strips to go round, so its rows are shared out too.
    let bands = (2 * cpu.pool.threads()).div_ceil(strips).min(all_rows.div_ceil(TILE_ROWS));
    let bands = bands.max(all_rows.div_ceil(BAND_ROWS));
    let prefetches = all_rows > 1 || cpu.prefetch_for_one_row;
    let workspaces = Divided::new(&mut cpu.workspaces);
    cpu.pool.run(strips * bands, |task, thread| {
        let (strip, band) = (task / bands, task % bands);
        let rows = all_rows * band / bands..all_rows * (band + 1) / bands;
        // SAFETY: a thread runs one task at a time.
        let Workspace { sums, widened } = unsafe { &mut workspaces.part(thread..thread + 1)[0] };
        let (sums, widens) = (&mut sums[..rows.len()], rows.len().div_ceil(TILE_ROWS) >= MANY_TILES);
        let tiling = Tiling::new(rows.len(), if widens { B::Widened::most_tile_rows(isa) } else { TILE_ROWS });
        sums.fill([0.0; STRIP]);
        let slabs = &slabs[strip * strip_slabs..][..strip_slabs];
        let groups = |slab: usize| Groups { values: &inputs.groups[slab * all_rows + rows.start..], stride: all_rows };
        if !B::accumulate_on_matrix_unit(isa, slabs, groups(0), sums) {
            for (index, run) in slabs.chunks(B::RUN).enumerate() {
                let (inputs, is_last) = (groups(index * B::RUN), (index + 1) * B::RUN >= strip_slabs);
                let start = run.as_ptr().cast::<u8>().wrapping_add(PREFETCH_BYTES * tiling.tiles.min(2));
                let upcoming = Upcoming { start, slab_bytes: if prefetches { size_of::<B>() } else { 0 } };
                if widens {
                    tiling.accumulate(isa, B::widen(isa, run, widened), inputs, sums, is_last, upcoming);
                } else {
                    tiling.accumulate(isa, run, inputs, sums, is_last, upcoming);
                }
            }
        }
        epilogue(Band { strip, terms: &inputs.terms[rows.clone()], rows, sums, bias: &bias[strip] });
    });
}

/// The weights to fetch while a run is multiplied: `slab_bytes` for each of its slabs.
struct Upcoming {
    start: *const u8,
    slab_bytes: usize,
}

/// A band's rows as the fewest tiles: some of `height` rows, after some of one row more.
struct Tiling {
    tiles: usize,
    height: usize,
    rows_in_taller: usize,
}

impl Tiling {
    fn new(rows: usize, most_rows: usize) -> Self {
        let tiles = rows.div_ceil(most_rows);
        Self { tiles, height: rows / tiles, rows_in_taller: rows % tiles * (rows / tiles + 1) }
    }

    /// Adds a run's products to `sums`.
    fn accumulate<B: Product>(
        &self,
        isa: Isa,
        run: &[B],
        inputs: Groups<B::Input>,
        sums: &mut [Group<f32>],
        is_last: bool,
        upcoming: Upcoming,
    ) {
        let step_bytes = upcoming.slab_bytes.div_ceil(self.tiles * size_of::<B>() / CACHE_LINE_BYTES);
        let prefetcher = &mut Prefetcher { address: upcoming.start, step_bytes };
        for (height, rows) in
            [(self.height + 1, 0..self.rows_in_taller), (self.height, self.rows_in_taller..sums.len())]
        {
            if !rows.is_empty() {
                let inputs = Groups { values: &inputs.values[rows.start..], ..inputs };
                isa.run_tile(height, Tiles { run, inputs, sums: &mut sums[rows], is_last, prefetcher });
            }
        }
    }
}

/// Tiles of one height by one run of slabs.
struct Tiles<'a, B: Product> {
    run: &'a [B],
    inputs: Groups<'a, B::Input>,
    sums: &'a mut [Group<f32>],
    /// Whether the run ends its strip.
    is_last: bool,
    prefetcher: &'a mut Prefetcher,
}

impl<B: Product> TileKernel for Tiles<'_, B> {
    /// A narrow tile reads each slab twice, which pays only when many tiles share the wait for memory.
    fn needs_spare_registers(&self) -> bool {
        B::SHORT_SUMS && self.sums.len() >= MANY_TILES * TILE_ROWS
    }

    #[inline(always)]
    fn run<S: Simd, const R: usize, const P: usize>(self, simd: S) {
        let Self { run, inputs, sums, is_last, .. } = self;
        // A copy stays in registers.
        let mut prefetcher = *self.prefetcher;
        let tiles: &mut [[Panels<S::Floats>; R]] = bytemuck::cast_slice_mut(sums).as_chunks_mut().0;
        for (tile, stored) in tiles.iter_mut().enumerate() {
            let x =
                |slab: usize| inputs.values[slab * inputs.stride + tile * R..].first_chunk().expect("it was filled");
            // Until the last run, a tile's sums lie in parts of `P` panels, as `[part][row][panel]`.
            let parts = stored.as_flattened_mut().as_chunks_mut::<P>().0.as_chunks_mut::<R>().0;
            if !B::HAS_INTEGER_SUMS || S::WIDE && R * P <= 12 {
                for (part, stored) in parts.iter_mut().enumerate() {
                    let mut sums = *stored;
                    for (index, slab) in run.iter().enumerate() {
                        slab.accumulate(simd, part * P, x(index), &mut sums, &mut prefetcher);
                    }
                    *stored = sums;
                }
            } else {
                // The integer sums fill the registers, so each slab adds them to the float sums in memory.
                for (index, slab) in run.iter().enumerate() {
                    for (part, sums) in parts.iter_mut().enumerate() {
                        slab.accumulate(simd, part * P, x(index), sums, &mut prefetcher);
                    }
                }
            }
            if is_last && P < PANELS {
                let parts = *stored;
                for (index, &sum) in parts.as_flattened().iter().enumerate() {
                    stored[index / P % R][index / (P * R) * P + index % P] = sum;
                }
            }
        }
        *self.prefetcher = prefetcher;
    }
}

struct Write<'a> {
    band: Band<'a>,
    epilogue: Epilogue,
    /// `[row][strip]`
    out: &'a Divided<'a, Group<f32>>,
    strips: usize,
}

impl Kernel for Write<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { band, epilogue, out, strips } = self;
        for ((row, sums), terms) in band.rows.zip(&*band.sums).zip(band.terms) {
            let index = row * strips + band.strip;
            // SAFETY: tasks have distinct pairs of strip and band.
            let out = unsafe { out.part(index..index + 1)[0].as_chunks_mut().0 };
            for ((out, sum), bias) in out.iter_mut().zip(sums.as_chunks().0).zip(band.bias.as_chunks().0) {
                let biased = simd.mul_add(simd.load(sum), simd.splat(terms.scale), simd.load(bias));
                *out = simd.to_array(match epilogue {
                    Epilogue::Store => simd.add(biased, simd.splat(terms.offset)),
                    Epilogue::Activate(activation) => math::activate(simd, activation, biased),
                    Epilogue::Add => simd.add(biased, simd.load(out)),
                });
            }
        }
    }
}

struct Encode<'a, B: Slab> {
    band: Band<'a>,
    activation: Activation,
    /// The next product's input scales, if it has any.
    next_scales: &'a [f32],
    /// `[strip][row]`
    out: &'a Divided<'a, B::Input>,
    rows: usize,
}

impl<B: Slab> Kernel for Encode<'_, B> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { band, activation, next_scales, out, rows } = self;
        // Two short loops keep more rows in flight than one long one.
        for sums in &mut *band.sums {
            for (sum, bias) in sums.as_chunks_mut().0.iter_mut().zip(band.bias.as_chunks().0) {
                *sum = simd.to_array(math::activate(simd, activation, simd.add(simd.load(sum), simd.load(bias))));
            }
        }
        // SAFETY: tasks have distinct pairs of strip and band.
        let out = unsafe { out.part(band.strip * rows + band.rows.start..band.strip * rows + band.rows.end) };
        for (activated, out) in band.sums.iter_mut().zip(out) {
            if B::BALANCES_INPUTS {
                scale_inputs(activated, &next_scales[band.strip * STRIP..][..STRIP]);
            }
            B::encode(simd, activated, 1.0, out);
        }
    }
}
