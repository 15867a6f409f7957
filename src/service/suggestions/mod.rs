//! Suggests the next words of a text that is being typed.

mod rule;

use std::sync::Arc;

use backend::BLOCK_TOKENS;
use text::{Detokenizer, MAX_RESPELLED_BYTES, MAX_RESPELLED_TOKENS, Phrase, Vocabulary, last_word};

use self::rule::Phrasing;
use super::framing::{FramedPrompt, Framing};
use super::prompt::PromptReader;
use super::submit::{check_search_fits, run_whole};
use super::{Prompt, Result, ServedModel, Ticket, Usage};
use crate::engine::{Finish, Goal, Operation, SearchParams, SequenceInput, SequenceOutput, Submission};
use crate::memory::HeapSize;
use crate::params::{SpecialTokens, check_range};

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

pub struct Suggestions {
    /// The likeliest first. The search may find fewer than were asked for.
    pub found: Vec<Suggestion>,
    pub usage: Usage,
}

pub async fn suggest(model: &ServedModel, ticket: Ticket, suggesting: Suggesting) -> Result<Suggestions> {
    let Suggesting { text, count, words, heals } = suggesting;
    check_range("n", count, 1, MAX_SUGGESTIONS)?;
    check_range("words", words, 1, MAX_WORDS)?;
    let memory = Arc::clone(&ticket.memory);
    memory.set_parsed(text.heap_size() + Phrasing::BYTES)?;
    // A suggestion's text and its label each exist as a string, and as JSON with escapes.
    memory.prepay(count * 8 * rule::MAX_PHRASE_BYTES)?;
    let typed = last_word(&text[text.ceil_char_boundary(text.len().saturating_sub(MAX_RESPELLED_BYTES))..]).to_owned();
    let (width, longest) = (count + SPARE_BEAMS, MAX_RESPELLED_TOKENS + TOKENS_PER_WORD * (words + 1));
    let beam_tokens = width * (longest.next_multiple_of(BLOCK_TOKENS) + BLOCK_TOKENS);
    let prompt = read_typed(model, text, heals, beam_tokens, &ticket).await?;
    let (kept, respelled) = prompt.fork(0).map_or((prompt.ids.len(), &[][..]), |fork| (fork.kept, &fork.respelled));
    let inputs = vec![SequenceInput::new(prompt.ids[..kept].into(), longest.min(model.context() - kept))];
    memory.grow(prompt.heap_size() + inputs.heap_size())?;
    let goal = Goal::Phrases(Box::new(Phrasing::new(&model.encoder, respelled, words, !typed.is_empty())));
    let search = Arc::new(SearchParams { width, results: count, goal });
    check_search_fits(model, &search, &inputs, ["n", "words"])?;
    let reader = run_whole(model, Submission { operation: Operation::Search(search), inputs }, ticket).await?;
    let found = reader.outputs.iter().filter(|output| output.finish() != Some(Finish::Absent));
    let suggestion = |output: &SequenceOutput| {
        let mut text = spell(&model.tokenizer.vocabulary, &prompt, output);
        text.truncate(Phrase::of(&text, words).bytes());
        Suggestion { label: label(&typed, &text), text, logprob: output.score() }
    };
    let usage = Usage {
        prompt_tokens: prompt.ids.len(),
        cached_tokens: reader.outputs[0].cached_tokens(),
        completion_tokens: found.clone().map(SequenceOutput::len).sum(),
        dropped_messages: 0,
    };
    Ok(Suggestions { found: found.map(suggestion).collect(), usage })
}

/// The window leaves `beam_tokens` free, so that the search fits in the smallest KV pool, which is one context.
async fn read_typed(
    model: &ServedModel,
    text: String,
    heals: bool,
    beam_tokens: usize,
    Ticket { memory, cache_scope, .. }: &Ticket,
) -> Result<FramedPrompt> {
    let (context, defaults) = (model.context(), &model.defaults.overrides);
    let room = context.saturating_sub(beam_tokens).max(context / 2).saturating_sub(1).max(1);
    let framing =
        Framing::new(SpecialTokens::stated_or(defaults.add_special_tokens, SpecialTokens::Leading), None, room)?;
    let mut reader =
        PromptReader::new(model, "prompt", Framing { heals, ..framing }.windowed(room, *cache_scope), memory);
    let mut prompt = reader.read(Prompt::Text(text)).await?;
    let start_token = defaults.bos_token_id.or(model.tokenizer.start_token);
    if let Some(start) = start_token.filter(|_| room + 1 < context) {
        prompt.begin_with(start);
    }
    reader.open(prompt, start_token)
}

/// The text that a result's tokens add to the prompt.
fn spell(vocabulary: &Vocabulary, prompt: &FramedPrompt, output: &SequenceOutput) -> String {
    let mut text = String::new();
    let last = prompt.ids[prompt.text.clone()].last();
    let mut decoder = last.map_or_else(|| Detokenizer::new(vocabulary), |&last| Detokenizer::after(vocabulary, last));
    if let Some(fork) = prompt.fork(0) {
        decoder.push_ahead(vocabulary, &fork.respelled, &mut String::new());
    }
    output.reply().for_each(|id| _ = decoder.push(vocabulary, id, &mut text));
    decoder.flush(&mut text);
    text
}

fn label(typed: &str, text: &str) -> String {
    let whole = [typed, text].concat();
    let extends_word = !typed.is_empty() && Phrase::of(&whole, 1).bytes() > typed.len();
    if extends_word { whole } else { text.trim_start().to_owned() }
}
