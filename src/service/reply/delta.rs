//! The pieces that a reply is read in.

use crate::engine::TokenRecord;
use crate::memory::{Reservation, heap_bytes};
use crate::service::Result;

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

    pub(super) fn add_token(&mut self, id: u32, offset: usize, text_bytes: usize, record: Option<TokenRecord>) {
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
