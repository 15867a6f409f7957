//! The forward pass over one batch: the embeddings, the layers, the final norm and the head.

use checkpoint::{Architecture, Checkpoint, Result, TOKEN_TABLE};

use super::arena::{Arena, Carver};
use super::attention::{self, Attention, KvShape};
use super::inputs::{Inputs, for_each_row};
use super::kv_pool::KvPool;
use super::linear::Input::{Normalised, Plain};
use super::linear::Linears;
use super::matmul::{Epilogue, multiply};
use super::matrix::padded;
use super::slab::Slab;
use super::threads::Cpu;
use super::weights::Weights;
use crate::batch::Stage;
use crate::conditioning::SAMPLE_ROWS;
use crate::{Batch, Capacity, ParallelSink, Row, RowOutput, Sink, Want};

/// Rows of logits held at once. A row of GPT-2's takes 200 kB, so a long prompt is scored in slices.
const LOGIT_ROWS: usize = 36;

/// A step's activations. Every row is padded to a whole number of groups.
pub struct Buffers<'a, B: Slab> {
    /// `[row][width]`: the residual stream.
    residual: &'a mut [f32],
    /// The next matrix product's inputs, as the precision encodes them.
    inputs: Inputs<'a, B>,
    /// `[row][3 * width]`, then `[row][mlp_width]`, and at the end `[LOGIT_ROWS][vocab]`.
    wide: &'a mut [f32],
    /// `[row][width]`: every head's output, side by side.
    attended: &'a mut [f32],
    /// `[thread]`: a tile's queries and scores.
    scores: &'a mut [f32],
    /// `[row]`: the index of its segment.
    segments: &'a mut [u32],
}

impl<'a, B: Slab> Buffers<'a, B> {
    pub fn carve(carver: &mut Carver<'a>, model: &Architecture, capacity: Capacity) -> Self {
        let (rows, widest) = (capacity.step_rows.max(SAMPLE_ROWS), padded(model.mlp_width.max(3 * model.width)));
        Self {
            residual: carver.take(rows * padded(model.width)),
            inputs: Inputs::carve(carver, rows, model.mlp_width.max(model.width), capacity.threads),
            wide: carver.take((rows * widest).max(LOGIT_ROWS * padded(model.vocab))),
            attended: carver.take(rows * padded(model.width)),
            scores: carver.take(capacity.threads * attention::score_floats(model)),
            segments: carver.take(rows),
        }
    }
}

pub struct Pass<'a, B: Slab> {
    pub cpu: &'a mut Cpu,
    pub model: &'a Architecture,
    pub weights: &'a Weights<B>,
    /// The memory in which the weights lie.
    pub arena: &'a Arena,
    pub batch: &'a Batch,
    pub buffers: Buffers<'a, B>,
}

