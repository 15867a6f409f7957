//! `/v1/chat/completions`

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::envelope::{Dialect, FinishName};
use super::generation::{self, Presentation};
use super::logprobs::{ChatTokenLogprobs, View};
use super::stream::exchange;
use super::tools::{CallReader, force_call};
use crate::api::error::{ApiError, Result};
use crate::api::exchange::{Exchange, Request, random_id};
use crate::api::json::Lazy;
use crate::api::messages::{ChatFields, DEFAULT_MAX_TOKENS};
use crate::params::Route;
use crate::params::values::{Count, count_or};
use crate::service::{Delta, FinishReason, Generation, Input};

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
    let mut generation = Generation { top_logprobs: logprobs.then_some(top), ..generation };
    let forced_call = force_call(&given, &mut generation, &request.ticket.memory)?;
    Ok(exchange(Chat { forced_call, calls: HashMap::new() }, generation, Presentation { logprobs, ..presentation }))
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
    /// Null if the reply is a tool call.
    content: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    tool_calls: Vec<ToolCall>,
}

/// In a stream, only a call's first piece has its `id`, `type` and `name`.
#[derive(Serialize, ToSchema)]
struct ToolCall {
    /// Only in a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    function: CalledFunction,
}

#[derive(Serialize, ToSchema)]
struct CalledFunction {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    arguments: String,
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

pub struct Chat {
    /// If `tool_choice` forces a call, the reader that each choice starts with.
    forced_call: Option<CallReader>,
    /// Each choice's reader, by its index.
    calls: HashMap<usize, CallReader>,
}

impl Chat {
    fn message(&mut self, index: usize, mut text: String, is_chunk: bool) -> OutputMessage {
        let role = (!is_chunk).then_some("assistant");
        let Some(fresh) = &self.forced_call else {
            return OutputMessage { role, content: Some(text), tool_calls: Vec::new() };
        };
        let name = self.calls.entry(index).or_insert_with(|| fresh.clone()).read(&mut text).map(str::to_owned);
        let (id, r#type) = name.as_ref().map(|_| (random_id("call_"), "function")).unzip();
        let call = (name.is_some() || !text.is_empty()).then(|| ToolCall {
            index: is_chunk.then_some(0),
            id,
            r#type,
            function: CalledFunction { name, arguments: text },
        });
        OutputMessage { role, content: None, tool_calls: Vec::from_iter(call) }
    }
}

impl Dialect for Chat {
    const ID_PREFIX: &'static str = "chatcmpl-";
    const OBJECT: &'static str = "chat.completion";
    const CHUNK_OBJECT: &'static str = "chat.completion.chunk";
    type Choice<'a> = ChatChoice<'a>;

    fn choice<'a>(&mut self, view: View<'a>, delta: Delta, is_chunk: bool) -> ChatChoice<'a> {
        let Delta { index, text, tokens, finish, score } = delta;
        let message = self.message(index, text, is_chunk);
        let has_called = self.forced_call.is_some() && finish == Some(FinishReason::StopToken);
        let entries = tokens.into_iter().map(move |token| ChatTokenLogprobs::new(view, &token));
        ChatChoice {
            index,
            output: if is_chunk { ChatOutput::Delta(message) } else { ChatOutput::Message(message) },
            logprobs: view.presentation.logprobs.then(|| ChatLogprobs { content: Lazy::new(entries) }),
            finish_reason: if has_called { Some(FinishName::ToolCalls) } else { finish.map(FinishName::from) },
            score,
        }
    }

    fn opening<'a>(&self, index: usize) -> Option<ChatChoice<'a>> {
        let content = self.forced_call.is_none().then(String::new);
        let output = ChatOutput::Delta(OutputMessage { role: Some("assistant"), content, tool_calls: Vec::new() });
        Some(ChatChoice { index, output, logprobs: None, finish_reason: None, score: None })
    }
}
