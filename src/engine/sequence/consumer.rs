//! What a sequence asks of each row, and what it makes of the row's output: a token, a score or pooled vectors.

use std::sync::Arc;

use backend::{Batch, MAX_DEVICE_TOP_LOGPROBS, RowOutput, Want};
use parking_lot::Mutex;

use crate::engine::samplers::Samplers;
use crate::engine::{Finish, Mailbox, ModelConfig, Operation, SequenceInput, SequenceOutput};
use crate::sampling::{Draw, Extras, Logprobs, SamplingError};

pub struct Consumer {
    pub mailbox: Arc<Mailbox>,
    /// The sequence's index among the mailbox's outputs.
    index: usize,
    pub input: SequenceInput,
    /// The prompt and the reply so far, with room for the whole reply. During a step, `drafted` draft tokens follow.
    pub tokens: Vec<u32>,
    pub drafted: usize,
    /// The index of the first token whose row has yet to give an output.
    pub next_wanted: usize,
    /// Whether to sample on the GPU. It is decided from the request alone, so batching cannot change its output.
    samples_on_device: bool,
    /// The index of the first row of this step that failed, and why it did.
    first_failure: Mutex<Option<(usize, SamplingError)>>,
}

impl Consumer {
    pub fn new(mailbox: Arc<Mailbox>, index: usize, input: SequenceInput, config: &ModelConfig) -> Self {
        let next_wanted = input.spans().first().map_or(input.score_from - 1, |span| span.start);
        let fits_a_query = match &mailbox.operation {
            Operation::Generate(params) => !params.constrained && params.sampling.fits_a_query(input.length()),
            Operation::Score(params) => params.set.is_none() && !params.uncertainty && params.layers.is_none(),
            Operation::Search(_) | Operation::Embed(_) => false,
        };
        let has_few_alternatives =
            mailbox.operation.logprobs().is_none_or(|extras| extras.top <= MAX_DEVICE_TOP_LOGPROBS);
        let samples_on_device =
            config.samples_on_device && fits_a_query && has_few_alternatives && input.sets.is_none();
        let (tokens, first_failure) = (input.token_buffer(), Mutex::default());
        let consumer =
            Self { mailbox, index, input, tokens, drafted: 0, next_wanted, samples_on_device, first_failure };
        consumer.finish_if_complete();
        consumer
    }

    pub fn output(&self) -> &SequenceOutput {
        &self.mailbox.outputs[self.index]
    }

    /// How many of `tokens` are not drafts.
    pub fn known(&self) -> usize {
        self.tokens.len() - self.drafted
    }

    pub fn generated(&self) -> usize {
        self.known() - self.input.prompt.len()
    }

    fn pools(&self) -> bool {
        matches!(self.mailbox.operation, Operation::Embed(_))
    }

    /// How many rows the sequence runs. Its last token is run only for its hidden state.
    pub fn positions(&self) -> usize {
        self.input.length() - usize::from(!self.pools())
    }

    pub fn finish(&self, finish: Finish) {
        if self.output().end(finish) {
            self.mailbox.mark_started();
            self.mailbox.wake_readers();
        }
    }

    fn finish_if_complete(&self) {
        if self.next_wanted == self.positions() {
            self.finish(Finish::Length);
        }
    }

    /// What the row of the token at `index` must return.
    pub fn want(&self, index: usize, batch: &mut Batch, samplers: &mut Samplers) -> Want {
        if index < self.next_wanted {
            Want::Nothing
        } else if self.pools() {
            Want::Hidden
        } else if !self.samples_on_device {
            Want::Logits
        } else if let Some(draw) = self.draw(index + 1) {
            let (query, edits) = samplers.device.draw(draw, self.top_logprobs());
            batch.add_query(query, edits)
        } else {
            batch.add_query(samplers.device.score(self.tokens[index + 1], self.top_logprobs()), &[])
        }
    }

    fn top_logprobs(&self) -> Option<usize> {
        self.mailbox.operation.logprobs().map(|extras| extras.top)
    }

