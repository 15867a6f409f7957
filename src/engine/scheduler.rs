//! Decides which sequences run, and with how many rows. It holds no tensors and never allocates.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backend::{Batch, RowOutput};

use super::blocks::BlockPool;
use super::config::PREFILL_ROWS;
use super::samplers::Samplers;
use super::sequence::Sequence;
use super::speculation::{DraftModel, MAX_NGRAM_TOKENS};
use super::waiting::WaitingRequest;
use super::{EngineConfig, Model, Stats};

/// Up to this many rows, a step's time goes on reading the weights, so draft rows are nearly free.
const CHEAP_ROWS: usize = 1 + MAX_NGRAM_TOKENS;
/// How many sequences may start ahead of the oldest waiting one while it does not fit.
pub const MAX_OVERTAKES: usize = 8;
/// A request or a variant with a running sequence leaves one batch slot and this fraction of the KV pool for others.
const SPARED_SHARE: usize = 8;

/// What the scheduler has to share out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Room {
    pub kv_blocks: usize,
    /// Only this many of the first blocks are handed out. It is below `kv_blocks` while the pool's end is replaced.
    pub usable_blocks: usize,
    pub has_several_variants: bool,
}

fn slots_taken(running: &[Sequence]) -> usize {
    running.iter().map(Sequence::slots).sum()
}

pub struct Scheduler {
    config: EngineConfig,
    room: Room,
    pub blocks: BlockPool,
    pub stats: Arc<Stats>,
    waiting: VecDeque<WaitingRequest>,
    /// Oldest first.
    running: Vec<Sequence>,
    /// For each segment of the planned batch, its sequence's index in `running` and its beam's in the sequence.
    planned: Vec<(usize, usize)>,
    /// When the latest step began, on a clock by which each model's steps follow one another without a gap. Running
    /// the model that is furthest behind gives each an equal share of the time (start-time fair queueing).
    virtual_time: u64,
}

impl Scheduler {
    pub fn new(config: EngineConfig) -> Self {
        Self {
            config,
            room: Room::default(),
            blocks: BlockPool::default(),
            stats: Arc::default(),
            waiting: VecDeque::with_capacity(config.max_queue + config.max_batch),
            running: Vec::with_capacity(config.max_batch),
            planned: Vec::with_capacity(config.max_batch),
            virtual_time: 0,
        }
    }

    pub fn set_room(&mut self, room: Room) {
        self.room = room;
        self.blocks.resize(room.usable_blocks);
        self.stats.kv_blocks.set(room.kv_blocks);
    }

    pub fn enqueue(&mut self, request: WaitingRequest) {
        self.waiting.push_back(request);
    }

    /// Removes the sequences that are over, and starts those that fit.
    pub fn admit(&mut self) {
        for mut sequence in self.running.extract_if(.., |sequence| sequence.is_over()) {
            sequence.release(&mut self.blocks);
        }
        self.waiting.retain_mut(|request| request.is_needed(&self.running, self.room.kv_blocks));
        self.yield_at_slides();
        while slots_taken(&self.running) < self.config.max_batch && self.start_one() {}
        self.stats.running.set(slots_taken(&self.running));
        self.stats.held_blocks.set(self.blocks.held());
        self.stats.rounds.add(1);
    }

    /// The model whose turn it is, or `None` if nothing can run until a requester acts.
    pub fn next_model(&self) -> Option<Arc<Model>> {
        let ready = self.running.iter().filter(|sequence| sequence.ready_rows() > 0);
        ready.map(|sequence| &sequence.variant.model).min_by_key(|model| model.finished_at.get()).cloned()
    }

    /// A model gains nothing by the time that it has been idle.
    pub fn charge(&mut self, model: &Model, time: Duration) {
        self.virtual_time = self.virtual_time.max(model.finished_at.get());
        model.finished_at.raise_to(self.virtual_time + 1 + time.as_micros() as u64);
    }

    /// Fills the empty `batch` with the model's next step.
    pub fn plan(
        &mut self,
        model: &Model,
        batch: &mut Batch,
        draft_model: Option<&mut DraftModel>,
        samplers: &mut Samplers,
    ) {
        self.share_rows(model);
        if self.config.speculation {
            self.add_drafts(draft_model, samplers);
        }
        self.planned.clear();
        for (index, sequence) in self.running.iter().enumerate().filter(|(_, sequence)| sequence.rows > 0) {
            let first_segment = batch.segments().len();
            sequence.push_rows(batch, samplers, |beam| self.planned.push((index, beam)));
            sequence.variant.lora.iter().for_each(|lora| batch.adapt(first_segment, lora));
        }
    }

