//! AVX2 with FMA and F16C: Intel since Haswell, AMD since Excavator.
//!
//! Every `unsafe` block here calls register-only intrinsics, which holding an `Avx2` makes sound.

use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::{Kernel, Lanes, Simd, per_register};

#[derive(Debug, Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c"))
            .then_some(Self(()))
    }

    pub fn name(self) -> &'static str {
        "AVX2"
    }
}

impl Simd for Avx2 {
    type Floats = [__m256; 2];
    type Ints = [__m256i; 2];
    type Pairs = [__m256i; 2];

    fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<K: Kernel>(simd: Avx2, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        unsafe { enabled(self, kernel) }
    }

    per_register! { 2;
        fn add(a: Floats, b: Floats) -> Floats = _mm256_add_ps(a, b);
        fn sub(a: Floats, b: Floats) -> Floats = _mm256_sub_ps(a, b);
        fn mul(a: Floats, b: Floats) -> Floats = _mm256_mul_ps(a, b);
        fn div(a: Floats, b: Floats) -> Floats = _mm256_div_ps(a, b);
        fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats = _mm256_fmadd_ps(a, b, c);
        fn max(a: Floats, b: Floats) -> Floats = _mm256_max_ps(a, b);
        fn min(a: Floats, b: Floats) -> Floats = _mm256_min_ps(a, b);
        fn if_less(a: Floats, b: Floats, yes: Floats, no: Floats) -> Floats =
            _mm256_blendv_ps(no, yes, _mm256_cmp_ps::<_CMP_LT_OQ>(a, b));
        fn zero_ints() -> Ints = _mm256_setzero_si256();
        fn round(x: Floats) -> Ints = _mm256_cvtps_epi32(x);
        fn to_floats(x: Ints) -> Floats = _mm256_cvtepi32_ps(x);
        fn power_of_two(n: Ints) -> Floats =
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_add_epi32(n, _mm256_set1_epi32(127))));
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Floats {
        unsafe { [_mm256_set1_ps(value); 2] }
    }

    #[inline(always)]
    fn load(self, from: &Lanes<f32>) -> Self::Floats {
        cast(*from)
    }

    #[inline(always)]
    fn load_f16(self, from: &Lanes<f16>) -> Self::Floats {
        let [low, high]: [__m128i; 2] = cast(*from);
        unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] }
    }

    #[inline(always)]
    fn load_bf16(self, from: &Lanes<bf16>) -> Self::Floats {
        let [low, high]: [__m128i; 2] = cast(*from);
        unsafe {
            let (low, high) = (_mm256_cvtepu16_epi32(low), _mm256_cvtepu16_epi32(high));
            cast([_mm256_slli_epi32::<16>(low), _mm256_slli_epi32::<16>(high)])
        }
    }

    #[inline(always)]
    fn to_array(self, x: Self::Floats) -> Lanes<f32> {
        cast(x)
    }

    #[inline(always)]
    fn to_f16(self, [low, high]: Self::Floats) -> Lanes<f16> {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        unsafe { cast([_mm256_cvtps_ph::<NEAREST>(low), _mm256_cvtps_ph::<NEAREST>(high)]) }
    }

    #[inline(always)]
    fn to_i16(self, [low, high]: Self::Ints) -> Lanes<i16> {
        // Packing interleaves the 128-bit halves; the permutation undoes that.
        unsafe { cast(_mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(low, high))) }
    }

    #[inline(always)]
    fn load_pairs(self, from: &Lanes<[i8; 2]>) -> Self::Pairs {
        let [low, high]: [__m128i; 2] = cast(*from);
        unsafe { [_mm256_cvtepi8_epi16(low), _mm256_cvtepi8_epi16(high)] }
    }

    #[inline(always)]
    fn dot_pairs(self, sum: Self::Ints, pairs: Self::Pairs, x: &[i16; 2]) -> Self::Ints {
        unsafe {
            let x = _mm256_set1_epi32(cast(*x));
            let (low, high) = (_mm256_madd_epi16(pairs[0], x), _mm256_madd_epi16(pairs[1], x));
            [_mm256_add_epi32(sum[0], low), _mm256_add_epi32(sum[1], high)]
        }
    }
}
