//! Decides which sequences run, and with how many rows. It holds no tensors and never allocates.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::Thread;
use std::time::Instant;

use super::blocks::BlockPool;
use super::draft::MAX_DRAFT_TOKENS;
use super::mailbox::{Mailbox, Reader};
use super::sequence::Sequence;
use super::{EngineConfig, QueueSlot, Request, Stats};
use crate::backend::Batch;

/// Prompt rows in one step. Beside running streams it is half this, which halves the gap between their tokens.
pub const PREFILL_ROWS: usize = 144;
/// Up to this many rows, a step's time goes on reading the weights, so guessed rows are nearly free.
const CHEAP_ROWS: usize = 1 + MAX_DRAFT_TOKENS;
/// How many sequences may start ahead of the oldest waiting one while it does not fit.
pub const MAX_OVERTAKES: usize = 8;
/// A request that has a sequence running leaves this fraction of the pool to others, and one place in the batch.
const SPARED_SHARE: usize = 8;

/// A request's sequences that are waiting to run.
pub struct Job {
    mailbox: Arc<Mailbox>,
    /// It has room for all of the request's sequences, so one can come back without allocating.
    sequences: VecDeque<Sequence>,
    overtaken: usize,
    stats: Arc<Stats>,
    slot: QueueSlot,
}

impl Job {
    pub fn new(
        request: Request,
        config: &EngineConfig,
        stats: &Arc<Stats>,
        slot: QueueSlot,
        worker: Thread,
        keep_alive: Box<dyn Send + Sync>,
    ) -> (Self, Reader) {
        let mailbox = Arc::new(Mailbox::new(&request, config, worker, keep_alive));
        let sequence =
            |(index, task)| Sequence::new(Arc::clone(&mailbox), index, task, config.context, config.prefix_cache);
        stats.waiting.add(request.tasks.len());
        let sequences = request.tasks.into_iter().enumerate().map(sequence).collect();
        let job = Self { mailbox: Arc::clone(&mailbox), sequences, overtaken: 0, stats: Arc::clone(stats), slot };
        (job, Reader(mailbox))
    }

    /// Drops sequences from the front that need no running. Says whether any is left, or may come back at a slide.
    fn is_needed(&mut self, running: &[Sequence]) -> bool {
        while self.sequences.front().is_some_and(Sequence::is_over) {
            self.pop();
        }
        !self.sequences.is_empty() || self.mailbox.work.slide && self.is_running(running)
    }

    fn is_running(&self, running: &[Sequence]) -> bool {
        running.iter().any(|sequence| sequence.belongs_to(&self.mailbox))
    }

    fn pop(&mut self) -> Option<Sequence> {
        let sequence = self.sequences.pop_front()?;
        self.stats.waiting.subtract(1);
        self.slot.set_held(!self.sequences.is_empty());
        Some(sequence)
    }

    fn take_back(&mut self, sequence: Sequence) {
        self.sequences.push_front(sequence);
        self.stats.waiting.add(1);
        self.slot.set_held(true);
    }

    /// Whether it has a sequence that would not take the room that is kept for short requests. One may always run.
    fn wants_to_start(&self, running: &[Sequence], blocks: &BlockPool, config: &EngineConfig) -> bool {
        self.sequences.front().is_some_and(|next| {
            !self.is_running(running)
                || running.len() + 1 < config.max_batch
                    && next.blocks_to_take(blocks) + config.kv_blocks / SPARED_SHARE <= blocks.free()
        })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.stats.waiting.subtract(self.sequences.len());
    }
}

pub struct Scheduler {
    config: EngineConfig,
    pub blocks: BlockPool,
    pub stats: Arc<Stats>,
    waiting: VecDeque<Job>,
    /// Oldest first.
    running: Vec<Sequence>,
    /// For each segment of the planned batch, its place in `running`.
    planned: Vec<usize>,
}

impl Scheduler {
    pub fn new(config: EngineConfig) -> Self {
        Self {
            config,
            blocks: BlockPool::new(config.kv_blocks),
            stats: Arc::default(),
            waiting: VecDeque::with_capacity(config.max_queue + config.max_batch),
            running: Vec::with_capacity(config.max_batch),
            planned: Vec::with_capacity(config.max_batch),
        }
    }

    pub fn enqueue(&mut self, job: Job) {
        self.waiting.push_back(job);
    }

