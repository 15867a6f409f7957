//! Turns a prompt, given as text or token ids, into validated ids that fit the context.

use std::ops::Range;
use std::sync::Arc;

use super::healing::Healing;
use super::{MAX_SEQUENCES, Result, ServedModel, ServiceError};
use crate::cache_scope::CacheScope;
use crate::memory::{Reservation, heap_bytes};
use crate::params::{SpecialTokens, check_ids};
use crate::text::Unread;

/// A window's step is this fraction of the context.
const WINDOW_STEPS: usize = 4;

#[derive(Debug, Clone, PartialEq)]
pub enum Prompt {
    Text(String),
    Ids(Vec<u32>),
}

pub(super) fn prompts_bytes(prompts: &Vec<Prompt>) -> usize {
    let contents = prompts.iter().map(|prompt| match prompt {
        Prompt::Text(text) => heap_bytes(text.capacity()),
        Prompt::Ids(ids) => heap_bytes(ids.capacity() * size_of::<u32>()),
    });
    prompts.capacity() * size_of::<Prompt>() + contents.sum::<usize>()
}

pub(super) fn texts_bytes(texts: &Vec<String>) -> usize {
    texts.capacity() * size_of::<String>() + texts.iter().map(|text| heap_bytes(text.capacity())).sum::<usize>()
}

/// The last `max_length` tokens of a text. Keeping only one context's worth bounds the memory of a long prompt.
pub(super) struct Tail {
    pub ids: Vec<u32>,
    /// The number of tokens in the whole text, including those dropped.
    pub count: usize,
    max_length: usize,
    /// Keep the first tokens instead.
    keeps_start: bool,
    /// Set if the text is a growing document, whose pieces are worth caching.
    window: Option<CacheScope>,
}

impl Tail {
    pub fn new(max_length: usize) -> Self {
        Self { ids: Vec::new(), count: 0, max_length, keeps_start: false, window: None }
    }

    pub fn clear(&mut self) {
        self.ids.clear();
        self.count = 0;
    }

    pub fn extend(&mut self, ids: &[u32], memory: &Reservation) -> Result<()> {
        self.count += ids.len();
        if self.keeps_start {
            let room = self.max_length - self.ids.len();
            return Ok(memory.extend(&mut self.ids, &ids[..ids.len().min(room)])?);
        }
        let kept = &ids[ids.len().saturating_sub(self.max_length)..];
        self.ids.drain(..(self.ids.len() + kept.len()).saturating_sub(self.max_length));
        Ok(memory.extend(&mut self.ids, kept)?)
    }
}

/// How a prompt's tokens become the model's input.
#[derive(Debug, Clone, Copy)]
pub struct Framing {
    /// What is put around a text. Token ids get nothing.
    pub(super) special_tokens: SpecialTokens,
    /// The most tokens to keep. They are the last ones, and any that were added.
    pub(super) truncate: usize,
    /// Keep the first tokens instead, as transformers' tokenizers do.
    pub(super) keeps_start: bool,
    /// Whether a new token must fit after it.
    pub(super) needs_room: bool,
    /// Set if tokens are dropped from the start in large steps. The text's pieces are then cached within this scope.
    pub(super) window: Option<CacheScope>,
    /// Whether the reply goes on from within the text's last tokens, so that no token may be put after them.
    pub(super) heals: bool,
}

impl Framing {
    /// `truncate` is `truncate_prompt_tokens`, where -1 means `fitting`.
    pub fn new(special_tokens: SpecialTokens, truncate: Option<i128>, fitting: usize) -> Result<Self> {
        let truncate = match truncate {
            None => usize::MAX,
            Some(-1) => fitting,
            Some(tokens @ 1..) => tokens.min(u32::MAX.into()) as usize,
            Some(_) => {
                return Err(ServiceError::invalid(
                    "truncate_prompt_tokens",
                    "must be 1 or more, or -1 for as many as fit",
                ));
            }
        };
        Ok(Self { special_tokens, truncate, keeps_start: false, needs_room: false, window: None, heals: false })
    }

    pub fn keeping_start(self, keeps_start: bool) -> Self {
        Self { keeps_start, ..self }
    }

    /// Reads a window of at most `fitting` tokens.
    pub(super) fn windowed(self, fitting: usize, scope: CacheScope) -> Self {
        Self { window: Some(scope), truncate: self.truncate.min(fitting), ..self }
    }

    /// How many of a text's `count` tokens are kept, beside `added` special ones. A window starts at a multiple of its
    /// step, so a growing text keeps its start, and its KV blocks, until the window is full.
    fn kept(self, count: usize, added: usize, context: usize) -> usize {
        let step = if self.window.is_some() { (context / WINDOW_STEPS).min(self.truncate / 2).max(1) } else { 1 };
        let excess = count.saturating_sub(self.truncate.saturating_sub(added));
        count.saturating_sub(excess.next_multiple_of(step))
    }
}

pub(super) struct FramedPrompt {
    pub ids: Arc<[u32]>,
    /// Which of the ids were sent. The others were added, and are never echoed.
    pub text: Range<usize>,
    pub healing: Option<Box<Healing>>,
    /// How many of a conversation's oldest messages were left out to make it fit.
    pub dropped_messages: usize,
}

pub(super) fn check_text_count(field: &'static str, count: usize) -> Result<()> {
    if (1..=MAX_SEQUENCES).contains(&count) {
        Ok(())
    } else {
        Err(ServiceError::invalid(field, format!("must hold from 1 to {MAX_SEQUENCES} texts")))
    }
}

