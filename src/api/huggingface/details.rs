//! TGI's account of a reply, token by token.

use std::borrow::Cow;

use serde::Serialize;
use text::Vocabulary;
use utoipa::ToSchema;

use crate::memory::{BudgetError, Reservation};
use crate::service::{Delta, FinishReason, Input, Prompt, ScoredToken};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = TgiFinishReason)]
pub enum FinishName {
    Length,
    EosToken,
    StopSequence,
}

impl From<FinishReason> for FinishName {
    fn from(reason: FinishReason) -> Self {
        match reason {
            FinishReason::Length => Self::Length,
            FinishReason::StopToken => Self::EosToken,
            FinishReason::StopString => Self::StopSequence,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = TgiToken)]
pub struct Token<'a> {
    id: u32,
    /// The texts of a reply's tokens join to the reply, so an end token has none.
    text: Cow<'a, str>,
    /// Null for a prompt's first token.
    logprob: Option<f32>,
    special: bool,
}

impl<'a> Token<'a> {
    pub fn new(token: &ScoredToken, text: &'a str, vocabulary: &Vocabulary) -> Self {
        Self { id: token.id, text: text.into(), logprob: token.logprob, special: vocabulary.is_special(token.id) }
    }

    pub fn alternatives(token: &ScoredToken, vocabulary: &'a Vocabulary) -> Vec<Self> {
        let alternative = |&(id, logprob): &(u32, f32)| Self {
            id,
            text: String::from_utf8_lossy(vocabulary.bytes(id)),
            logprob: Some(logprob),
            special: vocabulary.is_special(id),
        };
        token.top.iter().map(alternative).collect()
    }
}

/// A run of tokens, and the text that they spell.
#[derive(Clone, Copy)]
pub struct Spelled<'a> {
    pub tokens: &'a [ScoredToken],
    pub text: &'a str,
}

impl<'a> Spelled<'a> {
    /// Splits a choice into its echoed prompt of `echoed` tokens and its reply.
    pub fn split(choice: &'a Delta, echoed: usize) -> [Self; 2] {
        let (prompt, reply) = choice.tokens.split_at(echoed.min(choice.tokens.len()));
        let (prompt_text, text) = choice.text.split_at(prompt.iter().map(|token| token.text_bytes as usize).sum());
        [Self { tokens: prompt, text: prompt_text }, Self { tokens: reply, text }]
    }

    /// The last token's text is what is left, because a stop string may end within it.
    pub fn pieces(self, vocabulary: &'a Vocabulary) -> impl Iterator<Item = Token<'a>> {
        (1..).zip(self.tokens).scan(self.text, move |rest, (count, token)| {
            let length = if count == self.tokens.len() { rest.len() } else { token.text_bytes as usize };
            let text;
            (text, *rest) = rest.split_at(rest.floor_char_boundary(length));
            Some(Token::new(token, text, vocabulary))
        })
    }
}

/// A reply, after its prompt if the full text was asked for. The two are joined only as they are written.
#[derive(Clone, Copy)]
pub struct FullText<'a>(pub &'a str, pub &'a str);

impl Serialize for FullText<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}{}", self.0, self.1))
    }
}

/// Copies the text prompts, if the reply is to have full texts, which begin with their prompts exactly as they were sent.
pub fn copy_prompts(input: &Input, is_full: bool, memory: &Reservation) -> Result<Vec<String>, BudgetError> {
    let (Input::Prompts(_, prompts), true) = (input, is_full) else { return Ok(Vec::new()) };
    memory.grow(input.bytes())?;
    let text = |prompt: &Prompt| if let Prompt::Text(text) = prompt { text.clone() } else { String::new() };
    Ok(prompts.iter().map(text).collect())
}
