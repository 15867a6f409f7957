//! Suggests the next words of a text that is being typed.

mod rule;

use std::sync::Arc;

use self::rule::Phrasing;
use super::prompt::{FramedPrompt, Framing, Tail};
use super::{Prompt, Result, ServedModel, Ticket, Usage};
use crate::backend::BLOCK_TOKENS;
use crate::engine::{BeamParams, DecodeParams, Finish, Goal, Operation, Request, SequenceOutput, Task};
use crate::memory::heap_bytes;
use crate::params::{SpecialTokens, check_range};
use crate::text::{Detokenizer, MAX_RESPELLED_BYTES, MAX_RESPELLED_TOKENS, Phrase, last_word};

const MAX_SUGGESTIONS: usize = 10;
const MAX_WORDS: usize = 8;
/// How many more beams there are than suggestions. Some beams turn out to be the same word, or only the start of one.
const SPARE_BEAMS: usize = 3;
/// A phrase may take this many tokens for each word, and as many again for what leads up to the first.
const TOKENS_PER_WORD: usize = 4;

pub struct Suggesting {
    pub text: String,
    pub count: usize,
    pub words: usize,
    pub heals: bool,
}

pub struct Suggestion {
    /// What to append to the text.
    pub text: String,
    /// The same with the part of its first word that is typed already, and with no space before it.
    pub label: String,
    /// Given the text's characters, and not only its tokens.
    pub logprob: f32,
}

impl ServedModel {
    /// Returns the likeliest first. The search may find fewer than were asked for.
    pub async fn suggest(&self, ticket: Ticket, request: Suggesting) -> Result<(Vec<Suggestion>, Usage)> {
        let Suggesting { text, count, words, heals } = request;
        check_range("n", count, 1, MAX_SUGGESTIONS)?;
        check_range("words", words, 1, MAX_WORDS)?;
        let memory = Arc::clone(&ticket.memory);
        memory.set_parsed(heap_bytes(text.capacity()) + Phrasing::BYTES)?;
        // A suggestion's text and its label each exist as a string, and as JSON with escapes.
        memory.prepay(count * 8 * rule::MAX_PHRASE_BYTES)?;
        let typed =
            last_word(&text[text.ceil_char_boundary(text.len().saturating_sub(MAX_RESPELLED_BYTES))..]).to_owned();
        let (width, longest) = (count + SPARE_BEAMS, MAX_RESPELLED_TOKENS + TOKENS_PER_WORD * (words + 1));
        let prompt = self
            .read_typed(text, heals, width * (longest.next_multiple_of(BLOCK_TOKENS) + BLOCK_TOKENS), &ticket)
            .await?;
        let (kept, respelled) = prompt.fork(0).map_or((prompt.ids.len(), &[][..]), |fork| (fork.kept, &fork.respelled));
        memory.grow(heap_bytes(size_of_val(&*prompt.ids)) + count * size_of::<Task>())?;
        let first = Task::new(prompt.ids[..kept].into(), longest.min(self.context() - kept));
        let tasks = Vec::from_iter((0..count).map(|choice| Task { choice, ..first.clone() }));
        let goal = Goal::Phrases(Arc::new(Phrasing::new(&self.encoder, respelled, words, !typed.is_empty())));
        let beams = BeamParams { width, results: count, goal };
        self.check_beams_fit(&beams, &tasks, ["n", "words"])?;
        let operation = Operation::Decode(DecodeParams { beams: Some(beams), ..DecodeParams::default() });
        let reader = self.run_whole(Request { operation, tasks }, ticket).await?;
        let found = reader.outputs.iter().filter(|output| output.finish() != Some(Finish::Absent));
        let suggestion = |output: &SequenceOutput| {
            let mut text = self.spell(&prompt, output);
            text.truncate(Phrase::of(&text, words).bytes());
            Suggestion { label: label(&typed, &text), text, logprob: output.score() }
        };
        let usage = Usage {
            prompt_tokens: prompt.ids.len(),
            cached_tokens: reader.outputs[0].cached_tokens(),
            completion_tokens: found.clone().map(SequenceOutput::len).sum(),
            dropped_messages: 0,
        };
        Ok((found.map(suggestion).collect(), usage))
    }

    /// The window leaves `beam_tokens` free, so that the search fits in the smallest KV pool, which is one context.
    async fn read_typed(
        &self,
        text: String,
        heals: bool,
        beam_tokens: usize,
        Ticket { memory, cache_scope, .. }: &Ticket,
    ) -> Result<FramedPrompt> {
        let (context, defaults) = (self.context(), &self.defaults.overrides);
        let room = context.saturating_sub(beam_tokens).max(context / 2).saturating_sub(1).max(1);
        let framing =
            Framing::new(SpecialTokens::stated_or(defaults.add_special_tokens, SpecialTokens::Leading), None, room)?;
        let framing = Framing { heals, ..framing }.windowed(room, *cache_scope);
        let mut prompt =
            self.read_prompt(&mut Tail::new(context), "prompt", Prompt::Text(text), framing, memory).await?;
        let start_token = defaults.bos_token_id.or(self.tokenizer.start_token);
        if let Some(start) = start_token.filter(|_| room + 1 < context) {
            prompt.begin_with(start, memory)?;
        }
        self.open_prompt("prompt", prompt, start_token, framing, memory)
    }

    /// The text that a result's tokens add to the prompt.
    fn spell(&self, prompt: &FramedPrompt, output: &SequenceOutput) -> String {
        let (vocabulary, mut text) = (&self.tokenizer.vocabulary, String::new());
        let last = prompt.ids[prompt.text.clone()].last();
        let mut decoder =
            last.map_or_else(|| Detokenizer::new(vocabulary), |&last| Detokenizer::after(vocabulary, last));
        if let Some(fork) = prompt.fork(0) {
            decoder.push_ahead(vocabulary, &fork.respelled, &mut String::new());
        }
        (0..output.len()).for_each(|index| _ = decoder.push(vocabulary, output.record(index).token(), &mut text));
        decoder.flush(&mut text);
        text
    }
}

fn label(typed: &str, text: &str) -> String {
    let whole = [typed, text].concat();
    let extends_word = !typed.is_empty() && Phrase::of(&whole, 1).bytes() > typed.len();
    if extends_word { whole } else { text.trim_start().to_owned() }
}

pub struct Suggestions {
    /// The likeliest first. The search may find fewer than were asked for.
    pub found: Vec<Suggestion>,
    pub usage: Usage,
}

pub async fn suggest(model: &ServedModel, ticket: Ticket, suggesting: Suggesting) -> Result<Suggestions> {
    model.suggest(ticket, suggesting).await.map(|(found, usage)| Suggestions { found, usage })
}
