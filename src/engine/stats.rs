//! What the worker tells onlookers. It is all atomics, so neither side ever waits for the other.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Upper bounds in seconds: from the gap between a small model's tokens to the wait in a long queue.
const BOUNDS: [f64; 17] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, f64::INFINITY];

#[derive(Debug, Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    pub(super) fn subtract(&self, amount: usize) {
        self.0.fetch_sub(amount as u64, Relaxed);
    }

    pub(super) fn set(&self, value: usize) {
        self.0.store(value as u64, Relaxed);
    }
}

#[derive(Debug, Default)]
pub struct Timings {
    buckets: [Count; BOUNDS.len()],
    microseconds: Count,
}

impl Timings {
    pub fn observe(&self, time: Duration) {
        self.buckets[BOUNDS.partition_point(|&bound| bound < time.as_secs_f64())].add(1);
        self.microseconds.add(time.as_micros() as usize);
    }

    /// Each bucket's upper bound, and how many fell between that and the one before.
    pub fn buckets(&self) -> [(f64, u64); BOUNDS.len()] {
        std::array::from_fn(|index| (BOUNDS[index], self.buckets[index].get()))
    }

    pub fn total_seconds(&self) -> f64 {
        self.microseconds.get() as f64 / 1e6
    }
}

/// Everything counts sequences: a request has one for each prompt and choice.
#[derive(Debug, Default)]
pub struct Stats {
    pub waiting: Count,
    pub running: Count,
    /// Blocks that only cache a prefix are not held.
    pub held_blocks: Count,
    pub prompt_tokens: Count,
    pub cached_tokens: Count,
    pub generated_tokens: Count,
    pub queue_time: Timings,
    pub first_token_time: Timings,
    pub token_gap: Timings,
    /// Rises each time the worker comes round, whether or not it finds anything to run.
    pub(super) rounds: Count,
}
