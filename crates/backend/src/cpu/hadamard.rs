//! The 64-point Walsh-Hadamard transform, unscaled and in Sylvester's order: output `i` is the sum of the inputs `j`,
//! each negated if `i & j` has an odd number of bits set. It takes six butterfly stages.

use std::array::from_fn;

use super::simd::{LANES, Lanes, Simd};
use super::slab::{GROUP, Group};

#[inline(always)]
pub fn transform<S: Simd>(simd: S, x: &Group<f32>) -> Group<f32> {
    let mut vectors = [[0.0; LANES]; GROUP / LANES];
    for (vector, x) in vectors.iter_mut().zip(x.as_chunks().0) {
        let x = butterfly::<S, 2>(simd, butterfly::<S, 1>(simd, simd.load(x)));
        *vector = simd.to_array(butterfly::<S, 8>(simd, butterfly::<S, 4>(simd, x)));
    }
    transform_columns(simd, &mut vectors);
    bytemuck::cast(vectors)
}

/// Transforms each lane down `N` vectors, where `N` is a power of two.
#[inline(always)]
pub fn transform_columns<S: Simd, const N: usize>(simd: S, vectors: &mut [Lanes<f32>; N]) {
    for stage in 0..N.ilog2() {
        let distance = 1 << stage;
        for pair in 0..N / 2 {
            let low = pair / distance * 2 * distance + pair % distance;
            let (a, b) = (simd.load(&vectors[low]), simd.load(&vectors[low + distance]));
            (vectors[low], vectors[low + distance]) = (simd.to_array(simd.add(a, b)), simd.to_array(simd.sub(a, b)));
        }
    }
}

/// Of each two lanes `DISTANCE` apart, the first becomes their sum and the second their difference.
#[inline(always)]
fn butterfly<S: Simd, const DISTANCE: usize>(simd: S, x: S::Floats) -> S::Floats {
    let signs = from_fn(|lane| if lane & DISTANCE == 0 { 1.0 } else { -1.0 });
    simd.mul_add(x, simd.load(&signs), simd.swap_lanes::<DISTANCE>(x))
}
