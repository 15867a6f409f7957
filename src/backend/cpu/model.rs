//! The forward pass.

use std::time::{Duration, Instant};

use super::arena::{Arena, ArenaPlan, Span};
use super::attention::{self, Attention, KvShape, Square};
use super::inputs::{Encoded, InputSpans, Inputs, for_each_row};
use super::matmul::{Epilogue, Workspace, multiply, multiply_and_encode};
use super::matrix::padded;
use super::norm::Norm;
use super::slab::{GROUP, Slab};
use super::weights::Weights;
use super::{Cpu, ThreadPool};
use crate::backend::conditioning::{Moments, SAMPLE_ROWS, sample_batch};
use crate::backend::{Backend, BackendError, Batch, Capacity, Footprint, ParallelSink, Row, RowOutput, Sink, Want};
use crate::checkpoint::{Architecture, Checkpoint, TOKEN_TABLE};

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
    scratch_arena: Arena,
    kv_shape: KvShape,
    kv_pool: Span<Square<B::Kv>>,
    kv_arena: Arena,
}

impl<B: Slab> CpuBackend<B> {
    pub fn footprint(model: &Architecture, capacity: Capacity) -> Footprint {
        let (mut weights, mut scratch) = (ArenaPlan::default(), ArenaPlan::default());
        Weights::<B>::reserve(&mut weights, model);
        Scratch::<B>::reserve(&mut scratch, model, capacity);
        let loading_bytes = GROUP * model.mlp_width.max(3 * model.width) * size_of::<f32>();
        Footprint {
            weight_bytes: weights.bytes(),
            scratch_bytes: scratch.bytes() + capacity.threads * size_of::<Workspace>() + loading_bytes,
            kv_block_bytes: model.layers * KvShape::new(model, 1).layer_squares() * size_of::<Square<B::Kv>>(),
        }
    }

    pub fn load(
        cpu: Cpu,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        kv_blocks: usize,
        sample: &[u32],
    ) -> Result<Self, BackendError> {
        let model = checkpoint.architecture;
        let kv_shape = KvShape::new(&model, kv_blocks);
        let (mut weights, mut scratch, mut kv) = <(ArenaPlan, ArenaPlan, ArenaPlan)>::default();
        let mut this = Self {
            cpu,
            model,
            weights: Weights::reserve(&mut weights, &model),
            weight_arena: weights.allocate()?,
            scratch: Scratch::reserve(&mut scratch, &model, capacity),
            scratch_arena: scratch.allocate()?,
            kv_shape,
            kv_pool: kv.reserve(model.layers * kv_shape.layer_squares()),
            kv_arena: kv.allocate()?,
        };
        this.weights.load_layers(this.cpu.isa, &mut this.weight_arena, checkpoint)?;
        let hidden = if B::LOSSY { Some(this.measure_hidden(checkpoint, sample)?) } else { None };
        this.weights.load_tables(this.cpu.isa, &mut this.weight_arena, checkpoint, hidden.as_ref())?;
        this.choose_prefetching()?;
        Ok(this)
    }

