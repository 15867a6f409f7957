//! Adds each row's own adapter to a matrix product. A row is one task, so batching cannot change its result.

use super::Cpu;
use super::math;
use super::matrix::padded;
use super::pool::Divided;
use super::simd::{Kernel, LANES, Simd};
use crate::lora::Factors;
use crate::{Batch, Linear};
use checkpoint::{Activation, Architecture};

/// The factors are taken this many ranks at a time, so that their sums do not wait for one another.
const RANKS: usize = 4;

/// One layer's adapters.
pub struct Adapters<'a> {
    pub batch: &'a Batch,
    pub model: &'a Architecture,
    pub layer: usize,
    /// The segment of each row that is still in the buffers.
    pub segments: &'a [u32],
}

impl Adapters<'_> {
    /// `out` is `[row][padded(outputs)]`. `input(row, x)` provides a row's input, in a part of `staging`.
    pub fn add(
        &self,
        cpu: &mut Cpu,
        linear: Linear,
        staging: &mut [f32],
        out: &mut [f32],
        input: impl Fn(usize, &mut [f32]) + Sync,
    ) {
        if self.batch.adapted_linears() & linear.bit() == 0 {
            return;
        }
        let (isa, (_, inputs, outputs)) = (cpu.isa, self.model.linears()[linear as usize]);
        let (staging, out) = (Divided::new(staging), Divided::new(out));
        cpu.pool.run(self.segments.len(), |row, thread| {
            let Some(lora) = &self.batch.segments()[self.segments[row] as usize].lora else { return };
            let (x, y) = (thread * padded(inputs), row * padded(outputs));
            // SAFETY: a thread runs one task at a time, and each row belongs to one task.
            let (x, y) = unsafe { (staging.part(x..x + inputs), out.part(y..y + outputs)) };
            input(row, x);
            isa.run(Update { factors: lora.factors(self.layer, linear, inputs, outputs), x, y });
        });
    }
}

struct Update<'a> {
    factors: Factors<'a>,
    x: &'a [f32],
    y: &'a mut [f32],
}

impl Kernel for Update<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { factors, x, y } = self;
        for (down, up) in factors.down.chunks(RANKS * x.len()).zip(factors.up.chunks(RANKS * y.len())) {
            if down.len() == RANKS * x.len() {
                add_ranks::<S, RANKS>(simd, down, up, x, y);
            } else {
                for (down, up) in down.chunks(x.len()).zip(up.chunks(y.len())) {
                    add_ranks::<S, 1>(simd, down, up, x, y);
                }
            }
        }
    }
}

#[inline(always)]
fn add_ranks<S: Simd, const R: usize>(simd: S, down: &[f32], up: &[f32], x: &[f32], y: &mut [f32]) {
    let (inputs, outputs, mut sums) = (x.len(), y.len(), [simd.splat(0.0); R]);
    for start in (0..inputs).step_by(LANES) {
        let x = math::load_padded(simd, &x[start..], 0.0);
        for rank in 0..R {
            let weights = math::load_padded(simd, &down[rank * inputs..][start..inputs], 0.0);
            sums[rank] = simd.mul_add(weights, x, sums[rank]);
        }
    }
    for sum in &mut sums {
        *sum = simd.splat(math::sum_lanes(simd, *sum));
    }
    for (start, y) in (0..outputs).step_by(LANES).zip(y.chunks_mut(LANES)) {
        let mut update = simd.splat(0.0);
        for rank in 0..R {
            let weights = math::load_padded(simd, &up[rank * outputs..][start..outputs], 0.0);
            update = simd.mul_add(weights, sums[rank], update);
        }
        math::store_clipped(simd, simd.add(math::load_padded(simd, y, 0.0), update), y);
    }
}

/// The activation as a pass of its own, for a product that an adapter must add to first.
pub struct Activate<'a>(pub Activation, pub &'a mut [f32]);

impl Kernel for Activate<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for values in self.1.as_chunks_mut().0 {
            *values = simd.to_array(math::activate(simd, self.0, simd.load(values)));
        }
    }
}