    /// Fills `batch` with the next step. It stays empty if nothing can run until a requester acts.
    pub fn plan(&mut self, batch: &mut Batch) {
        for mut sequence in self.running.extract_if(.., |sequence| sequence.is_over()) {
            sequence.release(&mut self.blocks);
        }
        self.waiting.retain_mut(|job| job.is_needed(&self.running));
        self.yield_at_slides();
        while self.running.len() < self.config.max_batch && self.start_one() {}
        self.stats.running.set(self.running.len());
        self.stats.held_blocks.set(self.config.kv_blocks - self.blocks.free());
        self.stats.rounds.add(1);
        self.share_rows();
        batch.clear();
        self.planned.clear();
        for (index, sequence) in self.running.iter().enumerate().filter(|(_, sequence)| sequence.rows > 0) {
            sequence.push_rows(batch);
            self.planned.push(index);
        }
    }

    pub fn sequence(&mut self, segment: usize) -> &mut Sequence {
        &mut self.running[self.planned[segment]]
    }

    pub fn advance(&mut self) {
        let now = Instant::now();
        for &index in &self.planned {
            self.running[index].count_tokens(&self.stats, now);
            self.running[index].advance(&mut self.blocks);
        }
    }

    /// A sequence that has just slid computes its whole window again, so it loses nothing by giving up its blocks.
    /// If another request is waiting, it goes to the back of the queue.
    fn yield_at_slides(&mut self) {
        for index in (0..self.running.len()).rev() {
            let sequence = &self.running[index];
            let is_own = |job: &Job| sequence.belongs_to(&job.mailbox);
            if sequence.has_just_slid()
                && self.waiting.iter().any(|job| !is_own(job) && !job.sequences.is_empty())
                && let Some(mut job) = self.waiting.iter().position(is_own).and_then(|own| self.waiting.remove(own))
            {
                let mut sequence = self.running.remove(index);
                sequence.release(&mut self.blocks);
                job.take_back(sequence);
                self.waiting.push_back(job);
            }
        }
    }

    /// Requests take turns: one that starts a sequence goes to the back of the queue.
    fn start_one(&mut self) -> bool {
        let Self { config, blocks, waiting, running, stats, .. } = self;
        // A job that is leaving room is not waiting for any, so it is not overtaken.
        let Some(oldest) = waiting.iter().position(|job| job.wants_to_start(running, blocks, config)) else {
            return false;
        };
        let end = if waiting[oldest].overtaken < MAX_OVERTAKES { waiting.len() } else { oldest + 1 };
        let started = (oldest..end).find(|&index| {
            let job = &mut waiting[index];
            (index == oldest || job.wants_to_start(running, blocks, config))
                && !job.sequences[0].should_wait_for(running, blocks)
                && job.sequences[0].try_start(blocks, stats)
        });
        let Some(mut job) = started.and_then(|index| waiting.remove(index)) else { return false };
        if started != Some(oldest) {
            waiting[oldest].overtaken += 1;
        }
        running.extend(job.pop());
        job.overtaken = 0;
        if job.is_needed(running) {
            self.waiting.push_back(job);
        }
        true
    }

    fn share_rows(&mut self) {
        // Running streams go first.
        let mut streams = 0;
        for sequence in self.running.iter_mut().filter(|sequence| sequence.ready_rows() == 1) {
            sequence.rows = 1;
            streams += 1;
        }
        // Half the prompt rows go to the oldest prompt, so none starves; the rest to the shortest, so none of those
        // waits behind a long one.
        let budget = if streams > 0 { PREFILL_ROWS / 2 } else { PREFILL_ROWS };
        let unplanned = |sequence: &Sequence| sequence.ready_rows() - sequence.rows;
        let mut left = budget;
        if let Some(oldest) = self.running.iter_mut().find(|sequence| unplanned(sequence) > 0) {
            let rows = unplanned(oldest).min(budget / 2);
            oldest.rows += rows;
            left -= rows;
        }
        while left > 0 {
            let hungry = self.running.iter_mut().filter(|sequence| unplanned(sequence) > 0);
            let Some(shortest) = hungry.min_by_key(|sequence| unplanned(sequence)) else { break };
            let rows = unplanned(shortest).min(left);
            shortest.rows += rows;
            left -= rows;
        }
        if self.config.draft {
            let mut spare = CHEAP_ROWS.saturating_sub(streams + budget - left);
            self.running
                .iter_mut()
                .filter(|sequence| sequence.rows > 0)
                .for_each(|sequence| spare -= sequence.draft(spare));
        }
    }
}
