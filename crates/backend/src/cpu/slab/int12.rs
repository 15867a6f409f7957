//! 12-bit weights against int16 activations, both rotated.
//!
//! A rotated group has no outlier, so one scale and 12 bits hold it about as well as f16 does. Both sides are multiplied
//! as int16, which x86 does faster than f32.
//!
//! Three words hold four weights. Each has one in its top 12 bits, and their low nibbles spell the fourth.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use super::crossed::{CROSSED_TILE_ROWS, SlabWords, WeightSurplus, crossed_sums, input_surplus, weight_surplus};
use super::format::{GROUP, Group, PANELS, Panels, Prefetcher, Product, Slab, WideningSpace};
use super::pairs::{StoredPairs, add_pairs};
use super::rounding::{rotate_weights, round_activations, round_weights, unrotate_weights};
use crate::Precision;
use crate::cpu::simd::{Isa, Kernel, LANES, Lanes, Simd, TILE_ROWS, Words, fourth_word};
use crate::cpu::{hadamard, math};

/// The pairs of inputs in a quarter of a group.
const QUARTER: usize = GROUP / 2 / 4;

const LARGEST_WEIGHT: i16 = 2047;
/// The Euclidean length to which a group's activations are scaled. Rounding 64 of them adds less than 8 to it.
const ACTIVATION_LENGTH: i16 = 30_000;
/// A weight plus an activation fits an i16.
const _: () = assert!(LARGEST_WEIGHT.checked_add(ACTIVATION_LENGTH + 8).is_some());
/// A dot product is at most the product of the two lengths, so every sum fits an i32.
const _: () = assert!((8 * LARGEST_WEIGHT as i32).checked_mul(ACTIVATION_LENGTH as i32 + 8).is_some());
/// Activations are scaled as if their length reached this, since the squares of much smaller ones underflow.
const SMALLEST_LENGTH: f32 = 1e-15;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int12Slab {
    /// `[input / 2][output][input % 2]`, for the first three quarters of the inputs.
    words: [Panels<Words>; 3 * QUARTER],
    scales: Panels<Lanes<bf16>>,
}

/// The weights of the first three quarters of a slab's inputs.
struct FirstQuarters<'a>(&'a Int12Slab);

impl StoredPairs for FirstQuarters<'_> {
    const COUNT: usize = 3 * QUARTER;
    const NEW_BYTES: usize = size_of::<Words>();

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, pair: usize, panel: usize) -> S::Pairs {
        simd.load_words(&simd.top_twelves(&self.0.words[pair][panel]))
    }
}

/// The weights of the last quarter of a slab's inputs.
struct LastQuarter<'a>(&'a Int12Slab);

impl LastQuarter<'_> {
    #[inline(always)]
    fn holders(&self, pair: usize, panel: usize) -> [&Words; 3] {
        from_fn(|quarter| &self.0.words[quarter * QUARTER + pair][panel])
    }
}

impl StoredPairs for LastQuarter<'_> {
    const FIRST: usize = 3 * QUARTER;
    const COUNT: usize = QUARTER;
    const NEW_BYTES: usize = 0;

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, pair: usize, panel: usize) -> S::Pairs {
        simd.load_words(&simd.top_twelves(&simd.fourth_words(self.holders(pair, panel))))
    }
}

/// The same weights with a word for each.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int16Slab {
    words: SlabWords,
    /// Set only for a CPU with spare adders.
    surplus: WeightSurplus,
    scales: Panels<Lanes<bf16>>,
}

/// Rotated activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WordGroup {
    values: Group<i16>,
    surplus: i32,
    /// Not finite if any activation was not.
    scale: f32,
}

/// The three words that hold these four weights. Each word's higher bits reach the next nibble of the fourth, so the
/// lowest nibble is settled first.
#[inline(always)]
fn three_words(weights: [i16; 4]) -> [i16; 3] {
    let [a, b, c, fourth] = weights.map(|weight| weight << 4);
    let c = c | fourth >> 4 & 0xf;
    let b = b | (fourth ^ fourth_word([0, 0, c])) >> 8 & 0xf;
    [a | (fourth ^ fourth_word([0, b, c])) >> 12 & 0xf, b, c]
}

impl Slab for Int12Slab {
    type Widened = Int16Slab;
    type Kv = f16;
    const PRECISION: Precision = Precision::Int12;
    const RUN: usize = 2;
    const BALANCES_INPUTS: bool = true;

    #[inline(always)]
    fn pack<S: Simd>(&mut self, simd: S, panel: usize, weights: &Group<Lanes<f32>>) {
        let levels;
        (levels, self.scales[panel]) = round_weights(simd, &rotate_weights(simd, weights), LARGEST_WEIGHT);
        for input in 0..GROUP / 4 {
            let mut words = [[0; LANES]; 3];
            for lane in 0..LANES {
                [words[0][lane], words[1][lane], words[2][lane]] =
                    three_words(from_fn(|quarter| levels[quarter * GROUP / 4 + input][lane]));
            }
            for (quarter, words) in words.iter().enumerate() {
                let stored = &mut self.words[quarter * QUARTER + input / 2][panel];
                stored.iter_mut().zip(words).for_each(|(pair, &word)| pair[input % 2] = word);
            }
        }
    }

