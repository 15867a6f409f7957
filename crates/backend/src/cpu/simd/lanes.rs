//! The operations on a vector of 16 lanes, and the kernels that are written with them.

use half::{bf16, f16};

pub const LANES: usize = 16;
pub type Lanes<T> = [T; LANES];
/// Two 16-bit words in each lane.
pub type Words = Lanes<[i16; 2]>;

/// The word whose top 12 bits three other words carry, one in each low nibble.
#[inline(always)]
pub fn fourth_word([a, b, c]: [i16; 3]) -> i16 {
    (a << 12) ^ (b << 8) ^ (c << 4)
}

/// What is added to a signed byte to store it in a quad. x86 multiplies unsigned bytes by signed ones.
pub const QUAD_BIAS: u8 = 128;

/// Holding a value of an implementing type proves that the CPU has its instructions.
pub trait Simd: Copy {
    type Floats: bytemuck::Pod;
    type Ints: bytemuck::Pod;
    /// Two small integers in each lane, in whatever form `dot_pairs` needs.
    type Pairs: Copy;
    /// Four small integers in each lane, in whatever form `dot_quads` needs.
    type Quads: Copy;
    /// Whether `load_quads` leaves [`QUAD_BIAS`] in, so that the caller must cancel it.
    const BIASED_QUADS: bool;
    /// Whether 32 vectors fit in the registers, rather than 8.
    const WIDE: bool = false;

    /// Runs the kernel in a function of its own that is compiled for this instruction set.
    fn run<K: Kernel>(self, kernel: K) -> K::Output;

    fn splat(self, value: f32) -> Self::Floats;
    fn load_f16(self, from: &Lanes<f16>) -> Self::Floats;
    fn load_bf16(self, from: &Lanes<bf16>) -> Self::Floats;
    fn to_f16(self, x: Self::Floats) -> Lanes<f16>;

    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// A NaN in `b` comes through.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// A NaN in `b` comes through.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `if a < b { yes } else { no }`
    fn if_less(self, a: Self::Floats, b: Self::Floats, yes: Self::Floats, no: Self::Floats) -> Self::Floats;
    /// Lane `i` takes the value of lane `i ^ DISTANCE`, for a `DISTANCE` of 1, 2, 4 or 8.
    fn swap_lanes<const DISTANCE: usize>(self, x: Self::Floats) -> Self::Floats;

    fn splat_int(self, value: i32) -> Self::Ints;
    /// To the nearest integer, ties to even.
    fn round(self, x: Self::Floats) -> Self::Ints;
    fn to_floats(self, x: Self::Ints) -> Self::Floats;
    /// Saturates.
    fn to_i16(self, x: Self::Ints) -> Lanes<i16>;
    /// Saturates.
    fn to_i8(self, x: [Self::Ints; 4]) -> [i8; 4 * LANES];
    /// `2^n`, for `n` from -126 to 127.
    fn power_of_two(self, n: Self::Ints) -> Self::Floats;

    fn load_pairs(self, from: &Lanes<[i8; 2]>) -> Self::Pairs;
    fn load_words(self, from: &Words) -> Self::Pairs;
    /// [`fourth_word`] at each place.
    fn fourth_words(self, from: [&Words; 3]) -> Words;
    /// Each word's top 12 bits, as a signed number.
    fn top_twelves(self, from: &Words) -> Words;
    /// `sum + pairs[0] * x[0] + pairs[1] * x[1]` in each lane, exactly.
    fn dot_pairs(self, sum: Self::Ints, pairs: Self::Pairs, x: &[i16; 2]) -> Self::Ints;

    fn load_quads(self, from: &Lanes<[u8; 4]>) -> Self::Quads;
    /// `sum + quads[0] * x[0] + ... + quads[3] * x[3]` in each lane. It is exact if neither side holds a -128.
    fn dot_quads(self, sum: Self::Ints, quads: Self::Quads, x: &[i8; 4]) -> Self::Ints;

    /// Whether the CPU has adders that stand idle while it multiplies, so that [`Self::dot_crossed`] pays.
    #[inline(always)]
    fn has_spare_adders(self) -> bool {
        false
    }

    /// `sum + (words[0] + x[1]) . (words[1] + x[0])` in each lane, with sums that wrap.
    #[inline(always)]
    fn dot_crossed(self, sum: Self::Ints, words: &[Words; 2], x: [&[i16; 2]; 2]) -> Self::Ints {
        let mut sum: Lanes<i32> = bytemuck::cast(sum);
        for (lane, half) in (0..LANES).flat_map(|lane| [(lane, 0), (lane, 1)]) {
            let [a, b] = [0, 1].map(|side| i32::from(words[side][lane][half].wrapping_add(x[1 - side][half])));
            sum[lane] = sum[lane].wrapping_add(a * b);
        }
        bytemuck::cast(sum)
    }

    #[inline(always)]
    fn load(self, from: &Lanes<f32>) -> Self::Floats {
        bytemuck::cast(*from)
    }

    #[inline(always)]
    fn to_array(self, x: Self::Floats) -> Lanes<f32> {
        bytemuck::cast(x)
    }

    /// Asks for the line at `address`, which need not be valid, to be brought into the second-level cache.
    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64, and a prefetch never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = address;
    }
}

pub trait Kernel {
    type Output;
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// The most rows that a [`TileKernel`] takes.
pub const TILE_ROWS: usize = 6;
/// A [`TileKernel`]'s `P` always divides this.
pub const TILE_VECTORS: usize = 4;

/// A kernel that keeps `R` rows by `P` vectors of sums in registers. Its results must not depend on either.
pub trait TileKernel {
    /// Whether a full-height tile should leave half the registers free.
    fn needs_spare_registers(&self) -> bool {
        false
    }

    fn run<S: Simd, const R: usize, const P: usize>(self, simd: S);
}

/// Cuts `rows` into the fewest tiles, of nearly equal height.
pub fn tiles(rows: std::ops::Range<usize>) -> impl ExactSizeIterator<Item = std::ops::Range<usize>> {
    let count = rows.len().div_ceil(TILE_ROWS);
    (0..count).map(move |tile| rows.start + rows.len() * tile / count..rows.start + rows.len() * (tile + 1) / count)
}
