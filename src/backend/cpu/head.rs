//! A table of token vectors, which serves as the input embedding, the output head or both.
//!
//! GPT-2's last hidden state `h` has a few channels near 300 among a median of 0.3, and rounding the table's row `e`
//! against those ruins the logits. So the product is rearranged, exactly, before anything is rounded:
//!
//! `h . e = ((h - mean h) / s) . ((e - mean e) * s)  +  mean h . (e - mean e)  +  h . mean e`
//!
//! Only the first term goes through the stored matrix. The second is an f32 bias for each token and the third an f32
//! offset for each row. `s` is, for each channel, the square root of the ratio of the two sides' spreads.

use super::arena::{Arena, Layout, Span};
use super::block::Block;
use super::matrix::{Matrix, Slice, read_storable};
use super::simd::{Isa, LANES};
use super::vector;
use crate::checkpoint::{Architecture, Checkpoint, Result};

/// The mean and standard deviation of each channel of some vectors.
pub struct Moments {
    count: usize,
    sums: Vec<f64>,
    squares: Vec<f64>,
}

impl Moments {
    pub fn new(width: usize) -> Self {
        Self { count: 0, sums: vec![0.0; width], squares: vec![0.0; width] }
    }

    pub fn add(&mut self, vector: &[f32]) {
        self.count += 1;
        for ((sum, square), &value) in self.sums.iter_mut().zip(&mut self.squares).zip(vector) {
            *sum += f64::from(value);
            *square += f64::from(value) * f64::from(value);
        }
    }

    fn means(&self) -> Vec<f32> {
        self.sums.iter().map(|sum| (sum / self.count.max(1) as f64) as f32).collect()
    }

    /// Relative to their average and kept well above zero, so that a channel which hardly moved in a short sample
    /// is not scaled out of sight.
    fn spreads(&self) -> Vec<f32> {
        let count = self.count.max(1) as f64;
        let deviation = |(sum, square): (&f64, &f64)| (square / count - (sum / count).powi(2)).max(0.0).sqrt();
        let deviations: Vec<f64> = self.sums.iter().zip(&self.squares).map(deviation).collect();
        let average = (deviations.iter().sum::<f64>() / deviations.len() as f64).max(f64::MIN_POSITIVE);
        deviations.iter().map(|deviation| (deviation / average).max(0.05) as f32).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Table<B> {
    pub matrix: Matrix<B>,
    mean_row: Span<f32>,
    mean_hidden: Span<f32>,
    inverse_scales: Span<f32>,
}

impl<B: Block> Table<B> {
    pub fn reserve(layout: &mut Layout, model: &Architecture) -> Self {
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
        let (mut mean_row, mut mean_hidden, mut scales) = (vec![0.0; width], vec![0.0; width], vec![1.0; width]);
        if let Some(hidden) = hidden {
            // Any centre and scale are exact, so a sample of the rows will do.
            let mut table = Moments::new(width);
            for id in (0..vocab).step_by(vocab.div_ceil(4096)) {
                checkpoint.read(name, id * width, &mut buffer[..width])?;
                table.add(&buffer[..width]);
            }
            (mean_row, mean_hidden) = (table.means(), hidden.means());
            scales =
                hidden.spreads().iter().zip(table.spreads()).map(|(hidden, table)| (hidden / table).sqrt()).collect();
        }
        for (panel, first_id) in (0..vocab).step_by(LANES).enumerate() {
            let rows = &mut buffer[..LANES.min(vocab - first_id) * width];
            read_storable::<B>(checkpoint, name, first_id * width, rows)?;
            for (row, bias) in rows.chunks_mut(width).zip(&mut arena.get_mut(self.matrix.bias)[first_id..]) {
                row.iter_mut().zip(&mean_row).for_each(|(weight, mean)| *weight -= mean);
                *bias = vector::dot(row, &mean_hidden);
                row.iter_mut().zip(&scales).for_each(|(weight, scale)| *weight *= scale);
            }
            self.matrix.pack(isa, arena, Slice::Outputs { panel }, rows);
        }
        arena.get_mut(self.mean_row).copy_from_slice(&mean_row);
        arena.get_mut(self.mean_hidden).copy_from_slice(&mean_hidden);
        for (inverse, scale) in arena.get_mut(self.inverse_scales).iter_mut().zip(scales) {
            *inverse = scale.recip();
        }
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