impl ServedModel {
    /// `tail` is only a buffer, which prompts may share.
    pub(super) async fn read_prompt(
        &self,
        tail: &mut Tail,
        field: &'static str,
        prompt: Prompt,
        mut framing: Framing,
        memory: &Reservation,
    ) -> Result<FramedPrompt> {
        tail.clear();
        (tail.keeps_start, tail.window) = (framing.keeps_start, framing.window);
        match prompt {
            Prompt::Text(text) if framing.heals => return self.read_to_heal(tail, field, &text, framing, memory).await,
            Prompt::Text(text) => self.encode_onto(tail, field, Unread::new(&text), usize::MAX, memory).await?,
            Prompt::Ids(ids) => {
                check_ids(field, ids.iter().copied(), self.tokenizer.vocabulary.len())?;
                tail.extend(&ids, memory)?;
                framing.special_tokens = SpecialTokens::None;
            }
        }
        self.finish_prompt(tail, field, framing, memory)
    }

    /// The tokens to put before and after a text.
    pub(super) fn frame(&self, special_tokens: SpecialTokens) -> [&[u32]; 2] {
        let frame = &self.tokenizer.frame;
        match special_tokens {
            SpecialTokens::None => [&[], &[]],
            SpecialTokens::Leading => [&frame.before, &[]],
            SpecialTokens::All => [&frame.before, &frame.after],
        }
    }

    pub(super) fn finish_prompt(
        &self,
        tail: &Tail,
        field: &'static str,
        framing: Framing,
        memory: &Reservation,
    ) -> Result<FramedPrompt> {
        let [before, after] = self.frame(framing.special_tokens);
        let is_whole = tail.ids.len() == tail.count && framing.kept(tail.count, 0, self.context()) == tail.count;
        let has_its_own = framing.special_tokens == SpecialTokens::Leading && is_whole && tail.ids.starts_with(before);
        let before = if has_its_own { &[] } else { before };
        let after = if framing.heals { &[] } else { after };
        for added in [before, after] {
            self.tokenizer.check_embedded(added).map_err(|error| ServiceError::invalid("add_special_tokens", error))?;
        }
        let kept = framing.kept(tail.count, before.len() + after.len(), self.context());
        let length = before.len() + kept + after.len();
        self.check_length(field, length, framing.needs_room)?;
        memory.grow(heap_bytes(length * size_of::<u32>() + size_of::<Arc<[u32]>>()))?;
        let first = if tail.keeps_start { 0 } else { tail.ids.len() - kept };
        let ids = before.iter().chain(&tail.ids[first..][..kept]).chain(after).copied().collect();
        Ok(FramedPrompt { ids, text: before.len()..before.len() + kept, healing: None, dropped_messages: 0 })
    }

    /// Appends the text's tokens to `tail`. Stops early once `tail` has counted more than `enough`.
    pub(super) async fn encode_onto(
        &self,
        tail: &mut Tail,
        field: &'static str,
        mut text: Unread<'_>,
        enough: usize,
        memory: &Reservation,
    ) -> Result<()> {
        while !text.is_empty() && tail.count <= enough {
            let ids = match tail.window {
                Some(scope) => self.encoder.next_ids_cached(&mut text, scope).await,
                None => self.encoder.next_ids(&mut text).await,
            };
            let ids = ids.and_then(|ids| self.tokenizer.check_embedded(&ids).map(|()| ids));
            tail.extend(&ids.map_err(|error| ServiceError::invalid(field, error))?, memory)?;
        }
        Ok(())
    }

    /// Fills `tail` with the text's tokens, and says whether the model can write the text at all.
    pub(super) async fn try_encode(&self, tail: &mut Tail, text: Unread<'_>, memory: &Reservation) -> Result<bool> {
        tail.clear();
        match self.encode_onto(tail, "", text, usize::MAX, memory).await {
            Err(ServiceError::Invalid { .. }) => Ok(false),
            encoded => encoded.map(|()| tail.count > 0),
        }
    }

    /// Makes a prompt ready to continue: an empty one becomes the start token, and one that is healed gets its forks.
    pub(super) fn open_prompt(
        &self,
        field: &'static str,
        mut prompt: FramedPrompt,
        start: Option<u32>,
        framing: Framing,
        memory: &Reservation,
    ) -> Result<FramedPrompt> {
        if framing.heals {
            self.find_forks(&mut prompt, start, memory)?;
        }
        if prompt.ids.is_empty() {
            (prompt.ids, prompt.text) = ([start.map_or_else(|| self.start_token(field), Ok)?].into(), 1..1);
        }
        Ok(prompt)
    }

    pub(super) fn start_token(&self, field: &'static str) -> Result<u32> {
        self.tokenizer
            .start_token
            .ok_or_else(|| ServiceError::invalid(field, "this model has no document-start token to begin from"))
    }

    /// Refuses a prompt that is longer than the context, or as long when a new token must follow it.
    fn check_length(&self, field: &'static str, tokens: usize, needs_room: bool) -> Result<()> {
        let context = self.context();
        if tokens + usize::from(needs_room) <= context {
            return Ok(());
        }
        let consequence = if tokens == context { ", which leaves no room for a reply" } else { "" };
        let problem = format!(
            "this model's maximum context length is {context} tokens, but `{field}` has {tokens} tokens{consequence}"
        );
        Err(ServiceError::ContextExceeded { field, problem })
    }
}