impl<B: Slab> Pass<'_, B> {
    pub fn run(mut self, kv: &mut KvPool, delivery: &mut Delivery) {
        self.embed();
        self.run_embedded(kv, delivery);
    }

    pub fn run_embedded(mut self, kv: &mut KvPool, delivery: &mut Delivery) {
        for stage in self.batch.stages(self.model.layers) {
            self.run_layers(&stage, kv);
            self.deliver_hidden(&stage, delivery);
            self.deliver_logits(&stage, delivery);
        }
    }

    /// `x = wte[token] + wpe[position]`
    fn embed(&mut self) {
        let (rows, width) = (self.batch.rows(), self.model.width);
        for_each_row(self.cpu, &mut self.buffers.residual[..rows.len() * padded(width)], padded(width), |row, x| {
            self.weights.tokens.embed(self.arena, rows[row].token, x);
            self.weights.add_position(self.arena, rows[row].position, &mut x[..width]);
        });
    }

    /// As `embed`, for a model whose token table is not loaded yet.
    pub fn embed_from(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        let width = self.model.width;
        for (row, x) in self.batch.rows().iter().zip(self.buffers.residual.chunks_mut(padded(width))) {
            checkpoint.read(TOKEN_TABLE, row.token as usize * width, &mut x[..width])?;
            self.weights.add_position(self.arena, row.position, &mut x[..width]);
        }
        Ok(())
    }

    /// Takes the residual stream `x` through a stage's layers. After the pass's last layer it holds only the rows that
    /// want an output.
    fn run_layers(&mut self, stage: &Stage, kv: &mut KvPool) {
        let (model, batch, shape) = (self.model, self.batch, KvShape::new(self.model));
        let Buffers { residual: x, inputs, wide, attended, scores, segments } = &mut self.buffers;
        let mut linear = Linears::new(self.cpu, self.arena, batch, inputs, segments);

        for index in stage.layers.clone() {
            let (layer, is_last) = (&self.weights.layers[index], stage.is_last && index + 1 == stage.layers.end);
            let cache = kv.planes::<B::Kv>(index, shape.of_layer::<B::Kv>());

            // Self-attention: x += attention_out(softmax(scale * q k) v), where q, k, v = qkv(norm(x)).
            linear.store(&layer.qkv, Normalised(&layer.attention_norm, x), wide); // [row][3 * width]
            Attention { batch, shape, scale: model.attention_scale(index), qkv: wide, only_wanted: is_last }
                .run(linear.cpu, &cache, scores, attended); // [row][width]
            if is_last {
                // The other rows have left their keys and values, and nothing else of them is read.
                linear.keep_wanted(model.width, [x, attended]);
            }
            linear.add(&layer.attention_out, Plain(attended), x); // [row][width]

            // The MLP: x += mlp_out(gelu(mlp_in(norm(x)))).
            let normalised = Normalised(&layer.mlp_norm, x);
            let inner = linear.activate(model.activation, &layer.mlp_in, normalised, &layer.mlp_out, wide); // [row][mlp_width]
            linear.add(&layer.mlp_out, inner, x); // [row][width]
        }
    }

    /// `hidden = x`, and after the model's last layer `hidden = final_norm(x)`
    fn deliver_hidden(&mut self, stage: &Stage, delivery: &mut Delivery) {
        let rows = wanting(self.batch, stage, Want::Hidden);
        let Some((last, _)) = rows.clone().last() else { return };
        let (isa, width, stride) = (self.cpu.isa, self.model.width, padded(self.model.width));
        let (x, normalised) = (&*self.buffers.residual, &mut self.buffers.wide[..(last + 1) * stride]);
        if stage.reaches_top {
            for_each_row(self.cpu, normalised, stride, |row, out| {
                self.weights.final_norm.apply(isa, self.arena, &x[row * stride..], &mut out[..width])
            });
        }
        let hidden = if stage.reaches_top { &*normalised } else { x };
        // Pooling sums a segment's rows, so they stay on one thread and in order.
        delivery.run(self.cpu, self.batch.segments().len(), |segment, sink| {
            for (index, row) in rows.clone().filter(|(_, row)| row.segment == segment) {
                sink(segment, row.position, RowOutput::Hidden(stage.layers.end, &hidden[index * stride..][..width]));
            }
        });
    }

    /// `logits = head(final_norm(x))`
    fn deliver_logits(&mut self, stage: &Stage, delivery: &mut Delivery) {
        let Self { cpu, weights, arena, batch, buffers: Buffers { residual: x, inputs, wide: logits, .. }, .. } = self;
        let (isa, Architecture { width, vocab, .. }) = (cpu.isa, *self.model);
        let mut rows = wanting(batch, stage, Want::Logits);
        let mut remaining = rows.clone().count();
        while remaining > 0 {
            // Even slices: a last one of a few rows would read the whole table for next to nothing.
            let slice = &mut [(0, &batch.rows()[0]); LOGIT_ROWS][..remaining.div_ceil(remaining.div_ceil(LOGIT_ROWS))];
            slice.iter_mut().zip(&mut rows).for_each(|(slot, row)| *slot = row);
            let hidden = inputs.fill(cpu, slice.len(), width, |row, out| {
                weights.final_norm.apply(isa, arena, &x[slice[row].0 * padded(width)..], out);
                weights.head.condition(arena, out)
            });
            multiply(cpu, hidden, arena, &weights.head.matrix, Epilogue::Store, logits);
            delivery.run(cpu, slice.len(), |index, sink| {
                let (_, row) = slice[index];
                sink(row.segment, row.position, stage.logits(batch, row, &logits[index * padded(vocab)..][..vocab]));
            });
            remaining -= slice.len();
        }
    }
}

/// The rows that have this want at the end of a stage, each with its index in the buffers by then.
fn wanting<'a>(batch: &'a Batch, stage: &'a Stage, want: Want) -> impl Iterator<Item = (usize, &'a Row)> + Clone {
    let keeps_all = !stage.is_last || stage.layers.is_empty();
    let kept = batch.rows().iter().filter(move |row| keeps_all || row.want != Want::Nothing);
    kept.enumerate().filter(move |(_, row)| stage.want(batch, row) == want)
}

/// How outputs reach the caller.
pub enum Delivery<'a, 'b> {
    InOrder(&'a mut Sink<'b>),
    Parallel(&'a ParallelSink<'b>),
}

impl Delivery<'_, '_> {
    fn run(&mut self, cpu: &mut Cpu, tasks: usize, deliver: impl Fn(usize, &mut Sink) + Sync) {
        match self {
            Self::InOrder(sink) => (0..tasks).for_each(|task| deliver(task, sink)),
            &mut Self::Parallel(sink) => cpu.pool.run(tasks, |task, thread| {
                deliver(task, &mut |segment, position, output| sink(thread, segment, position, output));
            }),
        }
    }
}
