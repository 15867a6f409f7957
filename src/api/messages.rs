//! The messages of a conversation, as OpenAI's clients write them.

use serde::de::{Error, SeqAccess};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use text::{Ending, Message};
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::json::unquoted;
use crate::params::values::{List, visited};
use crate::service::Conversation;

pub const MAX_MESSAGES: usize = 4096;
/// The length of an assistant's turn, unless the request or the model sets one.
pub const DEFAULT_MAX_TOKENS: usize = 256;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
    /// The older name of `tool`.
    Function,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct ContentPart {
    /// Only text is supported.
    #[schema(pattern = "^((input_|output_)?text|refusal)$")]
    r#type: String,
    text: Option<String>,
    /// The text of an assistant's part of that type.
    refusal: Option<String>,
}

#[derive(Default)]
pub struct Content(String);

impl Content {
    fn add_line(&mut self, line: &str) {
        self.0.extend([if self.0.is_empty() || line.is_empty() { "" } else { "\n" }, line]);
    }
}

visited!(Content, "a string or a list of text parts", {
    fn visit_str<E>(self, text: &str) -> std::result::Result<Content, E> {
        Ok(Content(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> std::result::Result<Content, A::Error> {
        let mut texts = Vec::new();
        while let Some(ContentPart { r#type, text, refusal }) = parts.next_element()? {
            if !matches!(&*r#type, "text" | "input_text" | "output_text" | "refusal") {
                return Err(Error::custom(format!(
                    "GPT-2 reads only text, so a part of type `{type}` is not supported"
                )));
            }
            texts.push(text.or(refusal).ok_or_else(|| Error::missing_field("text"))?);
        }
        Ok(Content(texts.join("\n")))
    }
});

/// Parts are joined with line breaks.
#[derive(ToSchema, Serialize)]
#[serde(untagged)]
#[schema(as = Content)]
#[expect(dead_code, reason = "describes `Content` in the OpenAPI document")]
pub enum ContentSchema {
    Text(String),
    Parts(Vec<ContentPart>),
}

pub fn message(role: Role, content: Option<Content>, name: Option<String>) -> Message {
    let role = match role {
        Role::System | Role::Developer => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
        Role::Tool | Role::Function => "tool",
    };
    Message { role, content: content.unwrap_or_default().0, name }
}

#[derive(Deserialize, ToSchema)]
struct PastCall {
    function: Option<PastArguments>,
}

#[derive(Deserialize, ToSchema)]
struct PastArguments {
    #[schema(value_type = Option<String>)]
    arguments: Option<Box<RawValue>>,
}

/// The arguments of an assistant's tool calls, a line for each, as the model wrote them.
struct PastCalls(Content);

visited!(PastCalls, "a list of tool calls", {
    fn visit_seq<A: SeqAccess<'de>>(self, mut calls: A) -> std::result::Result<PastCalls, A::Error> {
        let mut lines = Content::default();
        while let Some(PastCall { function }) = calls.next_element()? {
            lines.add_line(
                &function.and_then(|function| function.arguments).map(|json| unquoted(&json)).unwrap_or_default(),
            );
        }
        Ok(PastCalls(lines))
    }
});

#[derive(Deserialize, ToSchema)]
pub struct InputMessage {
    role: Role,
    #[schema(value_type = Option<ContentSchema>)]
    content: Option<Content>,
    /// The speaker, for a template that uses names.
    name: Option<String>,
    /// The model reads each call's arguments after the content.
    #[schema(value_type = Option<Vec<PastCall>>)]
    tool_calls: Option<PastCalls>,
}

impl InputMessage {
    fn into_message(self) -> Message {
        let mut content = self.content.unwrap_or_default();
        self.tool_calls.inspect(|PastCalls(arguments)| content.add_line(&arguments.0));
        message(self.role, Some(content), self.name)
    }
}

#[derive(Deserialize)]
pub struct ChatFields {
    messages: Option<List<InputMessage, MAX_MESSAGES>>,
    continue_final_message: Option<bool>,
    add_generation_prompt: Option<bool>,
}

impl ChatFields {
    /// `None` means that the body has no `messages`.
    pub fn conversation(self) -> Result<Option<Conversation>> {
        let ending = match (self.continue_final_message == Some(true), self.add_generation_prompt) {
            (true, Some(true)) => {
                let problem = "needs `add_generation_prompt` to be false or left out";
                return Err(ApiError::invalid("continue_final_message", problem));
            }
            (true, _) => Ending::Open,
            (false, Some(false)) => Ending::Closed,
            (false, _) => Ending::NewTurn,
        };
        let Some(List(turns)) = self.messages else {
            let problem = "`continue_final_message` and `add_generation_prompt` need this field";
            return if ending == Ending::NewTurn { Ok(None) } else { Err(ApiError::invalid("messages", problem)) };
        };
        if turns.is_empty() {
            return Err(ApiError::invalid("messages", "must not be empty"));
        }
        if let Some(index) = turns.iter().position(|turn| matches!(turn.role, Role::User) && turn.content.is_none()) {
            let problem = format_args!("the user's message at index {index} has no `content`");
            return Err(ApiError::invalid("messages", problem));
        }
        let messages = turns.into_iter().map(InputMessage::into_message).collect();
        Ok(Some(Conversation { ending, ..Conversation::new("messages", messages) }))
    }
}
