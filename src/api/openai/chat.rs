//! `/v1/chat/completions`

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::envelope::{Dialect, FinishName, Header, Presentation, View};
use super::logprobs::ChatTokenLogprobs;
use super::messages::{Content, ContentSchema, MAX_MESSAGES, Role, message};
use super::sampling;
use crate::api::json::Lazy;
use crate::api::{ApiError, Result, fields};
use crate::params::Route;
use crate::params::values::{Count, List, count_or};
use crate::service::{Conversation, Delta, Generation, Input, ScoredToken, Ticket};
use crate::text::Ending;

pub const DEFAULT_MAX_TOKENS: usize = 256;

#[derive(Deserialize, ToSchema)]
pub struct InputMessage {
    role: Role,
    #[schema(value_type = Option<ContentSchema>)]
    content: Option<Content>,
    /// The speaker, for a template that uses names.
    name: Option<String>,
}

pub type Messages = List<InputMessage, MAX_MESSAGES>;

pub fn conversation(
    messages: Messages,
    continue_final_message: Option<bool>,
    add_generation_prompt: Option<bool>,
) -> Result<Conversation> {
    let ending = match (continue_final_message == Some(true), add_generation_prompt) {
        (true, Some(true)) => {
            return Err(ApiError::invalid(
                "continue_final_message",
                "needs `add_generation_prompt` to be false or left out",
            ));
        }
        (true, _) => Ending::Open,
        (false, Some(false)) => Ending::Closed,
        (false, _) => Ending::NewTurn,
    };
    if let Some(index) = messages.0.iter().position(|turn| matches!(turn.role, Role::User) && turn.content.is_none()) {
        return Err(ApiError::invalid(
            "messages",
            format_args!("the user's message at index {index} has no `content`"),
        ));
    }
    let messages = messages.0.into_iter().map(|turn| message(turn.role, turn.content, turn.name)).collect();
    Ok(Conversation { ending, ..Conversation::new("messages", messages) })
}

#[derive(Deserialize)]
struct ChatFields {
    messages: Messages,
    continue_final_message: Option<bool>,
    add_generation_prompt: Option<bool>,
    logprobs: Option<bool>,
    top_logprobs: Option<Count>,
}

#[derive(Serialize, ToSchema)]
struct ChatLogprobs<'a> {
    #[schema(value_type = Vec<ChatTokenLogprobs>)]
    content: Lazy<'a, ChatTokenLogprobs<'a>>,
}

fn logprobs(view: View<'_>, tokens: Vec<ScoredToken>) -> Option<ChatLogprobs<'_>> {
    let entries = tokens.into_iter().map(move |token| ChatTokenLogprobs::new(view, &token));
    view.presentation.logprobs.then(|| ChatLogprobs { content: Lazy::new(entries) })
}

#[derive(Serialize, ToSchema)]
struct OutputMessage {
    /// Always `assistant`. In a stream, only each choice's first chunk has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    content: String,
}

#[derive(Serialize, ToSchema)]
struct ChatChoice<'a> {
    index: usize,
    message: OutputMessage,
    logprobs: Option<ChatLogprobs<'a>>,
    finish_reason: Option<FinishName>,
    /// What a beam search ranked the choice by.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f32>,
}

#[derive(Serialize, ToSchema)]
struct ChatChunkChoice<'a> {
    index: usize,
    delta: OutputMessage,
    logprobs: Option<ChatLogprobs<'a>>,
    finish_reason: Option<FinishName>,
    /// What a beam search ranked the choice by.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f32>,
}

pub struct Chat;

impl Dialect for Chat {
    const ID_PREFIX: &'static str = "chatcmpl";
    const OBJECT: &'static str = "chat.completion";
    const CHUNK_OBJECT: &'static str = "chat.completion.chunk";

    fn request(body: &[u8], ticket: &Ticket) -> Result<(Generation, Presentation)> {
        let given = fields(body, Route::Chat, ticket)?;
        let fields: ChatFields = given.read()?;
        let (logprobs, top) = (fields.logprobs.unwrap_or(false), count_or(fields.top_logprobs, 0));
        if top > 0 && !logprobs {
            return Err(ApiError::invalid("top_logprobs", "needs `logprobs` to be true"));
        }
        let input =
            Input::Chat(conversation(fields.messages, fields.continue_final_message, fields.add_generation_prompt)?);
        let (generation, presentation) = sampling::generation(&given, input, DEFAULT_MAX_TOKENS)?;
        Ok((
            Generation { top_logprobs: logprobs.then_some(top), ..generation },
            Presentation { logprobs, ..presentation },
        ))
    }

    fn choice(view: View<'_>, Delta { index, text, tokens, finish, score }: Delta) -> impl Serialize {
        let message = OutputMessage { role: Some("assistant"), content: text };
        ChatChoice {
            index,
            message,
            logprobs: logprobs(view, tokens),
            finish_reason: finish.map(FinishName::from),
            score,
        }
    }

    fn chunk_choice(view: View<'_>, Delta { index, text, tokens, finish, score }: Delta) -> impl Serialize {
        let delta = OutputMessage { role: None, content: text };
        ChatChunkChoice {
            index,
            delta,
            logprobs: logprobs(view, tokens),
            finish_reason: finish.map(FinishName::from),
            score,
        }
    }

    fn opening(index: usize) -> Option<impl Serialize> {
        let delta = OutputMessage { role: Some("assistant"), content: String::new() };
        Some(ChatChunkChoice { index, delta, logprobs: None, finish_reason: None, score: None })
    }
}

#[derive(ToSchema, Serialize)]
pub struct ChatCompletion<'a> {
    #[serde(flatten)]
    header: Header<'a>,
    choices: Vec<ChatChoice<'a>>,
}

#[derive(ToSchema, Serialize)]
pub struct ChatChunk<'a> {
    #[serde(flatten)]
    header: Header<'a>,
    choices: Vec<ChatChunkChoice<'a>>,
}