    /// Hands a row's output to the sequence that the segment belongs to.
    pub fn receive(&self, segment: usize, position: usize, output: RowOutput, samplers: &mut Samplers) {
        let (index, beam) = self.planned[segment];
        self.running[index].receive(beam, position, output, samplers);
    }

    /// Returns how many draft tokens the step accepted.
    pub fn advance(&mut self) -> usize {
        let now = Instant::now();
        let ran = self.running.iter_mut().filter(|sequence| sequence.rows > 0);
        ran.map(|sequence| sequence.advance(&mut self.blocks, &self.stats, now)).sum()
    }

    /// A sequence that has just slid computes its whole window again, so it loses nothing by giving up its blocks.
    /// If another request or a reload is waiting, it goes to the back of the queue.
    fn yield_at_slides(&mut self) {
        for index in (0..self.running.len()).rev() {
            let sequence = &self.running[index];
            let is_own = |request: &WaitingRequest| request.owns(sequence);
            if sequence.has_just_slid()
                && (!self.blocks.has_shrunk()
                    || self.waiting.iter().any(|request| !is_own(request) && request.next().is_some()))
                && let Some(mut request) = self.waiting.iter().position(is_own).and_then(|own| self.waiting.remove(own))
            {
                let mut sequence = self.running.remove(index);
                sequence.release(&mut self.blocks);
                request.take_back(sequence);
                self.waiting.push_back(request);
            }
        }
    }

    fn leaves_room(&self, next: &Sequence) -> bool {
        slots_taken(&self.running) + next.slots() < self.config.max_batch
            && next.blocks_to_take(&self.blocks) + self.room.kv_blocks / SPARED_SHARE <= self.blocks.free()
    }

    /// A request's first sequence always wants to start, but later ones leave room for other requests.
    fn wants_to_start(&self, request: &WaitingRequest) -> bool {
        request.next().is_some_and(|next| !request.is_running(&self.running) || self.leaves_room(next))
    }

    fn try_start(&mut self, index: usize) -> bool {
        let request = &self.waiting[index];
        let may_start = request.next().is_some_and(|next| {
            slots_taken(&self.running) + next.slots() <= self.config.max_batch
                && self.wants_to_start(request)
                && (!self.room.has_several_variants || request.variant_slots() == 0 || self.leaves_room(next))
                && !next.should_wait_for(&self.running, &self.blocks)
        });
        may_start && self.waiting[index].try_start(&mut self.blocks)
    }

    /// The variant with the fewest sequences running goes first. Its requests take turns: one that starts a sequence
    /// goes to the back of the queue.
    fn start_one(&mut self) -> bool {
        // A request that is leaving room for others is not waiting for memory, so it is not counted as overtaken.
        let wanting = self.waiting.iter().enumerate().filter(|(_, request)| self.wants_to_start(request));
        let Some((first, _)) = wanting.min_by_key(|(_, request)| request.variant_slots()) else { return false };
        let started = if self.try_start(first) {
            Some(first)
        } else if self.waiting[first].overtaken < MAX_OVERTAKES {
            let other = (0..self.waiting.len()).find(|&index| index != first && self.try_start(index));
            self.waiting[first].overtaken += usize::from(other.is_some());
            other
        } else {
            None
        };
        let Some(mut request) = started.and_then(|index| self.waiting.remove(index)) else { return false };
        self.running.extend(request.pop());
        request.overtaken = 0;
        if request.is_needed(&self.running, self.room.kv_blocks) {
            self.waiting.push_back(request);
        }
        true
    }

    fn share_rows(&mut self, model: &Model) {
        let unplanned = |sequence: &Sequence| {
            if sequence.variant.model.id == model.id { sequence.ready_rows() - sequence.rows } else { 0 }
        };
        // Decoding sequences go first.
        let mut decoding = 0;
        for sequence in self.running.iter_mut().filter(|sequence| unplanned(sequence) == 1) {
            sequence.rows = 1;
            decoding += 1;
        }
        // Half the prompt rows go to the oldest prompt, so none starves; the rest to the shortest, so none of those
        // waits behind a long one.
        let budget = if decoding > 0 { PREFILL_ROWS / 2 } else { PREFILL_ROWS };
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
    }

    fn add_drafts(&mut self, draft_model: Option<&mut DraftModel>, samplers: &mut Samplers) {
        let mut draft_model = draft_model.filter(|_| self.running.len() == 1);
        let mut spare =
            CHEAP_ROWS.saturating_sub(self.running.iter().map(|sequence| sequence.rows * sequence.slots()).sum());
        for sequence in self.running.iter_mut().filter(|sequence| sequence.rows > 0) {
            spare = spare.saturating_sub(sequence.draft(spare, draft_model.take(), samplers));
        }
    }
}
