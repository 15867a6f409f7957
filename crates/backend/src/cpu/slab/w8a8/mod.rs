//! int8 weights against int8 activations, both rotated.
//!
//! One outlier among 64 activations would leave the others a few of int8's levels. The Hadamard transform `H` spreads
//! it evenly over all 64, and `x . w = Hx . Hw / 64`, so rotating both sides changes nothing until they are rounded.
//! QuaRot (Ashkboos et al., 2024) does the same over whole rows.

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod amx;
mod bytes;

use std::array::from_fn;

use half::f16;

use self::bytes::ByteGroup;
pub use self::bytes::W8a8Slab;
use super::format::{GROUP, Group, Prefetcher, SMALLEST_RANGE, Slab, WideningSpace, byte_scales};
use crate::Precision;
use crate::cpu::simd::{Isa, LANES, Lanes, Portable, QUAD_BIAS, Simd};
use crate::cpu::{hadamard, math};

impl Slab for W8a8Slab {
    type Input = ByteGroup;
    type Widened = Self;
    type Kv = f16;
    const PRECISION: Precision = Precision::W8a8;
    const RUN: usize = 4;
    const SHORT_SUMS: bool = true;

    #[inline(always)]
    fn pack<S: Simd>(&mut self, simd: S, panel: usize, weights: &Group<Lanes<f32>>) {
        // Divided first, so that the transform cannot overflow.
        let mut rotated = *weights;
        rotated.as_flattened_mut().iter_mut().for_each(|weight| *weight /= GROUP as f32);
        hadamard::transform_columns(simd, &mut rotated);
        self.scales[panel] = byte_scales(simd, &rotated);
        let inverse = simd.div(simd.splat(1.0), simd.load_bf16(&self.scales[panel]));
        for (quads, rotated) in self.quads.iter_mut().zip(rotated.as_chunks::<4>().0) {
            let mut rounded = [[0; LANES]; 4];
            for (rounded, rotated) in rounded.iter_mut().zip(rotated) {
                *rounded = simd.to_i16(simd.round(simd.mul(simd.load(rotated), inverse)));
            }
            quads[panel] = from_fn(|lane| from_fn(|input| (rounded[input][lane] as u8).wrapping_add(QUAD_BIAS)));
        }
    }

    fn unpack(&self, output: usize) -> Group<f32> {
        let (panel, lane) = (output / LANES, output % LANES);
        let level = |input: usize| f32::from(self.quads[input / 4][panel][lane][input % 4]) - f32::from(QUAD_BIAS);
        let scale = self.scales[panel][lane].to_f32();
        // Applied twice, the transform multiplies by 64, which `pack` divided by.
        hadamard::transform(Portable, &from_fn(level)).map(|weight| weight * scale)
    }

    fn widen<'a>(_: Isa, run: &'a [Self], _: &'a mut WideningSpace) -> &'a [Self] {
        run
    }

    #[inline(always)]
    fn encode<S: Simd>(simd: S, x: &Group<f32>, _: f32, out: &mut ByteGroup) {
        let rotated = hadamard::transform(simd, x);
        // `clamp` keeps a NaN, which `max` would drop.
        out.scale = math::largest_magnitude(&rotated).clamp(SMALLEST_RANGE, f32::INFINITY) / 127.0;
        let inverse = simd.splat(1.0 / out.scale);
        let mut rounded = [simd.splat_int(0); GROUP / LANES];
        for (rounded, rotated) in rounded.iter_mut().zip(rotated.as_chunks().0) {
            *rounded = simd.round(simd.mul(simd.load(rotated), inverse));
        }
        out.values = simd.to_i8(rounded);
        let mut biased_sum = 0;
        for value in out.values {
            // Unsigned bytes are summed by one instruction.
            biased_sum += i32::from(value.cast_unsigned() ^ QUAD_BIAS);
        }
        out.correction = -i32::from(QUAD_BIAS) * (biased_sum - i32::from(QUAD_BIAS) * GROUP as i32);
    }

    #[cfg(target_arch = "x86_64")]
    fn accumulate_on_matrix_unit(
        isa: Isa,
        slabs: &[Self],
        inputs: super::Groups<ByteGroup>,
        sums: &mut [Group<f32>],
    ) -> bool {
        let (Isa::Amx(amx), amx::FEWEST_ROWS..) = (isa, sums.len()) else { return false };
        amx.0.run(amx::AmxStrip { amx, slabs, inputs, sums });
        true
    }

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize, const P: usize>(
        &self,
        simd: S,
        first_panel: usize,
        inputs: &[ByteGroup; R],
        sums: &mut [[S::Floats; P]; R],
        prefetcher: &mut Prefetcher,
    ) {
        let mut exact = [[simd.splat_int(0); P]; R];
        if S::BIASED_QUADS {
            for row in 0..R {
                exact[row] = [simd.splat_int(inputs[row].correction); P];
            }
        }
        for (step, stored) in self.quads.iter().enumerate() {
            prefetcher.advance(simd, P * size_of::<Lanes<[u8; 4]>>());
            let mut weights = [simd.load_quads(&stored[first_panel]); P];
            for panel in 1..P {
                weights[panel] = simd.load_quads(&stored[first_panel + panel]);
            }
            for row in 0..R {
                let x = &inputs[row].values.as_chunks().0[step];
                for panel in 0..P {
                    exact[row][panel] = simd.dot_quads(exact[row][panel], weights[panel], x);
                }
            }
        }
        if first_panel == 0 {
            prefetcher.advance(simd, size_of_val(&self.scales));
        }
        for panel in 0..P {
            let scales = simd.load_bf16(&self.scales[first_panel + panel]);
            for row in 0..R {
                let (sum, scale) = (&mut sums[row][panel], simd.splat(inputs[row].scale));
                let exact = simd.to_floats(exact[row][panel]);
                *sum = simd.mul_add(exact, simd.mul(scales, scale), *sum);
            }
        }
    }
}
