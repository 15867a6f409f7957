//! A sequence's KV blocks, and how many of its tokens are computed in them.

use backend::BLOCK_TOKENS;

use crate::engine::blocks::{BlockPool, PrefixId, Text};

#[derive(Default)]
pub struct KvState {
    /// The empty prefix that its tokens follow in the prefix cache.
    pub root: PrefixId,
    /// The block table. It is empty while the sequence is waiting.
    pub table: Vec<u32>,
    /// How many blocks the sequence holds while it runs.
    pub blocks: usize,
    /// The index of the token at position 0. It moves only when the context slides.
    pub window_start: usize,
    /// `tokens[window_start..computed]` have their K and V in the blocks.
    pub computed: usize,
    /// Whether blocks come from the prefix cache. A sequence that will slide overwrites its own.
    pub uses_prefix_cache: bool,
    /// Whether they go there too. A pass that stops early leaves the later layers of its blocks unwritten.
    pub publishes: bool,
    reused_blocks: usize,
    published_blocks: usize,
    prefix: PrefixId,
}

impl KvState {
    pub fn new(root: PrefixId, blocks: usize, uses_prefix_cache: bool, runs_all_layers: bool) -> Self {
        let publishes = uses_prefix_cache && runs_all_layers;
        Self { root, table: Vec::with_capacity(blocks), blocks, uses_prefix_cache, publishes, ..Self::default() }
    }

    /// Takes every block that the sequence can ever need, so that it cannot run out of memory later. Says whether
    /// enough were free.
    pub fn acquire(&mut self, reusable: Text, pool: &mut BlockPool) -> bool {
        let Some((reused, prefix)) = pool.acquire(reusable, self.blocks, &mut self.table) else { return false };
        (self.reused_blocks, self.published_blocks, self.prefix) = (reused, reused, prefix);
        self.computed = self.window_start + reused * BLOCK_TOKENS;
        true
    }

    /// A sequence that failed may have overflowed in any earlier step, so its blocks also leave the prefix cache.
    pub fn release(&mut self, pool: &mut BlockPool, has_failed: bool) {
        if has_failed {
            pool.withdraw(&self.table[self.reused_blocks..]);
        }
        pool.release(&self.table);
        self.table.clear();
    }

    /// Counts `rows` more tokens as computed, and publishes the blocks that they have filled.
    pub fn advance(&mut self, rows: usize, tokens: &[u32], pool: &mut BlockPool) {
        self.computed += rows;
        while self.publishes && self.published_blocks < self.computed / BLOCK_TOKENS {
            let block_tokens = tokens.as_chunks().0[self.published_blocks];
            self.prefix = pool.publish(self.table[self.published_blocks], self.prefix, block_tokens);
            self.published_blocks += 1;
        }
    }

    /// GPT-2's positions are absolute, so the half of the context that is kept must be computed again.
    pub fn slide_if_full(&mut self, tokens: usize, context: usize) {
        if tokens - self.window_start > context {
            self.window_start = tokens - context / 2;
            self.computed = self.window_start;
        }
    }

    /// Whether the context has slid, and nothing of the new window is computed yet.
    pub fn has_just_slid(&self) -> bool {
        self.window_start > 0 && self.computed == self.window_start
    }
}
