//! The forward pass.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::arena::{Arena, ArenaPlan, Span};
use super::attention::{self, Attention, KvShape};
use super::inputs::{Encoded, InputSpans, Inputs, for_each_row};
use super::kv_pool::KvPool;
use super::lora::{Activate, Adapters};
use super::matmul::{Epilogue, Workspace, multiply, multiply_and_encode};
use super::matrix::padded;
use super::norm::Norm;
use super::runtime::{Memory, SharedArenas};
use super::slab::{GROUP, Slab};
use super::weights::Weights;
use super::{Cpu, ThreadPool};
use crate::conditioning::{Moments, SAMPLE_ROWS, TRIAL_BLOCKS, sample_batch};
use crate::{
    Backend, BackendError, Batch, Capacity, Footprint, KvLayout, Linear, ParallelSink, Row, RowOutput, Sink, Want,
};
use checkpoint::{Architecture, Checkpoint, TOKEN_TABLE};

/// Rows of logits held at once. A row of GPT-2's takes 200 kB, so a long prompt is scored in slices.
const LOGIT_ROWS: usize = 36;
/// Trials of prefetching end after this many rounds, or with the first round that passes this time.
const TRIAL_ROUNDS: usize = 4;
const TRIAL_TIME: Duration = Duration::from_millis(150);

/// Every buffer of rows is padded to a whole number of groups.
#[derive(Clone, Copy)]
struct Scratch<B: Slab> {
    /// `[row][width]`
    residual: Span<f32>,
    inputs: InputSpans<B>,
    /// `[row][3 * width]`, then `[row][mlp_width]`, and at the end `[LOGIT_ROWS][vocab]`.
    wide: Span<f32>,
    /// `[row][width]`
    attended: Span<f32>,
    /// `[thread]`: a tile's queries and scores.
    scores: Span<f32>,
    /// `[row]`: the index of its segment.
    segments: Span<u32>,
    /// `[thread]`: the input of an adapter.
    staging: Span<f32>,
}

impl<B: Slab> Scratch<B> {
    fn reserve(layout: &mut ArenaPlan, model: &Architecture, capacity: Capacity) -> Self {
        let rows = capacity.step_rows.max(SAMPLE_ROWS);
        let widest = padded(model.mlp_width.max(3 * model.width));
        Self {
            residual: layout.reserve(rows * padded(model.width)),
            inputs: InputSpans::reserve(layout, rows, model.mlp_width.max(model.width), capacity.threads),
            wide: layout.reserve((rows * widest).max(LOGIT_ROWS * padded(model.vocab))),
            attended: layout.reserve(rows * padded(model.width)),
            scores: layout.reserve(capacity.threads * attention::score_floats(model)),
            segments: layout.reserve(rows),
            staging: layout.reserve(capacity.threads * padded(model.mlp_width.max(model.width))),
        }
    }
}

enum Delivery<'a, 'b> {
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

pub struct CpuBackend<B: Slab> {
    cpu: Cpu,
    model: Architecture,
    weights: Weights<B>,
    weight_arena: Arena,
    scratch: Scratch<B>,
    memory: SharedArenas,
}

/// The KV pool of one step.
struct Kv<'a> {
    pool: &'a mut KvPool,
    /// Whether it is the private pool of a trial step, whose one layer serves for all.
    is_trial: bool,
}

impl<B: Slab> CpuBackend<B> {
    pub fn footprint(model: &Architecture, capacity: Capacity) -> Footprint {
        let (mut weights, mut scratch) = (ArenaPlan::default(), ArenaPlan::default());
        Weights::<B>::reserve(&mut weights, model);
        Scratch::<B>::reserve(&mut scratch, model, capacity);
        let layer = KvShape::new(model).of_layer::<B::Kv>();
        let slice_bytes = GROUP * model.mlp_width.max(3 * model.width) * size_of::<f32>();
        Footprint {
            weight_bytes: weights.bytes(),
            scratch_bytes: capacity.threads * size_of::<Workspace>()
                + slice_bytes.max(TRIAL_BLOCKS * layer.block_bytes()),
            shared_bytes: scratch.bytes(),
            kv: KvLayout { planes: model.layers * layer.planes, ..layer },
        }
    }

