//! One 16-lane vector type over each instruction set, so that every kernel is written once.
//!
//! A vector is one AVX-512 register, two AVX2 registers or four NEON registers. Because the lane count is the same
//! everywhere, so are the memory layouts and the order of every sum.
//!
//! Kernels must be `#[inline(always)]` down to the intrinsics, and must not call them from closures: only code
//! inlined into [`Simd::run`] is compiled with the instruction set turned on.

#[cfg(target_arch = "x86_64")]
pub mod amx;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use half::{bf16, f16};

pub use self::portable::Portable;

pub const LANES: usize = 16;
pub type Lanes<T> = [T; LANES];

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
    /// `sum + pairs[0] * x[0] + pairs[1] * x[1]` in each lane, exactly.
    fn dot_pairs(self, sum: Self::Ints, pairs: Self::Pairs, x: &[i16; 2]) -> Self::Ints;

    fn load_quads(self, from: &Lanes<[u8; 4]>) -> Self::Quads;
    /// `sum + quads[0] * x[0] + ... + quads[3] * x[3]` in each lane. It is exact if neither side holds a -128.
    fn dot_quads(self, sum: Self::Ints, quads: Self::Quads, x: &[i8; 4]) -> Self::Ints;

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

struct Shaped<K, const R: usize, const P: usize>(K);

impl<K: TileKernel, const R: usize, const P: usize> Kernel for Shaped<K, R, P> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        self.0.run::<S, R, P>(simd);
    }
}

/// Picks the widest tile that fits in the registers.
fn run_shaped<S: Simd, K: TileKernel>(simd: S, rows: usize, kernel: K) {
    macro_rules! shapes {
        ($($rows:literal x $vectors:literal),*) => {
            match rows {
                $($rows => simd.run(Shaped::<K, $rows, $vectors>(kernel)),)*
                _ => unreachable!("a tile has 1 to {TILE_ROWS} rows"),
            }
        };
    }
    if S::WIDE && rows == TILE_ROWS && kernel.needs_spare_registers() {
        simd.run(Shaped::<K, TILE_ROWS, 2>(kernel))
    } else if S::WIDE {
        shapes!(1 x 4, 2 x 4, 3 x 4, 4 x 4, 5 x 4, 6 x 4)
    } else {
        shapes!(1 x 4, 2 x 2, 3 x 1, 4 x 1, 5 x 1, 6 x 1)
    }
}

/// An instruction set that this CPU has.
#[derive(Debug, Clone, Copy)]
pub enum Isa {
    /// AVX-512, with AMX for the kernels that have a use for it.
    #[cfg(target_arch = "x86_64")]
    Amx(amx::Amx),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(avx2::Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2<false>),
    #[cfg(target_arch = "aarch64")]
    NeonDot(neon::Neon<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon<false>),
    Portable(Portable),
}

macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Amx(amx::Amx($simd)) | Isa::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            Isa::AvxVnni($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            Isa::NeonDot($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            Isa::Neon($simd) => $body,
            Isa::Portable($simd) => $body,
        }
    };
}

impl Isa {
    /// Fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            #[cfg(target_arch = "x86_64")]
            amx::Amx::detect().map(Self::Amx),
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Self::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Self::NeonDot),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Self::Neon),
            Some(Self::Portable(Portable)),
        ]
        .into_iter()
        .flatten()
    }

    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self::Portable(Portable))
    }

    pub fn name(self) -> &'static str {
        #[cfg(target_arch = "x86_64")]
        if let Self::Amx(_) = self {
            return "AVX-512 with AMX";
        }
        with_simd!(self, simd => simd.name())
    }

    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        with_simd!(self, simd => simd.run(kernel))
    }

    pub fn run_tile<K: TileKernel>(self, rows: usize, kernel: K) {
        with_simd!(self, simd => run_shaped(simd, rows, kernel));
    }
}

/// Cuts `rows` into the fewest tiles, of nearly equal height.
pub fn tiles(rows: std::ops::Range<usize>) -> impl ExactSizeIterator<Item = std::ops::Range<usize>> {
    let count = rows.len().div_ceil(TILE_ROWS);
    (0..count).map(move |tile| rows.start + rows.len() * tile / count..rows.start + rows.len() * (tile + 1) / count)
}

/// Defines `Simd` methods that apply one intrinsic to each register of a vector.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! per_register {
    ($registers:tt; $(fn $name:ident($($argument:ident: $kind:ident),*) -> $result:ident = $body:expr;)*) => {
        $(
            #[inline(always)]
            fn $name(self, $($argument: Self::$kind),*) -> Self::$result {
                let mut result: Self::$result = bytemuck::Zeroable::zeroed();
                for register in 0..$registers {
                    $(let $argument = $argument[register];)*
                    // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
                    result[register] = unsafe { $body };
                }
                result
            }
        )*
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use per_register;

/// Defines a function that is one VNNI instruction. The compiler would split the intrinsic into a multiplication and
/// an addition to save latency. A tile has enough sums to hide that latency, and is short of issue slots instead.
#[cfg(target_arch = "x86_64")]
macro_rules! fused_dot {
    ($name:ident, $instruction:literal, $features:literal, $vector:ty, $class:ident) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn $name(mut sum: $vector, a: $vector, b: $vector) -> $vector {
            // SAFETY: the function's features include the instruction, which touches only these registers.
            unsafe {
                std::arch::asm!(
                    concat!($instruction, " {sum}, {a}, {b}"),
                    sum = inout($class) sum,
                    a = in($class) a,
                    b = in($class) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sum
        }
    };
}
#[cfg(target_arch = "x86_64")]
use fused_dot;
