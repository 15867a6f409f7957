//! A prompt as the user gave it, and as ids that the model can take.

use super::{MAX_SEQUENCES, Result, Service, ServiceError};

#[derive(Debug, Clone, PartialEq)]
pub enum Prompt {
    Text(String),
    Ids(Vec<u32>),
}

impl Prompt {
    /// Bytes to be tokenised.
    pub(super) fn text_bytes(prompts: &[Self]) -> usize {
        prompts.iter().map(|prompt| if let Self::Text(text) = prompt { text.len() } else { 0 }).sum()
    }
}

pub(super) fn check_text_count(count: usize) -> Result<()> {
    if (1..=MAX_SEQUENCES).contains(&count) {
        Ok(())
    } else {
        Err(ServiceError::invalid("input", format!("must hold from 1 to {MAX_SEQUENCES} texts")))
    }
}

impl Service {
    pub(super) fn prompt_ids(&self, field: &'static str, prompt: Prompt) -> Result<Vec<u32>> {
        match prompt {
            Prompt::Text(text) => self.encode(field, &text),
            Prompt::Ids(ids) => self.check_ids(field, ids.iter().copied()).map(|()| ids),
        }
    }

    pub(super) fn encode(&self, field: &'static str, text: &str) -> Result<Vec<u32>> {
        self.tokenizer.encode(text).map_err(|error| ServiceError::invalid(field, error))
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