    /// What decides the token at `index`, or `None` if it is one of the prompt's.
    fn draw(&self, index: usize) -> Option<Draw<'_>> {
        let Operation::Generate(params) = &self.mailbox.operation else { return None };
        let generated = index.checked_sub(self.input.prompt.len())?;
        let (allowed, among) = (self.output().mask(generated), self.input.set_at(index));
        Some(Draw {
            allowed,
            among,
            ..Draw::new(&params.sampling, self.input.choice, &self.tokens[..index], generated)
        })
    }

    /// Turns the output of the row at `index` into its record. Rows are evaluated on any thread, and nobody sees the
    /// results until `commit`.
    pub fn evaluate(&self, index: usize, output: RowOutput, samplers: &mut Samplers) {
        let record_at =
            |slot, (token, logprobs)| self.output().write(index + 1 - self.input.score_from, slot, token, logprobs);
        let record = |prediction| record_at(0, prediction);
        let result = match output {
            RowOutput::Hidden(layer, hidden) => self.pool(index, layer, hidden),
            RowOutput::Lens(layer, logits) => self
                .predict(index + 1, logits, samplers)
                .map(|prediction| self.mailbox.operation.slots_of(layer).for_each(|slot| record_at(slot, prediction))),
            RowOutput::Logits(logits) => self.predict(index + 1, logits, samplers).map(record),
            RowOutput::Sample(sample) => samplers.device.read(sample, self.top_logprobs()).map(record),
        };
        if let Err(error) = result {
            let mut first = self.first_failure.lock();
            *first = first.filter(|&(earlier, _)| earlier < index).or(Some((index, error)));
        }
    }

    /// Publishes the results of the rows before `end`, up to the first draft token that is not the one drawn.
    pub fn commit(&mut self, end: usize) {
        let failure = self.first_failure.get_mut().take();
        let (known, mut finish) = (self.known(), None);
        while self.next_wanted < end && finish.is_none() {
            if let Some((_, error)) = failure.filter(|&(index, _)| index == self.next_wanted) {
                finish = Some(Finish::Failed(error.into()));
                break;
            }
            self.next_wanted += 1;
            let index = self.next_wanted;
            if index >= known && !self.pools() {
                let token = self.output().record(index - self.input.score_from).token();
                finish = self.mailbox.operation.stop_tokens().contains(&token).then_some(Finish::StopToken);
                if self.tokens.get(index) != Some(&token) {
                    self.tokens.truncate(index);
                    self.tokens.push(token);
                    break;
                }
            }
        }
        self.tokens.truncate(known.max(self.next_wanted + 1));
        self.drafted = 0;
        if !self.pools() {
            self.output().publish(self.next_wanted + 1 - self.input.score_from);
        }
        finish.map_or_else(|| self.finish_if_complete(), |finish| self.finish(finish));
    }

    /// Adds the state of the token at `index` to the mean of each span that holds the token.
    fn pool(&self, index: usize, layer: usize, hidden: &[f32]) -> Result<(), SamplingError> {
        let spans = self.input.spans();
        let first = spans.partition_point(|span| span.end <= index);
        for (number, span) in (first..).zip(&spans[first..]).take_while(|(_, span)| span.start <= index) {
            for slot in self.mailbox.operation.slots_of(layer) {
                self.output().add_to_vector(number, slot, hidden, (span.len() as f32).recip());
            }
        }
        if hidden.iter().all(|value| value.is_finite()) { Ok(()) } else { Err(SamplingError::NotFinite) }
    }

    /// The token at `index`, which is drawn if it is past the prompt, and its log-probabilities if they are wanted.
    fn predict<'a>(
        &self,
        index: usize,
        logits: &[f32],
        samplers: &'a mut Samplers,
    ) -> Result<(u32, Option<Logprobs<'a>>), SamplingError> {
        let token = match self.draw(index) {
            Some(draw) => samplers.host.sample(logits, draw)?,
            None => self.input.prompt[index],
        };
        let Some(extras) = self.mailbox.operation.logprobs() else { return Ok((token, None)) };
        let extras = Extras { set: self.input.set_at(index).or(extras.set), ..extras };
        Ok((token, Some(samplers.scorer.score(logits, token, extras)?)))
    }
}