    /// One row reads as fast as memory gives. Hints speed that by half on some CPUs and get in the way on others.
    fn choose_prefetching(&mut self) -> Result<(), BackendError> {
        let mut batch = Batch::new(1, 1, self.model.context);
        batch.push(0, &[0], [(0, Want::Logits)]);
        let (began, mut fastest) = (Instant::now(), [Duration::MAX; 2]);
        for _ in (0..TRIAL_ROUNDS).take_while(|&round| round == 0 || began.elapsed() < TRIAL_TIME) {
            for (prefetch, fastest) in [false, true].into_iter().zip(&mut fastest) {
                self.cpu.prefetch_for_one_row = prefetch;
                let step = Instant::now();
                self.step(&batch, &mut |_, _, _| {})?;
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
        let batch = sample_batch(sample, context);
        let residual = self.scratch_arena.get_mut(self.scratch.residual);
        for (row, x) in batch.rows().iter().zip(residual.chunks_mut(padded(width))) {
            checkpoint.read(TOKEN_TABLE, row.token as usize * width, &mut x[..width])?;
        }
        self.run_layers(&batch);
        let mut moments = Moments::new(width);
        self.deliver_hidden(
            &batch,
            &mut Delivery::InOrder(&mut |_, position, output| moments.add_hidden(position, output)),
        );
        Ok(moments)
    }

    fn embed_tokens(&mut self, batch: &Batch) {
        let Self { cpu, weights, weight_arena: arena, .. } = self;
        let (rows, stride) = (batch.rows(), padded(self.model.width));
        let residual = &mut self.scratch_arena.get_mut(self.scratch.residual)[..rows.len() * stride];
        for_each_row(cpu, residual, stride, |row, x| weights.tokens.embed(arena, rows[row].token, x));
    }

    /// Takes the residual stream from token embeddings to just before the final norm. By then it holds only the rows
    /// that want an output.
    fn run_layers(&mut self, batch: &Batch) {
        let Self { cpu, model, weights, weight_arena: arena, scratch, .. } = self;
        let (mut rows, width) = (batch.rows().len(), model.width);
        let mut carver = self.scratch_arena.carve();
        let (residual, mut inputs) = (carver.take(scratch.residual), scratch.inputs.take(&mut carver));
        let (wide, attended, scores) =
            (carver.take(scratch.wide), carver.take(scratch.attended), carver.take(scratch.scores));
        let kv_layers = self.kv_arena.get_mut(self.kv_pool).chunks_mut(self.kv_shape.layer_squares());

        for_each_row(cpu, &mut residual[..rows * padded(width)], padded(width), |row, x| {
            let position = &arena.get(weights.positions)[batch.rows()[row].position * width..][..width];
            x.iter_mut().zip(position).for_each(|(x, position)| *x += position);
        });
        for (index, (layer, kv)) in weights.layers.iter().zip(kv_layers).enumerate() {
            let last = index + 1 == model.layers;
            let normalised = normalise(cpu, arena, &layer.attention_norm, residual, rows, width, &mut inputs);
            multiply(cpu, normalised, arena, &layer.qkv, Epilogue::Store, wide);
            let scale = model.attention_scale(index);
            Attention { batch, shape: self.kv_shape, scale, qkv: wide, only_wanted: last }
                .run(cpu, kv, scores, attended);
            if last {
                // The other rows have left their keys and values, and nothing else of them is read.
                rows = keep_wanted(batch, padded(width), [&mut *residual, &mut *attended]);
            }
            let attended = inputs.copy(cpu, rows, width, attended);
            multiply(cpu, attended, arena, &layer.attention_out, Epilogue::Add, residual);

            let normalised = normalise(cpu, arena, &layer.mlp_norm, residual, rows, width, &mut inputs);
            let activated = if B::SCALES_ROWS {
                multiply(cpu, normalised, arena, &layer.mlp_in, Epilogue::Activate(model.activation), wide);
                inputs.copy(cpu, rows, model.mlp_width, wide)
            } else {
                multiply_and_encode(cpu, normalised, arena, &layer.mlp_in, model.activation, wide)
            };
            multiply(cpu, activated, arena, &layer.mlp_out, Epilogue::Add, residual);
        }
    }

    fn run(&mut self, batch: &Batch, delivery: &mut Delivery) {
        self.embed_tokens(batch);
        self.run_layers(batch);
        self.deliver_hidden(batch, delivery);
        self.deliver_logits(batch, delivery);
    }

    fn deliver_hidden(&mut self, batch: &Batch, delivery: &mut Delivery) {
        let Self { cpu, weights, weight_arena: arena, scratch, .. } = self;
        let rows = || wanted(batch).enumerate().filter(|(_, row)| row.want == Want::Hidden);
        let Some((last, _)) = rows().last() else { return };
        let (isa, width, stride) = (cpu.isa, self.model.width, padded(self.model.width));
        let mut carver = self.scratch_arena.carve();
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

    fn deliver_logits(&mut self, batch: &Batch, delivery: &mut Delivery) {
        let Self { cpu, weights, weight_arena: arena, scratch, .. } = self;
        let (isa, Architecture { width, vocab, .. }) = (cpu.isa, self.model);
        let mut carver = self.scratch_arena.carve();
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
        self.run(batch, &mut Delivery::InOrder(sink));
        Ok(())
    }

    fn step_in_parallel(&mut self, batch: &Batch, sink: &ParallelSink) -> Result<(), BackendError> {
        self.run(batch, &mut Delivery::Parallel(sink));
        Ok(())
    }

    fn thread_pool(&self) -> Option<ThreadPool> {
        Some(self.cpu.pool.clone())
    }
}
