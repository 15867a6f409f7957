//! How each precision stores 64 inputs by 64 outputs of a matrix, and multiplies by them.
//!
//! Each output is summed over its inputs in ascending order, whatever the tile's shape. That is what makes a row's
//! result independent of the rows beside it.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use super::math::{self, Float};
use super::simd::{LANES, Lanes, Simd, TILE_VECTORS};

/// Inputs in a block. Matrices and activations are padded with zeros to a multiple of it.
pub const GROUP: usize = 64;
pub type Group<T> = [T; GROUP];

pub const CACHE_LINE_BYTES: usize = 64;

/// A block's outputs are this many panels of one vector each.
pub const PANELS: usize = TILE_VECTORS;
pub type Panels<T> = [T; PANELS];

/// Fetches memory at a steady pace while a tile computes.
pub struct Prefetcher {
    pub address: *const u8,
    /// How far the address moves for each cache line of weights that the tile reads.
    pub step_bytes: usize,
}

impl Prefetcher {
    #[inline(always)]
    fn advance<S: Simd>(&mut self, simd: S, bytes_read: usize) {
        for _ in 0..bytes_read / CACHE_LINE_BYTES {
            simd.prefetch(self.address);
            self.address = self.address.wrapping_add(self.step_bytes);
        }
    }
}

pub trait Block: Pod + Send + Sync {
    /// The type in which a matrix product reads activations.
    type Input: Pod + Send + Sync;
    /// The type of the KV pool that goes with this precision.
    type Kv: Float;
    /// Whether weights are rounded, so that the output head must be conditioned; see `conditioning.rs`.
    const LOSSY: bool;
    const MAX_WEIGHT: f32;

    /// Stores one panel. `weights` is `[input][output]`.
    fn pack<S: Simd>(&mut self, simd: S, panel: usize, weights: &Group<Lanes<f32>>);
    fn weight(&self, input: usize, output: usize) -> f32;

    /// What one unit of this row's `Input`s is worth. Integers cannot hold a NaN or an infinity, so the scale does.
    fn input_scale(row: &[f32]) -> f32;
    fn encode<S: Simd>(simd: S, x: &Lanes<f32>, inverse_scale: f32) -> Lanes<Self::Input>;

    /// Adds the products for `P` panels to their sums.
    fn accumulate<S: Simd, const R: usize, const P: usize>(
        &self,
        simd: S,
        first_panel: usize,
        inputs: &[Group<Self::Input>; R],
        sums: &mut [Panels<S::Floats>; R],
        prefetcher: &mut Prefetcher,
    );
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct FloatBlock<T>(Group<Panels<Lanes<T>>>);

impl<T: Float> Block for FloatBlock<T> {
    type Input = f32;
    type Kv = T;
    const LOSSY: bool = size_of::<T>() < size_of::<f32>();
    const MAX_WEIGHT: f32 = T::MAX;

    #[inline(always)]
    fn pack<S: Simd>(&mut self, simd: S, panel: usize, weights: &Group<Lanes<f32>>) {
        for (stored, weights) in self.0.iter_mut().zip(weights) {
            stored[panel] = T::store(simd, simd.load(weights));
        }
    }

    fn weight(&self, input: usize, output: usize) -> f32 {
        self.0[input][output / LANES][output % LANES].to_f32()
    }

    #[inline(always)]
    fn input_scale(_: &[f32]) -> f32 {
        1.0
    }

