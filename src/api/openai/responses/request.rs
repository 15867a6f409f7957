//! The body of a request for a response.

use std::collections::BTreeMap;

use serde::de::SeqAccess;
use serde::de::value::SeqAccessDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use text::Message;
use utoipa::ToSchema;

use crate::api::error::{ApiError, Result};
use crate::api::exchange::Request;
use crate::api::format::{ResponseFormat, only_one};
use crate::api::messages::{Content, ContentSchema, DEFAULT_MAX_TOKENS, MAX_MESSAGES, Role, message};
use crate::api::openai::generation::{self, Presentation};
use crate::api::openai::tools::{CallReader, ToolFields, force_call};
use crate::memory::{Reservation, heap_bytes};
use crate::params::values::{Count, List, count_or, visited};
use crate::params::{RESEND, Route};
use crate::service::{Conversation, Generation, Input};

/// OpenAI's limits come to less: 16 keys of 64 characters, with values of 512.
const MAX_METADATA_BYTES: usize = 16 * 1024;
/// The most heap for each byte of the metadata's JSON. A pair of six bytes becomes two strings in a tree's node.
const METADATA_EXPANSION: usize = 32;
const LOGPROBS: &str = "message.output_text.logprobs";
/// `tool_choice` and `tools`, in a response that calls none.
const NO_TOOLS: [&str; 2] = [r#""none""#, "[]"];

#[derive(Deserialize, ToSchema)]
pub struct InputItem {
    /// The default is `message`.
    #[schema(pattern = "^(message|function_call|function_call_output)$")]
    r#type: Option<String>,
    role: Option<Role>,
    #[schema(value_type = Option<ContentSchema>)]
    content: Option<Content>,
    /// A function call's, which the model reads as the assistant's message.
    arguments: Option<String>,
    /// A function's result, which the model reads as a tool's message.
    #[schema(value_type = Option<ContentSchema>)]
    output: Option<Content>,
}

impl InputItem {
    fn into_message(self) -> std::result::Result<Message, String> {
        match (self.r#type.as_deref(), self.role) {
            (None | Some("message"), Some(role)) => Ok(message(role, self.content, None)),
            (None | Some("message"), None) => Err("a message needs a `role`".to_owned()),
            (Some("function_call"), _) => {
                Ok(Message { role: "assistant", content: self.arguments.unwrap_or_default(), name: None })
            }
            (Some("function_call_output"), _) => Ok(message(Role::Tool, self.output, None)),
            (Some("item_reference"), _) => Err(RESEND.to_owned()),
            (Some(_), _) => Err("only messages, function calls and their outputs are supported".to_owned()),
        }
    }
}

struct Items(Vec<Message>);

visited!(Items, "a string or a list of messages", {
    fn visit_str<E>(self, text: &str) -> std::result::Result<Items, E> {
        Ok(Items(vec![Message { role: "user", content: text.to_owned(), name: None }]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> std::result::Result<Items, A::Error> {
        let List::<InputItem, MAX_MESSAGES>(items) = Deserialize::deserialize(SeqAccessDeserializer::new(items))?;
        let messages: std::result::Result<_, _> = items.into_iter().map(InputItem::into_message).collect();
        messages.map(Items).map_err(serde::de::Error::custom)
    }
});

#[derive(Deserialize, ToSchema)]
pub struct TextConfig {
    /// `{"type": "json_schema", "schema": {...}}`, or any form of `response_format`.
    format: Option<ResponseFormat>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, ToSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Truncation {
    Auto,
    #[default]
    Disabled,
}

#[derive(Deserialize)]
struct ResponseFields {
    input: Items,
    instructions: Option<String>,
    text: Option<TextConfig>,
    truncation: Option<Truncation>,
    include: Option<List<String, 64>>,
    top_logprobs: Option<Count>,
    metadata: Option<Box<RawValue>>,
}

/// The request's fields that its response repeats.
#[derive(Serialize, ToSchema)]
pub struct RepeatedFields {
    instructions: Option<String>,
    max_output_tokens: Option<usize>,
    metadata: BTreeMap<String, String>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    truncation: Truncation,
    /// These two are the request's if it forces a call.
    #[schema(value_type = Value)]
    tool_choice: Box<RawValue>,
    #[schema(value_type = Vec<Object>)]
    tools: Box<RawValue>,
}

impl RepeatedFields {
    pub fn may_truncate(&self) -> bool {
        self.truncation == Truncation::Auto
    }

    /// The same without any field that can be large, for an event that must be sent even when memory is refused.
    pub fn without_texts(&self) -> Self {
        let [tool_choice, tools] = NO_TOOLS.map(|json| RawValue::from_string(json.to_owned()).expect("it is JSON"));
        Self { instructions: None, metadata: BTreeMap::new(), tool_choice, tools, ..*self }
    }
}

fn read_metadata(json: &RawValue, memory: &Reservation) -> Result<BTreeMap<String, String>> {
    if json.get().len() > MAX_METADATA_BYTES {
        return Err(ApiError::invalid("metadata", format_args!("may be at most {MAX_METADATA_BYTES} bytes long")));
    }
    memory.grow(METADATA_EXPANSION * json.get().len())?;
    serde_json::from_str(json.get()).map_err(|_| ApiError::invalid("metadata", "must be an object of strings"))
}

/// Copies JSON onto one line, as an event and a batch file need it.
fn one_line(json: &str, memory: &Reservation) -> Result<Box<RawValue>> {
    memory.grow(heap_bytes(2 * json.len()))?;
    Ok(RawValue::from_string(json.replace(['\n', '\r'], " ")).expect("a line break in JSON is only white space"))
}

pub struct Parsed {
    pub generation: Generation,
    pub presentation: Presentation,
    pub repeated: RepeatedFields,
    /// The reader of a forced call's text.
    pub call: Option<CallReader>,
}

pub fn read(request: &Request) -> Result<Parsed> {
    let (given, memory) = (request.fields(Route::Responses)?, &request.ticket.memory);
    let ResponseFields { input, instructions, text, truncation, include, top_logprobs, metadata } = given.read()?;
    let (truncation, mut messages) = (truncation.unwrap_or_default(), input.0);
    if let Some(instructions) = instructions.as_ref().filter(|text| !text.is_empty()) {
        memory.grow(heap_bytes(2 * instructions.len()))?;
        messages.insert(0, Message { role: "system", content: instructions.clone(), name: None });
    }
    let chat = Conversation { drops_turns: truncation == Truncation::Auto, ..Conversation::new("input", messages) };
    let (mut generation, presentation) = generation::read(&given, Input::Chat(chat), DEFAULT_MAX_TOKENS)?;
    let format = text.and_then(|text| text.format).map(|format| format.constraint("text")).transpose()?;
    generation.constraint = only_one([generation.constraint, format.flatten()])?;
    let top = count_or(top_logprobs, 0);
    let logprobs = top > 0 || include.is_some_and(|include| include.0.iter().any(|name| name == LOGPROBS));
    generation.top_logprobs = logprobs.then_some(top);
    let call = force_call(&given, &mut generation, memory)?;
    let ToolFields { tools, tool_choice } = given.read()?;
    let if_forced = |json: Option<&RawValue>, otherwise| {
        one_line(json.filter(|_| call.is_some()).map_or(otherwise, RawValue::get), memory)
    };
    let overrides = &mut generation.overrides;
    overrides.n = Some(1);
    let repeated = RepeatedFields {
        instructions,
        max_output_tokens: overrides.max_tokens.and_then(|count| count.try_into().ok()),
        metadata: metadata.map(|json| read_metadata(&json, memory)).transpose()?.unwrap_or_default(),
        temperature: overrides.temperature,
        top_p: overrides.top_p,
        truncation,
        tool_choice: if_forced(tool_choice, NO_TOOLS[0])?,
        tools: if_forced(tools, NO_TOOLS[1])?,
    };
    Ok(Parsed { generation, presentation: Presentation { logprobs, ..presentation }, repeated, call })
}
