//! How each precision stores 64 inputs by 16 outputs of a matrix, and multiplies by them.
//!
//! Each output is summed over its inputs in ascending order, whatever the tile's shape. That is what makes a row's
//! result independent of the rows beside it.

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use super::math::{self, Float};
use super::simd::{LANES, Lanes, Simd};

/// Inputs in a block. Matrices and activations are padded with zeros to a multiple of it.
pub const GROUP: usize = 64;
pub type Group<T> = [T; GROUP];

pub const CACHE_LINE_BYTES: usize = 64;

/// Fetches memory at a steady pace while a tile computes.
pub struct Prefetcher {
    pub address: *const u8,
    /// How far the address moves for each cache line of weights that the tile reads.
    pub step_bytes: usize,
}

impl Prefetcher {
    #[inline(always)]
    fn advance<S: Simd>(&mut self, simd: S) {
        simd.prefetch(self.address);
        self.address = self.address.wrapping_add(self.step_bytes);
    }
}

pub trait Block: Pod + Send + Sync {
    /// The type in which a matrix product reads activations.
    type Input: Pod + Send + Sync;
    /// The type of the KV pool that goes with this precision.
    type Kv: Float;
    /// Whether weights are rounded, so that the output head must be conditioned; see `head.rs`.
    const LOSSY: bool;
    const MAX_WEIGHT: f32;

    /// `weights` is `[input][output]`.
    fn pack<S: Simd>(simd: S, weights: &Group<Lanes<f32>>) -> Self;
    fn weight(&self, input: usize, output: usize) -> f32;

    /// What one unit of this row's `Input`s is worth.
    fn input_scale<S: Simd>(simd: S, row: &[f32]) -> f32;
    fn encode<S: Simd>(simd: S, x: &Lanes<f32>, inverse_scale: f32) -> Lanes<Self::Input>;

    fn accumulate<S: Simd, const R: usize, const P: usize>(
        simd: S,
        sums: &mut [[S::Floats; P]; R],
        inputs: &[Group<Self::Input>; R],
        blocks: [&Self; P],
        prefetcher: &mut Prefetcher,
    );
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct FloatBlock<T>(Group<Lanes<T>>);

impl<T: Float> Block for FloatBlock<T> {
    type Input = f32;
    type Kv = T;
    const LOSSY: bool = size_of::<T>() < size_of::<f32>();
    const MAX_WEIGHT: f32 = T::MAX;

    #[inline(always)]
    fn pack<S: Simd>(simd: S, weights: &Group<Lanes<f32>>) -> Self {
        let mut block = Self::zeroed();
        for (stored, weights) in block.0.iter_mut().zip(weights) {
            *stored = T::store(simd, simd.load(weights));
        }
        block
    }

    fn weight(&self, input: usize, output: usize) -> f32 {
        self.0[input][output].to_f32()
    }

    #[inline(always)]
    fn input_scale<S: Simd>(_: S, _: &[f32]) -> f32 {
        1.0
    }

    #[inline(always)]
    fn encode<S: Simd>(_: S, x: &Lanes<f32>, _: f32) -> Lanes<f32> {
        *x
    }

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize, const P: usize>(
        simd: S,
        sums: &mut [[S::Floats; P]; R],
        inputs: &[Group<f32>; R],
        blocks: [&Self; P],
        prefetcher: &mut Prefetcher,
    ) {
        let inputs_per_line = CACHE_LINE_BYTES / size_of::<Lanes<T>>();
        for line in 0..GROUP / inputs_per_line {
            for _ in 0..P {
                prefetcher.advance(simd);
            }
            for offset in 0..inputs_per_line {
                let input = line * inputs_per_line + offset;
                let mut weights = [simd.splat(0.0); P];
                for vector in 0..P {
                    weights[vector] = T::load(simd, &blocks[vector].0[input]);
                }
                math::add_outer_product(simd, sums, std::array::from_fn(|row| inputs[row][input]), weights);
            }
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
    pairs: [Lanes<[i8; 2]>; GROUP / 2],
    /// bf16 has f32's range, and its rounding is free: weights are quantised against the rounded scale.
    scales: Lanes<bf16>,
}

impl Block for Int8Block {
    type Input = i16;
    type Kv = f16;
    const LOSSY: bool = true;
    const MAX_WEIGHT: f32 = f32::MAX;

    #[inline(always)]
    fn pack<S: Simd>(simd: S, weights: &Group<Lanes<f32>>) -> Self {
        let mut largest = simd.splat(1e-30);
        for weights in weights {
            largest = simd.max(largest, math::abs(simd, simd.load(weights)));
        }
        let mut block = Self::zeroed();
        // Rounded up, so that no weight passes 127.
        block.scales =
            simd.to_array(largest).map(|largest| bf16::from_bits((largest / 127.0).to_bits().div_ceil(1 << 16) as u16));
        let inverse = simd.div(simd.splat(1.0), simd.load_bf16(&block.scales));
        for (pairs, [first, second]) in block.pairs.iter_mut().zip(weights.as_chunks().0) {
            let first = simd.to_i16(simd.round(simd.mul(simd.load(first), inverse)));
            let second = simd.to_i16(simd.round(simd.mul(simd.load(second), inverse)));
            for lane in 0..LANES {
                pairs[lane] = [first[lane] as i8, second[lane] as i8];
            }
        }
        block
    }

    fn weight(&self, input: usize, output: usize) -> f32 {
        f32::from(self.pairs[input / 2][output][input % 2]) * self.scales[output].to_f32()
    }

    #[inline(always)]
    fn input_scale<S: Simd>(simd: S, row: &[f32]) -> f32 {
        let mut largest = simd.splat(1e-30);
        for x in row.as_chunks().0 {
            largest = simd.max(largest, math::abs(simd, simd.load(x)));
        }
        math::max_lane(simd, largest) / f32::from(i16::MAX)
    }

    #[inline(always)]
    fn encode<S: Simd>(simd: S, x: &Lanes<f32>, inverse_scale: f32) -> Lanes<i16> {
        simd.to_i16(simd.round(simd.mul(simd.load(x), simd.splat(inverse_scale))))
    }

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize, const P: usize>(
        simd: S,
        sums: &mut [[S::Floats; P]; R],
        inputs: &[Group<i16>; R],
        blocks: [&Self; P],
        prefetcher: &mut Prefetcher,
    ) {
        let pairs_per_line = CACHE_LINE_BYTES / size_of::<Lanes<[i8; 2]>>();
        let mut exact = [[simd.zero_ints(); P]; R];
        for line in 0..GROUP / 2 / pairs_per_line {
            for _ in 0..P {
                prefetcher.advance(simd);
            }
            for offset in 0..pairs_per_line {
                let pair = line * pairs_per_line + offset;
                let mut weights = [simd.load_pairs(&blocks[0].pairs[pair]); P];
                for vector in 1..P {
                    weights[vector] = simd.load_pairs(&blocks[vector].pairs[pair]);
                }
                for row in 0..R {
                    let x = &inputs[row].as_chunks().0[pair];
                    for vector in 0..P {
                        exact[row][vector] = simd.dot_pairs(exact[row][vector], weights[vector], x);
                    }
                }
            }
        }
        for vector in 0..P {
            let scales = simd.load_bf16(&blocks[vector].scales);
            for row in 0..R {
                sums[row][vector] = simd.mul_add(simd.to_floats(exact[row][vector]), scales, sums[row][vector]);
            }
        }
    }
}