    fn unpack(&self, output: usize) -> Group<f32> {
        let (panel, lane, last) = (output / LANES, output % LANES, LastQuarter(self));
        let word = |input: usize| match self.words.get(input / 2) {
            Some(words) => words[panel][lane][input % 2],
            None => fourth_word(last.holders(input / 2 % QUARTER, panel).map(|words| words[lane][input % 2])),
        };
        unrotate_weights(&from_fn(|input| (word(input) >> 4).into()), self.scales[panel][lane])
    }

    fn widen<'a>(isa: Isa, run: &'a [Self], space: &'a mut WideningSpace) -> &'a [Int16Slab] {
        let widened = space.slabs(run.len());
        isa.run(Widen { from: run, to: widened });
        widened
    }

    #[inline(always)]
    fn encode<S: Simd>(simd: S, x: &Group<f32>, _: f32, out: &mut WordGroup) {
        let rotated = hadamard::transform(simd, x);
        // `clamp` keeps a NaN, which `max` would drop.
        let length = math::dot(simd, &rotated, &rotated).sqrt().clamp(SMALLEST_LENGTH, f32::INFINITY);
        out.scale = length / f32::from(ACTIVATION_LENGTH);
        for (out, levels) in
            out.values.as_chunks_mut().0.iter_mut().zip(round_activations(simd, &rotated, 1.0 / out.scale))
        {
            *out = simd.to_i16(levels);
        }
        out.surplus = if simd.has_spare_adders() { input_surplus(&out.values) } else { 0 };
    }
}

impl Product for Int12Slab {
    type Input = WordGroup;

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize, const P: usize>(
        &self,
        simd: S,
        first_panel: usize,
        inputs: &[WordGroup; R],
        sums: &mut [[S::Floats; P]; R],
        prefetcher: &mut Prefetcher,
    ) {
        let (x, mut exact) = (from_fn(|row| &inputs[row].values), [[simd.splat_int(0); P]; R]);
        add_pairs(simd, &FirstQuarters(self), first_panel, x, &mut exact, prefetcher);
        add_pairs(simd, &LastQuarter(self), first_panel, x, &mut exact, prefetcher);
        add_scaled(simd, exact, &self.scales, first_panel, inputs, sums, prefetcher);
    }
}

impl Product for Int16Slab {
    type Input = WordGroup;

    fn most_tile_rows(isa: Isa) -> usize {
        if isa.has_spare_adders() { CROSSED_TILE_ROWS } else { TILE_ROWS }
    }

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize, const P: usize>(
        &self,
        simd: S,
        first_panel: usize,
        inputs: &[WordGroup; R],
        sums: &mut [[S::Floats; P]; R],
        prefetcher: &mut Prefetcher,
    ) {
        if P == PANELS && R <= CROSSED_TILE_ROWS && simd.has_spare_adders() {
            let x = inputs.each_ref().map(|group| (&group.values, group.surplus));
            let exact = crossed_sums(simd, &self.words, &self.surplus, x, prefetcher);
            return add_scaled(simd, exact, &self.scales, first_panel, inputs, sums, prefetcher);
        }
        let (x, mut exact) = (from_fn(|row| &inputs[row].values), [[simd.splat_int(0); P]; R]);
        add_pairs(simd, &self.words, first_panel, x, &mut exact, prefetcher);
        add_scaled(simd, exact, &self.scales, first_panel, inputs, sums, prefetcher);
    }
}

/// Adds a slab's integer sums to the running ones. Both forms of slab go through it, and so give the same bits.
#[inline(always)]
fn add_scaled<S: Simd, const R: usize, const P: usize>(
    simd: S,
    exact: [[S::Ints; P]; R],
    scales: &Panels<Lanes<bf16>>,
    first_panel: usize,
    inputs: &[WordGroup; R],
    sums: &mut [[S::Floats; P]; R],
    prefetcher: &mut Prefetcher,
) {
    if first_panel == 0 {
        prefetcher.advance(simd, size_of_val(scales));
    }
    for panel in 0..P {
        let scales = simd.load_bf16(&scales[first_panel + panel]);
        for row in 0..R {
            let scales = simd.mul(scales, simd.splat(inputs[row].scale));
            sums[row][panel] = simd.mul_add(simd.to_floats(exact[row][panel]), scales, sums[row][panel]);
        }
    }
}

struct Widen<'a> {
    from: &'a [Int12Slab],
    to: &'a mut [Int16Slab],
}

impl Kernel for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for (to, from) in self.to.iter_mut().zip(self.from) {
            let last = LastQuarter(from);
            for pair in 0..QUARTER {
                for panel in 0..PANELS {
                    let holders = last.holders(pair, panel);
                    to.words[3 * QUARTER + pair][panel] = simd.top_twelves(&simd.fourth_words(holders));
                    for (quarter, words) in holders.into_iter().enumerate() {
                        to.words[quarter * QUARTER + pair][panel] = simd.top_twelves(words);
                    }
                }
            }
            to.scales = from.scales;
            if simd.has_spare_adders() {
                to.surplus = weight_surplus(simd, &to.words);
            }
        }
    }
}
