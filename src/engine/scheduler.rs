//! Decides which sequences run, and with how many rows. It holds no tensors and never allocates.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::Thread;

use super::blocks::BlockPool;
use super::draft::MAX_DRAFT_TOKENS;
use super::mailbox::{Mailbox, Reader};
use super::sequence::Sequence;
use super::{EngineConfig, QueuePlace, Request};
use crate::backend::Batch;

/// Prompt rows in one step. Beside running streams it is half this, which halves the gap between their tokens.
pub const PREFILL_ROWS: usize = 144;
/// Up to this many rows, a step's time goes on reading the weights, so guessed rows are nearly free.
const CHEAP_ROWS: usize = 1 + MAX_DRAFT_TOKENS;
/// How many sequences may start ahead of the oldest waiting one while it does not fit.
pub const MAX_OVERTAKES: usize = 8;

/// A request's sequences that have not started.
pub struct Job {
    sequences: VecDeque<Sequence>,
    overtaken: usize,
    _place: QueuePlace,
}

impl Job {
    pub fn new(
        request: Request,
        config: &EngineConfig,
        place: QueuePlace,
        worker: Thread,
        keep_alive: Box<dyn Send + Sync>,
    ) -> (Self, Reader) {
        let mailbox = Arc::new(Mailbox::new(&request, config, worker, keep_alive));
        let sequence =
            |(index, task)| Sequence::new(Arc::clone(&mailbox), index, task, config.context, config.prefix_cache);
        let sequences = request.tasks.into_iter().enumerate().map(sequence).collect();
        (Self { sequences, overtaken: 0, _place: place }, Reader(mailbox))
    }

    /// Drops sequences from the front that need no running, and says whether any is left.
    fn has_work(&mut self) -> bool {
        while self.sequences.pop_front_if(|sequence| sequence.is_over()).is_some() {}
        !self.sequences.is_empty()
    }
}

pub struct Scheduler {
    config: EngineConfig,
    pub blocks: BlockPool,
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
            waiting: VecDeque::with_capacity(config.max_queue),
            running: Vec::with_capacity(config.max_batch),
            planned: Vec::with_capacity(config.max_batch),
        }
    }

    pub fn enqueue(&mut self, job: Job) {
        self.waiting.push_back(job);
    }

    /// Fills `batch` with the next step. It stays empty if nothing can run until a requester acts.
    pub fn plan(&mut self, batch: &mut Batch) {
        for sequence in self.running.extract_if(.., |sequence| sequence.is_over()) {
            sequence.release(&mut self.blocks);
        }
        self.waiting.retain_mut(Job::has_work);
        while self.running.len() < self.config.max_batch && self.start_one() {}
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
        self.planned.iter().for_each(|&index| self.running[index].advance(&mut self.blocks));
    }

    /// Requests take turns: one that starts a sequence goes to the back of the queue.
    fn start_one(&mut self) -> bool {
        let may_overtake = self.waiting.front().is_some_and(|oldest| oldest.overtaken < MAX_OVERTAKES);
        let started = self.waiting.iter_mut().take(if may_overtake { usize::MAX } else { 1 }).position(|job| {
            let next = &mut job.sequences[0];
            !next.should_wait_for(&self.running, &self.blocks) && next.try_start(&mut self.blocks)
        });
        let Some(mut job) = started.and_then(|index| self.waiting.remove(index)) else { return false };
        if started != Some(0) {
            self.waiting[0].overtaken += 1;
        }
        self.running.extend(job.sequences.pop_front());
        job.overtaken = 0;
        if job.has_work() {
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