    pub fn load(
        cpu: Cpu,
        memory: SharedArenas,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        sample: &[u32],
    ) -> Result<Self, BackendError> {
        let (model, mut weights) = (checkpoint.architecture, ArenaPlan::default());
        let mut this = Self {
            cpu,
            model,
            weights: Weights::reserve(&mut weights, &model),
            weight_arena: weights.allocate()?,
            scratch: Scratch::reserve(&mut ArenaPlan::default(), &model, capacity),
            memory,
        };
        this.weights.load_layers(this.cpu.isa, &mut this.weight_arena, checkpoint)?;
        let hidden = if B::LOSSY { Some(this.measure_hidden(checkpoint, sample)?) } else { None };
        this.weights.load_tables(this.cpu.isa, &mut this.weight_arena, checkpoint, hidden.as_ref())?;
        this.choose_prefetching()?;
        Ok(this)
    }

    fn trial_pool(&self) -> std::io::Result<KvPool> {
        let mut pool = KvPool::default();
        pool.resize(KvShape::new(&self.model).of_layer::<B::Kv>(), TRIAL_BLOCKS).map(|()| pool)
    }

    /// One row reads as fast as memory gives. Hints speed that by half on some CPUs and get in the way on others.
    fn choose_prefetching(&mut self) -> Result<(), BackendError> {
        let mut batch = Batch::new(1, 1, self.model.context);
        batch.push(0, &[0], [(0, Want::Logits)]);
        let (memory, mut pool) = (Arc::clone(&self.memory), self.trial_pool()?);
        let (scratch, began, mut fastest) = (&mut memory.lock().scratch, Instant::now(), [Duration::MAX; 2]);
        for _ in (0..TRIAL_ROUNDS).take_while(|&round| round == 0 || began.elapsed() < TRIAL_TIME) {
            for (prefetch, fastest) in [false, true].into_iter().zip(&mut fastest) {
                self.cpu.prefetch_for_one_row = prefetch;
                let step = Instant::now();
                let kv = Kv { pool: &mut pool, is_trial: true };
                self.run(&batch, scratch, kv, &mut Delivery::InOrder(&mut |_, _, _| {}));
                *fastest = step.elapsed().min(*fastest);
            }
        }
        let [without, with] = fastest;
        tracing::debug!("a step of one row takes {with:?} with prefetching and {without:?} without");
        self.cpu.prefetch_for_one_row = with < without;
        Ok(())
    }

    /// Runs the layers over a sample whose embeddings come straight from the checkpoint.
    fn measure_hidden(&mut self, checkpoint: &mut Checkpoint, sample: &[u32]) -> Result<Moments, BackendError> {
        let Architecture { width, context, .. } = self.model;
        let (batch, memory) = (sample_batch(sample, context), Arc::clone(&self.memory));
        let scratch = &mut memory.lock().scratch;
        let residual = scratch.get_mut(self.scratch.residual);
        for (row, x) in batch.rows().iter().zip(residual.chunks_mut(padded(width))) {
            checkpoint.read(TOKEN_TABLE, row.token as usize * width, &mut x[..width])?;
        }
        self.run_layers(&batch, scratch, Kv { pool: &mut self.trial_pool()?, is_trial: true });
        let mut moments = Moments::new(width);
        self.deliver_hidden(
            &batch,
            scratch,
            &mut Delivery::InOrder(&mut |_, position, output| moments.add_hidden(position, output)),
        );
        Ok(moments)
    }

    fn embed_tokens(&mut self, batch: &Batch, scratch: &mut Arena) {
        let Self { cpu, weights, weight_arena: arena, .. } = self;
        let (rows, stride) = (batch.rows(), padded(self.model.width));
        let residual = &mut scratch.get_mut(self.scratch.residual)[..rows.len() * stride];
        for_each_row(cpu, residual, stride, |row, x| weights.tokens.embed(arena, rows[row].token, x));
    }

