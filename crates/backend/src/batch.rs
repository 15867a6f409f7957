//! The input of one forward step. It is plain data, and is refilled without allocating.

use std::ops::Range;
use std::sync::Arc;

use crate::{DeviceSample, Edit, Lora, Query};

/// Positions in one block of the KV pool.
pub const BLOCK_TOKENS: usize = 16;

/// Indices into transformers' `hidden_states`, in any order: 0 is the embeddings, `n` is the residual stream after `n`
/// layers, and the last has the final norm.
pub type Layers = Arc<[usize]>;

/// The output that a row asks for, at each of its segment's layers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Want {
    Nothing,
    Hidden,
    Logits,
    /// The result of the batch's query at this index. Only for a backend that samples on its device.
    Sample(usize),
}

/// What a row asked for, as the backend delivers it.
#[derive(Clone, Copy)]
pub enum RowOutput<'a> {
    /// The hidden state at this layer.
    Hidden(usize, &'a [f32]),
    Logits(&'a [f32]),
    /// The logit lens, for a segment that lists its layers: this layer's state through the final norm and the head.
    Lens(usize, &'a [f32]),
    Sample(&'a DeviceSample),
}

#[doc(hidden)]
impl<'a> RowOutput<'a> {
    pub fn values(self) -> &'a [f32] {
        let (Self::Hidden(_, values) | Self::Logits(values) | Self::Lens(_, values)) = self else {
            panic!("a sample has no values")
        };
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
    /// Where its rows give their outputs. `None` is the last layer. Past the deepest, its blocks may get no K and V.
    pub layers: Option<Layers>,
    pub rows: Range<usize>,
    pub first_position: usize,
    blocks: Range<usize>,
}

impl Segment {
    pub fn end_position(&self) -> usize {
        self.first_position + self.rows.len()
    }
}

/// A stretch of the pass, at whose end some segment's rows give their outputs. Most steps have only one.
pub(crate) struct Stage {
    /// The layers to run. The outputs are those of the hidden state at `layers.end`.
    pub layers: Range<usize>,
    /// Whether the pass stops after it.
    pub is_last: bool,
    /// Whether it ends with the model's last layer, whose hidden state has the final norm.
    pub reaches_top: bool,
}

impl Stage {
    fn is_read_by(&self, segment: &Segment) -> bool {
        segment.layers.as_ref().map_or(self.reaches_top, |layers| layers.contains(&self.layers.end))
    }

    /// What a row wants at the end of this stage.
    pub fn want(&self, batch: &Batch, row: &Row) -> Want {
        if self.is_read_by(&batch.segments[row.segment]) { row.want } else { Want::Nothing }
    }

    /// Labels a row's logits.
    pub fn logits<'a>(&self, batch: &Batch, row: &Row, logits: &'a [f32]) -> RowOutput<'a> {
        match batch.segments[row.segment].layers {
            Some(_) => RowOutput::Lens(self.layers.end, logits),
            None => RowOutput::Logits(logits),
        }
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
        let blocks = first_block..self.blocks.len();
        self.segments.push(Segment { lora: None, layers: None, rows, first_position, blocks });
    }

    /// Has the latest segment's rows give their outputs at these layers. None of them may want a sample.
    pub fn read_at(&mut self, layers: &Layers) {
        self.segments.last_mut().expect("a segment has been ended").layers = Some(Arc::clone(layers));
    }

    /// Cuts the pass over a model of `top` layers at each layer that a segment reads, and ends it at the deepest.
    pub(crate) fn stages(&self, top: usize) -> impl Iterator<Item = Stage> {
        let listed = move |segment: &Segment, from: usize| match &segment.layers {
            Some(layers) => layers.iter().copied().filter(|&layer| layer >= from).min(),
            None => (top >= from).then_some(top),
        };
        let next = move |from: usize| self.segments.iter().filter_map(|segment| listed(segment, from)).min();
        let (mut start, mut upcoming) = (0, next(0));
        std::iter::from_fn(move || {
            let end = upcoming?;
            upcoming = next(end + 1);
            let layers = std::mem::replace(&mut start, end)..end;
            Some(Stage { layers, is_last: upcoming.is_none(), reaches_top: end == top })
        })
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
