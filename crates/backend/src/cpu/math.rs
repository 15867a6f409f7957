//! Elementwise functions and reductions on vectors.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use checkpoint::Activation;
use half::f16;

use super::simd::{LANES, Lanes, Simd};
use crate::Precision;

/// A type in which floats are stored.
pub trait Float: bytemuck::Pod + Into<f32> + Send + Sync {
    const PRECISION: Precision;
    fn load<S: Simd>(simd: S, from: &Lanes<Self>) -> S::Floats;
    fn store<S: Simd>(simd: S, x: S::Floats) -> Lanes<Self>;
}

impl Float for f32 {
    const PRECISION: Precision = Precision::F32;

    #[inline(always)]
    fn load<S: Simd>(simd: S, from: &Lanes<Self>) -> S::Floats {
        simd.load(from)
    }

    #[inline(always)]
    fn store<S: Simd>(simd: S, x: S::Floats) -> Lanes<Self> {
        simd.to_array(x)
    }
}

impl Float for f16 {
    const PRECISION: Precision = Precision::F16;

    #[inline(always)]
    fn load<S: Simd>(simd: S, from: &Lanes<Self>) -> S::Floats {
        simd.load_f16(from)
    }

    #[inline(always)]
    fn store<S: Simd>(simd: S, x: S::Floats) -> Lanes<Self> {
        simd.to_f16(x)
    }
}

/// The first 16 values, or all of them followed by `padding`.
#[inline(always)]
pub fn load_padded<S: Simd>(simd: S, values: &[f32], padding: f32) -> S::Floats {
    if let Some(whole) = values.first_chunk() {
        return simd.load(whole);
    }
    let mut lanes = [padding; LANES];
    lanes[..values.len()].copy_from_slice(values);
    simd.load(&lanes)
}

/// Stores as many lanes as fit.
#[inline(always)]
pub fn store_clipped<S: Simd>(simd: S, x: S::Floats, out: &mut [f32]) {
    match out.first_chunk_mut() {
        Some(whole) => *whole = simd.to_array(x),
        None => out.copy_from_slice(&simd.to_array(x)[..out.len()]),
    }
}

#[inline(always)]
pub fn sum_lanes<S: Simd>(simd: S, x: S::Floats) -> f32 {
    let x = simd.add(x, simd.swap_lanes::<8>(x));
    let x = simd.add(x, simd.swap_lanes::<4>(x));
    let x = simd.add(x, simd.swap_lanes::<2>(x));
    simd.to_array(simd.add(x, simd.swap_lanes::<1>(x)))[0]
}

/// It may pass over a NaN.
#[inline(always)]
pub fn max_lane<S: Simd>(simd: S, x: S::Floats) -> f32 {
    let x = simd.max(x, simd.swap_lanes::<8>(x));
    let x = simd.max(x, simd.swap_lanes::<4>(x));
    let x = simd.max(x, simd.swap_lanes::<2>(x));
    simd.to_array(simd.max(x, simd.swap_lanes::<1>(x)))[0]
}

#[inline(always)]
pub fn abs<S: Simd>(simd: S, x: S::Floats) -> S::Floats {
    simd.max(simd.sub(simd.splat(0.0), x), x)
}

/// `result` where `x` is finite, and NaN elsewhere. It goes before a step that would turn an infinity into a number.
#[inline(always)]
pub fn if_finite<S: Simd>(simd: S, x: S::Floats, result: S::Floats) -> S::Floats {
    simd.mul_add(x, simd.splat(0.0), result)
}

/// The largest absolute value, or NaN if there is one. Floats without their signs order as their bits do, NaN last.
#[inline(always)]
pub fn largest_magnitude(values: &[f32]) -> f32 {
    let mut largest = 0;
    for value in values {
        largest = value.abs().to_bits().max(largest);
    }
    f32::from_bits(largest)
}

/// The polynomial with these coefficients, highest power first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, coefficients: [f32; N], x: S::Floats) -> S::Floats {
    let mut result = simd.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        result = simd.mul_add(result, x, simd.splat(coefficient));
    }
    result
}

