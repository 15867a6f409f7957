//! The forward pass, as a fixed list of dispatches. A step only decides which of them run, and with how many rows.

use bytemuck::{Pod, Zeroable};

use super::layout::{BufferPlan, LOGIT_ROWS, Matrix, Part, QUAD_BYTES, Region, STRIP, padded, slab_bytes};
use super::table::{HEAD_ROWS_AT, ROWS_AT, WANTED_ROWS_AT};
use crate::lora::LinearKind;

/// The operations fused before and after a matrix product.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Product {
    /// Applies the layer norm first, then outputs the queries and writes keys and values to the KV pool.
    Qkv,
    /// Adds to the residual stream.
    Residual,
    /// Applies the layer norm first and the activation last.
    Mlp,
    Logits,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kernel {
    Stamp,
    Embed,
    /// Computes what the rows' adapters add to the next product. It applies the layer norm if that product does.
    Lora {
        normalises: bool,
    },
    Product(Product),
    Attention,
    LastNorm,
    Sample,
}

/// Mirrors `Op` in `common.wgsl`. Strides and offsets are in quads (four floats).
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Parameters {
    first_output: u32,
    pub outputs: u32,
    groups: u32,
    strip_stride: u32,
    group_stride: u32,
    input_stride: u32,
    output_stride: u32,
    /// The index of this dispatch's row count in the step table. The dispatch takes up to `most_rows` from `first_row`.
    pub count_at: u32,
    pub first_row: u32,
    pub most_rows: u32,
    bias_at: u32,
    vectors_at: u32,
    scale: f32,
    /// The bit of the layer's matrix, or 0 for a dispatch that no adapter affects.
    pub linear: u32,
    /// Only for an adapter's dispatch: the index of the matrix's entry in a directory, and the matrix's own sizes.
    entry: u32,
    inputs: u32,
    run: u32,
    runs: u32,
    padding: [u32; 2],
}

pub struct Op {
    pub kernel: Kernel,
    pub parameters: Parameters,
    pub weights: Option<Region>,
    pub input: Option<Region>,
    pub output: Region,
    /// The layer whose plane of the KV pool it uses.
    pub kv: Option<usize>,
    /// The layer that it is a part of, if any.
    pub layer: Option<usize>,
}

struct Program<'a> {
    layout: &'a BufferPlan,
    lies_by_output: &'a dyn Fn(&Matrix) -> bool,
    ops: Vec<Op>,
}

impl Program<'_> {
    fn push(
        &mut self,
        kernel: Kernel,
        output: Region,
        (input, kv): (Option<Region>, Option<usize>),
        parameters: Parameters,
    ) {
        self.ops.push(Op { kernel, parameters, weights: None, input, output, kv, layer: None });
    }

    /// Adds one dispatch for each part of the matrix.
    fn with_weights(
        &mut self,
        kernel: Kernel,
        matrix: &Matrix,
        output: Region,
        (input, kv): (Option<Region>, Option<usize>),
        parameters: Parameters,
    ) {
        let (slab, groups) = (slab_bytes(self.layout.precision) / QUAD_BYTES, matrix.groups());
        for &Part { first_output, outputs, region } in &matrix.parts {
            let by_output = (self.lies_by_output)(matrix);
            let (strip_stride, group_stride) =
                if by_output { (groups * slab, slab) } else { (slab, outputs / STRIP * slab) };
            let parameters = Parameters {
                first_output: first_output as u32,
                outputs: outputs as u32,
                groups: groups as u32,
                strip_stride: strip_stride as u32,
                group_stride: group_stride as u32,
                ..parameters
            };
            self.ops.push(Op { kernel, parameters, weights: Some(region), input, output, kv, layer: None });
        }
    }
}

/// Lists the dispatches, and makes room for them in `layout`. The first is the stamp, which ends each pass.
pub fn ops(layout: &mut BufferPlan, lies_by_output: &dyn Fn(&Matrix) -> bool) -> Vec<Op> {
    let BufferPlan { residual, wide, attended, last, logits, .. } = *layout;
    let mut program = Program { layout, lies_by_output, ops: Vec::new() };
    let quads = |floats: usize| (padded(floats) / 4) as u32;
    let rows = Parameters { count_at: ROWS_AT as u32, most_rows: u32::MAX, ..Parameters::default() };
    let product = |matrix: &Matrix, norm_at: usize| Parameters {
        input_stride: quads(matrix.inputs),
        output_stride: quads(matrix.stored_outputs()),
        bias_at: matrix.bias_at as u32,
        vectors_at: norm_at as u32,
        ..rows
    };

    program.push(Kernel::Stamp, layout.receipt, (None, None), rows);
    let tokens = layout.tokens.as_ref().unwrap_or(&layout.head);
    let embed = Parameters { bias_at: layout.positions_at as u32, vectors_at: tokens.conditioning_at as u32, ..rows };
    program.with_weights(Kernel::Embed, &tokens.matrix, residual, (None, None), embed);

    for (index, layer) in layout.layers.iter().enumerate() {
        let ([attention_norm, mlp_norm], first_op) = (layer.norms_at, program.ops.len());
        let steps = [
            (Product::Qkv, residual, wide, attention_norm),
            (Product::Residual, attended, residual, 0),
            (Product::Mlp, residual, wide, mlp_norm),
            (Product::Residual, wide, residual, 0),
        ];
        for (linear, (kind, input, output, norm_at)) in LinearKind::ALL.into_iter().zip(steps) {
            let (matrix, kv) = (&layer.matrices[linear as usize], (kind == Product::Qkv).then_some(index));
            let parameters = Parameters { linear: linear.bit(), ..product(matrix, norm_at) };
            let update = Parameters {
                entry: linear.entry(index) as u32,
                inputs: matrix.inputs as u32,
                run: matrix.run as u32,
                runs: (matrix.outputs / matrix.run) as u32,
                ..parameters
            };
            let normalises = kind != Product::Residual;
            program.push(Kernel::Lora { normalises }, logits, (Some(input), None), update);
            program.with_weights(Kernel::Product(kind), matrix, output, (Some(input), kv), parameters);
            if kind == Product::Qkv {
                let scale = layout.model.attention_scale(index);
                let attention = Parameters { input_stride: parameters.output_stride, scale, ..rows };
                program.push(Kernel::Attention, attended, (Some(wide), kv), attention);
            }
        }
        program.ops[first_op..].iter_mut().for_each(|op| op.layer = Some(index));
    }

    let last_stride = quads(layout.model.width) + 1;
    let last_norm = Parameters {
        count_at: WANTED_ROWS_AT as u32,
        input_stride: quads(layout.model.width),
        output_stride: last_stride,
        bias_at: layout.head.conditioning_at as u32,
        vectors_at: layout.last_norm_at as u32,
        ..rows
    };
    program.push(Kernel::LastNorm, last, (Some(residual), None), last_norm);
    for first_row in (0..layout.step_rows as u32).step_by(LOGIT_ROWS) {
        let slice = Parameters {
            count_at: HEAD_ROWS_AT as u32,
            first_row,
            most_rows: LOGIT_ROWS as u32,
            input_stride: last_stride,
            ..product(&layout.head.matrix, 0)
        };
        program.with_weights(Kernel::Product(Product::Logits), &layout.head.matrix, logits, (Some(last), None), slice);
        program.push(Kernel::Sample, logits, (None, None), slice);
    }
    let ops = program.ops;
    layout.reserve_ops(ops.len());
    ops
}
