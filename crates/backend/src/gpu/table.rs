//! The step table: one stage of a batch, encoded as the `u32` words that the kernels read.
//!
//! ```text
//! header   row count, LM head row count, wanted row count, offset of `wanted`, step number,
//!          quads in a page of the KV pool, the bits of the matrices that any adapter updates
//! rows     token, position, offset of the sequence's KV block table, offset of its adapter or NONE
//! wanted   row, offset of its sampling query or 0; rows that need the LM head come first
//! then     each sequence's KV block table, and each query followed by its logit edits
//! ```

use crate::batch::Stage;
use crate::{BLOCK_TOKENS, BackendError, Batch, Capacity, Edit, Lora, MAX_EDITS, Query, Want};

pub const ROWS_AT: usize = 0;
pub const HEAD_ROWS_AT: usize = 1;
pub const WANTED_ROWS_AT: usize = 2;
pub const WANTED_AT: usize = 3;
pub const STEP_AT: usize = 4;
pub const PAGE_QUADS_AT: usize = 5;
pub const ADAPTED_AT: usize = 6;
pub const HEADER_WORDS: usize = 7;
pub const ROW_WORDS: usize = 4;

pub struct StepTable {
    pub words: Vec<u32>,
    /// The indices of the batch's rows that produce an output.
    pub wanted: Vec<usize>,
    /// The step number, which is always odd so that adding it always changes the receipt (see `stamp.wgsl`).
    pub step: u32,
}

impl StepTable {
    pub fn most_bytes(capacity: Capacity, context: usize) -> usize {
        let row_words = ROW_WORDS + 2 + context.div_ceil(BLOCK_TOKENS);
        let words = HEADER_WORDS + capacity.step_rows * row_words;
        words * size_of::<u32>()
            + capacity.step_rows * size_of::<Query>()
            + capacity.draws * MAX_EDITS * size_of::<Edit>()
    }

    pub fn new(capacity: Capacity, context: usize) -> Self {
        let words = Vec::with_capacity(Self::most_bytes(capacity, context) / size_of::<u32>());
        Self { words, wanted: Vec::with_capacity(capacity.step_rows), step: 1 }
    }

    /// `place` puts an adapter on the device, and returns its offset there.
    pub fn fill(
        &mut self,
        batch: &Batch,
        stage: &Stage,
        page_quads: usize,
        mut place: impl FnMut(&Lora) -> Result<u32, BackendError>,
    ) -> Result<(), BackendError> {
        let (Self { words, wanted, step }, rows) = (self, batch.rows());
        let want = |row: usize| stage.want(batch, &rows[row]);
        wanted.clear();
        wanted.extend((0..rows.len()).filter(|&row| matches!(want(row), Want::Logits | Want::Sample(_))));
        let head_rows = wanted.len();
        wanted.extend((0..rows.len()).filter(|&row| want(row) == Want::Hidden));
        let wanted_at = HEADER_WORDS + ROW_WORDS * rows.len();
        words.clear();
        words.extend([rows.len(), head_rows, wanted.len(), wanted_at].map(|word| word as u32));
        *step = step.wrapping_add(2);
        words.extend([*step, page_quads as u32, batch.adapted_linears()]);
        words.resize(wanted_at + 2 * wanted.len(), 0);
        for segment in batch.segments() {
            let lora = segment.lora.as_deref().map_or(Ok(Query::NONE), &mut place)?;
            for index in segment.rows.clone() {
                let row = [rows[index].token, rows[index].position as u32, words.len() as u32, lora];
                words[HEADER_WORDS + ROW_WORDS * index..][..ROW_WORDS].copy_from_slice(&row);
            }
            words.extend_from_slice(batch.table(segment));
        }
        for (&row, at) in wanted.iter().zip((wanted_at..).step_by(2)) {
            words[at] = row as u32;
            if let Want::Sample(query) = rows[row].want {
                let (query, edits) = batch.query(query);
                words[at + 1] = words.len() as u32;
                words.extend_from_slice(bytemuck::cast_slice(std::slice::from_ref(query)));
                words.extend_from_slice(bytemuck::cast_slice(edits));
            }
        }
        Ok(())
    }
}
