//! Finds the CPU's instruction sets, and runs a kernel on one.

use std::sync::LazyLock;

#[cfg(target_arch = "aarch64")]
use super::neon;
use super::{Kernel, Portable, Simd, TILE_ROWS, TileKernel};
#[cfg(target_arch = "x86_64")]
use super::{amx, avx2, avx512};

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
            avx512::Avx512::detect().map(avx512::Avx512::retuned).map(Self::Avx512),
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
        // A virtual machine takes microseconds to say what its CPU is.
        static BEST: LazyLock<Isa> = LazyLock::new(|| Isa::available().next().unwrap_or(Isa::Portable(Portable)));
        *BEST
    }

    pub fn name(self) -> &'static str {
        #[cfg(target_arch = "x86_64")]
        if let Self::Amx(_) = self {
            return "AVX-512 with AMX";
        }
        with_simd!(self, simd => simd.name())
    }

    pub fn has_spare_adders(self) -> bool {
        with_simd!(self, simd => simd.has_spare_adders())
    }

    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        with_simd!(self, simd => simd.run(kernel))
    }

    pub fn run_tile<K: TileKernel>(self, rows: usize, kernel: K) {
        with_simd!(self, simd => run_shaped(simd, rows, kernel));
    }
}
