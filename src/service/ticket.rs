//! What an admitted request holds, and what others may learn of its progress.

use std::sync::{Arc, OnceLock, Weak};

use crate::engine::{Counter, Mailbox, QueueSlot};
use crate::memory::Reservation;

/// How far a request has come, for the log and the queue's timeout.
#[derive(Default)]
pub struct RequestProgress {
    pub prompt_tokens: Counter,
    pub completion_tokens: Counter,
    /// The reference is dead for a request that has ended, or that needs no model.
    pub(super) mailbox: OnceLock<Weak<Mailbox>>,
}

impl RequestProgress {
    pub fn has_started(&self) -> bool {
        self.mailbox.get().is_some_and(|mailbox| mailbox.upgrade().is_none_or(|mailbox| mailbox.has_started()))
    }
}

/// An admitted request's queue slot and memory reservation.
pub struct Ticket {
    pub slot: QueueSlot,
    pub memory: Arc<Reservation>,
    pub progress: Arc<RequestProgress>,
}
