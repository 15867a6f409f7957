//! `/v1/chat/completions`

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::envelope::{Dialect, FinishName};
use super::generation::{self, Presentation};
use super::logprobs::{ChatTokenLogprobs, View};
use super::stream::exchange;
use crate::api::error::{ApiError, Result};
use crate::api::exchange::{Exchange, Request};
use crate::api::json::Lazy;
use crate::api::messages::{ChatFields, DEFAULT_MAX_TOKENS};
use crate::params::Route;
use crate::params::values::{Count, count_or};
use crate::service::{Delta, Generation, Input};

#[derive(Deserialize)]
struct LogprobFields {
    logprobs: Option<bool>,
    top_logprobs: Option<Count>,
}

pub fn parse(request: &Request) -> Result<Exchange> {
    let given = request.fields(Route::Chat)?;
    let chat = given.read::<ChatFields>()?.conversation()?;
    let chat = chat.ok_or_else(|| ApiError::invalid("messages", "is a missing field"))?;
    let fields: LogprobFields = given.read()?;
    let (logprobs, top) = (fields.logprobs.unwrap_or(false), count_or(fields.top_logprobs, 0));
    if top > 0 && !logprobs {
        return Err(ApiError::invalid("top_logprobs", "needs `logprobs` to be true"));
    }
    let (generation, presentation) = generation::read(&given, Input::Chat(chat), DEFAULT_MAX_TOKENS)?;
    let generation = Generation { top_logprobs: logprobs.then_some(top), ..generation };
    Ok(exchange(Chat, generation, Presentation { logprobs, ..presentation }))
}

#[derive(Serialize, ToSchema)]
struct ChatLogprobs<'a> {
    #[schema(value_type = Vec<ChatTokenLogprobs>)]
    content: Lazy<'a, ChatTokenLogprobs<'a>>,
}

#[derive(Serialize, ToSchema)]
struct OutputMessage {
    /// Always `assistant`. In a stream, only each choice's first chunk has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    content: String,
}

/// A whole reply has the message, and a chunk has the next piece of it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ChatOutput {
    Message(OutputMessage),
    Delta(OutputMessage),
}

#[derive(Serialize, ToSchema)]
pub struct ChatChoice<'a> {
    index: usize,
    #[serde(flatten)]
    output: ChatOutput,
    logprobs: Option<ChatLogprobs<'a>>,
    finish_reason: Option<FinishName>,
    /// What a beam search ranked the choice by.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f32>,
}

pub struct Chat;

impl Dialect for Chat {
    const ID_PREFIX: &'static str = "chatcmpl-";
    const OBJECT: &'static str = "chat.completion";
    const CHUNK_OBJECT: &'static str = "chat.completion.chunk";
    type Choice<'a> = ChatChoice<'a>;

    fn choice<'a>(&mut self, view: View<'a>, delta: Delta, is_chunk: bool) -> ChatChoice<'a> {
        let Delta { index, text, tokens, finish, score } = delta;
        let message = OutputMessage { role: (!is_chunk).then_some("assistant"), content: text };
        let entries = tokens.into_iter().map(move |token| ChatTokenLogprobs::new(view, &token));
        ChatChoice {
            index,
            output: if is_chunk { ChatOutput::Delta(message) } else { ChatOutput::Message(message) },
            logprobs: view.presentation.logprobs.then(|| ChatLogprobs { content: Lazy::new(entries) }),
            finish_reason: finish.map(FinishName::from),
            score,
        }
    }

    fn opening<'a>(&self, index: usize) -> Option<ChatChoice<'a>> {
        let output = ChatOutput::Delta(OutputMessage { role: Some("assistant"), content: String::new() });
        Some(ChatChoice { index, output, logprobs: None, finish_reason: None, score: None })
    }
}
