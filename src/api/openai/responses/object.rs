//! The response object, and its one item: a message with one part, or a function call.

use std::time::SystemTime;

use serde::Serialize;
use utoipa::ToSchema;

use super::request::RepeatedFields;
use crate::api::error::ApiError;
use crate::api::exchange::{Replier, Source, random_id, unix_time};
use crate::api::json::Lazy;
use crate::api::openai::generation::Presentation;
use crate::api::openai::logprobs::{ChatTokenLogprobs, View};
use crate::api::openai::tools::CallReader;
use crate::service::{self, Delta, FinishReason, ScoredToken};

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ResponseStatus)]
pub enum Status {
    InProgress,
    Completed,
    /// The reply reached `max_output_tokens` or the end of the context.
    Incomplete,
    Failed,
}

impl Status {
    pub fn of(output: &Delta) -> Self {
        match output.finish {
            None => Self::InProgress,
            Some(FinishReason::Length) => Self::Incomplete,
            Some(FinishReason::StopToken | FinishReason::StopString) => Self::Completed,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct OutputText<'a> {
    r#type: &'static str,
    text: &'a str,
    #[schema(value_type = Vec<Object>)]
    annotations: [(); 0],
    #[schema(value_type = Vec<ChatTokenLogprobs>)]
    logprobs: Lazy<'a, ChatTokenLogprobs<'a>>,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum OutputItem<'a> {
    Message { id: &'a str, role: &'static str, status: Status, content: Vec<OutputText<'a>> },
    FunctionCall { id: &'a str, call_id: &'a str, status: Status, name: &'a str, arguments: &'a str },
}

#[derive(Serialize, ToSchema)]
struct InputTokensDetails {
    cached_tokens: usize,
    /// Always 0.
    cache_write_tokens: usize,
}

#[derive(Serialize, ToSchema)]
struct OutputTokensDetails {
    /// Always 0.
    reasoning_tokens: usize,
}

#[derive(Serialize, ToSchema)]
struct ResponseUsage {
    input_tokens: usize,
    input_tokens_details: InputTokensDetails,
    output_tokens: usize,
    output_tokens_details: OutputTokensDetails,
    total_tokens: usize,
}

impl From<service::Usage> for ResponseUsage {
    fn from(service::Usage { prompt_tokens, cached_tokens, completion_tokens, .. }: service::Usage) -> Self {
        Self {
            input_tokens: prompt_tokens,
            input_tokens_details: InputTokensDetails { cached_tokens, cache_write_tokens: 0 },
            output_tokens: completion_tokens,
            output_tokens_details: OutputTokensDetails { reasoning_tokens: 0 },
            total_tokens: prompt_tokens + completion_tokens,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct IncompleteDetails {
    reason: &'static str,
}

#[derive(Serialize, ToSchema)]
struct ResponseError<'a> {
    code: &'static str,
    message: &'a str,
}

#[derive(Serialize, ToSchema)]
pub struct ResponseObject<'a> {
    id: &'a str,
    object: &'static str,
    created_at: u64,
    #[serde(flatten)]
    source: Source<'a>,
    status: Status,
    error: Option<ResponseError<'a>>,
    incomplete_details: Option<IncompleteDetails>,
    output: Vec<OutputItem<'a>>,
    usage: Option<ResponseUsage>,
    /// How many of the oldest messages `truncation` left out, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped_messages: Option<usize>,
    #[serde(flatten)]
    repeated: &'a RepeatedFields,
    /// Always false.
    store: bool,
    parallel_tool_calls: bool,
}

/// Makes the objects of one response, which share their ids in all of its events.
pub struct ResponseWriter {
    id: String,
    pub item_id: String,
    call_id: String,
    created_at: u64,
    pub replier: Replier,
    presentation: Presentation,
    pub repeated: RepeatedFields,
    call: Option<CallReader>,
}

impl ResponseWriter {
    pub fn new(
        replier: Replier,
        presentation: Presentation,
        repeated: RepeatedFields,
        call: Option<CallReader>,
    ) -> Self {
        let [id, item_id, call_id] = ["resp_", if call.is_some() { "fc_" } else { "msg_" }, "call_"].map(random_id);
        Self { id, item_id, call_id, created_at: unix_time(SystemTime::now()), replier, presentation, repeated, call }
    }

    pub fn logprobs<'a>(&'a self, tokens: &'a [ScoredToken]) -> Lazy<'a, ChatTokenLogprobs<'a>> {
        let view = View { vocabulary: &self.replier.tokenizer.vocabulary, presentation: self.presentation };
        Lazy::new(tokens.iter().map(move |token| ChatTokenLogprobs::new(view, token)))
    }

    pub fn part<'a>(&'a self, output: &'a Delta) -> OutputText<'a> {
        OutputText {
            r#type: "output_text",
            text: &output.text,
            annotations: [],
            logprobs: self.logprobs(&output.tokens),
        }
    }

    pub fn is_call(&self) -> bool {
        self.call.is_some()
    }

    pub fn called_name(&self) -> Option<&str> {
        self.call.as_ref()?.name.as_deref()
    }

    /// If the reply is a call, this leaves only the arguments in its next piece of text.
    pub fn read(&mut self, mut delta: Delta) -> Delta {
        if let Some(call) = &mut self.call {
            call.read(&mut delta.text);
        }
        delta
    }

    /// There is no item until the model has chosen the function that it calls.
    pub fn item<'a>(&'a self, output: Option<&'a Delta>) -> Option<OutputItem<'a>> {
        let (id, status) = (&self.item_id, output.map_or(Status::InProgress, Status::of));
        if !self.is_call() {
            let content = Vec::from_iter(output.map(|output| self.part(output)));
            return Some(OutputItem::Message { id, role: "assistant", status, content });
        }
        let (name, arguments) = (self.called_name()?, output.map_or("", |output| &output.text));
        Some(OutputItem::FunctionCall { id, call_id: &self.call_id, status, name, arguments })
    }

    pub fn response<'a>(
        &'a self,
        status: Status,
        output: Option<&'a Delta>,
        usage: Option<service::Usage>,
    ) -> ResponseObject<'a> {
        ResponseObject {
            id: &self.id,
            object: "response",
            created_at: self.created_at,
            source: self.replier.source(),
            status,
            error: None,
            incomplete_details: (status == Status::Incomplete)
                .then_some(IncompleteDetails { reason: "max_output_tokens" }),
            output: Vec::from_iter(output.and_then(|output| self.item(Some(output)))),
            usage: usage.map(ResponseUsage::from),
            dropped_messages: usage.map(|usage| usage.dropped_messages).filter(|&count| count > 0),
            repeated: &self.repeated,
            store: false,
            parallel_tool_calls: false,
        }
    }

    pub fn failure<'a>(&'a self, error: &'a ApiError, repeated: &'a RepeatedFields) -> ResponseObject<'a> {
        let error = ResponseError { code: error.code(), message: &error.message };
        ResponseObject { error: Some(error), repeated, ..self.response(Status::Failed, None, None) }
    }
}
