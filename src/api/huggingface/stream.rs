//! TGI's framing of a stream: an event for each token, of which the last also holds the whole text.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::details::{FinishName, FullText, Token, copy_prompts};
use super::error::ErrorReply;
use crate::api::frame::interruptible;
use crate::api::openai::completions::Completions;
use crate::api::openai::{self, Envelope, Presentation};
use crate::api::{ApiError, Frame, FrameStream, Result};
use crate::service::{Delta, Generation, Input, Prompt, Reply, ServedModel, Ticket};
use crate::text::Tokenizer;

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
struct Beside<'a, C> {
    #[serde(flatten)]
    event: TokenEvent<'a>,
    #[serde(flatten)]
    chunk: Option<C>,
}

pub struct TokenStream {
    reply: Reply,
    tokenizer: Arc<Tokenizer>,
    /// What `generated_text` begins with.
    prompt: String,
    text: String,
    with_details: bool,
    /// If there is one, each event is also a chunk of `/v1/completions`.
    envelope: Option<Envelope<Completions>>,
    is_closed: bool,
}

impl TokenStream {
    /// Waits until the request leaves the queue. The reply must have one choice, log-probabilities and no echo.
    pub(super) async fn start(model: Arc<ServedModel>, reply: Reply, prompt: String, with_details: bool) -> Self {
        reply.until_started().await;
        let tokenizer = Arc::clone(&model.tokenizer);
        Self { reply, tokenizer, prompt, text: String::new(), with_details, envelope: None, is_closed: false }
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
        // The factor of two covers the spare capacity of a growing `String`.
        self.reply.memory.charge(2 * delta.text.len())?;
        self.text.push_str(&delta.text);
        Ok(delta)
    }

    fn event<'a>(&'a self, delta: &'a Delta) -> impl Serialize {
        let (usage, token, vocabulary) = (self.reply.usage(), &delta.tokens[0], &self.tokenizer.vocabulary);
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
        Beside { event, chunk: self.envelope.as_ref().map(|envelope| envelope.chunk(delta.clone(), usage)) }
    }
}

impl FrameStream for TokenStream {
    async fn next(&mut self, interrupt: impl Future<Output = ApiError> + Send) -> Option<Frame> {
        if self.is_closed {
            return None;
        }
        let delta = interruptible(self.next_token(), interrupt).await;
        self.is_closed = !delta.as_ref().is_ok_and(|delta| delta.finish.is_none());
        let frame = delta.and_then(|delta| match delta.finish {
            None => Ok(Frame::event(None, self.event(&delta))),
            Some(_) => Frame::charged_event(None, || self.event(&delta), &self.reply.memory),
        });
        Some(frame.unwrap_or_else(|error| Frame::event(None, ErrorReply::from(&error)).reporting(&error)))
    }
}

/// Whether TGI's events can carry this completion: a plain stream of one choice.
pub fn suits_token_events(model: &ServedModel, (generation, presentation): &(Generation, Presentation)) -> bool {
    let choices = generation.overrides.n.or(model.defaults.choices(generation.protocol)).unwrap_or(1);
    let has_one_text =
        matches!(&generation.input, Input::Prompts(_, prompts) if matches!(prompts[..], [Prompt::Text(_)]));
    generation.streamed && has_one_text && choices == 1 && !presentation.logprobs && !presentation.final_usage
}

/// The JavaScript client's `textGenerationStream` asks `/v1/completions`, but hands the chunks to its caller as TGI's
/// events. So it gets events that are both. As in TGI, only `generated_text` repeats the prompt.
pub async fn complete_for_javascript(
    model: Arc<ServedModel>,
    ticket: Ticket,
    (mut generation, presentation): (Generation, Presentation),
) -> Result<TokenStream> {
    let is_full = std::mem::take(&mut generation.echo);
    let prompt = if is_full { copy_prompts(&generation.input, &ticket.memory)?.pop() } else { None };
    generation.top_logprobs = Some(0);
    let (envelope, reply) = openai::start(Arc::clone(&model), ticket, (generation, presentation)).await?;
    Ok(TokenStream {
        envelope: Some(envelope),
        ..TokenStream::start(model, reply, prompt.unwrap_or_default(), true).await
    })
}