    /// Takes the residual stream from token embeddings to just before the final norm. By then it holds only the rows
    /// that want an output.
    fn run_layers(&mut self, batch: &Batch, memory: &mut Arena, kv: Kv) {
        let Self { cpu, model, weights, weight_arena: arena, scratch, .. } = self;
        let (isa, shape, width, mlp_width) = (cpu.isa, KvShape::new(model), model.width, model.mlp_width);
        let (mut rows, mut carver) = (batch.rows().len(), memory.carve());
        let (residual, mut inputs) = (carver.take(scratch.residual), scratch.inputs.take(&mut carver));
        let (wide, attended, scores) =
            (carver.take(scratch.wide), carver.take(scratch.attended), carver.take(scratch.scores));
        let (segments, staging) = (carver.take(scratch.segments), carver.take(scratch.staging));
        segments.iter_mut().zip(batch.rows()).for_each(|(segment, row)| *segment = row.segment as u32);
        let adapts_mlp = batch.adapted_linears() & (Linear::MlpIn.bit() | Linear::MlpOut.bit()) != 0;

        for_each_row(cpu, &mut residual[..rows * padded(width)], padded(width), |row, x| {
            let position = &arena.get(weights.positions)[batch.rows()[row].position * width..][..width];
            x.iter_mut().zip(position).for_each(|(x, position)| *x += position);
        });
        for (index, layer) in weights.layers.iter().enumerate() {
            let last = index + 1 == model.layers;
            let normalised = normalise(cpu, arena, &layer.attention_norm, residual, rows, width, &mut inputs);
            multiply(cpu, normalised, arena, &layer.qkv, Epilogue::Store, wide);
            let adapters = Adapters { batch, model, layer: index, segments: &segments[..rows] };
            adapters.add(cpu, Linear::Qkv, staging, wide, |row, x| {
                layer.attention_norm.apply(isa, arena, &residual[row * padded(width)..], x);
            });
            let own = shape.of_layer::<B::Kv>();
            let planes = kv.pool.planes::<B::Kv>(if kv.is_trial { 0 } else { index * own.planes }, own);
            Attention { batch, shape, scale: model.attention_scale(index), qkv: wide, only_wanted: last }
                .run(cpu, &planes, scores, attended);
            if last {
                // The other rows have left their keys and values, and nothing else of them is read.
                rows = keep_wanted(batch, padded(width), [&mut *residual, &mut *attended]);
                segments.iter_mut().zip(wanted(batch)).for_each(|(segment, row)| *segment = row.segment as u32);
            }
            let adapters = Adapters { batch, model, layer: index, segments: &segments[..rows] };
            let encoded = inputs.copy(cpu, rows, width, attended);
            multiply(cpu, encoded, arena, &layer.attention_out, Epilogue::Add, residual);
            adapters.add(cpu, Linear::AttentionOut, staging, residual, |row, x| copy_row(attended, row, x));

            // All three ways give a row with no adapter the same values.
            let normalised = normalise(cpu, arena, &layer.mlp_norm, residual, rows, width, &mut inputs);
            let activated = if adapts_mlp {
                multiply(cpu, normalised, arena, &layer.mlp_in, Epilogue::Store, wide);
                adapters.add(cpu, Linear::MlpIn, staging, wide, |row, x| {
                    layer.mlp_norm.apply(isa, arena, &residual[row * padded(width)..], x);
                });
                let inner = &mut wide[..rows * padded(mlp_width)];
                for_each_row(cpu, inner, padded(mlp_width), |_, x| isa.run(Activate(model.activation, x)));
                inputs.copy(cpu, rows, mlp_width, wide)
            } else if B::SCALES_ROWS {
                multiply(cpu, normalised, arena, &layer.mlp_in, Epilogue::Activate(model.activation), wide);
                inputs.copy(cpu, rows, mlp_width, wide)
            } else {
                multiply_and_encode(cpu, normalised, arena, &layer.mlp_in, model.activation, wide)
            };
            multiply(cpu, activated, arena, &layer.mlp_out, Epilogue::Add, residual);
            adapters.add(cpu, Linear::MlpOut, staging, residual, |row, x| copy_row(wide, row, x));
        }
    }

    fn run(&mut self, batch: &Batch, scratch: &mut Arena, kv: Kv, delivery: &mut Delivery) {
        self.embed_tokens(batch, scratch);
        self.run_layers(batch, scratch, kv);
        self.deliver_hidden(batch, scratch, delivery);
        self.deliver_logits(batch, scratch, delivery);
    }

    fn take_turn(&mut self, batch: &Batch, delivery: &mut Delivery) {
        let memory = Arc::clone(&self.memory);
        let Memory { scratch, kv } = &mut *memory.lock();
        self.run(batch, scratch, Kv { pool: kv, is_trial: false }, delivery);
    }

