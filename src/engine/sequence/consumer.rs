//! What a sequence asks of each row, and what it makes of the row's output: a token, a score or a pooled vector.

use std::sync::Arc;

use crate::backend::{Batch, RowOutput, Want};
use crate::engine::{DecodeParams, EngineConfig, Finish, Mailbox, Operation, Pooling, SequenceOutput, Task};
use crate::sampling::{DeviceSampler, Draw, Sampler, SamplingError, Scorer};

/// The worker's scratch for sampling and scoring, which all sequences share.
pub struct Samplers {
    host: Sampler,
    scorer: Scorer,
    device: DeviceSampler,
}

impl Samplers {
    pub fn new(config: &EngineConfig) -> Self {
        let device = DeviceSampler::new(if config.samples_on_device { config.tokens } else { 0 });
        Self { host: Sampler::new(config.tokens), scorer: Scorer::new(config.vocab), device }
    }
}

pub struct Consumer {
    pub mailbox: Arc<Mailbox>,
    /// The sequence's index among the mailbox's outputs.
    index: usize,
    pub task: Task,
    /// The prompt and the reply so far, with room for the whole reply.
    pub tokens: Vec<u32>,
    /// The index of the first token whose row has yet to give an output.
    pub next_wanted: usize,
    /// Whether to sample on the GPU. It is decided from the request alone, so batching cannot change its output.
    samples_on_device: bool,
}

impl Consumer {
    pub fn new(mailbox: Arc<Mailbox>, index: usize, task: Task, config: &EngineConfig) -> Self {
        let mut tokens = Vec::with_capacity(task.prompt.len() + task.max_tokens);
        tokens.extend_from_slice(&task.prompt);
        let next_wanted = match mailbox.operation {
            Operation::Decode(_) => task.score_from - 1,
            Operation::Embed(Pooling::Mean) => 0,
            Operation::Embed(Pooling::Last) => tokens.len() - 1,
        };
        let fits_a_query = |params: &DecodeParams| {
            !params.constrained
                && params.logprobs.as_ref().is_none_or(|logprobs| logprobs.set.is_none())
                && DeviceSampler::can_draw(&params.sampling, task.prompt.len() + task.max_tokens)
        };
        let samples_on_device = config.samples_on_device && mailbox.operation.decoding().is_some_and(fits_a_query);
        let consumer = Self { mailbox, index, task, tokens, next_wanted, samples_on_device };
        consumer.finish_if_complete();
        consumer
    }

    pub fn output(&self) -> &SequenceOutput {
        &self.mailbox.outputs[self.index]
    }

    pub fn generated(&self) -> usize {
        self.tokens.len() - self.task.prompt.len()
    }

    pub fn positions(&self) -> usize {
        self.mailbox.operation.positions(&self.task)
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

    /// What the row of the token at `index` must return. Tokens from `known` on are drafts.
    pub fn want(&self, index: usize, known: usize, batch: &mut Batch, samplers: &mut Samplers) -> Want {
        match &self.mailbox.operation {
            _ if index < self.next_wanted => Want::Nothing,
            Operation::Embed(_) => Want::Hidden,
            Operation::Decode(_) if !self.samples_on_device => Want::Logits,
            Operation::Decode(params) if index + 1 < known => {
                batch.add_query(samplers.device.score(self.tokens[index + 1], top_logprobs(params)), &[])
            }
            Operation::Decode(params) => {
                let (query, edits) = samplers.device.draw(self.draw(params, index + 1), top_logprobs(params));
                batch.add_query(query, edits)
            }
        }
    }

    /// What decides the draw of the token at `index`.
    fn draw<'a>(&'a self, params: &'a DecodeParams, index: usize) -> Draw<'a> {
        let (generated, history) = (index - self.task.prompt.len(), &self.tokens[..index]);
        let allowed = self.output().mask(generated);
        Draw { settings: &params.sampling, choice: self.task.choice, history, generated, allowed }
    }

    /// Takes the output of the row at `next_wanted`. Returns the token, if a new one was drawn.
    pub fn consume(&mut self, output: RowOutput, samplers: &mut Samplers) -> Option<u32> {
        let result = match (&self.mailbox.operation, output) {
            (&Operation::Embed(pooling), RowOutput::Hidden(hidden)) => self.pool(pooling, hidden).map(|()| None),
            (Operation::Decode(params), output) => self.predict(params, output, samplers),
            (Operation::Embed(_), _) => unreachable!("a backend returns the output that the row wanted"),
        };
        let drawn = result.inspect_err(|&error| self.finish(Finish::Failed(error.into()))).unwrap_or_default();
        self.tokens.extend(drawn);
        if drawn.is_some_and(|token| self.mailbox.operation.stops_at(token)) {
            self.finish(Finish::StopToken);
        }
        self.next_wanted += 1;
        self.finish_if_complete();
        drawn
    }

    fn pool(&self, pooling: Pooling, hidden: &[f32]) -> Result<(), SamplingError> {
        let rows = if pooling == Pooling::Mean { self.tokens.len() } else { 1 };
        self.output().add_to_vector(hidden, (rows as f32).recip());
        if hidden.iter().all(|value| value.is_finite()) { Ok(()) } else { Err(SamplingError::NotFinite) }
    }

    /// Records the next token with its log-probabilities, first drawing it if it is past the prompt.
    fn predict(
        &self,
        params: &DecodeParams,
        output: RowOutput,
        samplers: &mut Samplers,
    ) -> Result<Option<u32>, SamplingError> {
        let index = self.next_wanted + 1;
        let known = self.tokens.get(index).copied();
        let (token, logprobs) = match output {
            RowOutput::Sample(sample) => samplers.device.read(sample, top_logprobs(params))?,
            RowOutput::Logits(logits) => {
                let token = known.map_or_else(|| samplers.host.sample(logits, self.draw(params, index)), Ok)?;
                let logprobs = params
                    .logprobs
                    .as_ref()
                    .map(|wanted| samplers.scorer.score(logits, token, wanted.top, wanted.set.as_deref()));
                (token, logprobs.transpose()?)
            }
            RowOutput::Hidden(_) => unreachable!("a backend returns the output that the row wanted"),
        };
        self.output().push(token, logprobs);
        Ok(known.is_none().then_some(token))
    }
}

fn top_logprobs(params: &DecodeParams) -> Option<usize> {
    params.logprobs.as_ref().map(|logprobs| logprobs.top)
}
