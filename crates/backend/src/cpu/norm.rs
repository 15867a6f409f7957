//! Layer normalisation.

use super::arena::{Arena, ArenaPlan, Span};
use super::math::{self, load_padded};
use super::simd::{Isa, Kernel, LANES, Simd};

#[derive(Clone, Copy)]
pub struct Norm {
    pub weight: Span<f32>,
    pub bias: Span<f32>,
    epsilon: f32,
}

impl Norm {
    pub fn reserve(layout: &mut ArenaPlan, width: usize, epsilon: f32) -> Self {
        Self { weight: layout.reserve(width), bias: layout.reserve(width), epsilon }
    }

    /// Normalises the first `out.len()` values of `x`.
    pub fn apply(&self, isa: Isa, arena: &Arena, x: &[f32], out: &mut [f32]) {
        let (weight, bias) = (arena.get(self.weight), arena.get(self.bias));
        isa.run(Normalise { x: &x[..out.len()], weight, bias, epsilon: self.epsilon, out });
    }
}

struct Normalise<'a> {
    x: &'a [f32],
    weight: &'a [f32],
    bias: &'a [f32],
    epsilon: f32,
    out: &'a mut [f32],
}

impl Kernel for Normalise<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { x, weight, bias, epsilon, out } = self;
        let mut sum = simd.splat(0.0);
        for x in x.chunks(LANES) {
            sum = simd.add(sum, load_padded(simd, x, 0.0));
        }
        let mean = math::sum_lanes(simd, sum) / x.len() as f32;
        let mut squares = simd.splat(0.0);
        for x in x.chunks(LANES) {
            let centred = simd.sub(load_padded(simd, x, mean), simd.splat(mean));
            squares = simd.mul_add(centred, centred, squares);
        }
        let variance = math::sum_lanes(simd, squares) / x.len() as f32;
        // An infinite variance would give a scale of zero, and so an ordinary-looking row.
        let scale = if variance.is_finite() { (variance + epsilon).sqrt().recip() } else { f32::NAN };
        for (((out, &x), &weight), &bias) in out.iter_mut().zip(x).zip(weight).zip(bias) {
            *out = (x - mean) * scale * weight + bias;
        }
    }
}
