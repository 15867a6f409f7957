//! AVX-512 with VNNI: Intel since Cascade Lake, AMD since Zen 4.
//!
//! Every `unsafe` block here calls register-only intrinsics, which holding an `Avx512` makes sound.

use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::macros::{fused_dot, per_register, word_methods};
use super::{Kernel, LANES, Lanes, Simd, Words};

#[derive(Debug, Clone, Copy)]
pub struct Avx512 {
    has_spare_adders: bool,
}

/// The maker's name is "AuthenticAMD", and its first four letters are in `ebx`.
fn is_amd() -> bool {
    __cpuid(0).ebx.to_le_bytes() == *b"Auth"
}

impl Avx512 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vnni"))
        // AMD's cores have four vector pipes, of which two multiply. At this width Intel's have only those two.
        .then(|| Self { has_spare_adders: is_amd() })
    }

    /// As tuned for the other maker's CPUs, which changes only the speed.
    pub fn retuned(self) -> Self {
        Self { has_spare_adders: !self.has_spare_adders }
    }

    pub fn name(self) -> &'static str {
        "AVX-512"
    }
}

impl Simd for Avx512 {
    type Floats = [__m512; 1];
    type Ints = [__m512i; 1];
    type Pairs = __m512i;
    type Quads = __m512i;
    const BIASED_QUADS: bool = true;
    const WIDE: bool = true;

    fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
        fn enabled<K: Kernel>(simd: Avx512, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        unsafe { enabled(self, kernel) }
    }

    per_register! { 1;
        fn add(a: Floats, b: Floats) -> Floats = _mm512_add_ps(a, b);
        fn sub(a: Floats, b: Floats) -> Floats = _mm512_sub_ps(a, b);
        fn mul(a: Floats, b: Floats) -> Floats = _mm512_mul_ps(a, b);
        fn div(a: Floats, b: Floats) -> Floats = _mm512_div_ps(a, b);
        fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats = _mm512_fmadd_ps(a, b, c);
        fn max(a: Floats, b: Floats) -> Floats = _mm512_max_ps(a, b);
        fn min(a: Floats, b: Floats) -> Floats = _mm512_min_ps(a, b);
        fn if_less(a: Floats, b: Floats, yes: Floats, no: Floats) -> Floats =
            _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), no, yes);
        fn round(x: Floats) -> Ints = _mm512_cvtps_epi32(x);
        fn to_floats(x: Ints) -> Floats = _mm512_cvtepi32_ps(x);
        fn power_of_two(n: Ints) -> Floats =
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_add_epi32(n, _mm512_set1_epi32(127))));
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Floats {
        unsafe { [_mm512_set1_ps(value)] }
    }

    #[inline(always)]
    fn load_f16(self, from: &Lanes<f16>) -> Self::Floats {
        unsafe { [_mm512_cvtph_ps(cast(*from))] }
    }

    #[inline(always)]
    fn load_bf16(self, from: &Lanes<bf16>) -> Self::Floats {
        unsafe { cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(cast(*from)))) }
    }

    #[inline(always)]
    fn to_f16(self, [x]: Self::Floats) -> Lanes<f16> {
        unsafe { cast(_mm512_cvtps_ph::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(x)) }
    }

    #[inline(always)]
    fn swap_lanes<const DISTANCE: usize>(self, [x]: Self::Floats) -> Self::Floats {
        unsafe {
            [match DISTANCE {
                1 => _mm512_permute_ps::<0b10_11_00_01>(x),
                2 => _mm512_permute_ps::<0b01_00_11_10>(x),
                4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(x, x),
                _ => _mm512_shuffle_f32x4::<0b01_00_11_10>(x, x),
            }]
        }
    }

    #[inline(always)]
    fn splat_int(self, value: i32) -> Self::Ints {
        unsafe { [_mm512_set1_epi32(value)] }
    }

    #[inline(always)]
    fn to_i8(self, [[a], [b], [c], [d]]: [Self::Ints; 4]) -> [i8; 4 * LANES] {
        // Packing interleaves the four vectors' 128-bit quarters; the permutation undoes that.
        let order = cast([0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]);
        unsafe {
            let packed = _mm512_packs_epi16(_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d));
            cast(_mm512_permutexvar_epi32(order, packed))
        }
    }

    #[inline(always)]
    fn to_i16(self, [x]: Self::Ints) -> Lanes<i16> {
        unsafe { cast(_mm512_cvtsepi32_epi16(x)) }
    }

    #[inline(always)]
    fn load_pairs(self, from: &Lanes<[i8; 2]>) -> Self::Pairs {
        unsafe { _mm512_cvtepi8_epi16(cast(*from)) }
    }

    #[inline(always)]
    fn load_words(self, from: &Words) -> Self::Pairs {
        cast(*from)
    }

    word_methods!(__m512i, _mm512_slli_epi16, _mm512_srai_epi16, _mm512_xor_si512);

    #[inline(always)]
    fn dot_pairs(self, [sum]: Self::Ints, pairs: Self::Pairs, x: &[i16; 2]) -> Self::Ints {
        unsafe { [vpdpwssd(sum, pairs, _mm512_set1_epi32(cast(*x)))] }
    }

    #[inline(always)]
    fn has_spare_adders(self) -> bool {
        self.has_spare_adders
    }

    #[inline(always)]
    fn dot_crossed(self, [sum]: Self::Ints, words: &[Words; 2], x: [&[i16; 2]; 2]) -> Self::Ints {
        unsafe {
            let a = _mm512_add_epi16(cast(words[0]), _mm512_set1_epi32(cast(*x[1])));
            let b = _mm512_add_epi16(cast(words[1]), _mm512_set1_epi32(cast(*x[0])));
            [vpdpwssd(sum, a, b)]
        }
    }

    #[inline(always)]
    fn load_quads(self, from: &Lanes<[u8; 4]>) -> Self::Quads {
        cast(*from)
    }

    #[inline(always)]
    fn dot_quads(self, [sum]: Self::Ints, quads: Self::Quads, x: &[i8; 4]) -> Self::Ints {
        unsafe { [vpdpbusd(sum, quads, _mm512_set1_epi32(cast(*x)))] }
    }
}

fused_dot!(vpdpwssd, "vpdpwssd", "avx512f,avx512vnni", __m512i, zmm_reg);
fused_dot!(vpdpbusd, "vpdpbusd", "avx512f,avx512vnni", __m512i, zmm_reg);
