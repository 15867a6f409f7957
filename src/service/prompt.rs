//! Turns a prompt, given as text, token ids or a conversation, into validated ids that fit the context.

use std::sync::Arc;

use text::{Ending, Unread};

use super::chat::{Conversation, fit_chat};
use super::framing::{FramedPrompt, Framing, frame, start_token};
use super::tail::Tail;
use super::{Result, ServedModel, ServiceError, healing};
use crate::memory::{HeapSize, Reservation};
use crate::params::{SpecialTokens, check_ids};

#[derive(Debug, Clone, PartialEq)]
pub enum Prompt {
    Text(String),
    Ids(Vec<u32>),
}

impl HeapSize for Prompt {
    fn heap_size(&self) -> usize {
        match self {
            Self::Text(text) => text.heap_size(),
            Self::Ids(ids) => ids.heap_size(),
        }
    }
}

/// Reads the prompts of one request field. Each result fits the context, and its keeper charges for it.
pub struct PromptReader<'a> {
    model: &'a ServedModel,
    memory: &'a Arc<Reservation>,
    framing: Framing,
    tail: Tail<'a>,
}

impl<'a> PromptReader<'a> {
    pub fn new(model: &'a ServedModel, field: &'static str, framing: Framing, memory: &'a Arc<Reservation>) -> Self {
        Self { model, memory, framing, tail: Tail::new(model, field, model.context(), memory) }
    }

    pub async fn read(&mut self, prompt: Prompt) -> Result<FramedPrompt> {
        self.tail.clear();
        (self.tail.keeps_start, self.tail.window) = (self.framing.keeps_start, self.framing.window);
        match prompt {
            Prompt::Text(text) if self.framing.heals => self.read_to_heal(&text).await,
            Prompt::Text(text) => {
                self.tail.encode(Unread::new(&text)).await?;
                self.finish(self.framing.special_tokens)
            }
            Prompt::Ids(ids) => {
                check_ids(self.tail.field, ids.iter().copied(), self.model.tokenizer.vocabulary.len())?;
                self.tail.extend(&ids)?;
                self.finish(SpecialTokens::None)
            }
        }
    }

    /// Reads a text whose end may get no token: many tokenizers drop a last space, and some have nothing for a part
    /// of a word.
    async fn read_to_heal(&mut self, text: &str) -> Result<FramedPrompt> {
        let unknown = healing::unknown_end(self.model, text, self.memory).await?;
        self.tail.encode(Unread::new(unknown.as_ref().map_or(text, |(known, _)| known))).await?;
        let mut prompt = self.finish(self.framing.special_tokens)?;
        match unknown {
            Some((_, word)) => healing::fork_after(self.model, &mut prompt, &word),
            None if healing::ends_with_space(text.as_bytes()) => healing::restore_space(self.model, &mut prompt),
            None => {}
        }
        Ok(prompt)
    }

    /// `rooms` are [`fit_chat`]'s, with any special tokens counted in.
    pub async fn read_chat(&mut self, chat: Conversation, rooms: [usize; 2]) -> Result<FramedPrompt> {
        let added = frame(&self.model.tokenizer, self.framing.special_tokens).concat().len();
        let open_message = chat.messages.last().filter(|_| chat.ending == Ending::Open);
        let has_space = open_message.is_some_and(|message| healing::ends_with_space(message.content.as_bytes()));
        let rooms = rooms.map(|room| room.saturating_sub(added));
        let dropped_messages = fit_chat(self.model, chat, rooms, &mut self.tail, self.memory).await?;
        let mut prompt = FramedPrompt { dropped_messages, ..self.finish(self.framing.special_tokens)? };
        if self.framing.heals && has_space {
            healing::restore_space(self.model, &mut prompt);
        }
        Ok(prompt)
    }

    /// Makes a prompt ready to continue: an empty one becomes the start token, and one that is healed gets its forks.
    pub fn open(&self, mut prompt: FramedPrompt, start: Option<u32>) -> Result<FramedPrompt> {
        if self.framing.heals {
            healing::find_forks(self.model, &mut prompt, start);
        }
        if prompt.ids.is_empty() {
            let start = start.map_or_else(|| start_token(&self.model.tokenizer, self.tail.field), Ok)?;
            (prompt.ids, prompt.text) = ([start].into(), 1..1);
        }
        Ok(prompt)
    }

    /// Truncates the tail's tokens, and puts the special ones around them.
    fn finish(&self, special_tokens: SpecialTokens) -> Result<FramedPrompt> {
        let (Self { tail, framing, .. }, tokenizer, context) = (self, &self.model.tokenizer, self.model.context());
        let [before, after] = frame(tokenizer, special_tokens);
        let is_whole = tail.ids.len() == tail.count && framing.kept(tail.count, 0, context) == tail.count;
        let has_its_own = special_tokens == SpecialTokens::Leading && is_whole && tail.ids.starts_with(before);
        let before = if has_its_own { &[] } else { before };
        let after = if framing.heals { &[] } else { after };
        for added in [before, after] {
            tokenizer.check_embedded(added).map_err(|error| ServiceError::invalid("add_special_tokens", error))?;
        }
        let kept = framing.kept(tail.count, before.len() + after.len(), context);
        self.check_length(before.len() + kept + after.len())?;
        let first = if tail.keeps_start { 0 } else { tail.ids.len() - kept };
        let ids = before.iter().chain(&tail.ids[first..][..kept]).chain(after).copied().collect();
        Ok(FramedPrompt { ids, text: before.len()..before.len() + kept, healing: None, dropped_messages: 0 })
    }

    /// Refuses a prompt that is longer than the context, or as long when a new token must follow it.
    fn check_length(&self, tokens: usize) -> Result<()> {
        let (field, context) = (self.tail.field, self.model.context());
        if tokens + usize::from(self.framing.needs_room) <= context {
            return Ok(());
        }
        let consequence = if tokens == context { ", which leaves no room for a reply" } else { "" };
        let problem = format!(
            "this model's maximum context length is {context} tokens, but `{field}` has {tokens} tokens{consequence}"
        );
        Err(ServiceError::ContextExceeded { field, problem })
    }
}
