//! The kernels that add an adapter's update to one row of a matrix product.

use checkpoint::Activation;

use super::math;
use super::simd::{Kernel, LANES, Simd};
use crate::lora::Factors;

/// The factors are taken this many ranks at a time, so that their sums do not wait for one another.
const RANKS: usize = 4;

/// Adds the update for the input `x` to the output `y`.
pub struct Update<'a> {
    pub factors: Factors<'a>,
    pub x: &'a [f32],
    pub y: &'a mut [f32],
}

impl Kernel for Update<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { factors, x, y } = self;
        for (down, up) in factors.down.chunks(RANKS * x.len()).zip(factors.up.chunks(RANKS * y.len())) {
            if down.len() == RANKS * x.len() {
                add_ranks::<S, RANKS>(simd, down, up, x, y);
            } else {
                for (down, up) in down.chunks(x.len()).zip(up.chunks(y.len())) {
                    add_ranks::<S, 1>(simd, down, up, x, y);
                }
            }
        }
    }
}

#[inline(always)]
fn add_ranks<S: Simd, const R: usize>(simd: S, down: &[f32], up: &[f32], x: &[f32], y: &mut [f32]) {
    let (inputs, outputs, mut sums) = (x.len(), y.len(), [simd.splat(0.0); R]);
    for start in (0..inputs).step_by(LANES) {
        let x = math::load_padded(simd, &x[start..], 0.0);
        for rank in 0..R {
            let weights = math::load_padded(simd, &down[rank * inputs..][start..inputs], 0.0);
            sums[rank] = simd.mul_add(weights, x, sums[rank]);
        }
    }
    for sum in &mut sums {
        *sum = simd.splat(math::sum_lanes(simd, *sum));
    }
    for (start, y) in (0..outputs).step_by(LANES).zip(y.chunks_mut(LANES)) {
        let mut update = simd.splat(0.0);
        for rank in 0..R {
            let weights = math::load_padded(simd, &up[rank * outputs..][start..outputs], 0.0);
            update = simd.mul_add(weights, sums[rank], update);
        }
        math::store_clipped(simd, simd.add(math::load_padded(simd, y, 0.0), update), y);
    }
}

/// The activation as a pass of its own, for a product that an adapter must add to first.
pub struct Activate<'a>(pub Activation, pub &'a mut [f32]);

impl Kernel for Activate<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for values in self.1.as_chunks_mut().0 {
            *values = simd.to_array(math::activate(simd, self.0, simd.load(values)));
        }
    }
}
