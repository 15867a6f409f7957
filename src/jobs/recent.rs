//! Notices a key that has come before, in bounded memory.

use std::collections::{HashSet, VecDeque};

/// This is the most requests that OpenAI takes in a batch file.
const REMEMBERED_KEYS: usize = 50_000;

/// The digests of the latest keys.
#[derive(Default)]
pub struct Recent {
    seen: HashSet<u128>,
    order: VecDeque<u128>,
}

impl Recent {
    /// Remembers the key, and says whether it is new.
    pub fn insert(&mut self, key: u128) -> bool {
        if !self.seen.insert(key) {
            return false;
        }
        self.order.push_back(key);
        if self.order.len() > REMEMBERED_KEYS {
            self.order.pop_front().map(|oldest| self.seen.remove(&oldest));
        }
        true
    }
}
