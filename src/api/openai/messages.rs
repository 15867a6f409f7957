//! The parts of a message that chat and responses share.

use serde::de::{Error, SeqAccess};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::params::values::visited;
use crate::text::Message;

pub const MAX_MESSAGES: usize = 4096;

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
