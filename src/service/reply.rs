//! Detokenises a request's output as it arrives. An unstreamed reply is the same deltas, concatenated.

use std::sync::{Arc, OnceLock};

use super::prompt::FramedPrompt;
use super::{RequestProgress, Result, ServiceError};
use crate::engine::{Failure, Finish, MailboxReader, SequenceOutput, Task, TokenRecord};
use crate::memory::{Reservation, heap_bytes};
use crate::text::{Detokenizer, Fork, Stops, TextStream, Tokenizer};

pub(super) struct Style {
    pub tokenizer: Arc<Tokenizer>,
    pub choices: usize,
    pub stops: Arc<Stops>,
    /// How many tokens come before one that may complete a stop string.
    pub min_tokens: usize,
    /// Whether a stop token's text stays in the reply. The model's own end tokens never do.
    pub shows_stop_tokens: bool,
    /// Whether the reply is a text of its own, as a new turn is, and does not continue its prompt.
    pub starts_text: bool,
    /// If the reply is constrained, whether the grammar was made to allow a space before its text.
    pub grammar_adds_space: Option<bool>,
    pub echo: bool,
    pub top_logprobs: Option<usize>,
    pub skip_special_tokens: bool,
    /// Whether the reply is unstreamed chat, whose log-probabilities also list each token's bytes.
    pub lists_bytes: bool,
}

impl Style {
    /// The memory for one choice: its structs, and text that is held back until it is certain.
    pub fn choice_bytes(&self, max_tokens: usize) -> usize {
        let longest_stop = self.stops.strings.iter().map(String::len).max().unwrap_or(0);
        let held_back = longest_stop + Detokenizer::held_bytes(&self.tokenizer.vocabulary, max_tokens);
        size_of::<Task>() + size_of::<Choice>() + size_of::<usize>() + heap_bytes(2 * held_back)
    }

