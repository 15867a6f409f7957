//! A request's sequences that are waiting to run.

use std::collections::VecDeque;
use std::sync::Arc;

use text::CacheScope;

use super::blocks::BlockPool;
use super::mailbox::{Mailbox, MailboxReader};
use super::sequence::Sequence;
use super::{Counter, QueueSlot, SequenceInput, Stats, Variant};

pub struct WaitingRequest {
    mailbox: Arc<Mailbox>,
    variant: Arc<Variant>,
    /// It has room for all of the request's sequences, so one can come back without allocating.
    sequences: VecDeque<Sequence>,
    pub overtaken: usize,
    stats: Arc<Stats>,
    slot: QueueSlot,
}

impl WaitingRequest {
    pub fn new(
        (mailbox, inputs): (Mailbox, Vec<SequenceInput>),
        variant: &Arc<Variant>,
        scope: CacheScope,
        stats: &Arc<Stats>,
        slot: QueueSlot,
    ) -> (Self, MailboxReader) {
        let mailbox = Arc::new(mailbox);
        let sequence = |(index, input)| Sequence::new(&mailbox, index, input, Arc::clone(variant), scope);
        let sequences: VecDeque<Sequence> = inputs.into_iter().enumerate().map(sequence).collect();
        stats.most_blocks.raise_to(sequences.iter().map(Sequence::blocks).max().unwrap_or(0) as u64);
        let (reader, variant, stats) = (MailboxReader(Arc::clone(&mailbox)), Arc::clone(variant), Arc::clone(stats));
        let request = Self { mailbox, variant, sequences, overtaken: 0, stats, slot };
        request.gauges().for_each(|gauge| gauge.add(request.sequences.len()));
        (request, reader)
    }

    fn gauges(&self) -> impl Iterator<Item = &Counter> {
        [&self.stats.waiting, &self.variant.stats.waiting].into_iter()
    }

    pub fn next(&self) -> Option<&Sequence> {
        self.sequences.front()
    }

    /// Drops sequences from the front that need no running, or that a pool of `kv_blocks` can never run. Says whether
    /// any is left, or may come back at a slide.
    pub fn is_needed(&mut self, running: &[Sequence], kv_blocks: usize) -> bool {
        while self.next().inspect(|next| next.fail_unless_it_fits(kv_blocks)).is_some_and(Sequence::is_over) {
            self.pop();
        }
        !self.sequences.is_empty() || self.mailbox.operation.slides() && self.is_running(running)
    }

    pub fn owns(&self, sequence: &Sequence) -> bool {
        sequence.belongs_to(&self.mailbox)
    }

    pub fn is_running(&self, running: &[Sequence]) -> bool {
        running.iter().any(|sequence| self.owns(sequence))
    }

    /// The slots in the batch that all requests for its variant hold.
    pub fn variant_slots(&self) -> u64 {
        self.variant.stats.running.get()
    }

    /// Gives the next sequence its blocks, if there are enough.
    pub fn try_start(&mut self, blocks: &mut BlockPool) -> bool {
        self.sequences.front_mut().is_some_and(|next| next.try_start(blocks, &self.stats))
    }

    pub fn pop(&mut self) -> Option<Sequence> {
        let sequence = self.sequences.pop_front()?;
        self.gauges().for_each(|gauge| gauge.subtract(1));
        self.slot.set_held(!self.sequences.is_empty());
        Some(sequence)
    }

    pub fn take_back(&mut self, sequence: Sequence) {
        self.sequences.push_front(sequence);
        self.gauges().for_each(|gauge| gauge.add(1));
        self.slot.set_held(true);
    }
}

impl Drop for WaitingRequest {
    fn drop(&mut self) {
        self.gauges().for_each(|gauge| gauge.subtract(self.sequences.len()));
    }
}
