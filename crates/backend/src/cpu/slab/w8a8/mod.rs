//! int8 weights against int8 activations, both rotated.

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod amx;
mod bytes;

use std::array::from_fn;

use half::f16;

use self::bytes::ByteGroup;
pub use self::bytes::W8a8Slab;
use super::format::{GROUP, Group, Prefetcher, Product, Slab, WideningSpace};
use super::rounding::{SMALLEST_RANGE, rotate_weights, round_activations, round_weights, unrotate_weights};
use crate::Precision;
use crate::cpu::simd::{Isa, LANES, Lanes, QUAD_BIAS, Simd};
use crate::cpu::{hadamard, math};

impl Slab for W8a8Slab {
    type Widened = Self;
    type Kv = f16;
    const PRECISION: Precision = Precision::W8a8;
    const RUN: usize = 4;

    #[inline(always)]
    fn pack<S: Simd>(&mut self, simd: S, panel: usize, weights: &Group<Lanes<f32>>) {
        let levels;
        (levels, self.scales[panel]) = round_weights(simd, &rotate_weights(simd, weights), i8::MAX.into());
        for (quads, levels) in self.quads.iter_mut().zip(levels.as_chunks::<4>().0) {
            quads[panel] = from_fn(|lane| from_fn(|input| (levels[input][lane] as u8).wrapping_add(QUAD_BIAS)));
        }
    }

    fn unpack(&self, output: usize) -> Group<f32> {
        let (panel, lane) = (output / LANES, output % LANES);
        let level = |input: usize| f32::from(self.quads[input / 4][panel][lane][input % 4]) - f32::from(QUAD_BIAS);
        unrotate_weights(&from_fn(level), self.scales[panel][lane])
    }

    fn widen<'a>(_: Isa, run: &'a [Self], _: &'a mut WideningSpace) -> &'a [Self] {
        run
    }

    #[inline(always)]
    fn encode<S: Simd>(simd: S, x: &Group<f32>, _: f32, out: &mut ByteGroup) {
        let rotated = hadamard::transform(simd, x);
        // `clamp` keeps a NaN, which `max` would drop.
        out.scale = math::largest_magnitude(&rotated).clamp(SMALLEST_RANGE, f32::INFINITY) / 127.0;
        out.values = simd.to_i8(round_activations(simd, &rotated, 1.0 / out.scale));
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
}

impl Product for W8a8Slab {
    type Input = ByteGroup;
    const SHORT_SUMS: bool = true;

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
