//! What a precision must provide to be stored in slabs and multiplied.

use bytemuck::{Pod, Zeroable};

use crate::Precision;
use crate::cpu::math::Float;
use crate::cpu::simd::{Isa, Lanes, Simd, TILE_ROWS, TILE_VECTORS};

/// Inputs in a slab. Matrices and activations are padded with zeros to a multiple of it.
pub const GROUP: usize = 64;
pub type Group<T> = [T; GROUP];

pub const CACHE_LINE_BYTES: usize = 64;

/// A slab's outputs are this many panels of one vector each.
pub const PANELS: usize = TILE_VECTORS;
pub type Panels<T> = [T; PANELS];

/// Room for a run of widened slabs and their scales.
#[derive(Clone, Copy, Zeroable)]
pub struct WideningSpace([Panels<Lanes<f32>>; GROUP + 2]);

impl WideningSpace {
    pub fn slabs<T: Pod>(&mut self, count: usize) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut bytemuck::bytes_of_mut(&mut self.0)[..count * size_of::<T>()])
    }
}

/// The inputs that meet slab `b` in row `r` are `values[b * stride + r]`.
#[derive(Clone, Copy)]
pub struct Groups<'a, T> {
    pub values: &'a [T],
    pub stride: usize,
}

/// Fetches memory at a steady pace while a tile computes.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    pub address: *const u8,
    /// How far the address moves for each cache line of weights that the tile reads.
    pub step_bytes: usize,
}

impl Prefetcher {
    /// `bytes_read` is a constant, so that a tight loop pays for no more than one branch.
    #[inline(always)]
    pub fn advance<S: Simd>(&mut self, simd: S, bytes_read: usize) {
        let (lines, bytes) = (bytes_read / CACHE_LINE_BYTES, (bytes_read * self.step_bytes).div_ceil(CACHE_LINE_BYTES));
        if lines <= 1 || bytes <= CACHE_LINE_BYTES {
            simd.prefetch(self.address);
            self.address = self.address.wrapping_add(bytes);
            return;
        }
        for _ in 0..lines {
            simd.prefetch(self.address);
            self.address = self.address.wrapping_add(self.step_bytes);
        }
    }
}

/// A slab in a form that a tile can multiply.
pub trait Product: Pod + Send + Sync {
    /// One group of a row's activations, as a matrix product reads it.
    type Input: Pod + Send + Sync;
    /// Whether a slab's products are summed as integers, which need registers beside the float sums.
    const HAS_INTEGER_SUMS: bool = true;
    /// Whether a slab takes so few instructions that a tile gains by keeping its float sums in registers too.
    const SHORT_SUMS: bool = false;

    fn most_tile_rows(_: Isa) -> usize {
        TILE_ROWS
    }

    /// Adds the products for `P` panels to their sums.
    fn accumulate<S: Simd, const R: usize, const P: usize>(
        &self,
        simd: S,
        first_panel: usize,
        inputs: &[Self::Input; R],
        sums: &mut [[S::Floats; P]; R],
        prefetcher: &mut Prefetcher,
    );
}

/// A slab as a precision stores it.
pub trait Slab: Product {
    /// The same weights in the form that is fastest when many rows read them.
    type Widened: Product<Input = Self::Input>;
    /// The type of the KV pool that goes with this precision.
    type Kv: Float;
    const PRECISION: Precision;
    /// How many slabs a tile reads before it stores its sums: 16 KiB of widened ones, for the first-level cache.
    const RUN: usize;
    /// Whether a layer's inputs are scaled so that their weights are of one size; see `balance`.
    const BALANCES_INPUTS: bool = false;
    /// Whether a row's activations share one scale, so that none can be encoded until all are known.
    const SCALES_ROWS: bool = false;

    /// Stores one panel. `weights` is `[input][output]`.
    fn pack<S: Simd>(&mut self, simd: S, panel: usize, weights: &Group<Lanes<f32>>);
    /// The weights that one output really has, after rounding.
    fn unpack(&self, output: usize) -> Group<f32>;
    fn widen<'a>(isa: Isa, run: &'a [Self], space: &'a mut WideningSpace) -> &'a [Self::Widened];

    /// What one unit of this row's `Input`s is worth. Integers cannot hold a NaN or an infinity, so the scale does.
    fn input_scale(_row: &[f32]) -> f32 {
        1.0
    }

    fn encode<S: Simd>(simd: S, x: &Group<f32>, inverse_scale: f32, out: &mut Self::Input);

    /// Adds a whole strip's products to `sums` on the CPU's matrix unit, and says so, if that is the faster way.
    fn accumulate_on_matrix_unit(_: Isa, _strip: &[Self], _: Groups<Self::Input>, _sums: &mut [Group<f32>]) -> bool {
        false
    }
}
