//! Plain arrays, for any CPU. This is also the definition that the other instruction sets follow.

use std::array::from_fn;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{Kernel, LANES, Lanes, QUAD_BIAS, Simd, Words, fourth_word};

#[derive(Debug, Clone, Copy)]
pub struct Portable;

impl Portable {
    pub fn name(self) -> &'static str {
        "portable kernels"
    }
}

macro_rules! per_lane {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty = $body:expr;)*) => {
        $(
            #[inline(always)]
            fn $name(self, $($argument: Lanes<$kind>),*) -> Lanes<$result> {
                from_fn(|lane| {
                    $(let $argument = $argument[lane];)*
                    $body
                })
            }
        )*
    };
}

impl Simd for Portable {
    /// So that the widest tiles are tested on any machine.
    const WIDE: bool = cfg!(test);

    type Floats = Lanes<f32>;
    type Ints = Lanes<i32>;
    type Pairs = Words;
    type Quads = Lanes<[i8; 4]>;
    const BIASED_QUADS: bool = false;

    #[inline(never)]
    fn run<K: Kernel>(self, kernel: K) -> K::Output {
        kernel.run(self)
    }

    per_lane! {
        fn to_f16(x: f32) -> f16 = f16::from_f32(x);
        fn add(a: f32, b: f32) -> f32 = a + b;
        fn sub(a: f32, b: f32) -> f32 = a - b;
        fn mul(a: f32, b: f32) -> f32 = a * b;
        fn div(a: f32, b: f32) -> f32 = a / b;
        // Not fused: a CPU that needs these kernels would do that in software.
        fn mul_add(a: f32, b: f32, c: f32) -> f32 = a * b + c;
        fn max(a: f32, b: f32) -> f32 = if a > b { a } else { b };
        fn min(a: f32, b: f32) -> f32 = if a < b { a } else { b };
        fn if_less(a: f32, b: f32, yes: f32, no: f32) -> f32 = if a < b { yes } else { no };
        fn round(x: f32) -> i32 = x.round_ties_even() as i32;
        fn to_floats(x: i32) -> f32 = x as f32;
        fn to_i16(x: i32) -> i16 = x.clamp(i16::MIN.into(), i16::MAX.into()) as i16;
        fn power_of_two(n: i32) -> f32 = f32::from_bits((n.wrapping_add(127) as u32) << 23);
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Floats {
        [value; LANES]
    }

    #[inline(always)]
    fn load_f16(self, from: &Lanes<f16>) -> Self::Floats {
        let mut floats = [0.0; LANES];
        from.convert_to_f32_slice(&mut floats);
        floats
    }

    #[inline(always)]
    fn load_bf16(self, from: &Lanes<bf16>) -> Self::Floats {
        from.map(bf16::to_f32)
    }

    #[inline(always)]
    fn swap_lanes<const DISTANCE: usize>(self, x: Self::Floats) -> Self::Floats {
        from_fn(|lane| x[lane ^ DISTANCE])
    }

    #[inline(always)]
    fn splat_int(self, value: i32) -> Self::Ints {
        [value; LANES]
    }

    #[inline(always)]
    fn to_i8(self, x: [Self::Ints; 4]) -> [i8; 4 * LANES] {
        from_fn(|index| x.as_flattened()[index].clamp(i8::MIN.into(), i8::MAX.into()) as i8)
    }

    #[inline(always)]
    fn load_pairs(self, from: &Lanes<[i8; 2]>) -> Self::Pairs {
        from.map(|pair| pair.map(i16::from))
    }

    #[inline(always)]
    fn load_words(self, from: &Words) -> Self::Pairs {
        *from
    }

    #[inline(always)]
    fn top_twelves(self, from: &Words) -> Words {
        from.map(|pair| pair.map(|word| word >> 4))
    }

    #[inline(always)]
    fn fourth_words(self, from: [&Words; 3]) -> Words {
        from_fn(|lane| from_fn(|half| fourth_word(from.map(|words| words[lane][half]))))
    }

    #[inline(always)]
    fn dot_pairs(self, sum: Self::Ints, pairs: Self::Pairs, x: &[i16; 2]) -> Self::Ints {
        let product = |lane: usize, half: usize| i32::from(pairs[lane][half]) * i32::from(x[half]);
        from_fn(|lane| sum[lane] + product(lane, 0) + product(lane, 1))
    }

    #[inline(always)]
    fn load_quads(self, from: &Lanes<[u8; 4]>) -> Self::Quads {
        from.map(|quad| quad.map(|byte| byte.wrapping_sub(QUAD_BIAS).cast_signed()))
    }

    #[inline(always)]
    fn dot_quads(self, sum: Self::Ints, quads: Self::Quads, x: &[i8; 4]) -> Self::Ints {
        let product = |lane: usize, part: usize| i32::from(quads[lane][part]) * i32::from(x[part]);
        from_fn(|lane| sum[lane] + product(lane, 0) + product(lane, 1) + product(lane, 2) + product(lane, 3))
    }
}
