//! NEON: Apple silicon, Graviton and every other 64-bit Arm.
//!
//! Every `unsafe` block here calls register-only intrinsics, which holding a `Neon` makes sound.

use std::arch::aarch64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::macros::{per_register, word_methods};
use super::{Kernel, LANES, Lanes, QUAD_BIAS, Simd, Words};

/// With `DOT` it also has `sdot`, as Apple silicon and Graviton 2 do. That changes only the speed.
#[derive(Debug, Clone, Copy)]
pub struct Neon<const DOT: bool>(());

impl<const DOT: bool> Neon<DOT> {
    pub fn detect() -> Option<Self> {
        use std::arch::is_aarch64_feature_detected as detected;
        (detected!("neon") && (!DOT || detected!("dotprod"))).then_some(Self(()))
    }

    pub fn name(self) -> &'static str {
        if DOT { "NEON with sdot" } else { "NEON" }
    }
}

impl<const DOT: bool> Simd for Neon<DOT> {
    type Floats = [float32x4_t; 4];
    type Ints = [int32x4_t; 4];
    /// Each lane's first weight in two registers, then each lane's second.
    type Pairs = [[int16x8_t; 2]; 2];
    type Quads = [int8x16_t; 4];
    const BIASED_QUADS: bool = false;

    fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "neon")]
        #[inline(never)]
        fn plain<S: Simd, K: Kernel>(simd: S, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        #[target_feature(enable = "neon,dotprod")]
        #[inline(never)]
        fn with_dot<S: Simd, K: Kernel>(simd: S, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        unsafe { if DOT { with_dot(self, kernel) } else { plain(self, kernel) } }
    }

    per_register! { 4;
        fn add(a: Floats, b: Floats) -> Floats = vaddq_f32(a, b);
        fn sub(a: Floats, b: Floats) -> Floats = vsubq_f32(a, b);
        fn mul(a: Floats, b: Floats) -> Floats = vmulq_f32(a, b);
        fn div(a: Floats, b: Floats) -> Floats = vdivq_f32(a, b);
        fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats = vfmaq_f32(c, a, b);
        fn max(a: Floats, b: Floats) -> Floats = vmaxq_f32(a, b);
        fn min(a: Floats, b: Floats) -> Floats = vminq_f32(a, b);
        fn if_less(a: Floats, b: Floats, yes: Floats, no: Floats) -> Floats = vbslq_f32(vcltq_f32(a, b), yes, no);
        fn round(x: Floats) -> Ints = vcvtnq_s32_f32(x);
        fn to_floats(x: Ints) -> Floats = vcvtq_f32_s32(x);
        fn power_of_two(n: Ints) -> Floats = vreinterpretq_f32_s32(vshlq_n_s32::<23>(vaddq_s32(n, vdupq_n_s32(127))));
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Floats {
        unsafe { [vdupq_n_f32(value); 4] }
    }

    #[inline(always)]
    fn load_f16(self, from: &Lanes<f16>) -> Self::Floats {
        cast::<_, [uint16x4_t; 4]>(*from).map(|bits| unsafe { vcvt_f32_f16(vreinterpret_f16_u16(bits)) })
    }

    #[inline(always)]
    fn load_bf16(self, from: &Lanes<bf16>) -> Self::Floats {
        cast(cast::<_, [uint16x4_t; 4]>(*from).map(|bits| unsafe { vshll_n_u16::<16>(bits) }))
    }

    #[inline(always)]
    fn to_f16(self, x: Self::Floats) -> Lanes<f16> {
        cast(x.map(|register| unsafe { vreinterpret_u16_f16(vcvt_f16_f32(register)) }))
    }

    #[inline(always)]
    fn swap_lanes<const DISTANCE: usize>(self, x @ [a, b, c, d]: Self::Floats) -> Self::Floats {
        match DISTANCE {
            1 => x.map(|register| unsafe { vrev64q_f32(register) }),
            2 => x.map(|register| unsafe { vextq_f32::<2>(register, register) }),
            4 => [b, a, d, c],
            _ => [c, d, a, b],
        }
    }

    #[inline(always)]
    fn splat_int(self, value: i32) -> Self::Ints {
        unsafe { [vdupq_n_s32(value); 4] }
    }

    #[inline(always)]
    fn to_i8(self, x: [Self::Ints; 4]) -> [i8; 4 * LANES] {
        let words: [int16x8_t; 8] = cast(x.map(|vector| self.to_i16(vector)));
        cast(words.map(|register| unsafe { vqmovn_s16(register) }))
    }

    #[inline(always)]
    fn to_i16(self, x: Self::Ints) -> Lanes<i16> {
        cast(x.map(|register| unsafe { vqmovn_s32(register) }))
    }

    #[inline(always)]
    fn load_pairs(self, from: &Lanes<[i8; 2]>) -> Self::Pairs {
        // A pair read as one little-endian i16 has its first weight in the low byte.
        let [low, high]: [int16x8_t; 2] = cast(*from);
        unsafe {
            [
                [vshrq_n_s16::<8>(vshlq_n_s16::<8>(low)), vshrq_n_s16::<8>(vshlq_n_s16::<8>(high))],
                [vshrq_n_s16::<8>(low), vshrq_n_s16::<8>(high)],
            ]
        }
    }

    #[inline(always)]
    fn load_words(self, from: &Words) -> Self::Pairs {
        let [a, b, c, d]: [int16x8_t; 4] = cast(*from);
        unsafe { [[vuzp1q_s16(a, b), vuzp1q_s16(c, d)], [vuzp2q_s16(a, b), vuzp2q_s16(c, d)]] }
    }

    word_methods!(int16x8_t, vshlq_n_s16, vshrq_n_s16, veorq_s16);

    #[inline(always)]
    fn dot_pairs(self, mut sum: Self::Ints, pairs: Self::Pairs, x: &[i16; 2]) -> Self::Ints {
        for ([low, high], &x) in pairs.into_iter().zip(x) {
            sum = unsafe {
                [
                    vmlal_n_s16(sum[0], vget_low_s16(low), x),
                    vmlal_high_n_s16(sum[1], low, x),
                    vmlal_n_s16(sum[2], vget_low_s16(high), x),
                    vmlal_high_n_s16(sum[3], high, x),
                ]
            };
        }
        sum
    }

    #[inline(always)]
    fn load_quads(self, from: &Lanes<[u8; 4]>) -> Self::Quads {
        cast(cast::<_, [uint8x16_t; 4]>(*from).map(|bytes| unsafe { vsubq_u8(bytes, vdupq_n_u8(QUAD_BIAS)) }))
    }

    #[inline(always)]
    fn dot_quads(self, mut sum: Self::Ints, quads: Self::Quads, x: &[i8; 4]) -> Self::Ints {
        unsafe {
            let x = vreinterpretq_s8_s32(vdupq_n_s32(cast(*x)));
            for (sum, quads) in sum.iter_mut().zip(quads) {
                *sum = if DOT {
                    sdot(*sum, quads, x)
                } else {
                    let (low, high) = (vmull_s8(vget_low_s8(quads), vget_low_s8(x)), vmull_high_s8(quads, x));
                    vpadalq_s16(*sum, vpaddq_s16(low, high))
                };
            }
        }
        sum
    }
}

/// `vdotq_s32`, which is not yet in stable Rust.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    unsafe {
        std::arch::asm!(
            "sdot {sum:v}.4s, {a:v}.16b, {b:v}.16b",
            sum = inout(vreg) sum,
            a = in(vreg) a,
            b = in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}
