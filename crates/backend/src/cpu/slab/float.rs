//! f32 or f16 weights against f32 activations.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};

use super::{Group, Panels, Prefetcher, Product, Slab, WideningSpace};
use crate::Precision;
use crate::cpu::math::{self, Float};
use crate::cpu::simd::{Isa, Kernel, LANES, Lanes, Simd};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct FloatSlab<T>(Group<Panels<Lanes<T>>>);

impl<T: Float> Slab for FloatSlab<T> {
    type Widened = FloatSlab<f32>;
    type Kv = T;
    const PRECISION: Precision = T::PRECISION;
    const RUN: usize = 1;

    #[inline(always)]
    fn pack<S: Simd>(&mut self, simd: S, panel: usize, weights: &Group<Lanes<f32>>) {
        for (stored, weights) in self.0.iter_mut().zip(weights) {
            stored[panel] = T::store(simd, simd.load(weights));
        }
    }

    fn unpack(&self, output: usize) -> Group<f32> {
        from_fn(|input| self.0[input][output / LANES][output % LANES].into())
    }

    fn widen<'a>(isa: Isa, run: &'a [Self], space: &'a mut WideningSpace) -> &'a [FloatSlab<f32>] {
        if size_of::<T>() == size_of::<f32>() {
            return bytemuck::cast_slice(run);
        }
        let widened = space.slabs(run.len());
        isa.run(Widen::<T> { from: bytemuck::cast_slice(run), to: bytemuck::cast_slice_mut(widened) });
        widened
    }

    #[inline(always)]
    fn encode<S: Simd>(_: S, x: &Group<f32>, _: f32, out: &mut Group<f32>) {
        *out = *x;
    }
}

impl<T: Float> Product for FloatSlab<T> {
    type Input = Group<f32>;
    const HAS_INTEGER_SUMS: bool = false;

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize, const P: usize>(
        &self,
        simd: S,
        first_panel: usize,
        inputs: &[Group<f32>; R],
        sums: &mut [[S::Floats; P]; R],
        prefetcher: &mut Prefetcher,
    ) {
        for (pair, stored) in self.0.as_chunks::<2>().0.iter().enumerate() {
            prefetcher.advance(simd, 2 * P * size_of::<Lanes<T>>());
            for half in 0..2 {
                let mut weights = [simd.splat(0.0); P];
                for panel in 0..P {
                    weights[panel] = T::load(simd, &stored[half][first_panel + panel]);
                }
                math::add_outer_product(simd, sums, from_fn(|row| inputs[row][2 * pair + half]), weights);
            }
        }
    }
}

struct Widen<'a, T> {
    from: &'a [Lanes<T>],
    to: &'a mut [Lanes<f32>],
}

impl<T: Float> Kernel for Widen<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for (to, from) in self.to.iter_mut().zip(self.from) {
            *to = simd.to_array(T::load(simd, from));
        }
    }
}
