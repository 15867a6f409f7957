//! Where each parameter lies in the arena, and how it gets there from a checkpoint, a slice at a time.

use checkpoint::{Architecture, Checkpoint, POSITION_TABLE, Result};

use super::arena::{Arena, ArenaPlan, Span};
use super::balance::{self, WeightSums, scale_inputs};
use super::head::TokenTable;
use super::linear::Linear;
use super::matrix::{Matrix, Slice, padded};
use super::norm::Norm;
use super::simd::{Isa, LANES};
use super::slab::{GROUP, Slab};
use crate::conditioning::read_storable;
use crate::lora::LinearKind;

pub struct Layer<B> {
    pub attention_norm: Norm,
    pub qkv: Linear<B>,
    pub attention_out: Linear<B>,
    pub mlp_norm: Norm,
    pub mlp_in: Linear<B>,
    pub mlp_out: Linear<B>,
}

pub struct Weights<B> {
    positions: Span<f32>,
    pub layers: Vec<Layer<B>>,
    pub final_norm: Norm,
    pub head: TokenTable<B>,
    /// The same table as the head when the two are tied.
    pub tokens: TokenTable<B>,
}

impl<B: Slab> Weights<B> {
    pub fn reserve(layout: &mut ArenaPlan, model: &Architecture) -> Self {
        let positions = layout.reserve(model.context * model.width);
        let mut layer = |layer| {
            let [attention_norm, mlp_norm] = [(); 2].map(|()| Norm::reserve(layout, model.width, model.norm_epsilon));
            let [qkv, attention_out, mlp_in, mlp_out] = LinearKind::ALL.map(|kind| {
                let (_, inputs, outputs) = model.linears()[kind as usize];
                let input_scales = layout.reserve(if B::BALANCES_INPUTS { padded(inputs) } else { 0 });
                Linear { matrix: Matrix::reserve(layout, inputs, outputs), input_scales, layer, kind }
            });
            Layer { attention_norm, qkv, attention_out, mlp_norm, mlp_in, mlp_out }
        };
        let layers = (0..model.layers).map(&mut layer).collect();
        let head = TokenTable::reserve(layout, model);
        let tokens = if model.tied_head { head } else { TokenTable::reserve(layout, model) };
        Self { positions, layers, final_norm: Norm::reserve(layout, model.width, model.norm_epsilon), head, tokens }
    }

    pub fn add_position(&self, arena: &Arena, position: usize, x: &mut [f32]) {
        let embedding = &arena.get(self.positions)[position * x.len()..][..x.len()];
        x.iter_mut().zip(embedding).for_each(|(x, embedding)| *x += embedding);
    }

    /// Everything but the token tables.
    pub fn load_layers(&self, isa: Isa, arena: &mut Arena, checkpoint: &mut Checkpoint) -> Result<()> {
        checkpoint.read(POSITION_TABLE, 0, arena.get_mut(self.positions))?;
        load_norm(arena, checkpoint, "ln_f", &self.final_norm)?;
        for (index, layer) in self.layers.iter().enumerate() {
            load_norm(arena, checkpoint, &format!("h.{index}.ln_1"), &layer.attention_norm)?;
            load_norm(arena, checkpoint, &format!("h.{index}.ln_2"), &layer.mlp_norm)?;
            let linears = [&layer.qkv, &layer.attention_out, &layer.mlp_in, &layer.mlp_out];
            for ((name, ..), linear) in checkpoint.architecture.linears().into_iter().zip(linears) {
                load_linear(isa, arena, checkpoint, &format!("h.{index}.{name}"), linear)?;
            }
        }
        Ok(())
    }
}

fn load_norm(arena: &mut Arena, checkpoint: &mut Checkpoint, module: &str, norm: &Norm) -> Result<()> {
    checkpoint.read(&format!("{module}.weight"), 0, arena.get_mut(norm.weight))?;
    checkpoint.read(&format!("{module}.bias"), 0, arena.get_mut(norm.bias))
}

fn load_linear<B: Slab>(
    isa: Isa,
    arena: &mut Arena,
    checkpoint: &mut Checkpoint,
    module: &str,
    linear: &Linear<B>,
) -> Result<()> {
    let Matrix { outputs, bias, .. } = linear.matrix;
    checkpoint.read(&format!("{module}.bias"), 0, &mut arena.get_mut(bias)[..outputs])?;
    let name = format!("{module}.weight");
    let load = if checkpoint.is_transposed(&name) { load_by_output } else { load_by_input };
    load(isa, arena, checkpoint, &name, linear)
}

/// Loads a matrix that is stored as `[input][output]`.
fn load_by_input<B: Slab>(
    isa: Isa,
    arena: &mut Arena,
    checkpoint: &mut Checkpoint,
    name: &str,
    Linear { matrix, input_scales, .. }: &Linear<B>,
) -> Result<()> {
    for_each_slice::<B>(checkpoint, name, [matrix.inputs, matrix.outputs], GROUP, |group, weights| {
        if B::BALANCES_INPUTS {
            let sums = Vec::from_iter(weights.chunks(matrix.outputs).map(WeightSums::of));
            let rows = weights.chunks_mut(matrix.outputs).zip(&mut arena.get_mut(*input_scales)[group * GROUP..]);
            for ((row, stored), scale) in rows.zip(balance::input_scales(&sums, matrix.outputs)) {
                let inverse = scale.recip();
                row.iter_mut().for_each(|weight| *weight *= inverse);
                *stored = scale;
            }
        }
        matrix.pack(isa, arena, Slice::Inputs { group }, weights);
    })
}

/// Loads a matrix that is stored as `[output][input]`. Its input scales take a pass of their own.
fn load_by_output<B: Slab>(
    isa: Isa,
    arena: &mut Arena,
    checkpoint: &mut Checkpoint,
    name: &str,
    Linear { matrix, input_scales, .. }: &Linear<B>,
) -> Result<()> {
    let (shape, mut inverses) = ([matrix.outputs, matrix.inputs], Vec::new());
    if B::BALANCES_INPUTS {
        let mut sums = vec![WeightSums::default(); matrix.inputs];
        for_each_slice::<B>(checkpoint, name, shape, LANES, |_, weights| {
            for row in weights.chunks(matrix.inputs) {
                sums.iter_mut().zip(row).for_each(|(sums, &weight)| sums.add(weight));
            }
        })?;
        let scales = sums.chunks(GROUP).flat_map(|group| balance::input_scales(group, matrix.outputs));
        for (stored, scale) in arena.get_mut(*input_scales).iter_mut().zip(scales) {
            inverses.push(scale.recip());
            *stored = scale;
        }
    }
    for_each_slice::<B>(checkpoint, name, shape, LANES, |panel, weights| {
        weights.chunks_mut(matrix.inputs).for_each(|row| scale_inputs(row, &inverses));
        matrix.pack(isa, arena, Slice::Outputs { panel }, weights);
    })
}

/// Reads a matrix `slice_rows` rows at a time, and hands over each slice with its index.
fn for_each_slice<B: Slab>(
    checkpoint: &mut Checkpoint,
    name: &str,
    [rows, row_length]: [usize; 2],
    slice_rows: usize,
    mut take: impl FnMut(usize, &mut [f32]),
) -> Result<()> {
    let mut buffer = vec![0.0; slice_rows * row_length];
    for (index, first_row) in (0..rows).step_by(slice_rows).enumerate() {
        let weights = &mut buffer[..slice_rows.min(rows - first_row) * row_length];
        read_storable(checkpoint, name, first_row * row_length, B::PRECISION, weights)?;
        take(index, weights);
    }
    Ok(())
}
