//! One step's work, as plain data that is refilled without allocating.

use std::ops::Range;

use super::{BLOCK_TOKENS, Edit, Query};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Want {
    Nothing,
    /// The last hidden state, after the final norm.
    Hidden,
    Logits,
    /// The answer to the batch's query at this index. Only for a backend that makes digests.
    Digest(usize),
}

#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub token: u32,
    pub position: usize,
    pub segment: usize,
    pub want: Want,
}

/// Consecutive positions of one sequence.
#[derive(Debug, Clone)]
pub struct Segment {
    pub rows: Range<usize>,
    pub first_position: usize,
    blocks: Range<usize>,
}

impl Segment {
    pub fn end_position(&self) -> usize {
        self.first_position + self.rows.len()
    }
}

pub struct Batch {
    rows: Vec<Row>,
    segments: Vec<Segment>,
    blocks: Vec<u32>,
    /// Each with the index of its first edit. These two stay empty, and so unallocated, on the CPU.
    queries: Vec<(Query, usize)>,
    edits: Vec<Edit>,
}

impl Batch {
    pub fn new(max_rows: usize, max_segments: usize, context: usize) -> Self {
        Self {
            rows: Vec::with_capacity(max_rows),
            segments: Vec::with_capacity(max_segments),
            blocks: Vec::with_capacity(max_segments * context.div_ceil(BLOCK_TOKENS)),
            queries: Vec::new(),
            edits: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.segments.clear();
        self.blocks.clear();
        self.queries.clear();
        self.edits.clear();
    }

    /// Adds a segment. Block `table[i]` holds the sequence's positions from `i * BLOCK_TOKENS`.
    pub fn push(&mut self, first_position: usize, table: &[u32], rows: impl IntoIterator<Item = (u32, Want)>) {
        let (first_row, first_block, segment) = (self.rows.len(), self.blocks.len(), self.segments.len());
        let placed = rows.into_iter().zip(first_position..);
        self.rows.extend(placed.map(|((token, want), position)| Row { token, position, segment, want }));
        let rows = first_row..self.rows.len();
        self.blocks.extend_from_slice(&table[..(first_position + rows.len()).div_ceil(BLOCK_TOKENS)]);
        self.segments.push(Segment { rows, first_position, blocks: first_block..self.blocks.len() });
    }

    /// Makes a row want a digest.
    pub fn ask(&mut self, row: usize, query: Query, edits: &[Edit]) {
        self.rows[row].want = Want::Digest(self.queries.len());
        self.queries.push((Query { edits: edits.len() as u32, ..query }, self.edits.len()));
        self.edits.extend_from_slice(edits);
    }

    #[cfg_attr(not(feature = "gpu"), allow(dead_code))]
    pub fn query(&self, index: usize) -> (&Query, &[Edit]) {
        let (query, first_edit) = &self.queries[index];
        (query, &self.edits[*first_edit..][..query.edits as usize])
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub fn table(&self, segment: &Segment) -> &[u32] {
        &self.blocks[segment.blocks.clone()]
    }
}
