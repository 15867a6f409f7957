//! A handle to the one thread pool, which all models take turns to use.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::pool::Pool;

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
        self.lock().1
    }

    /// Calls `job(task, thread)` once for each task. No two calls with the same `thread` overlap.
    pub(super) fn run(&mut self, tasks: usize, job: impl Fn(usize, usize) + Sync) {
        let ((pool, parallel_time), began) = (&mut *self.lock(), (tasks > 1).then(Instant::now));
        pool.run(tasks, job);
        *parallel_time += began.map_or(Duration::ZERO, |began| began.elapsed());
    }

    fn lock(&self) -> MutexGuard<'_, (Pool, Duration)> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
