//! NEON: Apple silicon, Graviton and every other 64-bit Arm.
//!
//! Every `unsafe` block here calls register-only intrinsics, which holding a `Neon` makes sound.

use std::arch::aarch64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::{Kernel, Lanes, Simd, per_register};

#[derive(Debug, Clone, Copy)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("neon").then_some(Self(()))
    }

    pub fn name(self) -> &'static str {
        "NEON"
    }
}

impl Simd for Neon {
    type Floats = [float32x4_t; 4];
    type Ints = [int32x4_t; 4];
    /// Each lane's first weight in two registers, then each lane's second.
    type Pairs = [[int16x8_t; 2]; 2];

    fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "neon")]
        #[inline(never)]
        fn enabled<K: Kernel>(simd: Neon, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        unsafe { enabled(self, kernel) }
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
        fn zero_ints() -> Ints = vdupq_n_s32(0);
        fn round(x: Floats) -> Ints = vcvtnq_s32_f32(x);
        fn to_floats(x: Ints) -> Floats = vcvtq_f32_s32(x);
        fn power_of_two(n: Ints) -> Floats = vreinterpretq_f32_s32(vshlq_n_s32::<23>(vaddq_s32(n, vdupq_n_s32(127))));
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Floats {
        unsafe { [vdupq_n_f32(value); 4] }
    }

    #[inline(always)]
    fn load(self, from: &Lanes<f32>) -> Self::Floats {
        cast(*from)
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
    fn to_array(self, x: Self::Floats) -> Lanes<f32> {
        cast(x)
    }

    #[inline(always)]
    fn to_f16(self, x: Self::Floats) -> Lanes<f16> {
        cast(x.map(|register| unsafe { vreinterpret_u16_f16(vcvt_f16_f32(register)) }))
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
}
