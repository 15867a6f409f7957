//! One request's work for the engine, and the buffers that it needs.

use std::thread::Thread;

use backend::BLOCK_TOKENS;

use super::beams::Search;
use super::output::OutputShape;
use super::{Mailbox, ModelConfig, Operation, SequenceInput};

/// What an output costs beside its buffers: its structs, its sequence's, and the allocator's headers.
const OUTPUT_OVERHEAD_BYTES: usize = 512;

pub struct Submission {
    pub operation: Operation,
    pub inputs: Vec<SequenceInput>,
}

impl Submission {
    /// How many of the mailbox's outputs each input has.
    pub fn outputs_each(&self) -> usize {
        if let Operation::Search(search) = &self.operation { search.results } else { 1 }
    }

    /// How many beams of each input take masks.
    fn masked_beams(&self) -> usize {
        match &self.operation {
            Operation::Search(search) if search.goal.is_constrained() => search.width,
            _ => 0,
        }
    }

    /// The length of [`Mailbox::masked`].
    pub fn masked_count(&self) -> usize {
        self.inputs.len() * self.masked_beams().max(1)
    }

    /// The shapes of the mailbox's outputs, and of its beams.
    fn shapes(&self, config: &ModelConfig) -> [impl ExactSizeIterator<Item = OutputShape>; 2] {
        let (record_words, mask_words) = (self.operation.record_words(config), config.tokens.div_ceil(32));
        let layers = self.operation.layers().map_or(1, |layers| layers.len());
        [(self.outputs_each(), false), (self.masked_beams(), true)].map(|(each, is_beam)| {
            (0..self.inputs.len() * each).map(move |index| {
                let input @ SequenceInput { prompt, score_from, max_tokens, .. } = &self.inputs[index / each];
                let prompt_records = prompt.len() - score_from;
                let shape =
                    OutputShape { prompt_records, new_records: *max_tokens, layers, record_words, mask_words: 0 };
                match &self.operation {
                    _ if is_beam => OutputShape { prompt_records: 0, mask_words, ..shape },
                    Operation::Generate(params) if params.constrained => OutputShape { mask_words, ..shape },
                    Operation::Embed(_) => OutputShape { new_records: input.spans().len(), ..shape },
                    _ => shape,
                }
            })
        })
    }

    /// What submitting it allocates.
    pub fn bytes(&self, config: &ModelConfig) -> usize {
        let sequence = |input: &SequenceInput| {
            let search = match &self.operation {
                Operation::Search(search) => Search::bytes(search, input, self.operation.record_words(config), config),
                _ => 0,
            };
            (input.length() + input.length().div_ceil(BLOCK_TOKENS)) * size_of::<u32>() + search
        };
        let outputs = self.shapes(config).into_iter().flatten().map(|shape| shape.bytes() + OUTPUT_OVERHEAD_BYTES);
        self.inputs.iter().map(sequence).chain(outputs).sum()
    }

    /// Allocates the mailbox, and hands the inputs back. `keep_alive` is dropped when the mailbox is.
    pub(super) fn open(
        self,
        config: &ModelConfig,
        worker: Thread,
        keep_alive: Box<dyn Send + Sync>,
    ) -> (Mailbox, Vec<SequenceInput>) {
        let [outputs, beams] = self.shapes(config).map(|shapes| shapes.map(OutputShape::allocate).collect());
        (Mailbox::new(self.operation, outputs, beams, worker, keep_alive), self.inputs)
    }
}
