//! Turns a prompt, given as text or token ids, into validated ids that fit the context.

use std::sync::Arc;

use super::{MAX_SEQUENCES, Result, ServedModel, ServiceError};
use crate::memory::{Reservation, heap_bytes};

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
}

impl Tail {
    pub fn new(max_length: usize) -> Self {
        Self { ids: Vec::new(), count: 0, max_length }
    }

    pub fn clear(&mut self) {
        self.ids.clear();
        self.count = 0;
    }

    pub fn extend(&mut self, ids: &[u32], memory: &Reservation) -> Result<()> {
        self.count += ids.len();
        let kept = &ids[ids.len().saturating_sub(self.max_length)..];
        self.ids.drain(..(self.ids.len() + kept.len()).saturating_sub(self.max_length));
        Ok(memory.extend(&mut self.ids, kept)?)
    }

    pub fn last(&self, count: usize, memory: &Reservation) -> Result<Arc<[u32]>> {
        memory.grow(heap_bytes(count * size_of::<u32>() + size_of::<Arc<[u32]>>()))?;
        Ok(self.ids[self.ids.len() - count..].into())
    }
}

pub(super) fn check_text_count(count: usize) -> Result<()> {
    if (1..=MAX_SEQUENCES).contains(&count) {
        Ok(())
    } else {
        Err(ServiceError::invalid("input", format!("must hold from 1 to {MAX_SEQUENCES} texts")))
    }
}

impl ServedModel {
    /// Fills `tail` with the prompt's tokens.
    pub(super) async fn read_prompt(
        &self,
        tail: &mut Tail,
        field: &'static str,
        prompt: Prompt,
        memory: &Reservation,
    ) -> Result<()> {
        tail.clear();
        match prompt {
            Prompt::Text(text) => self.encode_onto(tail, field, &text, usize::MAX, memory).await,
            Prompt::Ids(ids) => self.check_ids(field, ids.iter().copied()).and_then(|()| tail.extend(&ids, memory)),
        }
    }

    /// Appends the text's tokens to `tail`. Stops early once `tail` has counted more than `enough`.
    pub(super) async fn encode_onto(
        &self,
        tail: &mut Tail,
        field: &'static str,
        mut text: &str,
        enough: usize,
        memory: &Reservation,
    ) -> Result<()> {
        while !text.is_empty() && tail.count <= enough {
            let ids = self.encoder.next_ids(&mut text).await.map_err(|error| ServiceError::invalid(field, error))?;
            tail.extend(&ids, memory)?;
        }
        Ok(())
    }

    pub(super) async fn encode(&self, field: &'static str, text: &str, memory: &Reservation) -> Result<Vec<u32>> {
        let mut whole = Tail::new(usize::MAX);
        self.encode_onto(&mut whole, field, text, usize::MAX, memory).await?;
        Ok(whole.ids)
    }

    pub(super) fn check_ids(&self, field: &'static str, ids: impl IntoIterator<Item = u32>) -> Result<()> {
        let tokens = self.tokenizer.vocabulary.len();
        match ids.into_iter().find(|&id| id as usize >= tokens) {
            Some(id) => {
                Err(ServiceError::invalid(field, format!("{id} is not a token id; ids run from 0 to {}", tokens - 1)))
            }
            None => Ok(()),
        }
    }

    pub(super) fn start_token(&self, field: &'static str) -> Result<u32> {
        self.tokenizer
            .start_token
            .ok_or_else(|| ServiceError::invalid(field, "this model has no document-start token to begin from"))
    }

    /// Refuses a prompt that is longer than the context, or as long when a new token must follow it.
    pub(super) fn check_length(&self, field: &'static str, tokens: usize, needs_room: bool) -> Result<()> {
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
