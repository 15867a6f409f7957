//! Admission: what a request holds from when its body has been read, and what others may learn of its progress.

use std::sync::{Arc, OnceLock, Weak};

use super::{Result, Service, ServiceError};
use crate::engine::{Count, Mailbox, QueueSlot};
use crate::memory::{REQUEST_BYTES, Reservation, parsing_bytes, quoting_bytes};

/// How far a request has come, for the log and the queue's timeout.
#[derive(Default)]
pub struct Progress {
    pub prompt_tokens: Count,
    pub completion_tokens: Count,
    /// It leads nowhere for a request that has ended, or that needs no model.
    pub(super) mailbox: OnceLock<Weak<Mailbox>>,
}

impl Progress {
    pub fn has_started(&self) -> bool {
        self.mailbox.get().is_some_and(|mailbox| mailbox.upgrade().is_none_or(|mailbox| mailbox.has_started()))
    }
}

/// An admitted request's queue slot and memory reservation.
pub struct Ticket {
    pub(super) slot: QueueSlot,
    pub memory: Arc<Reservation>,
    pub(super) progress: Arc<Progress>,
    body_bytes: usize,
}

impl Ticket {
    /// Call it just before parsing, so that only the few requests that are being parsed hold the worst case.
    pub fn charge_parsing(&self, body: &[u8]) -> Result<()> {
        self.charge_parsed(parsing_bytes(body.len()) + quoting_bytes(body))
    }

    /// Replaces the charge for parsing with the size of its result.
    pub(super) fn charge_parsed(&self, bytes: usize) -> Result<()> {
        Ok(self.memory.set_input(REQUEST_BYTES + self.body_bytes + bytes)?)
    }
}

impl Service {
    /// Refuses early if the queue is full, but takes no slot in it: a sender that stalls must not hold one.
    pub fn reserve(&self) -> Result<Reservation> {
        if self.engine.queue.is_full() { Err(ServiceError::QueueFull) } else { Ok(Reservation::new(&self.budget)) }
    }

    pub fn admit(&self, memory: Reservation, body_bytes: usize, progress: Arc<Progress>) -> Result<Ticket> {
        let slot = self.engine.queue.join().ok_or(ServiceError::QueueFull)?;
        let ticket = Ticket { slot, memory: Arc::new(memory), progress, body_bytes };
        ticket.charge_parsed(0)?;
        Ok(ticket)
    }

    /// Every step, for a request whose `bytes` of text are at hand.
    pub fn admit_text(&self, bytes: usize) -> Result<Ticket> {
        let ticket = self.admit(self.reserve()?, bytes, Arc::default())?;
        ticket.charge_parsed(parsing_bytes(bytes))?;
        Ok(ticket)
    }
}
