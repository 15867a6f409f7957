//! int8 weights against int16 activations.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use super::format::{GROUP, Group, Panels, Prefetcher, Product, Slab, WideningSpace};
use super::pairs::add_pairs;
use super::rounding::{SMALLEST_RANGE, round_activations, round_weights};
use crate::Precision;
use crate::cpu::math;
use crate::cpu::simd::{Isa, LANES, Lanes, Simd};

/// int8 weights with one scale for each output, against int16 activations with one scale for each row.
///
/// GPT-2's activations have outliers a thousand times their median, which int8 cannot hold. A slab's integer sum is
/// at most 64 * 127 * 32767, so it fits an i32 exactly.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int8Slab {
    /// `[input / 2][output][input % 2]`
    pairs: [Panels<Lanes<[i8; 2]>>; GROUP / 2],
    scales: Panels<Lanes<bf16>>,
}

impl Slab for Int8Slab {
    type Widened = Self;
    type Kv = f16;
    const PRECISION: Precision = Precision::Int8;
    const RUN: usize = 4;
    const SCALES_ROWS: bool = true;

    #[inline(always)]
    fn pack<S: Simd>(&mut self, simd: S, panel: usize, weights: &Group<Lanes<f32>>) {
        let levels;
        (levels, self.scales[panel]) = round_weights(simd, weights, i8::MAX.into());
        for (pairs, [first, second]) in self.pairs.iter_mut().zip(levels.as_chunks().0) {
            pairs[panel] = from_fn(|lane| [first[lane] as i8, second[lane] as i8]);
        }
    }

    fn unpack(&self, output: usize) -> Group<f32> {
        let (panel, lane) = (output / LANES, output % LANES);
        let scale = self.scales[panel][lane].to_f32();
        from_fn(|input| f32::from(self.pairs[input / 2][panel][lane][input % 2]) * scale)
    }

    fn widen<'a>(_: Isa, run: &'a [Self], _: &'a mut WideningSpace) -> &'a [Self] {
        run
    }

    #[inline(always)]
    fn input_scale(row: &[f32]) -> f32 {
        // `clamp` keeps a NaN, which `max` would drop.
        math::largest_magnitude(row).clamp(SMALLEST_RANGE, f32::INFINITY) / f32::from(i16::MAX)
    }

    #[inline(always)]
    fn encode<S: Simd>(simd: S, x: &Group<f32>, inverse_scale: f32, out: &mut Group<i16>) {
        for (out, levels) in out.as_chunks_mut().0.iter_mut().zip(round_activations(simd, x, inverse_scale)) {
            *out = simd.to_i16(levels);
        }
    }
}

impl Product for Int8Slab {
    type Input = Group<i16>;

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize, const P: usize>(
        &self,
        simd: S,
        first_panel: usize,
        inputs: &[Group<i16>; R],
        sums: &mut [[S::Floats; P]; R],
        prefetcher: &mut Prefetcher,
    ) {
        let mut exact = [[simd.splat_int(0); P]; R];
        add_pairs(simd, &self.pairs, first_panel, inputs.each_ref(), &mut exact, prefetcher);
        if first_panel == 0 {
            prefetcher.advance(simd, size_of_val(&self.scales));
        }
        for panel in 0..P {
            let scales = simd.load_bf16(&self.scales[first_panel + panel]);
            for row in 0..R {
                let sum = &mut sums[row][panel];
                *sum = simd.mul_add(simd.to_floats(exact[row][panel]), scales, *sum);
            }
        }
    }
}
