//! Detokenises a request's output as it arrives. An unstreamed reply is the same deltas, concatenated.

mod choice;
mod delta;

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use self::choice::Choice;
pub use self::choice::Style;
pub use self::delta::{Delta, FinishReason, ScoredToken, Usage};
use super::framing::FramedPrompt;
use super::grammar::GrammarStatus;
use super::{RequestProgress, Result};
use crate::engine::{Failure, Finish, GenerateParams, MailboxReader, Operation, SequenceOutput};
use crate::memory::Reservation;

/// A generation that the engine has been given.
pub struct Running {
    pub reader: MailboxReader,
    pub memory: Arc<Reservation>,
    pub progress: Arc<RequestProgress>,
    pub grammar: Option<Arc<GrammarStatus>>,
}

pub struct Reply {
    reader: MailboxReader,
    pub memory: Arc<Reservation>,
    progress: Arc<RequestProgress>,
    prompts: Vec<FramedPrompt>,
    style: Style,
    grammar: Option<Arc<GrammarStatus>>,
    choices: Vec<Choice>,
    /// The tokens of the candidates that are not returned.
    surplus_tokens: usize,
    /// The unfinished choices, in round-robin order.
    open: VecDeque<usize>,
}

fn likeliest_first(a: &Choice, b: &Choice, outputs: &[SequenceOutput]) -> Ordering {
    b.mean_logprob(&outputs[b.output]).total_cmp(&a.mean_logprob(&outputs[a.output]))
}

impl Reply {
    pub(super) fn new(running: Running, prompts: Vec<FramedPrompt>, mut style: Style) -> Self {
        let Running { reader, memory, progress, grammar } = running;
        style.grammar_adds_space = grammar.as_ref().map(|grammar| grammar.adds_space);
        let choices = Vec::from_iter((0..reader.outputs.len()).map(|output| Choice::new(&style, output)));
        let open = (0..choices.len()).collect();
        Self { reader, memory, progress, prompts, style, grammar, choices, surplus_tokens: 0, open }
    }

    /// With `best_of`, waits for every candidate and keeps each prompt's likeliest, best first. The mailbox still has
    /// their tokens, so they are read again from the start, and no candidate's text is ever stored.
    pub(super) async fn keep_best(mut self) -> Result<Self> {
        if !self.style.has_surplus() {
            return Ok(self);
        }
        while self.next().await?.is_some() {
            tokio::task::coop::consume_budget().await;
        }
        let Self { reader, progress, style, choices, surplus_tokens, .. } = &mut self;
        for candidates in choices.chunks_mut(style.choices) {
            candidates.sort_by(|a, b| likeliest_first(a, b, &reader.outputs));
        }
        let mut ranks = (0..style.choices).cycle();
        for surplus in choices.extract_if(.., |_| ranks.next() >= Some(style.returned)) {
            *surplus_tokens += surplus.generated;
        }
        for choice in choices {
            progress.completion_tokens.subtract(choice.generated);
            *choice = Choice::new(style, choice.output);
        }
        self.open.extend(0..self.choices.len());
        Ok(self)
    }

    /// Orders two choices that have been read, as `best_of` does. It is for a protocol that also reports the losers.
    pub fn by_likelihood(&self, a: usize, b: usize) -> Ordering {
        likeliest_first(&self.choices[a], &self.choices[b], &self.reader.outputs)
    }

    /// Resolves when the request has left the queue, and it is known which choices it has.
    pub async fn until_started(&self) {
        if self.is_search() { self.reader.until_finished().await } else { self.reader.until_started().await }
    }

    fn output(&self, index: usize) -> &SequenceOutput {
        &self.reader.outputs[self.choices[index].output]
    }

    /// Whether a beam search has ended without finding this choice.
    pub fn lacks(&self, index: usize) -> bool {
        self.output(index).finish() == Some(Finish::Absent)
    }

    pub fn choices(&self) -> usize {
        self.choices.len()
    }

    pub fn is_search(&self) -> bool {
        matches!(self.reader.operation, Operation::Search(_))
    }

    /// The seed of a sampled reply.
    pub fn seed(&self) -> Option<u64> {
        let Operation::Generate(GenerateParams { sampling, .. }) = &self.reader.operation else { return None };
        (sampling.temperature > 0.0).then_some(sampling.seed)
    }

    /// Whether this token, which the choice's latest delta holds, is its last. Then its next delta is its end.
    pub fn is_last_token(&self, index: usize, id: u32) -> bool {
        self.reader.operation.stop_tokens().contains(&id)
            || self.choices[index].generated == self.output(index).max_tokens()
    }

    /// The index of this choice's prompt.
    pub fn prompt_of(&self, index: usize) -> usize {
        self.choices[index].output / self.style.choices
    }

