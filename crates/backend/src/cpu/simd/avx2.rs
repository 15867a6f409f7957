//! AVX2 with FMA and F16C: Intel since Haswell, AMD since Excavator.
//!
//! Every `unsafe` block here calls register-only intrinsics, which holding an `Avx2` makes sound.

use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::macros::{fused_dot, per_register, word_methods};
use super::{Kernel, LANES, Lanes, QUAD_BIAS, Simd, Words};

/// With `VNNI` it also has AVX-VNNI, as Intel's CPUs do since Alder Lake. That changes only the speed.
#[derive(Debug, Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let avx2 =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        (avx2 && (!VNNI || is_x86_feature_detected!("avxvnni"))).then_some(Self(()))
    }

    pub fn name(self) -> &'static str {
        if VNNI { "AVX2 with VNNI" } else { "AVX2" }
    }
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Floats = [__m256; 2];
    type Ints = [__m256i; 2];
    type Pairs = [__m256i; 2];
    type Quads = [__m256i; 2];
    const BIASED_QUADS: bool = VNNI;

    fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn plain<S: Simd, K: Kernel>(simd: S, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<S: Simd, K: Kernel>(simd: S, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        unsafe { if VNNI { with_vnni(self, kernel) } else { plain(self, kernel) } }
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
    fn to_f16(self, [low, high]: Self::Floats) -> Lanes<f16> {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        unsafe { cast([_mm256_cvtps_ph::<NEAREST>(low), _mm256_cvtps_ph::<NEAREST>(high)]) }
    }

    #[inline(always)]
    fn swap_lanes<const DISTANCE: usize>(self, [low, high]: Self::Floats) -> Self::Floats {
        unsafe {
            match DISTANCE {
                1 => [_mm256_permute_ps::<0b10_11_00_01>(low), _mm256_permute_ps::<0b10_11_00_01>(high)],
                2 => [_mm256_permute_ps::<0b01_00_11_10>(low), _mm256_permute_ps::<0b01_00_11_10>(high)],
                4 => [_mm256_permute2f128_ps::<1>(low, low), _mm256_permute2f128_ps::<1>(high, high)],
                _ => [high, low],
            }
        }
    }

    #[inline(always)]
    fn splat_int(self, value: i32) -> Self::Ints {
        unsafe { [_mm256_set1_epi32(value); 2] }
    }

    #[inline(always)]
    fn to_i8(self, x: [Self::Ints; 4]) -> [i8; 4 * LANES] {
        // Packing interleaves the four registers' 128-bit halves; the permutation undoes that.
        let order = cast([0, 4, 1, 5, 2, 6, 3, 7]);
        let mut bytes = self.splat_int(0);
        for (bytes, &[[a, b], [c, d]]) in bytes.iter_mut().zip(x.as_chunks().0) {
            *bytes = unsafe {
                let packed = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
                _mm256_permutevar8x32_epi32(packed, order)
            };
        }
        cast(bytes)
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
    fn load_words(self, from: &Words) -> Self::Pairs {
        cast(*from)
    }

    word_methods!(__m256i, _mm256_slli_epi16, _mm256_srai_epi16, _mm256_xor_si256);

    #[inline(always)]
    fn dot_pairs(self, sum: Self::Ints, pairs: Self::Pairs, x: &[i16; 2]) -> Self::Ints {
        unsafe {
            let x = _mm256_set1_epi32(cast(*x));
            if VNNI {
                return [vpdpwssd(sum[0], pairs[0], x), vpdpwssd(sum[1], pairs[1], x)];
            }
            [add_products(sum[0], pairs[0], x), add_products(sum[1], pairs[1], x)]
        }
    }

    #[inline(always)]
    fn load_quads(self, from: &Lanes<[u8; 4]>) -> Self::Quads {
        let [low, high] = cast(*from);
        unsafe {
            let bias = _mm256_set1_epi8(if VNNI { 0 } else { QUAD_BIAS.cast_signed() });
            [_mm256_sub_epi8(low, bias), _mm256_sub_epi8(high, bias)]
        }
    }

    #[inline(always)]
    fn dot_quads(self, mut sum: Self::Ints, quads: Self::Quads, x: &[i8; 4]) -> Self::Ints {
        unsafe {
            let x = _mm256_set1_epi32(cast(*x));
            if VNNI {
                return [vpdpbusd(sum[0], quads[0], x), vpdpbusd(sum[1], quads[1], x)];
            }
            // `maddubs` adds two products into an i16, which biased weights would overflow. Moving each sign from `x`
            // to its weight keeps both sides to 127.
            for (sum, quads) in sum.iter_mut().zip(quads) {
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(x), _mm256_sign_epi8(quads, x));
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
            }
            sum
        }
    }
}

/// What `vpdpwssd` does, in two instructions. The compiler would regroup a tile's additions, and run out of registers.
#[inline]
#[target_feature(enable = "avx2")]
fn add_products(mut sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
    // SAFETY: the function's features include the instructions, which touch only these registers.
    unsafe {
        std::arch::asm!(
            "vpmaddwd {products}, {a}, {b}",
            "vpaddd {sum}, {sum}, {products}",
            sum = inout(ymm_reg) sum,
            a = in(ymm_reg) a,
            b = in(ymm_reg) b,
            products = out(ymm_reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

// Without the prefix, the assembler would choose AVX-512's encoding.
fused_dot!(vpdpwssd, "{{vex}} vpdpwssd", "avx2,avxvnni", __m256i, ymm_reg);
fused_dot!(vpdpbusd, "{{vex}} vpdpbusd", "avx2,avxvnni", __m256i, ymm_reg);
