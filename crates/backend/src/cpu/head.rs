//! A table of token vectors, which serves as the input embedding, the output head or both.

use checkpoint::{Architecture, Checkpoint, Result};

use super::arena::{Arena, ArenaPlan, Span};
use super::matrix::{Matrix, Slice};
use super::simd::{Isa, LANES};
use super::slab::Slab;
use super::vector;
use crate::conditioning::{Conditioning, Moments, read_storable};

#[derive(Clone, Copy)]
pub struct TokenTable<B> {
    pub matrix: Matrix<B>,
    mean_row: Span<f32>,
    mean_hidden: Span<f32>,
    inverse_scales: Span<f32>,
}

impl<B: Slab> TokenTable<B> {
    pub fn reserve(layout: &mut ArenaPlan, model: &Architecture) -> Self {
        Self {
            matrix: Matrix::reserve(layout, model.width, model.vocab),
            mean_row: layout.reserve(model.width),
            mean_hidden: layout.reserve(model.width),
            inverse_scales: layout.reserve(model.width),
        }
    }

    /// Without `hidden`, the moments of the last hidden state, the table is stored as it is.
    pub fn load(
        &self,
        isa: Isa,
        arena: &mut Arena,
        checkpoint: &mut Checkpoint,
        name: &str,
        hidden: Option<&Moments>,
    ) -> Result<()> {
        let (width, vocab) = (self.matrix.inputs, self.matrix.outputs);
        let mut buffer = vec![0.0; LANES * width];
        let conditioning = Conditioning::new(checkpoint, name, hidden)?;
        for (panel, first_id) in (0..vocab).step_by(LANES).enumerate() {
            let rows = &mut buffer[..LANES.min(vocab - first_id) * width];
            read_storable(checkpoint, name, first_id * width, B::PRECISION, rows)?;
            for (row, bias) in rows.chunks_mut(width).zip(&mut arena.get_mut(self.matrix.bias)[first_id..]) {
                *bias = conditioning.apply(row);
            }
            self.matrix.pack(isa, arena, Slice::Outputs { panel }, rows);
        }
        arena.get_mut(self.mean_row).copy_from_slice(&conditioning.mean_row);
        arena.get_mut(self.mean_hidden).copy_from_slice(&conditioning.mean_hidden);
        arena.get_mut(self.inverse_scales).copy_from_slice(&conditioning.inverse_scales());
        Ok(())
    }

    pub fn embed(&self, arena: &Arena, token: u32, out: &mut [f32]) {
        self.matrix.unpack(arena, token as usize, out);
        for ((value, inverse), mean) in out.iter_mut().zip(arena.get(self.inverse_scales)).zip(arena.get(self.mean_row))
        {
            *value = *value * inverse + mean;
        }
    }

    /// Turns a last hidden state into the matrix's input, and returns the offset of its logits.
    pub fn condition(&self, arena: &Arena, hidden: &mut [f32]) -> f32 {
        let offset = vector::dot(hidden, arena.get(self.mean_row));
        for ((value, mean), inverse) in
            hidden.iter_mut().zip(arena.get(self.mean_hidden)).zip(arena.get(self.inverse_scales))
        {
            *value = (*value - mean) * inverse;
        }
        offset
    }
}
