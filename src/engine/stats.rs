//! The worker's counters, for metrics. They are atomics, so a scrape never blocks the worker.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Upper bounds in seconds: from the gap between a small model's tokens to the wait in a long queue.
const BOUNDS: [f64; 17] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, f64::INFINITY];

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    pub fn subtract(&self, amount: usize) {
        self.0.fetch_sub(amount as u64, Relaxed);
    }

    pub(super) fn raise_to(&self, value: u64) {
        self.0.fetch_max(value, Relaxed);
    }

    pub(super) fn set(&self, value: usize) {
        self.0.store(value as u64, Relaxed);
    }
}

#[derive(Debug, Default)]
pub struct TimeHistogram {
    buckets: [Counter; BOUNDS.len()],
    microseconds: Counter,
}

impl TimeHistogram {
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

/// These count sequences, of which a request has one for each prompt and choice.
#[derive(Debug, Default)]
pub struct Stats {
    pub waiting: Counter,
    pub running: Counter,
    /// The KV blocks of running sequences. Blocks that only cache a prefix do not count.
    pub held_blocks: Counter,
    pub kv_blocks: Counter,
    /// The most blocks that any one sequence has needed.
    pub most_blocks: Counter,
    pub prompt_tokens: Counter,
    pub cached_tokens: Counter,
    pub generated_tokens: Counter,
    pub draft_tokens: Counter,
    pub accepted_draft_tokens: Counter,
    pub queue_time: TimeHistogram,
    pub first_token_time: TimeHistogram,
    pub token_gap: TimeHistogram,
    /// Rises each time the worker comes round, whether or not it finds anything to run.
    pub(super) rounds: Counter,
}

/// One served name's part of the counters.
#[derive(Debug, Default)]
pub struct VariantStats {
    pub requests: Counter,
    /// The requests that hold a slot in the queue, where `waiting` counts sequences.
    pub queued_requests: Counter,
    pub waiting: Counter,
    pub running: Counter,
    pub prompt_tokens: Counter,
    pub cached_tokens: Counter,
    pub generated_tokens: Counter,
}

/// When a sequence joined the queue or last drew a token, and how many tokens it had drawn by then.
pub(super) struct TokenClock {
    since: Instant,
    counted: usize,
}

impl TokenClock {
    pub fn start() -> Self {
        Self { since: Instant::now(), counted: 0 }
    }
}

impl Stats {
    pub(super) fn count_start(
        &self,
        own: &VariantStats,
        clock: &TokenClock,
        prompt_tokens: usize,
        cached_tokens: usize,
    ) {
        own.prompt_tokens.add(prompt_tokens);
        own.cached_tokens.add(cached_tokens);
        self.prompt_tokens.add(prompt_tokens);
        self.cached_tokens.add(cached_tokens);
        self.queue_time.observe(clock.since.elapsed());
    }

    pub(super) fn count_tokens(&self, own: &VariantStats, clock: &mut TokenClock, generated: usize, now: Instant) {
        if generated > clock.counted {
            own.generated_tokens.add(generated - clock.counted);
            self.generated_tokens.add(generated - clock.counted);
            if clock.counted == 0 { &self.first_token_time } else { &self.token_gap }.observe(now - clock.since);
            *clock = TokenClock { since: now, counted: generated };
        }
    }
}
