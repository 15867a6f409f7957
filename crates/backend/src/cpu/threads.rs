//! What kernels run on: the one thread pool, which all models take turns to use, and each thread's scratch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use parking_lot::Mutex;

use super::pool::Pool;
use super::simd::Isa;
use super::slab::{Group, WideningSpace};

/// The most rows in one task of a matrix product.
pub const BAND_ROWS: usize = 162;

#[derive(Clone)]
pub struct ThreadPool {
    /// Only the worker and a model that is loading take this lock. The duration is that of all the jobs that had more
    /// than one task.
    shared: Arc<Mutex<(Pool, Duration)>>,
    threads: usize,
}

impl ThreadPool {
    pub fn new(threads: usize) -> std::io::Result<Self> {
        Ok(Self { shared: Arc::new(Mutex::new((Pool::new(threads)?, Duration::ZERO))), threads })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How long the pool has spent on work that several threads could share.
    pub fn parallel_time(&self) -> Duration {
        self.shared.lock().1
    }

    /// Calls `job(task, thread)` once for each task. No two calls with the same `thread` overlap.
    pub(super) fn run(&mut self, tasks: usize, job: impl Fn(usize, usize) + Sync) {
        let ((pool, parallel_time), began) = (&mut *self.shared.lock(), (tasks > 1).then(Instant::now));
        pool.run(tasks, job);
        *parallel_time += began.map_or(Duration::ZERO, |began| began.elapsed());
    }
}

/// One thread's scratch for matrix products.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
pub struct Workspace {
    /// `[row][output]`
    pub sums: [Group<f32>; BAND_ROWS],
    pub widened: WideningSpace,
}

pub struct Cpu {
    pub isa: Isa,
    pub pool: ThreadPool,
    /// One for each thread.
    pub workspaces: Box<[Workspace]>,
    /// Whether a product with one row prefetches its weights. It changes only the speed.
    pub prefetch_for_one_row: bool,
}

impl Cpu {
    pub fn new(isa: Isa, pool: ThreadPool) -> Self {
        let workspaces = vec![Workspace::zeroed(); pool.threads()].into();
        Self { isa, pool, workspaces, prefetch_for_one_row: true }
    }
}
