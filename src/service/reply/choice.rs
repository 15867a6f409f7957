//! Turns one choice's tokens into text.

use std::sync::Arc;

use text::{Detokenizer, Fork, Stops, TextStream, Tokenizer};

use super::delta::{Delta, FinishReason};
use crate::engine::{SequenceInput, SequenceOutput, Submission, TokenRecord};
use crate::memory::heap_bytes;
use crate::params::MAX_TOP_LOGPROBS;
use crate::service::framing::FramedPrompt;

/// A completion's alternative in its delta and as JSON, and the same where the JSON is in one buffer that doubles.
const ALTERNATIVE_BYTES: usize = 40;
const STREAMED_ALTERNATIVE_BYTES: usize = 104;

/// How a request's tokens are shown.
pub struct Style {
    pub tokenizer: Arc<Tokenizer>,
    /// How many choices each prompt has in the engine, and how many of those the client gets.
    pub choices: usize,
    pub returned: usize,
    pub stops: Arc<Stops>,
    /// Those of the stop strings that open a turn of the built-in transcript.
    pub turn_stops: &'static [&'static str],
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
    /// Whether the choices are candidates, of which only the likeliest are returned.
    pub fn has_surplus(&self) -> bool {
        self.choices > self.returned
    }

    /// The memory for one choice: its structs, and text that is held back until it is certain.
    pub fn choice_bytes(&self, max_tokens: usize) -> usize {
        let longest_stop = self.stops.strings.iter().map(String::len).max().unwrap_or(0);
        let held_back = longest_stop + Detokenizer::held_bytes(&self.tokenizer.vocabulary, max_tokens);
        size_of::<Choice>() + 2 * size_of::<usize>() + heap_bytes(2 * held_back)
    }

    /// Estimates the reply's memory, as deltas and as JSON. A reply that turns out larger is charged as it grows.
    pub fn likely_reply_bytes(&self, submission: &Submission, is_streamed: bool) -> usize {
        let echoed = |input: &SequenceInput| if self.echo { input.prompt.len() } else { 0 };
        let tokens = |input: &SequenceInput| input.max_tokens + echoed(input);
        let few = self.top_logprobs.map(|top| top.min(MAX_TOP_LOGPROBS));
        let few_bytes = 16 + few.map_or(0, |top| 192 + top * if self.lists_bytes { 76 } else { 56 });
        // Only completions have more alternatives than those. They need no structs, and a stream holds one delta's.
        let more = self.top_logprobs.unwrap_or(0).saturating_sub(MAX_TOP_LOGPROBS);
        let token_bytes = few_bytes + if is_streamed { 0 } else { more * ALTERNATIVE_BYTES };
        let largest_delta = if is_streamed { submission.inputs.iter().map(echoed).max().unwrap_or(0) + 1 } else { 0 };
        let total: usize = submission.inputs.iter().map(|input| 512 + tokens(input) * token_bytes).sum();
        // One choice at a time also exists as the structs that become its JSON.
        submission.outputs_each() * total / self.choices * self.returned
            + submission.inputs.iter().map(tokens).max().unwrap_or(0) * few_bytes
            + largest_delta * more * STREAMED_ALTERNATIVE_BYTES
    }
}

pub struct Choice {
    /// Its index among the mailbox's outputs.
    pub output: usize,
    decoder: Detokenizer,
    stream: TextStream,
    /// The length in characters of a prompt that is not echoed, and so does not pass through `decoder`.
    hidden_characters: usize,
    /// Where the first token starts, if that is within a healed prompt.
    healed_offset: Option<usize>,
    pub prompt_pending: bool,
    pub generated: usize,
}

impl Choice {
    pub fn new(style: &Style, output: usize) -> Self {
        Self {
            output,
            decoder: Detokenizer::new(&style.tokenizer.vocabulary),
            stream: TextStream::new(Arc::clone(&style.stops), style.starts_text),
            hidden_characters: 0,
            healed_offset: None,
            prompt_pending: true,
            generated: 0,
        }
    }

    /// The mean over the tokens that it has taken, which leaves out any that the engine drew after a stop string.
    pub fn mean_logprob(&self, output: &SequenceOutput) -> f64 {
        let records = (output.prompt_records()..).take(self.generated).map(|index| output.record(index));
        records.filter_map(TokenRecord::logprob).map(f64::from).sum::<f64>() / self.generated.max(1) as f64
    }

    pub fn take_prompt(&mut self, prompt: &FramedPrompt, output: &SequenceOutput, style: &Style, delta: &mut Delta) {
        let (vocabulary, fork) = (&style.tokenizer.vocabulary, prompt.fork(self.output % style.choices));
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

    pub fn take_token(&mut self, record: TokenRecord, stop_tokens: &[u32], style: &Style, delta: &mut Delta) {
        let (id, tokenizer) = (record.token(), &style.tokenizer);
        let end_tokens =
            if style.grammar_adds_space.is_some() { tokenizer.closing_tokens() } else { &tokenizer.end_tokens };
        let silent = end_tokens.contains(&id)
            || (stop_tokens.contains(&id) && !style.shows_stop_tokens)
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
        }
    }

    pub fn end(&mut self, reason: FinishReason, style: &Style, delta: &mut Delta) {
        let mut text = String::new();
        self.decoder.finish(&mut text);
        let stopped = self.stream.push(&text, true, &mut delta.text);
        let mut held = String::new();
        self.stream.finish(&mut held);
        // A reply that is cut just before a colon would end with the next speaker's name.
        let mut speakers = style.turn_stops.iter().filter(|_| reason == FinishReason::Length);
        let turn = speakers.find_map(|stop| held.strip_suffix(stop.strip_suffix(':')?));
        delta.text.push_str(turn.map_or(&held, str::trim_end));
        delta.finish = Some(if stopped { FinishReason::StopString } else { reason });
    }
}