    /// How many of its prompt's tokens this choice follows.
    pub fn prompt_tokens(&self, index: usize) -> usize {
        let prompt = &self.prompts[self.prompt_of(index)];
        prompt.fork(self.choices[index].output % self.style.choices).map_or(prompt.ids.len(), |fork| fork.kept)
    }

    /// The usage so far. A prompt counts once, however many choices it has.
    pub fn usage(&self) -> Usage {
        let first_choices = self.reader.outputs.iter().step_by(self.style.choices);
        let cached = |(prompt, output): (&FramedPrompt, &SequenceOutput)| {
            prompt.healing.as_ref().and_then(|healing| healing.cached_tokens).unwrap_or(output.cached_tokens())
        };
        Usage {
            prompt_tokens: self.prompts.iter().map(|prompt| prompt.ids.len()).sum(),
            cached_tokens: self.prompts.iter().zip(first_choices).map(cached).sum(),
            completion_tokens: self.surplus_tokens + self.choices.iter().map(|choice| choice.generated).sum::<usize>(),
            dropped_messages: self.prompts[0].dropped_messages,
        }
    }

    /// Returns the next delta of any choice. How a choice's text is split into deltas never depends on timing.
    pub async fn next(&mut self) -> Result<Option<Delta>> {
        let mailbox = self.reader.share();
        while !self.open.is_empty() {
            let changed = mailbox.changed();
            for _ in 0..self.open.len() {
                let index = self.open[0];
                self.open.rotate_left(1);
                if self.lacks(index) {
                    self.open.pop_back();
                } else if let Some(delta) = self.poll(index)? {
                    if delta.finish.is_some() {
                        self.open.pop_back();
                    }
                    return Ok(Some(delta));
                }
            }
            if !self.open.is_empty() {
                changed.await;
            }
        }
        Ok(None)
    }

    /// Waits for the whole reply, and returns one merged delta for each choice, in order. A beam search may
    /// have found fewer choices than were asked for.
    pub async fn collect(&mut self) -> Result<Vec<Delta>> {
        self.collect_until(std::future::pending()).await
    }

    /// As `collect`, but the choices that are still open when `cutoff` resolves end there, by length.
    pub async fn collect_until(&mut self, cutoff: impl Future<Output = ()>) -> Result<Vec<Delta>> {
        let mut choices: Vec<Delta> = (0..self.choices()).map(|index| Delta { index, ..Delta::default() }).collect();
        let mut cutoff = std::pin::pin!(cutoff);
        loop {
            let delta = tokio::select! {
                biased;
                next = self.next() => next?,
                () = &mut cutoff => None,
            };
            let Some(delta) = delta else { break };
            choices[delta.index].append(delta, &self.memory)?;
            tokio::task::coop::consume_budget().await;
        }
        for index in self.open.drain(..) {
            self.reader.cancel(self.choices[index].output);
            self.choices[index].end(FinishReason::Length, &self.style, &mut choices[index]);
        }
        choices.retain(|choice| choice.finish.is_some());
        Ok(choices)
    }

    /// Returns the choice's next non-empty delta, if one is ready.
    fn poll(&mut self, index: usize) -> Result<Option<Delta>> {
        let (is_search, reader, style) = (self.is_search(), &self.reader, &self.style);
        let choice = &mut self.choices[index];
        let (output, prompt) = (&reader.outputs[choice.output], &self.prompts[choice.output / style.choices]);
        let prompt_records = output.prompt_records();
        let (finish, records) = (output.finish(), output.len());
        let mut delta = Delta { index, ..Delta::default() };
        // A choice that a beam search may not find must not echo its prompt.
        let is_due = records >= prompt_records && (!is_search || records > prompt_records);
        if is_due && std::mem::take(&mut choice.prompt_pending) {
            choice.take_prompt(prompt, output, style, &mut delta);
        }
        let is_blank = |delta: &Delta| delta.text.is_empty() && delta.tokens.is_empty() && delta.finish.is_none();
        while is_blank(&delta) && prompt_records + choice.generated < records {
            let record = output.record(prompt_records + choice.generated);
            choice.take_token(record, reader.operation.stop_tokens(), style, &mut delta);
            self.progress.completion_tokens.add(1);
        }
        if delta.finish == Some(FinishReason::StopString) {
            reader.cancel(choice.output);
        }
        if is_blank(&delta) {
            match finish {
                None | Some(Finish::Absent) => return Ok(None),
                Some(Finish::Length) => choice.end(FinishReason::Length, style, &mut delta),
                Some(Finish::StopToken) => choice.end(FinishReason::StopToken, style, &mut delta),
                Some(Finish::Failed(failure)) => return Err(failure.into()),
                Some(Finish::Cancelled) => {
                    let error = self.grammar.as_ref().and_then(|grammar| grammar.failure.get().cloned());
                    return Err(error.unwrap_or(Failure::WorkerGone.into()));
                }
            }
        }
        delta.score = (is_search && delta.finish.is_some()).then(|| output.score());
        Ok(Some(delta))
    }
}
