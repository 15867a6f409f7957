//! Intel's Advanced Matrix Extensions, since Sapphire Rapids: eight registers of up to 16 rows of 64 bytes, and one
//! instruction that multiplies two of them. Rust's intrinsics for them are not stable, so this is assembly.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::marker::PhantomData;
use std::sync::LazyLock;

use bytemuck::Pod;

use super::avx512::Avx512;
use super::{Lanes, TILE_VECTORS};

/// The most rows in a register.
pub const AMX_ROWS: usize = 16;
const ROW_BYTES: usize = 64;

/// Holding one proves that the CPU has AMX for bytes, and that the operating system lets this process use it.
#[derive(Debug, Clone, Copy)]
pub struct Amx(pub Avx512);

impl Amx {
    pub fn detect() -> Option<Self> {
        /// AMX-TILE and AMX-INT8, in EDX of CPUID's leaf 7.
        const FEATURES: u32 = 0b11 << 24;
        static USABLE: LazyLock<bool> =
            LazyLock::new(|| __cpuid_count(7, 0).edx & FEATURES == FEATURES && platform::request_amx());
        Avx512::detect().filter(|_| *USABLE).map(Self)
    }
}

/// `[row][vector]`
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct AmxSums(pub [[Lanes<i32>; TILE_VECTORS]; AMX_ROWS]);

/// This thread's AMX registers, shaped for products of `rows` rows. Registers 0 to 3 hold sums, 4 holds the inputs,
/// and 5 to 7 take turns to hold weights.
pub struct AmxRegisters {
    rows: usize,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl AmxRegisters {
    /// # Safety
    /// No other `AmxRegisters` may be made on this thread while this one lives.
    pub unsafe fn new(_: Amx, rows: usize) -> Self {
        assert!((1..=AMX_ROWS).contains(&rows));
        // The palette, then from byte 16 each register's width as a u16, and from byte 48 its height.
        let mut shapes = [0u8; 64];
        shapes[0] = 1;
        for register in 0..8 {
            shapes[16 + 2 * register] = ROW_BYTES as u8;
            shapes[48 + register] = if register <= 4 { rows } else { AMX_ROWS } as u8;
        }
        // SAFETY: `Amx` proves that the instruction may run, and it reads only `shapes`.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &shapes, options(readonly, nostack, preserves_flags)) };
        Self { rows, stays_on_its_thread: PhantomData }
    }

    /// Sets each row of `sums` to what 16 calls of `Simd::dot_quads` would add, with the weights' bias left in. A row's
    /// inputs are the first 64 bytes of its `T`.
    #[inline(always)]
    pub fn multiply<T: Pod>(&self, inputs: &[T], quads: &[[Lanes<[u8; 4]>; TILE_VECTORS]; 16], sums: &mut AmxSums) {
        assert!(inputs.len() == self.rows && size_of::<T>() >= ROW_BYTES);
        // SAFETY: the registers have the shapes that `new` gave them, so each load and store stays within its array.
        // The compiler keeps nothing of its own in them.
        unsafe {
            asm!(
                "tileloadd tmm4, [{inputs} + {input_stride}]",
                "tileloadd tmm5, [{quads} + {stride}]",
                "tilezero tmm0",
                "tdpbsud tmm0, tmm4, tmm5",
                "tileloadd tmm6, [{quads} + {stride} + 64]",
                "tilezero tmm1",
                "tdpbsud tmm1, tmm4, tmm6",
                "tileloadd tmm7, [{quads} + {stride} + 128]",
                "tilezero tmm2",
                "tdpbsud tmm2, tmm4, tmm7",
                "tileloadd tmm5, [{quads} + {stride} + 192]",
                "tilezero tmm3",
                "tdpbsud tmm3, tmm4, tmm5",
                "tilestored [{sums} + {stride}], tmm0",
                "tilestored [{sums} + {stride} + 64], tmm1",
                "tilestored [{sums} + {stride} + 128], tmm2",
                "tilestored [{sums} + {stride} + 192], tmm3",
                inputs = in(reg) inputs.as_ptr(),
                input_stride = in(reg) size_of::<T>(),
                quads = in(reg) quads,
                sums = in(reg) sums,
                stride = in(reg) TILE_VECTORS * ROW_BYTES,
                options(nostack, preserves_flags),
            );
        }
    }
}

impl Drop for AmxRegisters {
    /// Released registers spare the system 8 KiB at each switch of threads.
    fn drop(&mut self) {
        // SAFETY: `self` proves that the instruction may run, and it touches no memory.
        unsafe { asm!("tilerelease", options(nomem, nostack, preserves_flags)) };
    }
}
