//! How the integer precisions round a group of weights or activations.
//!
//! One outlier among 64 values would leave the others a few levels. The Hadamard transform `H` spreads it evenly over
//! all 64, and `x . w = Hx . Hw / 64`, so rotating both sides changes nothing until they are rounded. QuaRot (Ashkboos et
//! al., 2024) does the same over whole rows.

use half::bf16;

use super::format::{GROUP, Group};
use crate::cpu::simd::{LANES, Lanes, Portable, Simd};
use crate::cpu::{hadamard, math};

/// Values that are all zero are scaled as if they reached this, so that the scale has an inverse.
pub const SMALLEST_RANGE: f32 = 1e-30;

/// The largest magnitude among each output's weights.
#[inline(always)]
fn largest_weights<S: Simd>(simd: S, weights: &Group<Lanes<f32>>) -> S::Floats {
    let mut largest = simd.splat(SMALLEST_RANGE);
    for weights in weights {
        largest = simd.max(largest, math::abs(simd, simd.load(weights)));
    }
    largest
}

/// A panel's weights as whole numbers within `largest_level` of zero, and the scale of each output.
///
/// bf16 has f32's range, and its rounding is free: a scale is rounded up, and weights are quantised against that.
#[inline(always)]
pub fn round_weights<S: Simd>(
    simd: S,
    weights: &Group<Lanes<f32>>,
    largest_level: i16,
) -> (Group<Lanes<i16>>, Lanes<bf16>) {
    let least_scales = simd.div(largest_weights(simd, weights), simd.splat(largest_level.into()));
    let scales = simd.to_array(least_scales).map(|scale| bf16::from_bits(scale.to_bits().div_ceil(1 << 16) as u16));
    let (inverse, mut levels) = (simd.div(simd.splat(1.0), simd.load_bf16(&scales)), [[0; LANES]; GROUP]);
    for (levels, weights) in levels.iter_mut().zip(weights) {
        *levels = simd.to_i16(simd.round(simd.mul(simd.load(weights), inverse)));
    }
    (levels, scales)
}

#[inline(always)]
pub fn rotate_weights<S: Simd>(simd: S, weights: &Group<Lanes<f32>>) -> Group<Lanes<f32>> {
    // Divided first, so that the transform cannot overflow.
    let mut rotated = *weights;
    rotated.as_flattened_mut().iter_mut().for_each(|weight| *weight /= GROUP as f32);
    hadamard::transform_columns(simd, &mut rotated);
    rotated
}

/// The weights that one output's levels stand for. Applied twice, the transform multiplies by the 64 that was divided by.
pub fn unrotate_weights(levels: &Group<f32>, scale: bf16) -> Group<f32> {
    hadamard::transform(Portable, levels).map(|weight| weight * scale.to_f32())
}

#[inline(always)]
pub fn round_activations<S: Simd>(simd: S, x: &Group<f32>, inverse_scale: f32) -> [S::Ints; GROUP / LANES] {
    let mut levels = [simd.splat_int(0); GROUP / LANES];
    for (levels, x) in levels.iter_mut().zip(x.as_chunks().0) {
        *levels = simd.round(simd.mul(simd.load(x), simd.splat(inverse_scale)));
    }
    levels
}
