//! Who holds each block of the KV pool, and which free blocks still hold a prefix worth reusing.

use std::collections::HashMap;

use crate::backend::BLOCK_TOKENS;

/// A generous bound on the bookkeeping for one block.
pub const BYTES_PER_BLOCK: usize = 640;

/// Names everything up to the end of some block. Ids are never reused, so unlike hashes they cannot collide.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PrefixId(u64);

/// A full block's tokens, and what came before them.
type Key = (PrefixId, [u32; BLOCK_TOKENS]);

#[derive(Clone, Copy, Default)]
struct BlockState {
    holders: u32,
    key: Option<Key>,
    /// Neighbours in the free list.
    previous: u32,
    next: u32,
}

/// The free list is the eviction order: blocks with nothing to reuse, then the least recently used.
pub struct BlockPool {
    /// One for each block, and a last one that closes the free list's ring.
    states: Vec<BlockState>,
    free: usize,
    cached: HashMap<Key, (u32, PrefixId)>,
    last_id: u64,
}

impl BlockPool {
    pub fn new(blocks: usize) -> Self {
        let ring = blocks as u32;
        let mut pool = Self {
            states: vec![BlockState { previous: ring, next: ring, ..BlockState::default() }; blocks + 1],
            free: 0,
            // While the table is at most half full it clears out deleted entries in place, and never grows.
            cached: HashMap::with_capacity(2 * blocks + 2),
            last_id: 0,
        };
        (0..ring).rev().for_each(|block| pool.link_after(ring, block));
        pool
    }

    pub fn free(&self) -> usize {
        self.free
    }

    /// The cached blocks with which `tokens` begins.
    pub fn matches<'a>(&'a self, tokens: &'a [u32]) -> impl Iterator<Item = (u32, PrefixId)> + 'a {
        tokens.as_chunks().0.iter().scan(PrefixId::default(), |prefix, &chunk| {
            let &(block, id) = self.cached.get(&(*prefix, chunk))?;
            *prefix = id;
            Some((block, id))
        })
    }

    /// How many free blocks `acquire` would take.
    pub fn cost(&self, reusable: &[u32], count: usize) -> usize {
        count - self.held_among(self.matches(reusable).map(|(block, _)| block))
    }

    fn held_among(&self, blocks: impl Iterator<Item = u32>) -> usize {
        blocks.filter(|&block| self.states[block as usize].holders > 0).count()
    }

    /// Fills the empty `table` with `count` blocks, starting with those that hold `reusable`'s first tokens.
    /// Returns how many were reused and what they hold, or changes nothing if too few are free.
    pub fn acquire(&mut self, reusable: &[u32], count: usize, table: &mut Vec<u32>) -> Option<(usize, PrefixId)> {
        let prefix = self.matches(reusable).inspect(|&(block, _)| table.push(block)).last().unwrap_or_default().1;
        if count - self.held_among(table.iter().copied()) > self.free {
            table.clear();
            return None;
        }
        let reused = table.len();
        table.iter().for_each(|&block| self.hold(block));
        while table.len() < count {
            let block = self.states[self.ring() as usize].next;
            self.withdraw(&[block]);
            self.hold(block);
            table.push(block);
        }
        Some((reused, prefix))
    }

    /// Offers a block that is now full to later sequences. If another already holds the same, that one stays.
    pub fn publish(&mut self, block: u32, before: PrefixId, tokens: [u32; BLOCK_TOKENS]) -> PrefixId {
        let key = (before, tokens);
        let entry = self.cached.entry(key).or_insert_with(|| {
            self.states[block as usize].key = Some(key);
            self.last_id += 1;
            (block, PrefixId(self.last_id))
        });
        entry.1
    }

    /// Takes blocks out of the prefix cache.
    pub fn withdraw(&mut self, blocks: &[u32]) {
        for key in blocks.iter().filter_map(|&block| self.states[block as usize].key.take()) {
            self.cached.remove(&key);
        }
    }

    /// Last block first, so that a prefix is evicted from its end.
    pub fn release(&mut self, table: &[u32]) {
        for &block in table.iter().rev() {
            let state = &mut self.states[block as usize];
            state.holders -= 1;
            if state.holders == 0 {
                let worth_keeping = state.key.is_some();
                let after = if worth_keeping { self.states[self.ring() as usize].previous } else { self.ring() };
                self.link_after(after, block);
            }
        }
    }

    fn ring(&self) -> u32 {
        self.states.len() as u32 - 1
    }

    fn hold(&mut self, block: u32) {
        let BlockState { holders, previous, next, .. } = self.states[block as usize];
        if holders == 0 {
            self.states[previous as usize].next = next;
            self.states[next as usize].previous = previous;
            self.free -= 1;
        }
        self.states[block as usize].holders += 1;
    }

    fn link_after(&mut self, previous: u32, block: u32) {
        let next = std::mem::replace(&mut self.states[previous as usize].next, block);
        self.states[next as usize].previous = block;
        let state = &mut self.states[block as usize];
        (state.previous, state.next) = (previous, next);
        self.free += 1;
    }
}
