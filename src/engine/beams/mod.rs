//! Beam search, for replies or for phrases to suggest. One sequence holds all of a prompt's beams, and each runs one
//! row a step.

mod beam;
mod frontier;
mod phrases;
mod replies;
mod results;

use std::sync::Arc;

use backend::{BLOCK_TOKENS, Batch};

use self::beam::{Beam, Step};
use self::frontier::Frontier;
use self::results::Results;
use super::samplers::Samplers;
use super::{Finish, Goal, Mailbox, ModelConfig, SearchParams, SequenceInput, SequenceOutput};
use crate::sampling::{Draw, SamplingError};

/// What a beam or a result costs beside its lists' contents: its struct and the allocator's headers.
const BEAM_OVERHEAD_BYTES: usize = 512;

pub struct Search {
    mailbox: Arc<Mailbox>,
    params: Arc<SearchParams>,
    /// The index of its input in the submission.
    index: usize,
    /// How many steps each beam proposes.
    proposals: usize,
    record_words: usize,
    frontier: Frontier,
}

fn proposals(params: &SearchParams, config: &ModelConfig) -> usize {
    params.goal.contenders(params.width).min(config.tokens)
}

impl Search {
    /// What `new` allocates.
    pub fn bytes(params: &SearchParams, input: &SequenceInput, record_words: usize, config: &ModelConfig) -> usize {
        let words =
            input.length() + 2 * input.length().div_ceil(BLOCK_TOKENS) + (2 * input.max_tokens + 1) * record_words;
        let steps = 2 * proposals(params, config) + 1;
        params.width * (words * size_of::<u32>() + steps * size_of::<Step>() + 2 * BEAM_OVERHEAD_BYTES)
    }

    pub fn new(
        mailbox: &Arc<Mailbox>,
        params: &Arc<SearchParams>,
        index: usize,
        input: SequenceInput,
        config: &ModelConfig,
    ) -> Self {
        let (proposals, record_words) = (proposals(params, config), mailbox.operation.record_words(config));
        let (words, top_logprobs) = (input.max_tokens * record_words, params.goal.top_logprobs());
        let beams =
            (0..params.width).map(|beam| Beam::new(&input, words, top_logprobs, proposals, beam == 0)).collect();
        let (steps, results) = (Vec::with_capacity(params.width * proposals), Results::new(params.width, words));
        let frontier = Frontier { input, beams, steps, results, generated: 0, evidence: 0.0 };
        Self { mailbox: Arc::clone(mailbox), params: Arc::clone(params), index, proposals, record_words, frontier }
    }

    pub fn width(&self) -> usize {
        self.params.width
    }

    pub fn blocks(&self) -> usize {
        self.params.blocks(&self.frontier.input)
    }

    /// The length of every beam's reply.
    pub fn generated(&self) -> usize {
        self.frontier.generated
    }

    /// The index of its best result among the mailbox's outputs.
    pub fn first_result(&self) -> usize {
        self.index * self.params.results
    }

    fn result_outputs(&self) -> &[SequenceOutput] {
        &self.mailbox.outputs[self.first_result()..][..self.params.results]
    }

    /// There are none unless the search is constrained.
    fn beam_outputs(&self) -> &[SequenceOutput] {
        self.mailbox.beams.chunks(self.width()).nth(self.index).unwrap_or_default()
    }

    /// Divides the sequence's blocks among the beams. The first beam's table is the one that the prompt is run in.
    pub fn share_out(&mut self, blocks: &[u32]) {
        let (shared, own) = blocks.split_at(self.frontier.input.prompt.len() / BLOCK_TOKENS);
        let each = own.len() / self.width();
        for (index, beam) in self.frontier.beams.iter_mut().enumerate() {
            beam.table.extend(shared.iter().chain(&own[index * each..][..each]));
        }
    }

    pub fn awaits_masks(&self) -> bool {
        self.beam_outputs().iter().any(|output| output.awaits_mask(self.generated()))
    }

    /// Adds a segment for each live beam, and tells `added` the beam's index.
    pub fn push_rows(&self, batch: &mut Batch, mut added: impl FnMut(usize)) {
        for (index, beam) in self.frontier.beams.iter().enumerate().filter(|(_, beam)| beam.is_live) {
            beam.push_row(batch);
            added(index);
        }
    }

    /// Finds a beam's best steps. Beams are evaluated on any thread, and are compared in `advance`.
    pub fn evaluate(&self, index: usize, logits: &[f32], samplers: &mut Samplers) {
        let (input, beam, generated) = (&self.frontier.input, &self.frontier.beams[index], self.generated());
        match &self.params.goal {
            Goal::Replies(goal) => {
                let allowed = self.beam_outputs().get(index).and_then(|output| output.mask(generated));
                let among = input.set_at(beam.tokens.len());
                let draw = Draw { allowed, among, ..Draw::new(&goal.sampling, 0, &beam.tokens, generated) };
                beam.propose(index, logits, draw, [self.proposals, goal.top_logprobs.unwrap_or(0)], samplers);
            }
            Goal::Phrases(rule) => {
                let next = phrases::next_tokens(&**rule, &beam.tokens[input.prompt.len()..]);
                beam.propose_among(index, logits, next, self.proposals, samplers);
            }
        }
    }

    /// Extends the beams by one token, or ends the search.
    pub fn advance(&mut self) {
        match self.settle() {
            Ok(false) => {
                self.frontier.take_steps();
                self.ask_for_masks();
            }
            Ok(true) => self.deliver(),
            Err(error) => self.end(Finish::Failed(error.into())),
        }
    }

    /// Says whether the search is over.
    fn settle(&mut self) -> Result<bool, SamplingError> {
        let (frontier, SearchParams { width, results, goal }) = (&mut self.frontier, &*self.params);
        frontier.rank_steps()?;
        match goal {
            Goal::Replies(replies) => {
                frontier.steps.truncate(goal.contenders(*width));
                replies::settle(frontier, replies, self.index)
            }
            Goal::Phrases(rule) => Ok(phrases::settle(frontier, &**rule, *results)),
        }
    }

    /// Shows the grammar each beam's reply. Every beam needs a mask at every step, so an idle one shows a live one's.
    fn ask_for_masks(&self) {
        let live = self.frontier.beams.iter().find(|beam| beam.is_live);
        for (output, beam) in self.beam_outputs().iter().zip(&self.frontier.beams) {
            output.write_words(0, live.filter(|_| !beam.is_live).unwrap_or(beam).records.iter().copied());
            output.publish(self.generated());
        }
        if self.params.goal.is_constrained() {
            self.mailbox.wake_readers();
        }
    }

    /// Writes out the results, best first. The first result's output already has the prompt's records.
    fn deliver(&self) {
        let outputs = self.result_outputs();
        for (output, result) in outputs.iter().zip(self.frontier.results.best_first()) {
            output.write_words(0, outputs[0].prompt_words());
            output.write_words(output.prompt_records(), result.records.iter().copied());
            output.set_score(result.score);
            output.publish(output.prompt_records() + result.records.len() / self.record_words);
            output.end(result.finish);
        }
        self.end(Finish::Absent);
    }

    /// Ends each of its outputs that is still open.
    pub fn end(&self, finish: Finish) {
        for output in self.result_outputs().iter().chain(self.beam_outputs()) {
            output.end(finish);
        }
        self.mailbox.wake_readers();
    }
}
