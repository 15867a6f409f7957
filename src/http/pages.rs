//! Replies that describe the server. Their size follows the catalogue and not the request, so each is charged to the
//! request budget or shared among its readers.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use axum::body::Bytes;
use parking_lot::Mutex;
use serde::Serialize;

use crate::api::{Json, Result};
use crate::host::{Catalogue, Host};
use crate::memory::Reservation;

/// The most versions of a changing page that are being sent at once. The memory plan has room for them.
const MAX_SNAPSHOTS: usize = 4;

/// Serialises a reply to a request that takes no place in the queue.
pub fn charged(host: &Host, value: &impl Serialize) -> Result<Json> {
    Json::write(value, &Arc::new(Reservation::new(&host.budget)))
}

struct Listed {
    catalogue: Weak<Catalogue>,
    json: Json,
}

/// One chunk of a page, which keeps the whole page there for other readers until it has been sent.
struct Chunk(Arc<Listed>, usize);

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.0.json.0[self.1]
    }
}

/// A page that depends only on the catalogue. All who read it at once share one charged copy.
#[derive(Default)]
pub struct Listing(Mutex<Weak<Listed>>);

impl Listing {
    pub fn reply(&self, host: &Host, write: impl FnOnce(&Catalogue) -> Result<Json>) -> Result<Json> {
        let (mut latest, catalogue) = (self.0.lock(), host.catalogue());
        let page = match latest.upgrade().filter(|page| page.catalogue.as_ptr() == Arc::as_ptr(&catalogue)) {
            Some(page) => page,
            None => Arc::new(Listed { catalogue: Arc::downgrade(&catalogue), json: write(&catalogue)? }),
        };
        *latest = Arc::downgrade(&page);
        Ok(Json((0..page.json.0.len()).map(|index| Bytes::from_owner(Chunk(Arc::clone(&page), index))).collect()))
    }
}

/// A page that changes all the time, and must be answered even when the request budget is spent.
#[derive(Default)]
pub struct Snapshots(Mutex<VecDeque<Weak<Box<[u8]>>>>);

struct Snapshot(Arc<Box<[u8]>>);

impl AsRef<[u8]> for Snapshot {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Snapshots {
    /// While slow readers hold all the copies that there is room for, the newest is shared. The older ones gain no
    /// readers, so the client timeout frees them.
    pub fn take(&self, write: impl FnOnce() -> String) -> Bytes {
        let mut held = self.0.lock();
        held.retain(|page| page.strong_count() > 0);
        let newest = held.back().filter(|_| held.len() >= MAX_SNAPSHOTS).and_then(Weak::upgrade);
        Bytes::from_owner(Snapshot(newest.unwrap_or_else(|| {
            let page = Arc::new(write().into_bytes().into_boxed_slice());
            held.push_back(Arc::downgrade(&page));
            page
        })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_fresh_unless_readers_hold_every_copy() {
        let snapshots = Snapshots::default();
        let mut unread = Vec::from_iter((0..10).map(|version| snapshots.take(|| version.to_string())));
        assert_eq!(unread.concat(), b"0123333333");
        unread.remove(0);
        assert_eq!(snapshots.take(|| "fresh".to_owned()), "fresh");
    }
}
