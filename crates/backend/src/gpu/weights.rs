//! Uploads a checkpoint's weights to the device, a slice at a time. `weights.wgsl` reads the slabs packed here.

use checkpoint::{Checkpoint, POSITION_TABLE};
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::device::Channel;
use super::layout::{BufferPlan, GROUP, Matrix, QUAD_BYTES, Region, STRIP, TokenTable, padded, slab_bytes};
use crate::conditioning::{Conditioning, Moments, read_storable};
use crate::{BackendError, Precision};

/// `[output][input]`
type Slab = [[f32; GROUP]; STRIP];

fn pack(precision: Precision, slab: &Slab, packed: &mut Vec<u8>) {
    let start = packed.len();
    packed.resize(start + slab_bytes(precision), 0);
    let packed = &mut packed[start..];
    for (output, weights) in slab.iter().enumerate() {
        let mut store = |bytes: &[u8]| {
            for (chunk, bytes) in bytes.chunks(QUAD_BYTES).enumerate() {
                packed[(chunk * STRIP + output) * QUAD_BYTES..][..QUAD_BYTES].copy_from_slice(bytes);
            }
        };
        match precision {
            Precision::F32 => store(bytemuck::cast_slice(weights)),
            Precision::F16 | Precision::Int12 => {
                let mut halves = [f16::ZERO; GROUP];
                halves.convert_from_f32_slice(weights);
                store(bytemuck::cast_slice(&halves));
            }
            Precision::Int8 | Precision::W8a8 => {
                let scale = weights.iter().fold(1e-30_f32, |largest, weight| largest.max(weight.abs())) / 127.0;
                let inverse = scale.recip();
                store(bytemuck::cast_slice(&weights.map(|weight| (weight * inverse + 0.5_f32.copysign(weight)) as i8)));
                packed[GROUP * STRIP + 4 * output..][..4].copy_from_slice(&scale.to_le_bytes());
            }
        }
    }
}

pub struct Loader<'a> {
    pub layout: &'a BufferPlan,
    pub buffers: &'a [wgpu::Buffer],
    pub channel: &'a mut Channel,
    pub checkpoint: &'a mut Checkpoint,
}

impl Loader<'_> {
    /// Loads everything but the token tables. Buffers start zeroed, so padding needs no writes.
    pub fn load_layers(&mut self) -> Result<(), BackendError> {
        let (layout, width) = (self.layout, self.layout.model.width);
        let mut row = vec![0.0; width];
        for position in 0..layout.model.context {
            self.checkpoint.read(POSITION_TABLE, position * width, &mut row)?;
            self.write_vector(layout.positions_at + position * padded(width) / 4, &row)?;
        }
        self.load_norm("ln_f", layout.last_norm_at)?;
        for (index, layer) in layout.layers.iter().enumerate() {
            self.load_norm(&format!("h.{index}.ln_1"), layer.norms_at[0])?;
            self.load_norm(&format!("h.{index}.ln_2"), layer.norms_at[1])?;
            for matrix in &layer.matrices {
                let bias = self.checkpoint.read_all(&matrix.name.replace(".weight", ".bias"))?;
                let stored =
                    (0..matrix.stored_outputs()).map(|place| matrix.source(place).map_or(0.0, |output| bias[output]));
                self.write_vector(matrix.bias_at, &Vec::from_iter(stored))?;
                if matrix.lies_by_output(self.checkpoint) {
                    self.load_by_output(matrix, |_, _| {})?;
                } else {
                    self.load_by_input(matrix)?;
                }
            }
        }
        Ok(())
    }

    /// Loads a token table, conditioned on the last hidden state's moments if given (see `conditioning.rs`).
    pub fn load_table(&mut self, table: &TokenTable, hidden: Option<&Moments>) -> Result<(), BackendError> {
        let conditioning = Conditioning::new(self.checkpoint, &table.matrix.name, hidden)?;
        let mut bias = vec![0.0; table.matrix.outputs];
        self.load_by_output(&table.matrix, |token, row| bias[token] = conditioning.apply(row))?;
        self.write_vector(table.matrix.bias_at, &bias)?;
        let vectors = [&conditioning.mean_row, &conditioning.inverse_scales(), &conditioning.mean_hidden];
        let places = (table.conditioning_at..).step_by(padded(table.matrix.inputs) / 4);
        places.zip(vectors).try_for_each(|(at, values)| self.write_vector(at, values))
    }

    pub fn write(&mut self, region: Region, offset: usize, bytes: &[u8]) -> Result<(), BackendError> {
        self.channel.write(&self.buffers[region.buffer], region.offset + offset, bytes)
    }

    fn write_vector(&mut self, at: usize, values: &[f32]) -> Result<(), BackendError> {
        self.write(self.layout.vectors, at * QUAD_BYTES, bytemuck::cast_slice(values))
    }

    fn load_norm(&mut self, module: &str, at: usize) -> Result<(), BackendError> {
        for (part, at) in [("weight", at), ("bias", at + padded(self.layout.model.width) / 4)] {
            let values = self.checkpoint.read_all(&format!("{module}.{part}"))?;
            self.write_vector(at, &values)?;
        }
        Ok(())
    }

    fn read(&mut self, matrix: &Matrix, start: usize, out: &mut [f32]) -> Result<(), BackendError> {
        Ok(read_storable(self.checkpoint, &matrix.name, start, self.layout.precision, out)?)
    }

    /// Loads a tensor stored as `[output][input]`. `adjust` may change each output's weights before they are rounded.
    fn load_by_output(
        &mut self,
        matrix: &Matrix,
        mut adjust: impl FnMut(usize, &mut [f32]),
    ) -> Result<(), BackendError> {
        let (stride, mut packed) = (padded(matrix.inputs), Vec::new());
        let mut rows = vec![0.0; STRIP * stride];
        for (part, strip) in
            matrix.parts.iter().flat_map(|part| (0..part.outputs / STRIP).map(move |strip| (part, strip)))
        {
            rows.fill(0.0);
            for (row, place) in rows.chunks_mut(stride).zip(part.first_output + strip * STRIP..) {
                if let Some(output) = matrix.source(place) {
                    self.read(matrix, output * matrix.inputs, &mut row[..matrix.inputs])?;
                    adjust(output, &mut row[..matrix.inputs]);
                }
            }
            packed.clear();
            for group in 0..matrix.groups() {
                let slab = std::array::from_fn(|output| rows[output * stride..].as_chunks().0[group]);
                pack(self.layout.precision, &slab, &mut packed);
            }
            self.write(part.region, strip * packed.len(), &packed)?;
        }
        Ok(())
    }

    fn load_by_input(&mut self, matrix: &Matrix) -> Result<(), BackendError> {
        let (mut rows, mut packed) = (vec![0.0; GROUP * matrix.outputs], Vec::new());
        for group in 0..matrix.groups() {
            let (filled, padding) = rows.split_at_mut(GROUP.min(matrix.inputs - group * GROUP) * matrix.outputs);
            self.read(matrix, group * GROUP * matrix.outputs, filled)?;
            padding.fill(0.0);
            for part in &matrix.parts {
                packed.clear();
                for first in (part.first_output..).step_by(STRIP).take(part.outputs / STRIP) {
                    let column = |output: usize| std::array::from_fn(|input| rows[input * matrix.outputs + output]);
                    let slab = std::array::from_fn(|place| matrix.source(first + place).map_or([0.0; GROUP], column));
                    pack(self.layout.precision, &slab, &mut packed);
                }
                self.write(part.region, group * packed.len(), &packed)?;
            }
        }
        Ok(())
    }
}
