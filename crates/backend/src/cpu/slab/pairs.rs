//! The exact sums of a slab whose inputs are int16, taken two at a time.

use super::format::{Group, Panels, Prefetcher};
use crate::cpu::simd::{Lanes, Simd, Words};

/// The weights of some consecutive pairs of a slab's inputs.
pub trait StoredPairs {
    const FIRST: usize = 0;
    const COUNT: usize;
    /// What one pair of one panel reads from memory for the first time.
    const NEW_BYTES: usize;

    /// `pair` counts from the first.
    fn load<S: Simd>(&self, simd: S, pair: usize, panel: usize) -> S::Pairs;
}

impl<const N: usize> StoredPairs for [Panels<Lanes<[i8; 2]>>; N] {
    const COUNT: usize = N;
    const NEW_BYTES: usize = size_of::<Lanes<[i8; 2]>>();

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, pair: usize, panel: usize) -> S::Pairs {
        simd.load_pairs(&self[pair][panel])
    }
}

impl<const N: usize> StoredPairs for [Panels<Words>; N] {
    const COUNT: usize = N;
    const NEW_BYTES: usize = size_of::<Words>();

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, pair: usize, panel: usize) -> S::Pairs {
        simd.load_words(&self[pair][panel])
    }
}

/// Adds the products of those pairs to the sums of `P` panels.
#[inline(always)]
pub fn add_pairs<S: Simd, T: StoredPairs, const R: usize, const P: usize>(
    simd: S,
    stored: &T,
    first_panel: usize,
    inputs: [&Group<i16>; R],
    sums: &mut [[S::Ints; P]; R],
    prefetcher: &mut Prefetcher,
) {
    // A loop that is not unrolled leaves the compiler no loads to hoist, which would push sums out of the registers.
    for pair in 0..T::COUNT {
        if T::NEW_BYTES > 0 {
            prefetcher.advance(simd, P * T::NEW_BYTES);
        }
        let mut weights = [stored.load(simd, pair, first_panel); P];
        for (panel, weights) in weights.iter_mut().enumerate().skip(1) {
            *weights = stored.load(simd, pair, first_panel + panel);
        }
        for row in 0..R {
            let x = &inputs[row].as_chunks().0[T::FIRST + pair];
            for panel in 0..P {
                sums[row][panel] = simd.dot_pairs(sums[row][panel], weights[panel], x);
            }
        }
    }
}
