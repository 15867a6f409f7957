//! The sizes from which the memory plan is made.

/// The most that a backend will be asked to do at once.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub step_rows: usize,
    /// Rows of a step that draw a token.
    pub draws: usize,
    pub threads: usize,
}

/// What a backend allocates in the process's own memory.
#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    pub weight_bytes: usize,
    pub scratch_bytes: usize,
    /// Scratch that models take turns to use, so that only the largest counts.
    pub shared_bytes: usize,
    pub kv: KvLayout,
}

/// A KV block has one page in each plane. A model uses the first planes and the start of each page, so a pool in the
/// union of several layouts can give any block to any of those models.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct KvLayout {
    pub planes: usize,
    pub page_bytes: usize,
}

impl KvLayout {
    pub fn union(self, other: Self) -> Self {
        Self { planes: self.planes.max(other.planes), page_bytes: self.page_bytes.max(other.page_bytes) }
    }

    pub fn block_bytes(self) -> usize {
        self.planes * self.page_bytes
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SharedMemory {
    pub kv: KvLayout,
    pub kv_blocks: usize,
    /// Only the CPU's models share their scratch.
    pub scratch_bytes: usize,
}
