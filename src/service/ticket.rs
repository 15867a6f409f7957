//! An admitted request's resources and progress.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use text::CacheScope;

use crate::engine::{Counter, Mailbox, QueueSlot};
use crate::memory::Reservation;

/// How many of a request's unknown fields are reported, and how much of each name.
const MAX_UNKNOWN_FIELDS: usize = 16;
const MAX_NAME_BYTES: usize = 48;

/// A request's progress, which the log and the queue timeout read.
#[derive(Default)]
pub struct RequestProgress {
    pub prompt_tokens: Counter,
    pub completion_tokens: Counter,
    /// The request's fields that have no meaning here, which its reply names.
    pub unknown_fields: Mutex<Vec<String>>,
    /// Set on submission. The `Weak` is dangling once the request has ended, or if it does not run the model.
    pub(super) mailbox: OnceLock<Weak<Mailbox>>,
}

impl RequestProgress {
    pub fn note_unknown(&self, names: &[String]) {
        let mut noted = self.unknown_fields.lock();
        let room = MAX_UNKNOWN_FIELDS - noted.len();
        let start = |name: &String| name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
        noted.extend(names.iter().take(room).map(start));
    }

    /// Marks a request that never waits for the model as started, so that the queue timeout does not apply.
    pub(super) fn skip_queue(&self) {
        self.mailbox.get_or_init(Weak::new);
    }

    pub fn has_started(&self) -> bool {
        self.mailbox.get().is_some_and(|mailbox| mailbox.upgrade().is_none_or(|mailbox| mailbox.has_started()))
    }
}

/// An admitted request's queue slot and memory reservation.
pub struct Ticket {
    pub slot: QueueSlot,
    pub memory: Arc<Reservation>,
    pub progress: Arc<RequestProgress>,
    pub cache_scope: CacheScope,
}
