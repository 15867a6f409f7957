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
mod isa;
mod lanes;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod macros;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

pub use self::isa::Isa;
pub use self::lanes::{
    Kernel, LANES, Lanes, QUAD_BIAS, Simd, TILE_ROWS, TILE_VECTORS, TileKernel, Words, fourth_word, tiles,
};
pub use self::portable::Portable;
