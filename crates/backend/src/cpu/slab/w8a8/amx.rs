//! The w8a8 product on AMX. Its integer sums are exact and are scaled in the same order, so it gives the same bits as
//! the vector kernel.

use bytemuck::Zeroable;

use super::bytes::{ByteGroup, W8a8Slab};
use crate::cpu::simd::amx::{AMX_ROWS, Amx, AmxRegisters, AmxSums};
use crate::cpu::simd::{Kernel, Simd};
use crate::cpu::slab::{Group, Groups, PANELS, Prefetcher, Slab};

/// With fewer rows than this, memory sets the pace, and the vector kernel keeps up with it better.
pub const FEWEST_ROWS: usize = 16;

/// One strip of weights by a band of rows.
pub struct AmxStrip<'a> {
    pub amx: Amx,
    pub slabs: &'a [W8a8Slab],
    pub inputs: Groups<'a, ByteGroup>,
    pub sums: &'a mut [Group<f32>],
}

impl Kernel for AmxStrip<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { amx, slabs, inputs, sums } = self;
        let (rows, mut exact) = (sums.len(), AmxSums::zeroed());
        let height = rows.div_ceil(rows.div_ceil(AMX_ROWS));
        // SAFETY: nothing below makes another.
        let registers = unsafe { AmxRegisters::new(amx, height) };
        let step_bytes = size_of::<W8a8Slab>().div_ceil(rows * PANELS);
        for (run, groups) in slabs.chunks(W8a8Slab::RUN).zip(inputs.values.chunks(W8a8Slab::RUN * inputs.stride)) {
            let mut prefetcher =
                Prefetcher { address: run.as_ptr().wrapping_add(2 * W8a8Slab::RUN).cast(), step_bytes };
            for (tile, sums) in sums.chunks_mut(height).enumerate() {
                // A short last tile starts early, and the rows that it repeats are passed over.
                let repeated = height - sums.len();
                for (index, slab) in run.iter().enumerate() {
                    let x = &groups[index * inputs.stride + tile * height - repeated..][..height];
                    registers.multiply(x, &slab.quads, &mut exact);
                    let mut scales = [simd.splat(0.0); PANELS];
                    for (scales, stored) in scales.iter_mut().zip(&slab.scales) {
                        *scales = simd.load_bf16(stored);
                    }
                    for ((sums, exact), x) in sums.iter_mut().zip(&exact.0[repeated..]).zip(&x[repeated..]) {
                        prefetcher.advance(simd, size_of_val(sums));
                        let (correction, scale) = (simd.to_floats(simd.splat_int(x.correction)), simd.splat(x.scale));
                        for ((sum, exact), scales) in sums.as_chunks_mut().0.iter_mut().zip(exact).zip(scales) {
                            let exact = simd.add(simd.to_floats(bytemuck::cast(*exact)), correction);
                            *sum = simd.to_array(simd.mul_add(exact, simd.mul(scales, scale), simd.load(sum)));
                        }
                    }
                }
            }
        }
    }
}
