//! TGI's framing of a stream: an event for each token, of which the last also holds the whole text.

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::details::{FinishName, FullText, Token};
use crate::api::error::{ApiError, Result};
use crate::api::error_shapes::HuggingFaceError;
use crate::api::exchange::Replier;
use crate::api::frame::{Frame, FrameStream};
use crate::memory::Metered;
use crate::service::{Delta, Reply, Usage};

#[derive(Serialize, ToSchema)]
struct StreamDetails {
    finish_reason: FinishName,
    generated_tokens: usize,
    /// The prompt's length in tokens.
    input_length: usize,
    seed: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct TokenEvent<'a> {
    /// Counts from 1.
    index: usize,
    token: Token<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    top_tokens: Vec<Token<'a>>,
    /// Null until the last event.
    #[schema(value_type = Option<String>)]
    generated_text: Option<FullText<'a>>,
    details: Option<StreamDetails>,
}

#[derive(Serialize)]
struct WidenedEvent<'a> {
    #[serde(flatten)]
    event: TokenEvent<'a>,
    #[serde(flatten)]
    more: Option<Value>,
}

/// Makes an object whose members an event has too, so that it can be read in another protocol.
type MoreMembers = Box<dyn Fn(Delta, Usage) -> Value + Send>;

pub struct TokenStream {
    reply: Reply,
    replier: Replier,
    /// What `generated_text` begins with.
    prompt: String,
    text: Metered<String>,
    with_details: bool,
    more_members: Option<MoreMembers>,
}

impl TokenStream {
    /// Waits until the request leaves the queue. The reply must have one choice, log-probabilities and no echo.
    pub async fn start(reply: Reply, replier: Replier, prompt: String, with_details: bool) -> Self {
        reply.until_started().await;
        Self { text: Metered::new(&replier.memory), reply, replier, prompt, with_details, more_members: None }
    }

    pub fn with_more_members(self, members: MoreMembers) -> Self {
        Self { more_members: Some(members), ..self }
    }

    /// The next token. The last one comes with the reply's end, and with any text that was held back.
    async fn next_token(&mut self) -> Result<Delta> {
        let no_token = || ApiError::invalid("max_new_tokens", "a stream needs at least one new token");
        let mut delta = self.reply.next().await?.ok_or_else(no_token)?;
        if self.reply.is_last_token(0, delta.tokens.first().ok_or_else(no_token)?.id)
            && let Some(end) = self.reply.next().await?
        {
            delta.append(end, &self.reply.memory)?;
        }
        self.text.push_str(&delta.text)?;
        Ok(delta)
    }

    fn event<'a>(&'a self, delta: &'a Delta) -> impl Serialize {
        let (usage, token, vocabulary) = (self.reply.usage(), &delta.tokens[0], &self.replier.tokenizer.vocabulary);
        let details = delta.finish.filter(|_| self.with_details).map(|reason| StreamDetails {
            finish_reason: reason.into(),
            generated_tokens: usage.completion_tokens,
            input_length: usage.prompt_tokens,
            seed: self.reply.seed(),
        });
        let event = TokenEvent {
            index: usage.completion_tokens,
            token: Token::new(token, &delta.text, vocabulary),
            top_tokens: Token::alternatives(token, vocabulary),
            generated_text: delta.finish.map(|_| FullText(&self.prompt, &self.text)),
            details,
        };
        WidenedEvent { event, more: self.more_members.as_ref().map(|members| members(delta.clone(), usage)) }
    }
}

impl FrameStream for TokenStream {
    fn next(&mut self) -> BoxFuture<'_, Result<Frame>> {
        Box::pin(async {
            let delta = self.next_token().await?;
            if delta.finish.is_none() {
                return Ok(Frame::event(None, self.event(&delta)));
            }
            Ok(Frame { is_last: true, ..Frame::metered_event(None, self.event(&delta), &self.replier.memory)? })
        })
    }

    fn failure(&self, error: &ApiError) -> Frame {
        Frame::event(None, HuggingFaceError::from(error))
    }
}
