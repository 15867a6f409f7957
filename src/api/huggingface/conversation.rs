//! The Inference API's conversations, which are chats whose turns come in two lists.

use serde::{Deserialize, Serialize};
use text::Message;
use utoipa::ToSchema;

use super::address::Address;
use super::parameters;
use crate::api::error::{ApiError, Result};
use crate::api::exchange::{ErrorWording, Exchange, Request};
use crate::api::json::Lazy;
use crate::api::messages::DEFAULT_MAX_TOKENS;
use crate::params::Given;
use crate::params::values::List;
use crate::service::{Conversation, Input};

/// With the new message, they come to at most the 4,096 of a chat.
type PastTurns = List<String, 2047>;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Turns {
    /// The user's new message.
    text: String,
    #[schema(value_type = Option<Vec<String>>)]
    past_user_inputs: Option<PastTurns>,
    /// The reply to each of `past_user_inputs`.
    #[schema(value_type = Option<Vec<String>>)]
    generated_responses: Option<PastTurns>,
}

impl Turns {
    fn into_messages(self) -> Result<Vec<Message>> {
        let [asked, answered] =
            [self.past_user_inputs, self.generated_responses].map(|turns| turns.map_or(Vec::new(), |list| list.0));
        if asked.len() != answered.len() {
            let (asked, answered) = (asked.len(), answered.len());
            let problem = format!("`past_user_inputs` has {asked} turns, but `generated_responses` has {answered}");
            return Err(ApiError::invalid("inputs", problem));
        }
        let texts = asked.into_iter().zip(answered).flat_map(<[String; 2]>::from).chain([self.text]);
        let roles = ["user", "assistant"].into_iter().cycle();
        Ok(texts.zip(roles).map(|(content, role)| Message { role, content, name: None }).collect())
    }
}

#[derive(Serialize, ToSchema)]
struct History<'a> {
    #[schema(value_type = Vec<String>)]
    past_user_inputs: Lazy<'a, &'a str>,
    #[schema(value_type = Vec<String>)]
    generated_responses: Lazy<'a, &'a str>,
}

#[derive(Serialize, ToSchema)]
pub struct Conversed<'a> {
    generated_text: &'a str,
    /// With the new message and its reply.
    conversation: History<'a>,
    /// How many of the oldest messages the model did not read, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped_messages: Option<usize>,
}

pub fn parse(request: &Request, address: Address, turns: Turns, given: &Given) -> Result<Exchange> {
    let messages = turns.into_messages()?;
    // Rendering alters the messages, and the reply repeats them as they were sent.
    let input = Input::Chat(Conversation::new("inputs", messages.clone()));
    request.ticket.memory.grow(2 * input.bytes())?;
    let (mut generation, reporting) = parameters::read(given, address, input)?;
    (generation.protocol.max_tokens, generation.overrides.n) = (DEFAULT_MAX_TOKENS, Some(1));
    Ok(Exchange::growing(generation, ErrorWording::PLAIN, false, async move |mut reply, replier| {
        let text = reporting.collect(&mut reply).await?.pop().unwrap_or_default().text;
        let said_by =
            |role| messages.iter().filter(move |message| message.role == role).map(|message| &*message.content);
        let conversation = History {
            past_user_inputs: Lazy::new(said_by("user")),
            generated_responses: Lazy::new(said_by("assistant").chain([&*text])),
        };
        let dropped_messages = Some(reply.usage().dropped_messages).filter(|&count| count > 0);
        replier.whole(&Conversed { generated_text: &text, conversation, dropped_messages })
    }))
}
