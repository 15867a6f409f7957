//! The input of one forward step. It is plain data, and is refilled without allocating.

use std::ops::Range;
use std::sync::Arc;

use crate::{DeviceSample, Edit, Lora, Query};

/// Positions in one block of the KV pool.
pub const BLOCK_TOKENS: usize = 16;

/// The output that a row asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Want {
    Nothing,
    /// The last hidden state, after the final norm.
    Hidden,
    Logits,
    /// The result of the batch's query at this index. Only for a backend that samples on its device.
    Sample(usize),
}

/// What a row asked for, as the backend delivers it.
#[derive(Clone, Copy)]
pub enum RowOutput<'a> {
    Hidden(&'a [f32]),
    Logits(&'a [f32]),
    Sample(&'a DeviceSample),
}

#[doc(hidden)]
impl<'a> RowOutput<'a> {
    pub fn values(self) -> &'a [f32] {
        let (Self::Hidden(values) | Self::Logits(values)) = self else { panic!("a sample has no values") };
        values
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub token: u32,
    pub position: usize,
    pub segment: usize,
    pub want: Want,
}

/// Consecutive positions of one sequence.
#[derive(Clone)]
pub struct Segment {
    pub lora: Option<Arc<Lora>>,
    pub rows: Range<usize>,
    pub first_position: usize,
    blocks: Range<usize>,
}

impl Segment {
    pub fn end_position(&self) -> usize {
        self.first_position + self.rows.len()
    }
}

/// A KV block whose contents are copied to another before the step runs, when a beam forks.
#[derive(Debug, Clone, Copy)]
pub struct BlockCopy {
    pub from: u32,
    pub to: u32,
}

pub struct Batch {
    /// No block is both a source and a target.
    pub copies: Vec<BlockCopy>,
    rows: Vec<Row>,
    segments: Vec<Segment>,
    blocks: Vec<u32>,
    /// Each query has the index of its first edit. Both lists stay empty, and so unallocated, on the CPU.
    queries: Vec<(Query, usize)>,
    edits: Vec<Edit>,
}

impl Batch {
    pub fn new(max_rows: usize, max_segments: usize, context: usize) -> Self {
        Self {
            copies: Vec::with_capacity(max_segments),
            rows: Vec::with_capacity(max_rows),
            segments: Vec::with_capacity(max_segments),
            blocks: Vec::with_capacity(max_segments * context.div_ceil(BLOCK_TOKENS)),
            queries: Vec::new(),
            edits: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.copies.clear();
        self.rows.clear();
        self.segments.clear();
        self.blocks.clear();
        self.queries.clear();
        self.edits.clear();
    }

    /// Adds a whole segment, whose rows are at consecutive positions.
    pub fn push(&mut self, first_position: usize, table: &[u32], rows: impl IntoIterator<Item = (u32, Want)>) {
        (first_position..).zip(rows).for_each(|(position, (token, want))| self.push_row(token, position, want));
        self.end_segment(first_position, table);
    }

    pub fn push_row(&mut self, token: u32, position: usize, want: Want) {
        self.rows.push(Row { token, position, segment: self.segments.len(), want });
    }

    /// Makes a segment of the rows pushed since the last one. Block `table[i]` holds the sequence's positions from
    /// `i * BLOCK_TOKENS`.
    pub fn end_segment(&mut self, first_position: usize, table: &[u32]) {
        let rows = self.segments.last().map_or(0, |last| last.rows.end)..self.rows.len();
        let first_block = self.blocks.len();
        self.blocks.extend_from_slice(&table[..(first_position + rows.len()).div_ceil(BLOCK_TOKENS)]);
        self.segments.push(Segment { lora: None, rows, first_position, blocks: first_block..self.blocks.len() });
    }

    /// Runs the segments from `first` on with an adapter.
    pub fn adapt(&mut self, first: usize, lora: &Arc<Lora>) {
        self.segments[first..].iter_mut().for_each(|segment| segment.lora = Some(Arc::clone(lora)));
    }

    /// The bit of each kind of linear layer that any segment's adapter updates.
    pub(crate) fn adapted_linears(&self) -> u32 {
        self.segments.iter().flat_map(|segment| &segment.lora).fold(0, |bits, lora| bits | lora.linears)
    }

    /// Stores a query, and returns what a row must want to have it answered.
    pub fn add_query(&mut self, query: Query, edits: &[Edit]) -> Want {
        self.queries.push((Query { edits: edits.len() as u32, ..query }, self.edits.len()));
        self.edits.extend_from_slice(edits);
        Want::Sample(self.queries.len() - 1)
    }

    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(crate) fn query(&self, index: usize) -> (&Query, &[Edit]) {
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
