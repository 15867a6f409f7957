//! GPT-2 in plain candle: the readable reference that the native backend is tested against.

use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::{Embedding, LayerNorm, Linear, ops};
use candle_transformers::utils::build_causal_mask;
use checkpoint::{Activation, Architecture, Checkpoint, POSITION_TABLE, TOKEN_TABLE};

use super::batch::Stage;
use super::{
    BLOCK_TOKENS, Backend, BackendError, Batch, Capacity, Footprint, KvLayout, Row, RowOutput, Segment, Sink, Want,
};

const CPU: &Device = &Device::Cpu;

/// The scratch is an estimate: candle allocates in every operation.
pub fn footprint(model: &Architecture, capacity: Capacity) -> Footprint {
    let row_floats = 2 * model.vocab + 4 * model.heads * model.context + 4 * model.mlp_width;
    Footprint {
        weight_bytes: 4 * model.parameters(),
        scratch_bytes: 4 * (capacity.step_rows * row_floats + 4 * model.context * model.width),
        shared_bytes: 0,
        kv: KvLayout { planes: model.layers, page_bytes: 4 * 2 * BLOCK_TOKENS * model.width },
    }
}

struct Layer {
    attention_norm: LayerNorm,
    qkv: Linear,
    attention_out: Linear,
    mlp_norm: LayerNorm,
    mlp_in: Linear,
    mlp_out: Linear,
    attention_scale: f64,
    /// `[slot, 2 * width]`: a key and a value for each position of each block, written in place.
    cache: Tensor,
}

pub struct Gpt2 {
    model: Architecture,
    tokens: Embedding,
    positions: Embedding,
    layers: Vec<Layer>,
    final_norm: LayerNorm,
    head: Linear,
}

impl Gpt2 {
    pub fn load(checkpoint: &mut Checkpoint) -> std::result::Result<Self, BackendError> {
        let model = checkpoint.architecture;
        let mut tensors = std::collections::HashMap::new();
        for (name, shape) in model.tensors() {
            let values = checkpoint.read_all(&name)?;
            tensors.insert(name, Tensor::from_vec(values, shape, CPU)?);
        }
        let pair = |module: &str| ["weight", "bias"].map(|part| tensors[&format!("{module}.{part}")].clone());
        let norm = |module: &str| {
            let [weight, bias] = pair(module);
            LayerNorm::new(weight, bias, model.norm_epsilon.into())
        };
        let layer = |index: usize| {
            let [qkv, attention_out, mlp_in, mlp_out] = model.linears().map(|(name, ..)| {
                let [weight, bias] = pair(&format!("h.{index}.{name}"));
                weight.t().map(|weight| Linear::new(weight, Some(bias)))
            });
            Ok(Layer {
                attention_norm: norm(&format!("h.{index}.ln_1")),
                qkv: qkv?,
                attention_out: attention_out?,
                mlp_norm: norm(&format!("h.{index}.ln_2")),
                mlp_in: mlp_in?,
                mlp_out: mlp_out?,
                attention_scale: model.attention_scale(index).into(),
                cache: Tensor::zeros((BLOCK_TOKENS, 2 * model.width), DType::F32, CPU)?,
            })
        };
        Ok(Self {
            model,
            tokens: Embedding::new(tensors[TOKEN_TABLE].clone(), model.width),
            positions: Embedding::new(tensors[POSITION_TABLE].clone(), model.width),
            layers: (0..model.layers).map(layer).collect::<Result<_>>()?,
            final_norm: norm("ln_f"),
            head: Linear::new(tensors[model.head_name()].clone(), None),
        })
    }

    /// The cache grows to the highest block that a batch names.
    fn grow_cache(&mut self, batch: &Batch) -> Result<()> {
        let blocks = batch.segments().iter().flat_map(|segment| batch.table(segment)).copied();
        let last = blocks.chain(batch.copies.iter().flat_map(|copy| [copy.from, copy.to])).max().unwrap_or(0);
        for layer in &mut self.layers {
            let missing = ((last as usize + 1) * BLOCK_TOKENS).saturating_sub(layer.cache.dim(0)?);
            layer.cache = layer.cache.pad_with_zeros(0, 0, missing)?;
        }
        Ok(())
    }

    /// The residual stream at its start, `[row, width]`.
    fn embed(&self, batch: &Batch) -> Result<Tensor> {
        let tokens = Tensor::from_iter(batch.rows().iter().map(|row| row.token), CPU)?;
        let positions = Tensor::from_iter(batch.rows().iter().map(|row| row.position as u32), CPU)?;
        self.tokens.forward(&tokens)? + self.positions.forward(&positions)?
    }

