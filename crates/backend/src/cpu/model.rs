//! A model on the CPU: its size, its loading, and its turns in the memory that models share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use checkpoint::{Architecture, Checkpoint, TOKEN_TABLE};
use parking_lot::FairMutex;

use super::arena::{Arena, ArenaPlan, Carver};
use super::attention::KvShape;
use super::forward::{Buffers, Delivery, Pass};
use super::kv_pool::KvPool;
use super::slab::{GROUP, Slab};
use super::threads::{Cpu, ThreadPool, Workspace};
use super::weights::Weights;
use crate::conditioning::{Moments, TRIAL_BLOCKS, sample_batch};
use crate::{Backend, BackendError, Batch, Capacity, Footprint, KvLayout, ParallelSink, Precision, Sink, Want};

/// Trials of prefetching end after this many rounds, or with the first round that passes this time.
const TRIAL_ROUNDS: usize = 4;
const TRIAL_TIME: Duration = Duration::from_millis(150);

/// No step relies on what another has left in the scratch.
#[derive(Default)]
pub struct Memory {
    pub scratch: Arena,
    pub kv: KvPool,
}

/// A step holds the lock throughout. It is fair, so that a busy worker cannot starve a model that is loading.
pub type SharedArenas = Arc<FairMutex<Memory>>;

pub struct CpuBackend<B: Slab> {
    cpu: Cpu,
    model: Architecture,
    capacity: Capacity,
    weights: Weights<B>,
    weight_arena: Arena,
    memory: SharedArenas,
}

impl<B: Slab> CpuBackend<B> {
    pub fn footprint(model: &Architecture, capacity: Capacity) -> Footprint {
        let (mut weights, mut scratch) = (ArenaPlan::default(), Carver::default());
        Weights::<B>::reserve(&mut weights, model);
        Buffers::<B>::carve(&mut scratch, model, capacity);
        let layer = KvShape::new(model).of_layer::<B::Kv>();
        let slice_bytes = GROUP * model.mlp_width.max(3 * model.width) * size_of::<f32>();
        Footprint {
            weight_bytes: weights.bytes(),
            scratch_bytes: capacity.threads * size_of::<Workspace>()
                + slice_bytes.max(TRIAL_BLOCKS * layer.block_bytes()),
            shared_bytes: scratch.bytes,
            kv: KvLayout { planes: model.layers * layer.planes, ..layer },
        }
    }

    pub fn load(
        cpu: Cpu,
        memory: SharedArenas,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        sample: &[u32],
    ) -> Result<Box<dyn Backend>, BackendError> {
        let (model, mut weights) = (checkpoint.architecture, ArenaPlan::default());
        let mut this = Self {
            cpu,
            model,
            capacity,
            weights: Weights::reserve(&mut weights, &model),
            weight_arena: weights.allocate()?,
            memory,
        };
        this.weights.load_layers(this.cpu.isa, &mut this.weight_arena, checkpoint)?;
        let hidden = if B::PRECISION == Precision::F32 { None } else { Some(this.measure_hidden(checkpoint, sample)?) };
        if !model.tied_head {
            this.weights.tokens.load(this.cpu.isa, &mut this.weight_arena, checkpoint, TOKEN_TABLE, None)?;
        }
        this.weights.head.load(this.cpu.isa, &mut this.weight_arena, checkpoint, model.head_name(), hidden.as_ref())?;
        this.choose_prefetching()?;
        Ok(Box::new(this))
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
                self.pass(&batch, scratch).run(&mut pool, &mut Delivery::InOrder(&mut |_, _, _| {}));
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
        let (batch, mut moments) = (sample_batch(sample, self.model.context), Moments::new(self.model.width));
        let (memory, mut pool) = (Arc::clone(&self.memory), self.trial_pool()?);
        let scratch = &mut memory.lock().scratch;
        let mut pass = self.pass(&batch, scratch);
        pass.embed_from(checkpoint)?;
        pass.run_embedded(
            &mut pool,
            &mut Delivery::InOrder(&mut |_, position, output| moments.add_hidden(position, output)),
        );
        Ok(moments)
    }

    fn pass<'a>(&'a mut self, batch: &'a Batch, scratch: &'a mut Arena) -> Pass<'a, B> {
        let Self { cpu, model, capacity, weights, weight_arena: arena, .. } = self;
        Pass { cpu, model, weights, arena, batch, buffers: Buffers::carve(&mut scratch.carve(), model, *capacity) }
    }

    fn take_turn(&mut self, batch: &Batch, delivery: &mut Delivery) -> Result<(), BackendError> {
        let memory = Arc::clone(&self.memory);
        let Memory { scratch, kv } = &mut *memory.lock();
        self.pass(batch, scratch).run(kv, delivery);
        Ok(())
    }
}

impl<B: Slab> Backend for CpuBackend<B> {
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> Result<(), BackendError> {
        self.take_turn(batch, &mut Delivery::InOrder(sink))
    }

    fn step_in_parallel(&mut self, batch: &Batch, sink: &ParallelSink) -> Result<(), BackendError> {
        self.take_turn(batch, &mut Delivery::Parallel(sink))
    }

    fn thread_pool(&self) -> Option<ThreadPool> {
        Some(self.cpu.pool.clone())
    }
}
