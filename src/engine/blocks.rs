//! Who holds each block of the KV pool, and which free blocks still hold a prefix worth reusing.

use std::collections::HashMap;

use backend::BLOCK_TOKENS;
use text::CacheScope;

/// A generous bound on the bookkeeping for one block.
pub const BYTES_PER_BLOCK: usize = 640;

/// Names everything up to the end of some block. Ids are never reused, so unlike hashes they cannot collide.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PrefixId(u64, CacheScope);

impl PrefixId {
    /// The empty prefix of one model, adapter and scope. Its top bit keeps it apart from the ids that the pool counts.
    pub fn root(model: u32, lora: u32, scope: CacheScope) -> Self {
        Self(1 << 63 | u64::from(model) << 32 | u64::from(lora), scope)
    }
}

/// Some tokens, and the empty prefix that they follow.
pub type Text<'a> = (PrefixId, &'a [u32]);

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

/// The state that closes the free list's ring. A block's state is at the index after its number.
const RING: u32 = u32::MAX;

/// The free list is the eviction order: blocks with nothing to reuse, then the least recently used.
pub struct BlockPool {
    states: Vec<BlockState>,
    /// The blocks from this one on are in neither the free list nor the prefix cache.
    usable: u32,
    free: usize,
    held: usize,
    cached: HashMap<Key, (u32, PrefixId)>,
    last_id: u64,
}

impl Default for BlockPool {
    fn default() -> Self {
        let states = vec![BlockState { previous: RING, next: RING, ..BlockState::default() }];
        Self { states, usable: 0, free: 0, held: 0, cached: HashMap::new(), last_id: 0 }
    }
}

impl BlockPool {
    /// A block that is no longer usable stays with its holders until they release it.
    pub fn resize(&mut self, blocks: usize) {
        let (before, after) = (self.usable, blocks as u32);
        self.usable = after;
        self.states.resize(self.states.len().max(blocks + 1), BlockState::default());
        // While the table is at most half full it clears out deleted entries in place, and never grows.
        self.cached.reserve((2 * blocks + 2).saturating_sub(self.cached.len()));
        for block in after..before {
            self.withdraw(&[block]);
            if self.state(block).holders == 0 {
                self.unlink(block);
            }
        }
        for block in (before..after).rev() {
            if self.state(block).holders == 0 {
                self.link_after(RING, block);
            }
        }
    }

    /// Whether every block that is held is a usable one.
    pub fn has_shrunk(&self) -> bool {
        self.free + self.held == self.usable as usize
    }

    pub fn free(&self) -> usize {
        self.free
    }

    pub fn held(&self) -> usize {
        self.held
    }

    /// The cached blocks with which a text begins.
    pub fn matches<'a>(&'a self, (root, tokens): Text<'a>) -> impl Iterator<Item = (u32, PrefixId)> + 'a {
        tokens.as_chunks().0.iter().scan(root, |prefix, &chunk| {
            let &(block, id) = self.cached.get(&(*prefix, chunk))?;
            *prefix = id;
            Some((block, id))
        })
    }

    /// How many free blocks `acquire` would take.
    pub fn cost(&self, reusable: Text, count: usize) -> usize {
        count - self.held_among(self.matches(reusable).map(|(block, _)| block))
    }

    fn held_among(&self, blocks: impl Iterator<Item = u32>) -> usize {
        blocks.filter(|&block| self.state(block).holders > 0).count()
    }

    /// Fills the empty `table` with `count` blocks, starting with those that hold `reusable`'s first tokens.
    /// Returns how many were reused and what they hold, or changes nothing if too few are free.
    pub fn acquire(&mut self, reusable: Text, count: usize, table: &mut Vec<u32>) -> Option<(usize, PrefixId)> {
        let prefix =
            self.matches(reusable).inspect(|&(block, _)| table.push(block)).last().map_or(reusable.0, |last| last.1);
        if count - self.held_among(table.iter().copied()) > self.free {
            table.clear();
            return None;
        }
        let reused = table.len();
        table.iter().for_each(|&block| self.hold(block));
        while table.len() < count {
            let block = self.state(RING).next;
            self.withdraw(&[block]);
            self.hold(block);
            table.push(block);
        }
        Some((reused, prefix))
    }

    /// Offers a block that is now full to later sequences. If another already holds the same, that one stays.
    pub fn publish(&mut self, block: u32, before: PrefixId, tokens: [u32; BLOCK_TOKENS]) -> PrefixId {
        let key = (before, tokens);
        if let Some(&(_, id)) = self.cached.get(&key) {
            return id;
        }
        self.last_id += 1;
        let id = PrefixId(self.last_id, before.1);
        if block < self.usable {
            self.state_mut(block).key = Some(key);
            self.cached.insert(key, (block, id));
        }
        id
    }

    /// Takes blocks out of the prefix cache.
    pub fn withdraw(&mut self, blocks: &[u32]) {
        for &block in blocks {
            self.state_mut(block).key.take().map(|key| self.cached.remove(&key));
        }
    }

    /// Last block first, so that a prefix is evicted from its end.
    pub fn release(&mut self, table: &[u32]) {
        for &block in table.iter().rev() {
            self.state_mut(block).holders -= 1;
            let BlockState { holders, key, .. } = *self.state(block);
            self.held -= usize::from(holders == 0);
            if holders == 0 && block < self.usable {
                self.link_after(if key.is_some() { self.state(RING).previous } else { RING }, block);
            }
        }
    }

    fn state(&self, block: u32) -> &BlockState {
        &self.states[block.wrapping_add(1) as usize]
    }

    fn state_mut(&mut self, block: u32) -> &mut BlockState {
        &mut self.states[block.wrapping_add(1) as usize]
    }

    fn hold(&mut self, block: u32) {
        if self.state(block).holders == 0 {
            self.unlink(block);
            self.held += 1;
        }
        self.state_mut(block).holders += 1;
    }

    fn unlink(&mut self, block: u32) {
        let BlockState { previous, next, .. } = *self.state(block);
        self.state_mut(previous).next = next;
        self.state_mut(next).previous = previous;
        self.free -= 1;
    }

    fn link_after(&mut self, previous: u32, block: u32) {
        let next = std::mem::replace(&mut self.state_mut(previous).next, block);
        self.state_mut(next).previous = block;
        let state = self.state_mut(block);
        (state.previous, state.next) = (previous, next);
        self.free += 1;
    }
}