    #[inline(always)]
    fn encode<S: Simd>(_: S, x: &Lanes<f32>, _: f32) -> Lanes<f32> {
        *x
    }

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize, const P: usize>(
        &self,
        simd: S,
        first_panel: usize,
        inputs: &[Group<f32>; R],
        sums: &mut [Panels<S::Floats>; R],
        prefetcher: &mut Prefetcher,
    ) {
        let mut tile: [[S::Floats; P]; R] = from_fn(|row| from_fn(|panel| sums[row][first_panel + panel]));
        for (pair, stored) in self.0.as_chunks::<2>().0.iter().enumerate() {
            prefetcher.advance(simd, 2 * P * size_of::<Lanes<T>>());
            for half in 0..2 {
                let mut weights = [simd.splat(0.0); P];
                for panel in 0..P {
                    weights[panel] = T::load(simd, &stored[half][first_panel + panel]);
                }
                math::add_outer_product(simd, &mut tile, from_fn(|row| inputs[row][2 * pair + half]), weights);
            }
        }
        for (sums, tile) in sums.iter_mut().zip(tile) {
            sums[first_panel..first_panel + P].copy_from_slice(&tile);
        }
    }
}

/// int8 weights with one scale for each output, against int16 activations with one scale for each row.
///
/// GPT-2's activations have outliers a thousand times their median, which int8 cannot hold. A block's integer sum is
/// at most 64 * 127 * 32767, so it fits an i32 exactly.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int8Block {
    /// `[input / 2][output][input % 2]`
    pairs: [Panels<Lanes<[i8; 2]>>; GROUP / 2],
    /// bf16 has f32's range, and its rounding is free: weights are quantised against the rounded scale.
    scales: Panels<Lanes<bf16>>,
}

impl Block for Int8Block {
    type Input = i16;
    type Kv = f16;
    const LOSSY: bool = true;
    const MAX_WEIGHT: f32 = f32::MAX;

    #[inline(always)]
    fn pack<S: Simd>(&mut self, simd: S, panel: usize, weights: &Group<Lanes<f32>>) {
        let mut largest = simd.splat(1e-30);
        for weights in weights {
            largest = simd.max(largest, math::abs(simd, simd.load(weights)));
        }
        // Rounded up, so that no weight passes 127.
        let scale = |largest: f32| bf16::from_bits((largest / 127.0).to_bits().div_ceil(1 << 16) as u16);
        self.scales[panel] = simd.to_array(largest).map(scale);
        let inverse = simd.div(simd.splat(1.0), simd.load_bf16(&self.scales[panel]));
        for (pairs, [first, second]) in self.pairs.iter_mut().zip(weights.as_chunks().0) {
            let first = simd.to_i16(simd.round(simd.mul(simd.load(first), inverse)));
            let second = simd.to_i16(simd.round(simd.mul(simd.load(second), inverse)));
            pairs[panel] = from_fn(|lane| [first[lane] as i8, second[lane] as i8]);
        }
    }

    fn weight(&self, input: usize, output: usize) -> f32 {
        let (panel, lane) = (output / LANES, output % LANES);
        f32::from(self.pairs[input / 2][panel][lane][input % 2]) * self.scales[panel][lane].to_f32()
    }

    #[inline(always)]
    fn input_scale(row: &[f32]) -> f32 {
        // `clamp` keeps a NaN, which `max` would drop.
        math::largest_magnitude(row).clamp(1e-30, f32::INFINITY) / f32::from(i16::MAX)
    }

    #[inline(always)]
    fn encode<S: Simd>(simd: S, x: &Lanes<f32>, inverse_scale: f32) -> Lanes<i16> {
        simd.to_i16(simd.round(simd.mul(simd.load(x), simd.splat(inverse_scale))))
    }

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize, const P: usize>(
        &self,
        simd: S,
        first_panel: usize,
        inputs: &[Group<i16>; R],
        sums: &mut [Panels<S::Floats>; R],
        prefetcher: &mut Prefetcher,
    ) {
        let mut exact = [[simd.zero_ints(); P]; R];
        for (step, stored) in self.pairs.as_chunks::<2>().0.iter().enumerate() {
            prefetcher.advance(simd, 2 * P * size_of::<Lanes<[i8; 2]>>());
            for (half, stored) in stored.iter().enumerate() {
                let mut weights = [simd.load_pairs(&stored[first_panel]); P];
                for panel in 1..P {
                    weights[panel] = simd.load_pairs(&stored[first_panel + panel]);
                }
                for row in 0..R {
                    let x = &inputs[row].as_chunks().0[2 * step + half];
                    for panel in 0..P {
                        exact[row][panel] = simd.dot_pairs(exact[row][panel], weights[panel], x);
                    }
                }
            }
        }
        for panel in 0..P {
            let scales = simd.load_bf16(&self.scales[first_panel + panel]);
            for row in 0..R {
                let sum = &mut sums[row][first_panel + panel];
                *sum = simd.mul_add(simd.to_floats(exact[row][panel]), scales, *sum);
            }
        }
    }
}
