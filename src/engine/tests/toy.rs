//! A model whose next token depends on everything in its KV blocks, so that any mistake with blocks shows.

use backend::{BLOCK_TOKENS, Backend, BackendError, Batch, RowOutput, Sink, Want};

pub const VOCAB: usize = 12;
/// Makes every logit NaN while it is the last token.
pub const POISON: u32 = 11;

/// Mostly a short cycle, which drafting can guess, with a turn now and then that depends on the whole window.
pub fn next_token(window: &[u32]) -> u32 {
    let hash =
        window.iter().fold(7_u64, |hash, &token| (hash ^ u64::from(token)).wrapping_mul(0x9e37_79b9_7f4a_7c15)) >> 40;
    if hash % 8 == 0 { (hash / 8 % 10) as u32 } else { (window[window.len() - 1] + 1) % 4 }
}

pub struct Toy {
    /// The token whose "key and value" each slot of each block holds.
    slots: Vec<u32>,
    max_rows: usize,
}

impl Toy {
    pub fn new(blocks: usize, max_rows: usize) -> Self {
        Self { slots: vec![u32::MAX; blocks * BLOCK_TOKENS], max_rows }
    }
}

impl Backend for Toy {
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> Result<(), BackendError> {
        assert!(batch.rows().len() <= self.max_rows);
        let slot = |segment: usize, position: usize| {
            batch.table(&batch.segments()[segment])[position / BLOCK_TOKENS] as usize * BLOCK_TOKENS
                + position % BLOCK_TOKENS
        };
        for copy in &batch.copies {
            let from = copy.from as usize * BLOCK_TOKENS;
            self.slots.copy_within(from..from + BLOCK_TOKENS, copy.to as usize * BLOCK_TOKENS);
        }
        for row in batch.rows() {
            self.slots[slot(row.segment, row.position)] = row.token;
        }
        for row in batch.rows().iter().filter(|row| row.want == Want::Logits) {
            let window: Vec<u32> = (0..=row.position).map(|position| self.slots[slot(row.segment, position)]).collect();
            let mut logits = [if row.token == POISON { f32::NAN } else { 0.0 }; VOCAB];
            logits[next_token(&window) as usize] += 100.0;
            sink(row.segment, row.position, RowOutput::Logits(&logits));
        }
        Ok(())
    }
}
