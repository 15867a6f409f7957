//! Where the worker leaves a request's results. The requester allocates it whole. The only lock is the brief one inside
//! waking a reader.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
#[cfg(not(loom))]
use std::{sync::atomic::AtomicBool, thread::Thread};

#[cfg(not(loom))]
use tokio::sync::{Notify, futures::Notified};

use super::{Operation, SequenceOutput};
// `tests/loom` compiles this file against models of the same types.
#[cfg(loom)]
use crate::modelled::{AtomicBool, Notified, Notify, Thread};

pub struct Mailbox {
    pub operation: Operation,
    /// One for each input in order, or for each result of each input's search.
    pub outputs: Box<[SequenceOutput]>,
    /// In a constrained search, one for each beam of each input. A beam shows its reply there, and gets its masks.
    pub(super) beams: Box<[SequenceOutput]>,
    started: AtomicBool,
    changed: Notify,
    worker: Thread,
    _keep_alive: Box<dyn Send + Sync>,
}

impl Mailbox {
    pub(super) fn new(
        operation: Operation,
        outputs: Box<[SequenceOutput]>,
        beams: Box<[SequenceOutput]>,
        worker: Thread,
        _keep_alive: Box<dyn Send + Sync>,
    ) -> Self {
        Self { operation, outputs, beams, started: AtomicBool::new(false), changed: Notify::new(), worker, _keep_alive }
    }

    /// Resolves at the first change after this call. Call it, then look at the outputs, then await it.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub(super) fn wake_readers(&self) {
        self.changed.notify_waiters();
    }

    /// Whether any sequence has left the queue, to run or because it needed no running.
    pub fn has_started(&self) -> bool {
        self.started.load(Relaxed)
    }

    pub(super) fn mark_started(&self) {
        if !self.started.swap(true, Relaxed) {
            self.wake_readers();
        }
    }

    /// Also resolves if the request ends without starting.
    pub async fn until_started(&self) {
        self.until(|| self.has_started() || self.is_finished()).await;
    }

    pub async fn until_finished(&self) {
        self.until(|| self.is_finished()).await;
    }

    fn is_finished(&self) -> bool {
        self.outputs.iter().rev().all(|output| output.finish().is_some())
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let changed = self.changed();
            if holds() {
                return;
            }
            changed.await;
        }
    }

    /// Ends one sequence within a step.
    pub fn cancel(&self, index: usize) {
        self.outputs[index].cancel();
        self.worker.unpark();
    }

    pub fn cancel_all(&self) {
        self.outputs.iter().for_each(SequenceOutput::cancel);
        self.worker.unpark();
    }

    /// The replies that a constrained request's grammar follows: its beams if it searches, and else its outputs.
    pub fn masked(&self) -> &[SequenceOutput] {
        if self.beams.is_empty() { &self.outputs } else { &self.beams }
    }

    /// Gives one of `masked` the mask for its next token: one bit for each id. Call it once at the start and once
    /// after each token.
    pub fn allow(&self, index: usize, mask: &[u32]) {
        self.masked()[index].give_mask(mask);
        self.worker.unpark();
    }
}

/// The requester's handle to a mailbox. Dropping it cancels every sequence that has not finished.
pub struct MailboxReader(pub(super) Arc<Mailbox>);

impl MailboxReader {
    /// A handle whose drop cancels nothing.
    pub fn share(&self) -> Arc<Mailbox> {
        Arc::clone(&self.0)
    }
}

impl Deref for MailboxReader {
    type Target = Mailbox;

    fn deref(&self) -> &Mailbox {
        &self.0
    }
}

impl Drop for MailboxReader {
    fn drop(&mut self) {
        self.cancel_all();
    }
}
