//! The exact sums of a slab with a quarter fewer multiplications, for a CPU whose adders would otherwise stand idle.
//!
//! Winograd (1968) gets two products from one: `(w0 + x1)(w1 + x0) = w0 x0 + w1 x1 + w0 w1 + x0 x1`. Of the two
//! surplus terms, one is the same for every row and the other for every output, so each is summed once and taken off.
//! Each input of a group's first half is crossed so with its fellow in the second. The sums are the plain ones, to the
//! bit, as long as a weight plus an activation fits an i16.

use std::array::from_fn;

use bytemuck::cast;

use super::format::{GROUP, Group, PANELS, Panels, Prefetcher};
use crate::cpu::simd::{Lanes, Simd, Words};

/// With one more row, a tile's sums, weights and inputs would not fit the registers.
pub const CROSSED_TILE_ROWS: usize = 5;
/// The panels that are crossed. To cross them all would leave the multipliers waiting for the adders.
const CROSSED_PANELS: usize = PANELS / 2;
/// The pairs of inputs in half a group.
const HALF: usize = GROUP / 2 / 2;

/// `[input / 2][output][input % 2]`
pub type SlabWords = [Panels<Words>; 2 * HALF];
/// The sum of `w0 w1`, for each crossed output.
pub type WeightSurplus = [Lanes<i32>; CROSSED_PANELS];

#[inline(always)]
pub fn weight_surplus<S: Simd>(simd: S, words: &SlabWords) -> WeightSurplus {
    let mut sums = [simd.splat_int(0); CROSSED_PANELS];
    for pair in 0..HALF {
        for (panel, sum) in sums.iter_mut().enumerate() {
            *sum = simd.dot_crossed(*sum, &[words[pair][panel], words[HALF + pair][panel]], [&[0; 2]; 2]);
        }
    }
    cast(sums)
}

/// The sum of `x0 x1`. It wraps for a group that was not finite, whose sums are never used.
#[inline(always)]
pub fn input_surplus(x: &Group<i16>) -> i32 {
    let mut sum = 0_i32;
    for input in 0..GROUP / 2 {
        sum = sum.wrapping_add(i32::from(x[input]) * i32::from(x[GROUP / 2 + input]));
    }
    sum
}

/// The sums of a tile that spans all the panels. Each row's inputs come with their surplus.
#[inline(always)]
pub fn crossed_sums<S: Simd, const R: usize, const P: usize>(
    simd: S,
    words: &SlabWords,
    surplus: &WeightSurplus,
    inputs: [(&Group<i16>, i32); R],
    prefetcher: &mut Prefetcher,
) -> [[S::Ints; P]; R] {
    let mut sums = [[simd.splat_int(0); P]; R];
    for row in 0..R {
        for panel in 0..CROSSED_PANELS {
            let start: Lanes<i32> = from_fn(|lane| (-surplus[panel][lane]).wrapping_sub(inputs[row].1));
            sums[row][panel] = cast(start);
        }
    }
    for pair in 0..HALF {
        prefetcher.advance(simd, 2 * size_of::<Panels<Words>>());
        let weights: [_; P] = from_fn(|panel| [words[pair][panel], words[HALF + pair][panel]]);
        for row in 0..R {
            let x = [pair, HALF + pair].map(|pair| &inputs[row].0.as_chunks().0[pair]);
            for (panel, sum) in sums[row].iter_mut().enumerate() {
                if panel < CROSSED_PANELS {
                    *sum = simd.dot_crossed(*sum, &weights[panel], x);
                } else {
                    *sum = simd.dot_pairs(*sum, simd.load_words(&weights[panel][0]), x[0]);
                    *sum = simd.dot_pairs(*sum, simd.load_words(&weights[panel][1]), x[1]);
                }
            }
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::cpu::simd::{Isa, Kernel, LANES};

    struct Crossed<'a>(&'a SlabWords, &'a Group<i16>);

    impl Kernel for Crossed<'_> {
        type Output = Group<i32>;

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) -> Group<i32> {
            let (Self(words, x), prefetcher) = (self, &mut Prefetcher { address: std::ptr::null(), step_bytes: 0 });
            let surplus = weight_surplus(simd, words);
            cast(crossed_sums::<S, 1, PANELS>(simd, words, &surplus, [(x, input_surplus(x))], prefetcher))
        }
    }

    #[test]
    fn the_sums_are_exact_up_to_the_largest_weights_and_activations() {
        let mut generator = ChaCha8Rng::seed_from_u64(1968);
        let mut weight = || [-2047, 2047, generator.random_range(-2047..=2047)][generator.random_range(0..3)];
        let words: SlabWords = from_fn(|_| from_fn(|_| from_fn(|_| [weight(), weight()])));
        let spikes = (0..GROUP).map(|at| from_fn(|input| if input == at { [30_001, -30_001][at % 2] } else { 0 }));
        for x in spikes.chain([[3750; GROUP], from_fn(|_| weight())]) {
            let expected: Group<i32> = from_fn(|output| {
                let weight = |input: usize| words[input / 2][output / LANES][output % LANES][input % 2];
                (0..GROUP).map(|input| i32::from(weight(input)) * i32::from(x[input])).sum()
            });
            Isa::available().for_each(|isa| assert_eq!(isa.run(Crossed(&words, &x)), expected, "{isa:?}"));
        }
    }
}
