//! Rows of activations, in the form and order in which a matrix product reads them.

use super::arena::Carver;
use super::matrix::padded;
use super::pool::Divided;
use super::simd::{Kernel, Simd};
use super::slab::{GROUP, Slab};
use super::threads::Cpu;

/// Fewer rows than this are not worth handing to another thread.
const ROWS_PER_TASK: usize = 4;

/// A row's products are multiplied by `scale`, then `offset` is added.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct RowTerms {
    pub scale: f32,
    pub offset: f32,
}

/// Rows that are ready to be multiplied.
#[derive(Clone, Copy)]
pub struct Encoded<'a, B: Slab> {
    /// `[group][row]`, so that the rows that meet one slab lie together.
    pub groups: &'a [B::Input],
    /// One for each row.
    pub terms: &'a [RowTerms],
}

/// Room for [`Encoded`] rows.
pub struct Inputs<'a, B: Slab> {
    groups: &'a mut [B::Input],
    terms: &'a mut [RowTerms],
    /// One row of floats for each thread.
    pub staging: &'a mut [f32],
}

impl<'a, B: Slab> Inputs<'a, B> {
    pub fn carve(carver: &mut Carver<'a>, rows: usize, width: usize, threads: usize) -> Self {
        Self {
            groups: carver.take(rows * width.div_ceil(GROUP)),
            terms: carver.take(rows),
            staging: carver.take(threads * padded(width)),
        }
    }

    /// `write(row, out)` provides a row's `width` values and returns its offset.
    pub fn fill(
        &mut self,
        cpu: &mut Cpu,
        rows: usize,
        width: usize,
        write: impl Fn(usize, &mut [f32]) -> f32 + Sync,
    ) -> Encoded<'_, B> {
        let (groups, terms, staging) =
            (Divided::new(self.groups), Divided::new(self.terms), Divided::new(self.staging));
        let (isa, stride) = (cpu.isa, padded(width));
        cpu.pool.run(rows.div_ceil(ROWS_PER_TASK), |task, thread| {
            // SAFETY: a thread runs one task at a time.
            let values = unsafe { staging.part(thread * stride..(thread + 1) * stride) };
            values[width..].fill(0.0);
            for row in task * ROWS_PER_TASK..rows.min((task + 1) * ROWS_PER_TASK) {
                let offset = write(row, &mut values[..width]);
                let scale = isa.run(Encode::<B> { values, groups: &groups, row, rows });
                // SAFETY: each row belongs to one task.
                unsafe { terms.part(row..row + 1)[0] = RowTerms { scale, offset } };
            }
        });
        Encoded { groups: self.groups, terms: &self.terms[..rows] }
    }

    /// Takes rows that were encoded elsewhere, with no scale or offset.
    pub fn adopt<'b>(&'b mut self, rows: usize, groups: &'b [B::Input]) -> Encoded<'b, B> {
        self.terms[..rows].fill(RowTerms { scale: 1.0, offset: 0.0 });
        Encoded { groups, terms: &self.terms[..rows] }
    }
}

/// Calls `job(index, row)` on the pool for each `stride` values of `buffer`.
pub fn for_each_row(cpu: &mut Cpu, buffer: &mut [f32], stride: usize, job: impl Fn(usize, &mut [f32]) + Sync) {
    let (rows, buffer) = (buffer.len() / stride, Divided::new(buffer));
    // SAFETY: each row belongs to one task.
    cpu.pool.run(rows, |row, _| job(row, unsafe { buffer.part(row * stride..(row + 1) * stride) }));
}

struct Encode<'a, B: Slab> {
    values: &'a [f32],
    groups: &'a Divided<'a, B::Input>,
    row: usize,
    rows: usize,
}

impl<B: Slab> Kernel for Encode<'_, B> {
    /// The row's scale.
    type Output = f32;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> f32 {
        let scale = B::input_scale(self.values);
        for (group, values) in self.values.as_chunks::<GROUP>().0.iter().enumerate() {
            let index = group * self.rows + self.row;
            // SAFETY: each row belongs to one task.
            let out = unsafe { &mut self.groups.part(index..index + 1)[0] };
            B::encode(simd, values, 1.0 / scale, out);
        }
        scale
    }
}
