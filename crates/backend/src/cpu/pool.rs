//! A fork-join pool that never allocates after it starts.
//!
//! Each thread gets a contiguous share of the tasks, so it streams through contiguous weights, and then steals from
//! the far end of the others' shares. A job waits for its tasks, not for threads, so a sleeping one delays nothing.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
#[cfg(not(loom))]
use std::{
    hint::spin_loop,
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize},
    thread::{self, JoinHandle},
    time::Instant,
};

// `tests/loom` compiles this file against models of the same types.
#[cfg(loom)]
use crate::modelled::{AtomicBool, AtomicU64, AtomicUsize, Instant, JoinHandle, spin_loop, thread};

/// Long enough to bridge the sampling between two steps; after it an idle thread sleeps.
const SPIN_TIME: Duration = Duration::from_micros(500);
/// Spins between offers of the core to another thread, which may be the one being waited for.
const SPINS_PER_YIELD: u32 = if cfg!(loom) { 1 } else { 256 };

/// Takes a task's index and the index of the thread that runs it.
type Job<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// The unclaimed tasks `start..end`, as `start << 32 | end`, on a cache line of their own.
#[repr(align(128))]
#[derive(Default)]
struct Share(AtomicU64);

impl Share {
    fn is_empty(&self) -> bool {
        let packed = self.0.load(Relaxed);
        packed >> 32 == packed & 0xffff_ffff
    }

    fn claim(&self, from_start: bool) -> Option<usize> {
        let shrink = |packed: u64| {
            (packed >> 32 != packed & 0xffff_ffff).then(|| if from_start { packed + (1 << 32) } else { packed - 1 })
        };
        let before = self.0.fetch_update(Acquire, Relaxed, shrink).ok()?;
        Some(if from_start { before >> 32 } else { (before & 0xffff_ffff) - 1 } as usize)
    }
}

struct Shared {
    /// Written only while no task is outstanding; read only by a thread that holds an outstanding task.
    job: UnsafeCell<&'static Job<'static>>,
    shares: Box<[Share]>,
    outstanding: AtomicUsize,
    panicked: AtomicBool,
    closed: AtomicBool,
}

// SAFETY: the rule on `job` keeps its writes apart from its reads; everything else is atomic.
unsafe impl Sync for Shared {}

impl Shared {
    fn work(&self, thread: usize) {
        let mut finished = 0;
        for owner in (thread..self.shares.len()).chain(0..thread) {
            while let Some(task) = self.shares[owner].claim(owner == thread) {
                // SAFETY: the claimed task keeps `Pool::run` from returning, so the job is set and alive.
                let job = unsafe { *self.job.get() };
                if catch_unwind(AssertUnwindSafe(|| job(task, thread))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                finished += 1;
            }
        }
        if finished > 0 {
            self.outstanding.fetch_sub(finished, Release);
        }
    }

    fn help(&self, thread: usize) {
        while !self.closed.load(Acquire) {
            let idle_since = Instant::now();
            if spin_until(|| !self.shares[thread].is_empty(), || idle_since.elapsed() > SPIN_TIME) {
                self.work(thread);
            } else {
                thread::park();
            }
        }
    }
}

fn spin_until(ready: impl Fn() -> bool, give_up: impl Fn() -> bool) -> bool {
    while !give_up() {
        for _ in 0..SPINS_PER_YIELD {
            if ready() {
                return true;
            }
            spin_loop();
        }
        thread::yield_now();
    }
    false
}

pub struct Pool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// The thread that calls `run` is one of the `threads`.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            job: UnsafeCell::new(&|_, _| {}),
            shares: (0..threads).map(|_| Share::default()).collect(),
            outstanding: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        });
        let mut pool = Self { shared, helpers: Vec::new() };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            pool.helpers
                .push(thread::Builder::new().name(format!("kernel-{index}")).spawn(move || shared.help(index))?);
        }
        Ok(pool)
    }

    /// Calls `job(task, thread)` once for each task. No two calls with the same `thread` overlap.
    pub fn run(&mut self, tasks: usize, job: impl Fn(usize, usize) + Sync) {
        if tasks <= 1 || self.helpers.is_empty() {
            return (0..tasks).for_each(|task| job(task, 0));
        }
        let shared = &*self.shared;
        // SAFETY: `&mut self` means no task is outstanding, and this function does not return or unwind until none
        // is again, so no thread uses the reference after `job` is gone.
        unsafe { *shared.job.get() = std::mem::transmute::<&Job, &'static Job<'static>>(&job) };
        shared.outstanding.store(tasks, Relaxed);
        let boundary = |thread: usize| (tasks * thread).div_ceil(shared.shares.len()) as u64;
        for (thread, share) in shared.shares.iter().enumerate() {
            share.0.store(boundary(thread) << 32 | boundary(thread + 1), Release);
        }
        for helper in &self.helpers {
            helper.thread().unpark();
        }
        shared.work(0);
        spin_until(|| shared.outstanding.load(Acquire) == 0, || false);
        assert!(!shared.panicked.swap(false, Relaxed), "a kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, Release);
        for helper in self.helpers.drain(..) {
            helper.thread().unpark();
            // Helpers catch their jobs' panics, so there is no error to pass on.
            let _ = helper.join();
        }
    }
}

/// A mutable slice that tasks divide among themselves.
pub struct Divided<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: `part`'s contract gives each element to one thread at a time.
unsafe impl<T: Send> Sync for Divided<'_, T> {}

impl<'a, T> Divided<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), length: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other part that overlaps `range` may be alive at the same time.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whether_helpers_spin_or_sleep() {
        for threads in [1, 2, 5] {
            let mut pool = Pool::new(threads).unwrap();
            for round in 0..2000 {
                let runs: Vec<_> = (0..round % 23).map(|_| AtomicUsize::new(0)).collect();
                pool.run(runs.len(), |task, thread| {
                    assert!(thread < threads);
                    runs[task].fetch_add(1, Relaxed);
                });
                assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
                if round % 500 == 0 {
                    thread::sleep(4 * SPIN_TIME);
                }
            }
        }
    }

    #[test]
    #[should_panic(expected = "a kernel panicked")]
    fn a_panic_in_a_task_reaches_the_caller() {
        Pool::new(3).unwrap().run(9, |task, _| assert_ne!(task, 8));
    }
}
