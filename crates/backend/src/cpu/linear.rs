//! The linear layer, `inputs * weights + bias`. It encodes the inputs for the precision, and adds each row's adapter.

use checkpoint::Activation;

use super::arena::{Arena, Span};
use super::balance::scale_inputs;
use super::inputs::{Encoded, Inputs, for_each_row};
use super::lora::{Activate, Update};
use super::matmul::{Epilogue, multiply, multiply_and_encode};
use super::matrix::{Matrix, padded};
use super::norm::Norm;
use super::pool::Divided;
use super::simd::Isa;
use super::slab::Slab;
use super::threads::Cpu;
use crate::lora::LinearKind;
use crate::{Batch, Want};

/// A layer's matrix, and where to find its update in an adapter.
pub struct Linear<B> {
    pub matrix: Matrix<B>,
    /// What the matrix's inputs are multiplied by. It is empty unless the precision balances them.
    pub input_scales: Span<f32>,
    pub layer: usize,
    pub kind: LinearKind,
}

#[derive(Clone, Copy)]
pub enum Input<'a, B: Slab> {
    /// `[row][padded(inputs)]`
    Plain(&'a [f32]),
    /// The same, with each row normalised as it is read.
    Normalised(&'a Norm, &'a [f32]),
    /// Rows that the previous product has encoded already.
    Encoded(&'a [B::Input]),
}

impl<B: Slab> Input<'_, B> {
    fn read(self, isa: Isa, arena: &Arena, row: usize, out: &mut [f32]) {
        let start = row * padded(out.len());
        match self {
            Self::Plain(rows) => out.copy_from_slice(&rows[start..][..out.len()]),
            Self::Normalised(norm, rows) => norm.apply(isa, arena, &rows[start..], out),
            Self::Encoded(_) => unreachable!("rows are encoded early only if no adapter needs them"),
        }
    }

    fn encode<'b>(
        self,
        cpu: &mut Cpu,
        arena: &Arena,
        rows: usize,
        linear: &Linear<B>,
        space: &'b mut Inputs<B>,
    ) -> Encoded<'b, B>
    where
        Self: 'b,
    {
        let isa = cpu.isa;
        match self {
            Self::Encoded(groups) => space.adopt(rows, groups),
            _ => space.fill(cpu, rows, linear.matrix.inputs, |row, out| {
                self.read(isa, arena, row, out);
                scale_inputs(out, arena.get(linear.input_scales));
                0.0
            }),
        }
    }
}

/// Applies linear layers to the rows of one batch.
pub struct Linears<'a, 'b, B: Slab> {
    pub cpu: &'a mut Cpu,
    arena: &'a Arena,
    batch: &'a Batch,
    inputs: &'a mut Inputs<'b, B>,
    /// The segment of each row that is still in the buffers.
    segments: &'a mut [u32],
}

impl<'a, 'b, B: Slab> Linears<'a, 'b, B> {
    pub fn new(
        cpu: &'a mut Cpu,
        arena: &'a Arena,
        batch: &'a Batch,
        inputs: &'a mut Inputs<'b, B>,
        segments: &'a mut [u32],
    ) -> Self {
        segments.iter_mut().zip(batch.rows()).for_each(|(segment, row)| *segment = row.segment as u32);
        Self { cpu, arena, batch, inputs, segments: &mut segments[..batch.rows().len()] }
    }

    /// `out = linear(input)`
    pub fn store(&mut self, linear: &Linear<B>, input: Input<B>, out: &mut [f32]) {
        self.apply(linear, input, Epilogue::Store, out);
    }

    /// `out += linear(input)`
    pub fn add(&mut self, linear: &Linear<B>, input: Input<B>, out: &mut [f32]) {
        self.apply(linear, input, Epilogue::Add, out);
    }

    /// `activation(linear(input))`, as the input of `next`. Each of the three ways gives a row with no
    /// adapter the same values.
    pub fn activate<'c>(
        &mut self,
        activation: Activation,
        linear: &Linear<B>,
        input: Input<B>,
        next: &Linear<B>,
        out: &'c mut [f32],
    ) -> Input<'c, B> {
        let (isa, rows, Linear { matrix, .. }) = (self.cpu.isa, self.segments.len(), linear);
        if self.is_adapted(LinearKind::MlpIn) || self.is_adapted(LinearKind::MlpOut) {
            self.store(linear, input, out);
            let stride = padded(matrix.outputs);
            for_each_row(self.cpu, &mut out[..rows * stride], stride, |_, x| isa.run(Activate(activation, x)));
        } else if B::SCALES_ROWS {
            self.apply(linear, input, Epilogue::Activate(activation), out);
        } else {
            let encoded = input.encode(self.cpu, self.arena, rows, linear, self.inputs);
            let (arena, scales) = (self.arena, self.arena.get(next.input_scales));
            return Input::Encoded(multiply_and_encode(self.cpu, encoded, arena, matrix, activation, scales, out));
        }
        Input::Plain(out)
    }

    /// Moves the rows that want an output to the front of each buffer. Later products leave out the rest.
    pub fn keep_wanted(&mut self, width: usize, mut buffers: [&mut [f32]; 2]) {
        let (stride, mut kept) = (padded(width), 0);
        for (index, row) in self.batch.rows().iter().enumerate().filter(|(_, row)| row.want != Want::Nothing) {
            for buffer in buffers.iter_mut().filter(|_| index > kept) {
                buffer.copy_within(index * stride..(index + 1) * stride, kept * stride);
            }
            self.segments[kept] = row.segment as u32;
            kept += 1;
        }
        self.segments = &mut std::mem::take(&mut self.segments)[..kept];
    }

    fn is_adapted(&self, kind: LinearKind) -> bool {
        self.batch.adapted_linears() & kind.bit() != 0
    }

    fn apply(&mut self, linear: &Linear<B>, input: Input<B>, epilogue: Epilogue, out: &mut [f32]) {
        let encoded = input.encode(self.cpu, self.arena, self.segments.len(), linear, self.inputs);
        multiply(self.cpu, encoded, self.arena, &linear.matrix, epilogue, out);
        if self.is_adapted(linear.kind) {
            self.add_adapters(linear, input, out);
        }
    }

    /// A row is one task, and its update comes from its input in f32, so batching cannot change its result.
    fn add_adapters(&mut self, linear: &Linear<B>, input: Input<B>, out: &mut [f32]) {
        let (isa, Matrix { inputs, outputs, .. }) = (self.cpu.isa, linear.matrix);
        let (staging, out) = (Divided::new(self.inputs.staging), Divided::new(out));
        self.cpu.pool.run(self.segments.len(), |row, thread| {
            let Some(lora) = &self.batch.segments()[self.segments[row] as usize].lora else { return };
            let (x, y) = (thread * padded(inputs), row * padded(outputs));
            // SAFETY: a thread runs one task at a time, and each row belongs to one task.
            let (x, y) = unsafe { (staging.part(x..x + inputs), out.part(y..y + outputs)) };
            input.read(isa, self.arena, row, x);
            isa.run(Update { factors: lora.factors(linear.layer, linear.kind, inputs, outputs), x, y });
        });
    }
}