    fn deliver_hidden(&mut self, batch: &Batch, memory: &mut Arena, delivery: &mut Delivery) {
        let Self { cpu, weights, weight_arena: arena, scratch, .. } = self;
        let rows = || wanted(batch).enumerate().filter(|(_, row)| row.want == Want::Hidden);
        let Some((last, _)) = rows().last() else { return };
        let (isa, width, stride) = (cpu.isa, self.model.width, padded(self.model.width));
        let mut carver = memory.carve();
        let (residual, hidden) =
            (&*carver.take(scratch.residual), &mut carver.take(scratch.wide)[..(last + 1) * stride]);
        for_each_row(cpu, hidden, stride, |row, out| {
            weights.final_norm.apply(isa, arena, &residual[row * stride..], &mut out[..width])
        });
        // Pooling sums a segment's rows, so they stay on one thread and in order.
        delivery.run(cpu, batch.segments().len(), |segment, sink| {
            for (index, row) in rows().filter(|(_, row)| row.segment == segment) {
                sink(segment, row.position, RowOutput::Hidden(&hidden[index * stride..][..width]));
            }
        });
    }

    fn deliver_logits(&mut self, batch: &Batch, memory: &mut Arena, delivery: &mut Delivery) {
        let Self { cpu, weights, weight_arena: arena, scratch, .. } = self;
        let (isa, Architecture { width, vocab, .. }) = (cpu.isa, self.model);
        let mut carver = memory.carve();
        let (residual, mut inputs) = (&*carver.take(scratch.residual), scratch.inputs.take(&mut carver));
        let logits = carver.take(scratch.wide);
        let mut rows = wanted(batch).enumerate().filter(|(_, row)| row.want == Want::Logits);
        let mut remaining = rows.clone().count();
        while remaining > 0 {
            // Even slices: a last one of a few rows would read the whole table for next to nothing.
            let slice = &mut [(0, &batch.rows()[0]); LOGIT_ROWS][..remaining.div_ceil(remaining.div_ceil(LOGIT_ROWS))];
            slice.iter_mut().zip(&mut rows).for_each(|(slot, row)| *slot = row);
            let hidden = inputs.fill(cpu, slice.len(), width, |row, out| {
                weights.final_norm.apply(isa, arena, &residual[slice[row].0 * padded(width)..], out);
                weights.head.condition(arena, out)
            });
            multiply(cpu, hidden, arena, &weights.head.matrix, Epilogue::Store, logits);
            delivery.run(cpu, slice.len(), |index, sink| {
                let Row { segment, position, .. } = *slice[index].1;
                sink(segment, position, RowOutput::Logits(&logits[index * padded(vocab)..][..vocab]));
            });
            remaining -= slice.len();
        }
    }
}

fn normalise<'a, B: Slab>(
    cpu: &mut Cpu,
    arena: &Arena,
    norm: &Norm,
    residual: &[f32],
    rows: usize,
    width: usize,
    inputs: &'a mut Inputs<B>,
) -> Encoded<'a, B> {
    let isa = cpu.isa;
    inputs.fill(cpu, rows, width, |row, out| {
        norm.apply(isa, arena, &residual[row * padded(width)..], out);
        0.0
    })
}

fn copy_row(buffer: &[f32], row: usize, out: &mut [f32]) {
    out.copy_from_slice(&buffer[row * padded(out.len())..][..out.len()]);
}

fn wanted(batch: &Batch) -> impl Iterator<Item = &Row> + Clone {
    batch.rows().iter().filter(|row| row.want != Want::Nothing)
}

/// Moves the rows that want an output to the front of each buffer, and counts them.
fn keep_wanted(batch: &Batch, stride: usize, mut buffers: [&mut [f32]; 2]) -> usize {
    let mut kept = 0;
    for (index, _) in batch.rows().iter().enumerate().filter(|(_, row)| row.want != Want::Nothing) {
        if index > kept {
            buffers
                .iter_mut()
                .for_each(|buffer| buffer.copy_within(index * stride..(index + 1) * stride, kept * stride));
        }
        kept += 1;
    }
    kept
}

impl<B: Slab> Backend for CpuBackend<B> {
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> Result<(), BackendError> {
        self.take_turn(batch, &mut Delivery::InOrder(sink));
        Ok(())
    }

    fn step_in_parallel(&mut self, batch: &Batch, sink: &ParallelSink) -> Result<(), BackendError> {
        self.take_turn(batch, &mut Delivery::Parallel(sink));
        Ok(())
    }

    fn thread_pool(&self) -> Option<ThreadPool> {
        Some(self.cpu.pool.clone())
    }
}