    /// Estimates the reply's memory, as deltas and as JSON. A reply that turns out larger is charged as it grows.
    pub fn likely_reply_bytes(&self, tasks: &[Task]) -> usize {
        let tokens = |task: &Task| task.max_tokens + if self.echo { task.prompt.len() } else { 0 };
        let token_bytes = 16 + self.top_logprobs.map_or(0, |top| 192 + top * if self.lists_bytes { 76 } else { 56 });
        let total: usize = tasks.iter().map(|task| 512 + tokens(task) * token_bytes).sum();
        // One choice at a time also exists as the structs that become its JSON.
        total + tasks.iter().map(tokens).max().unwrap_or(0) * token_bytes
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FinishReason {
    /// One of the model's end tokens, or of the request's.
    StopToken,
    StopString,
    Length,
}

#[derive(Debug, Clone)]
pub struct ScoredToken {
    pub id: u32,
    /// The token's offset in characters from the start of the prompt.
    pub offset: usize,
    /// The length of the text that it added. A character of several tokens counts toward the last of them.
    pub text_bytes: u32,
    /// `None` for a prompt's first token, which nothing predicts.
    pub logprob: Option<f32>,
    pub top: Box<[(u32, f32)]>,
}

/// A piece of one choice: its echoed prompt, one token, or its end.
#[derive(Debug, Clone, Default)]
pub struct Delta {
    pub index: usize,
    pub text: String,
    /// Empty unless log-probabilities were asked for.
    pub tokens: Vec<ScoredToken>,
    pub finish: Option<FinishReason>,
    /// With `finish`, the score that a beam search ranked the choice by.
    pub score: Option<f32>,
}

impl Delta {
    /// The memory that `append` charges for this delta.
    pub fn bytes(&self) -> usize {
        // The factor of two covers the spare capacity of a growing `String` or `Vec`.
        2 * (self.text.len() + size_of_val(&*self.tokens))
            + self.tokens.iter().map(|token| heap_bytes(size_of_val(&*token.top))).sum::<usize>()
    }

    /// Adds the same choice's next delta, and charges for keeping it.
    pub fn append(&mut self, next: Self, memory: &Reservation) -> Result<()> {
        memory.charge(next.bytes())?;
        self.text.push_str(&next.text);
        self.tokens.extend(next.tokens);
        (self.finish, self.score) = (next.finish, next.score);
        Ok(())
    }

    fn add_token(&mut self, id: u32, offset: usize, text_bytes: usize, record: Option<TokenRecord>) {
        let top = record.into_iter().flat_map(TokenRecord::top).collect();
        let logprob = record.and_then(TokenRecord::logprob);
        self.tokens.push(ScoredToken { id, offset, text_bytes: text_bytes as u32, logprob, top });
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub completion_tokens: usize,
    /// How many of a conversation's oldest messages were left out to make it fit.
    pub dropped_messages: usize,
}

struct Choice {
    decoder: Detokenizer,
    stream: TextStream,
    /// The length in characters of a prompt that is not echoed, and so does not pass through `decoder`.
    hidden_characters: usize,
    /// Where the first token starts, if that is within a healed prompt.
    healed_offset: Option<usize>,
    prompt_pending: bool,
    generated: usize,
}

pub struct Reply {
    reader: MailboxReader,
    pub memory: Arc<Reservation>,
    progress: Arc<RequestProgress>,
    prompts: Vec<FramedPrompt>,
    style: Style,
    grammar_error: Option<Arc<OnceLock<ServiceError>>>,
    choices: Vec<Choice>,
    /// The unfinished choices, in round-robin order.
    open: std::collections::VecDeque<usize>,
}

impl Reply {
    pub(super) fn new(
        reader: MailboxReader,
        memory: Arc<Reservation>,
        progress: Arc<RequestProgress>,
        prompts: Vec<FramedPrompt>,
        style: Style,
        grammar_error: Option<Arc<OnceLock<ServiceError>>>,
    ) -> Self {
        let choice = |_| Choice {
            decoder: Detokenizer::new(&style.tokenizer.vocabulary),
            stream: TextStream::new(Arc::clone(&style.stops), style.starts_text),
            hidden_characters: 0,
            healed_offset: None,
            prompt_pending: true,
            generated: 0,
        };
        let count = prompts.len() * style.choices;
        let choices = (0..count).map(choice).collect();
        Self { reader, memory, progress, prompts, style, grammar_error, choices, open: (0..count).collect() }
    }

    /// Resolves when the request has left the queue, and it is known which choices it has.
    pub async fn until_started(&self) {
        match self.reader.operation.beams() {
            Some(_) => self.reader.until_finished().await,
            None => self.reader.until_started().await,
        }
    }

    /// Whether a beam search has ended without finding this choice.
    pub fn lacks(&self, index: usize) -> bool {
        self.reader.outputs[index].finish() == Some(Finish::Absent)
    }

    pub fn choices(&self) -> usize {
        self.choices.len()
    }

    pub fn is_search(&self) -> bool {
        self.reader.operation.beams().is_some()
    }

    /// The seed of a sampled reply.
    pub fn seed(&self) -> Option<u64> {
        let params = self.reader.operation.decoding()?;
        (params.sampling.temperature > 0.0 && params.beams.is_none()).then_some(params.sampling.seed)
    }

    /// Whether this token, which the choice's latest delta holds, is its last. Then its next delta is its end.
    pub fn is_last_token(&self, index: usize, id: u32) -> bool {
        self.reader.operation.stops_at(id) || self.choices[index].generated == self.reader.outputs[index].max_tokens()
    }

    /// The index of this choice's prompt.
    pub fn prompt_of(&self, index: usize) -> usize {
        index / self.style.choices
    }

    /// How many of its prompt's tokens this choice follows.
    pub fn prompt_tokens(&self, index: usize) -> usize {
        let prompt = &self.prompts[self.prompt_of(index)];
        prompt.fork(index % self.style.choices).map_or(prompt.ids.len(), |fork| fork.kept)
    }

    /// The usage so far. A prompt counts once, however many choices it has.
    pub fn usage(&self) -> Usage {
        let first_choices = self.reader.outputs[..self.choices()].iter().step_by(self.style.choices);
        let cached = |(prompt, output): (&FramedPrompt, &SequenceOutput)| {
            prompt.healing.as_ref().and_then(|healing| healing.cached_tokens).unwrap_or(output.cached_tokens())
        };
        Usage {
            prompt_tokens: self.prompts.iter().map(|prompt| prompt.ids.len()).sum(),
            cached_tokens: self.prompts.iter().zip(first_choices).map(cached).sum(),
            completion_tokens: self.choices.iter().map(|choice| choice.generated).sum(),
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
            self.reader.cancel(index);
            self.choices[index].end(FinishReason::Length, &mut choices[index]);
        }
        choices.retain(|choice| choice.finish.is_some());
        Ok(choices)
    }

    /// Returns the choice's next non-empty delta, if one is ready.
    fn poll(&mut self, index: usize) -> Result<Option<Delta>> {
        let Self { reader, style, .. } = self;
        let (output, prompt, choice) =
            (&reader.outputs[index], &self.prompts[index / style.choices], &mut self.choices[index]);
        let prompt_records = output.prompt_records();
        let (finish, records) = (output.finish(), output.len());
        let mut delta = Delta { index, ..Delta::default() };
        // A choice that a beam search may not find must not echo its prompt.
        let is_due = records >= prompt_records && (reader.operation.beams().is_none() || records > prompt_records);
        if is_due && std::mem::take(&mut choice.prompt_pending) {
            choice.take_prompt(prompt, output, style, &mut delta);
        }
        let is_blank = |delta: &Delta| delta.text.is_empty() && delta.tokens.is_empty() && delta.finish.is_none();
        while is_blank(&delta) && prompt_records + choice.generated < records {
            let record = output.record(prompt_records + choice.generated);
            choice.take_token(record, reader, style, &mut delta);
            self.progress.completion_tokens.add(1);
        }
        if is_blank(&delta) {
            match finish {
                None | Some(Finish::Absent) => return Ok(None),
                Some(Finish::Length) => choice.end(FinishReason::Length, &mut delta),
                Some(Finish::StopToken) => choice.end(FinishReason::StopToken, &mut delta),
                Some(Finish::Failed(failure)) => return Err(failure.into()),
                Some(Finish::Cancelled) => {
                    let error = self.grammar_error.as_ref().and_then(|error| error.get().cloned());
                    return Err(error.unwrap_or(Failure::WorkerGone.into()));
                }
            }
        }
        delta.score = delta.finish.and(reader.operation.beams()).map(|_| output.score());
        Ok(Some(delta))
    }
}

impl Choice {
    fn take_prompt(&mut self, prompt: &FramedPrompt, output: &SequenceOutput, style: &Style, delta: &mut Delta) {
        let (vocabulary, fork) = (&style.tokenizer.vocabulary, prompt.fork(delta.index % style.choices));
        let sent = &prompt.ids[prompt.text.clone()];
        if style.echo {
            self.echo(prompt, fork, output, style, delta);
        } else if let Some(fork) = fork {
            let mut hidden = String::new();
            for &id in &prompt.ids[prompt.text.start..fork.kept] {
                self.decoder.push(vocabulary, id, &mut hidden);
                hidden.clear();
            }
            self.healed_offset = Some(self.decoder.push_ahead(vocabulary, &fork.respelled, &mut hidden));
        } else {
            if let Some(&last) = sent.last().filter(|_| !style.starts_text) {
                self.decoder = Detokenizer::after(vocabulary, last);
            }
            if style.top_logprobs.is_some() {
                self.hidden_characters = vocabulary.decode(sent).chars().count();
            }
        }
        if let Some(adds_space) = style.grammar_adds_space {
            self.decoder.make_literal(adds_space && delta.text.is_empty());
        }
    }

    fn echo(
        &mut self,
        prompt: &FramedPrompt,
        fork: Option<&Fork>,
        output: &SequenceOutput,
        style: &Style,
        delta: &mut Delta,
    ) {
        let (vocabulary, kept) = (&style.tokenizer.vocabulary, fork.map_or(prompt.ids.len(), |fork| fork.kept));
        for (position, &id) in prompt.ids[..kept].iter().enumerate() {
            let written = delta.text.len();
            let offset = match prompt.text.contains(&position) {
                true => self.decoder.push(vocabulary, id, &mut delta.text),
                false => self.decoder.characters_begun(),
            };
            if position + 1 == kept {
                self.healed_offset =
                    fork.map(|fork| self.decoder.push_ahead(vocabulary, &fork.respelled, &mut delta.text));
                self.decoder.flush(&mut delta.text);
            }
            if style.top_logprobs.is_some() {
                let record = position.checked_sub(1).map(|index| output.record(index));
                delta.add_token(id, offset, delta.text.len() - written, record);
            }
        }
    }

    fn take_token(&mut self, record: TokenRecord, reader: &MailboxReader, style: &Style, delta: &mut Delta) {
        let (id, operation, tokenizer) = (record.token(), &reader.operation, &style.tokenizer);
        let end_tokens =
            if style.grammar_adds_space.is_some() { tokenizer.closing_tokens() } else { &tokenizer.end_tokens };
        let silent = end_tokens.contains(&id)
            || (operation.stops_at(id) && !style.shows_stop_tokens)
            || (style.skip_special_tokens && tokenizer.vocabulary.is_special(id));
        let mut text = String::new();
        let offset = if silent {
            self.decoder.characters_begun()
        } else {
            self.decoder.push(&tokenizer.vocabulary, id, &mut text)
        };
        if style.top_logprobs.is_some() {
            let offset = self.healed_offset.take().unwrap_or(self.hidden_characters + offset);
            delta.add_token(id, offset, text.len(), Some(record));
        }
        self.generated += 1;
        if self.stream.push(&text, self.generated > style.min_tokens, &mut delta.text) {
            delta.finish = Some(FinishReason::StopString);
            reader.cancel(delta.index);
        }
    }

    fn end(&mut self, reason: FinishReason, delta: &mut Delta) {
        let mut text = String::new();
        self.decoder.finish(&mut text);
        let stopped = self.stream.push(&text, true, &mut delta.text);
        self.stream.finish(&mut delta.text);
        delta.finish = Some(if stopped { FinishReason::StopString } else { reason });
    }
}