/// `e^x` within 3e-7 relative. Exactly 0 below -80, which keeps slow subnormal numbers out of later products.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: S::Floats) -> S::Floats {
    // ln 2 in two parts, the first short enough that its product with `n` is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    let lowest = simd.splat(-80.0);
    let clamped = simd.min(simd.splat(88.0), simd.max(lowest, x));
    let n = simd.round(simd.mul(clamped, simd.splat(LOG2_E)));
    let rest = simd.mul_add(simd.to_floats(n), simd.splat(-LN_2_HIGH), clamped);
    let rest = simd.mul_add(simd.to_floats(n), simd.splat(-LN_2_LOW), rest);
    let taylor = polynomial(simd, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0], rest);
    simd.if_less(x, lowest, simd.splat(0.0), simd.mul(taylor, simd.power_of_two(n)))
}

/// `x / (1 + e^exponent)`
#[inline(always)]
fn gate<S: Simd>(simd: S, x: S::Floats, exponent: S::Floats) -> S::Floats {
    // Past this the result is as good as zero, and going on would make it subnormal.
    let exponent = simd.min(simd.splat(50.0), exponent);
    // The capped divisor could not bring a still more negative `x` down to zero.
    simd.div(simd.max(simd.splat(-1e9), x), simd.add(simd.splat(1.0), exp(simd, exponent)))
}

/// NaN where `x` is not finite.
#[inline(always)]
pub fn activate<S: Simd>(simd: S, activation: Activation, x: S::Floats) -> S::Floats {
    let result = match activation {
        Activation::GeluTanh => {
            // (1 + tanh u) / 2 = 1 / (1 + e^-2u), with u = sqrt(2 / pi) (x + 0.044715 x^3)
            const SLOPE: f32 = -2.0 * 0.797_884_6;
            gate(simd, x, simd.mul(x, polynomial(simd, [SLOPE * 0.044_715, SLOPE], simd.mul(x, x))))
        }
        Activation::GeluErf => {
            // erfc by Abramowitz and Stegun's formula 7.1.26, within 1.5e-7.
            const ERFC: [f32; 6] = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0];
            let t = simd.div(simd.splat(1.0), polynomial(simd, [0.327_591_1 * FRAC_1_SQRT_2, 1.0], abs(simd, x)));
            let bell = exp(simd, simd.mul(simd.mul(x, x), simd.splat(-0.5)));
            let tail = simd.mul(simd.mul(polynomial(simd, ERFC, t), bell), simd.splat(0.5));
            simd.mul(x, simd.if_less(x, simd.splat(0.0), tail, simd.sub(simd.splat(1.0), tail)))
        }
        Activation::QuickGelu => gate(simd, x, simd.mul(x, simd.splat(-1.702))),
        Activation::Silu => gate(simd, x, simd.mul(x, simd.splat(-1.0))),
        Activation::Relu => simd.max(simd.splat(0.0), x),
    };
    if_finite(simd, x, result)
}

/// `e^((x - shift) * scale)`
#[inline(always)]
pub fn weigh<S: Simd>(simd: S, x: S::Floats, shift: S::Floats, scale: f32) -> S::Floats {
    exp(simd, simd.mul(simd.sub(x, shift), simd.splat(scale)))
}

#[inline(always)]
pub fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let mut sum = simd.splat(0.0);
    for (a, b) in a.chunks(LANES).zip(b.chunks(LANES)) {
        sum = simd.mul_add(load_padded(simd, a, 0.0), load_padded(simd, b, 0.0), sum);
    }
    sum_lanes(simd, sum)
}

/// `sums[r][p] += x[r] * weights[p]`: the step that every float matrix product repeats.
#[inline(always)]
pub fn add_outer_product<S: Simd, const R: usize, const P: usize>(
    simd: S,
    sums: &mut [[S::Floats; P]; R],
    x: [f32; R],
    weights: [S::Floats; P],
) {
    for row in 0..R {
        let x = simd.splat(x[row]);
        for vector in 0..P {
            sums[row][vector] = simd.mul_add(x, weights[vector], sums[row][vector]);
        }
    }
}
