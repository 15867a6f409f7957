//! Where each parameter lies in the arena, and how it gets there from a checkpoint, a slice at a time.

use super::arena::{Arena, ArenaPlan, Span};
use super::head::TokenTable;
use super::matrix::{Matrix, Slice};
use super::norm::Norm;
use super::simd::{Isa, LANES};
use super::slab::{GROUP, Slab};
use crate::backend::conditioning::{Moments, read_storable};
use crate::checkpoint::{Architecture, Checkpoint, POSITION_TABLE, Result, TOKEN_TABLE};

pub struct Layer<B> {
    pub attention_norm: Norm,
    pub qkv: Matrix<B>,
    pub attention_out: Matrix<B>,
    pub mlp_norm: Norm,
    pub mlp_in: Matrix<B>,
    pub mlp_out: Matrix<B>,
}

pub struct Weights<B> {
    pub positions: Span<f32>,
    pub layers: Vec<Layer<B>>,
    pub final_norm: Norm,
    pub head: TokenTable<B>,
    /// The same table as the head when the two are tied.
    pub tokens: TokenTable<B>,
}

impl<B: Slab> Weights<B> {
    pub fn reserve(layout: &mut ArenaPlan, model: &Architecture) -> Self {
        let positions = layout.reserve(model.context * model.width);
        let mut layer = |_| {
            let [attention_norm, mlp_norm] = [(); 2].map(|()| Norm::reserve(layout, model.width, model.norm_epsilon));
            let [qkv, attention_out, mlp_in, mlp_out] =
                model.linears().map(|(_, inputs, outputs)| Matrix::reserve(layout, inputs, outputs));
            Layer { attention_norm, qkv, attention_out, mlp_norm, mlp_in, mlp_out }
        };
        let layers = (0..model.layers).map(&mut layer).collect();
        let head = TokenTable::reserve(layout, model);
        let tokens = if model.tied_head { head } else { TokenTable::reserve(layout, model) };
        Self { positions, layers, final_norm: Norm::reserve(layout, model.width, model.norm_epsilon), head, tokens }
    }

    /// Everything but the token tables.
    pub fn load_layers(&self, isa: Isa, arena: &mut Arena, checkpoint: &mut Checkpoint) -> Result<()> {
        checkpoint.read(POSITION_TABLE, 0, arena.get_mut(self.positions))?;
        load_norm(arena, checkpoint, "ln_f", &self.final_norm)?;
        for (index, layer) in self.layers.iter().enumerate() {
            load_norm(arena, checkpoint, &format!("h.{index}.ln_1"), &layer.attention_norm)?;
            load_norm(arena, checkpoint, &format!("h.{index}.ln_2"), &layer.mlp_norm)?;
            let matrices = [&layer.qkv, &layer.attention_out, &layer.mlp_in, &layer.mlp_out];
            for ((name, ..), matrix) in checkpoint.architecture.linears().into_iter().zip(matrices) {
                load_matrix(isa, arena, checkpoint, &format!("h.{index}.{name}"), matrix)?;
            }
        }
        Ok(())
    }

    pub fn load_tables(
        &self,
        isa: Isa,
        arena: &mut Arena,
        checkpoint: &mut Checkpoint,
        hidden: Option<&Moments>,
    ) -> Result<()> {
        let model = checkpoint.architecture;
        if !model.tied_head {
            self.tokens.load(isa, arena, checkpoint, TOKEN_TABLE, None)?;
        }
        self.head.load(isa, arena, checkpoint, model.head_name(), hidden)
    }
}

fn load_norm(arena: &mut Arena, checkpoint: &mut Checkpoint, module: &str, norm: &Norm) -> Result<()> {
    checkpoint.read(&format!("{module}.weight"), 0, arena.get_mut(norm.weight))?;
    checkpoint.read(&format!("{module}.bias"), 0, arena.get_mut(norm.bias))
}

fn load_matrix<B: Slab>(
    isa: Isa,
    arena: &mut Arena,
    checkpoint: &mut Checkpoint,
    module: &str,
    matrix: &Matrix<B>,
) -> Result<()> {
    checkpoint.read(&format!("{module}.bias"), 0, &mut arena.get_mut(matrix.bias)[..matrix.outputs])?;
    let name = format!("{module}.weight");
    if checkpoint.is_transposed(&name) {
        let mut buffer = vec![0.0; LANES * matrix.inputs];
        for (panel, first_output) in (0..matrix.outputs).step_by(LANES).enumerate() {
            let rows = &mut buffer[..LANES.min(matrix.outputs - first_output) * matrix.inputs];
            read_storable(checkpoint, &name, first_output * matrix.inputs, B::MAX_WEIGHT, rows)?;
            matrix.pack(isa, arena, Slice::Outputs { panel }, rows);
        }
        return Ok(());
    }
    let mut buffer = vec![0.0; GROUP * matrix.outputs];
    for (group, first_input) in (0..matrix.inputs).step_by(GROUP).enumerate() {
        let rows = &mut buffer[..GROUP.min(matrix.inputs - first_input) * matrix.outputs];
        read_storable(checkpoint, &name, first_input * matrix.outputs, B::MAX_WEIGHT, rows)?;
        matrix.pack(isa, arena, Slice::Inputs { group }, rows);
    }
    Ok(())
}