    fn run_layers(&self, batch: &Batch, stage: &Stage, mut x: Tensor) -> Result<Tensor> {
        for layer in &self.layers[stage.layers.clone()] {
            for copy in &batch.copies {
                let block =
                    layer.cache.narrow(0, copy.from as usize * BLOCK_TOKENS, BLOCK_TOKENS)?.force_contiguous()?;
                layer.cache.slice_set(&block, 0, copy.to as usize * BLOCK_TOKENS)?;
            }
            let qkv = x.apply(&layer.attention_norm)?.apply(&layer.qkv)?;
            let attend = |segment| self.attend(layer, &qkv, segment, batch.table(segment));
            let attended = batch.segments().iter().map(attend).collect::<Result<Vec<_>>>()?;
            x = (x + Tensor::cat(&attended, 0)?.apply(&layer.attention_out)?)?;
            let inner = self.activate(&x.apply(&layer.mlp_norm)?.apply(&layer.mlp_in)?)?;
            x = (x + inner.apply(&layer.mlp_out)?)?;
        }
        Ok(x)
    }

    fn deliver(&self, batch: &Batch, stage: &Stage, x: &Tensor, sink: &mut Sink) -> Result<()> {
        for want in [Want::Hidden, Want::Logits] {
            let (indices, rows): (Vec<u32>, Vec<&Row>) =
                (0..).zip(batch.rows()).filter(|(_, row)| stage.want(batch, row) == want).unzip();
            if rows.is_empty() {
                continue;
            }
            let chosen = x.index_select(&Tensor::new(indices, CPU)?, 0)?;
            let outputs = match want {
                Want::Logits => chosen.apply(&self.final_norm)?.apply(&self.head)?,
                _ if stage.reaches_top => chosen.apply(&self.final_norm)?,
                _ => chosen,
            };
            for (index, row) in rows.into_iter().enumerate() {
                let values: Vec<f32> = outputs.get(index)?.to_vec1()?;
                let output = match want {
                    Want::Logits => stage.logits(batch, row, &values),
                    _ => RowOutput::Hidden(stage.layers.end, &values),
                };
                sink(row.segment, row.position, output);
            }
        }
        Ok(())
    }

    fn attend(&self, layer: &Layer, qkv: &Tensor, segment: &Segment, table: &[u32]) -> Result<Tensor> {
        let Architecture { width, heads, .. } = self.model;
        let rows = segment.rows.len();
        let qkv = qkv.narrow(0, segment.rows.start, rows)?;
        let slot = |position: usize| table[position / BLOCK_TOKENS] as usize * BLOCK_TOKENS + position % BLOCK_TOKENS;
        for row in 0..rows {
            let key_and_value = qkv.narrow(0, row, 1)?.narrow(1, width, 2 * width)?.contiguous()?;
            layer.cache.slice_set(&key_and_value, 0, slot(segment.first_position + row))?;
        }
        let slots = Tensor::from_iter((0..segment.end_position()).map(|position| slot(position) as u32), CPU)?;
        let past = layer.cache.index_select(&slots, 0)?;
        // `[head, position, head size]`
        let by_head = |from: &Tensor, column: usize| {
            from.narrow(1, column, width)?.reshape(((), heads, width / heads))?.transpose(0, 1)?.contiguous()
        };
        let (query, key, value) = (by_head(&qkv, 0)?, by_head(&past, 0)?, by_head(&past, width)?);
        let scores = (query.matmul(&key.t()?)? * layer.attention_scale)?;
        let future = build_causal_mask(rows, segment.first_position, CPU)?.broadcast_as(scores.shape())?;
        let scores = future.where_cond(&Tensor::full(f32::NEG_INFINITY, scores.shape(), CPU)?, &scores)?;
        ops::softmax(&scores, D::Minus1)?.matmul(&value)?.transpose(0, 1)?.reshape((rows, width))
    }

    fn activate(&self, x: &Tensor) -> Result<Tensor> {
        match self.model.activation {
            Activation::GeluTanh => x.gelu(),
            Activation::GeluErf => x.gelu_erf(),
            Activation::QuickGelu => x * ops::sigmoid(&(x * 1.702)?)?,
            Activation::Relu => x.relu(),
            Activation::Silu => x.silu(),
        }
    }
}

impl Backend for Gpt2 {
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> std::result::Result<(), BackendError> {
        self.grow_cache(batch)?;
        let mut x = self.embed(batch)?;
        for stage in batch.stages(self.model.layers) {
            x = self.run_layers(batch, &stage, x)?;
            self.deliver(batch, &stage, &x, sink)?;
        }
        Ok(())
    }
}
