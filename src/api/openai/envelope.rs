//! The response object around the choices of a completion or a chat, whole or as a stream's chunk.

use std::time::SystemTime;

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::generation::Presentation;
use super::logprobs::View;
use crate::api::error::Result;
use crate::api::exchange::{Replier, Source, random_id, unix_time};
use crate::api::json::{Json, Lazy};
use crate::api::schemas::{Schemas, list};
use crate::api::usage::Usage;
use crate::service::{self, Delta, FinishReason, Reply};

/// The differences between `/v1/completions` and `/v1/chat/completions`.
pub trait Dialect: Send + 'static {
    const ID_PREFIX: &'static str;
    const OBJECT: &'static str;
    const CHUNK_OBJECT: &'static str;
    type Choice<'a>: Serialize + ToSchema;

    /// `delta` is the whole choice, unless it is for a chunk.
    fn choice<'a>(&mut self, view: View<'a>, delta: Delta, is_chunk: bool) -> Self::Choice<'a>;

    /// The first chunk of a choice's stream, if the route sends one. Chat's carries the role.
    fn opening<'a>(&self, _index: usize) -> Option<Self::Choice<'a>> {
        None
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = FinishReason)]
pub enum FinishName {
    Stop,
    Length,
    ToolCalls,
}

impl From<FinishReason> for FinishName {
    fn from(reason: FinishReason) -> Self {
        match reason {
            FinishReason::StopToken | FinishReason::StopString => Self::Stop,
            FinishReason::Length => Self::Length,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct Header<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    #[serde(flatten)]
    source: Source<'a>,
    /// Null in a chunk, unless `stream_options` asks for it.
    usage: Option<Usage>,
    /// How many of a chat's oldest messages were left out to make it fit, if any were.
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped_messages: Option<usize>,
}

#[derive(Serialize)]
struct Body<'a, C> {
    #[serde(flatten)]
    header: Header<'a>,
    choices: C,
}

/// The schema of a whole reply, and of a stream's chunk.
pub fn schema<D: Dialect>(schemas: &mut Schemas) -> Value {
    let choices = list(&schemas.of::<D::Choice<'static>>());
    json!({"allOf": [schemas.of::<Header>(), {"type": "object", "required": ["choices"], "properties": {"choices": choices}}]})
}

pub struct Envelope {
    id: String,
    created: u64,
    replier: Replier,
    presentation: Presentation,
}

impl Envelope {
    pub fn new<D: Dialect>(replier: Replier, presentation: Presentation) -> Self {
        Self { id: random_id(D::ID_PREFIX), created: unix_time(SystemTime::now()), replier, presentation }
    }

    pub async fn whole<D: Dialect>(&self, mut dialect: D, reply: &mut Reply) -> Result<Json> {
        let (choices, usage, memory) = (reply.collect().await?, reply.usage(), &self.replier.memory);
        // Each choice is freed once it has been written, which makes room for the JSON of the next.
        let mut written_bytes = 0;
        let choices = Lazy::new(choices.into_iter().map(move |choice| {
            memory.refund(std::mem::replace(&mut written_bytes, choice.bytes()));
            dialect.choice(self.view(), choice, false)
        }));
        Json::write(&self.body(D::OBJECT, usage, true, choices), memory)
    }

    pub fn opening<D: Dialect>(&self, dialect: &D, index: usize, usage: service::Usage) -> Option<impl Serialize> {
        Some(self.body(D::CHUNK_OBJECT, usage, self.presentation.continuous_usage, [dialect.opening(index)?]))
    }

    pub fn chunk<D: Dialect>(&self, dialect: &mut D, delta: Delta, usage: service::Usage) -> impl Serialize {
        self.body(
            D::CHUNK_OBJECT,
            usage,
            self.presentation.continuous_usage,
            [dialect.choice(self.view(), delta, true)],
        )
    }

    pub fn closing<D: Dialect>(&self, usage: service::Usage) -> Option<impl Serialize> {
        self.presentation.final_usage.then(|| self.body(D::CHUNK_OBJECT, usage, true, [(); 0]))
    }

    fn body<C>(&self, object: &'static str, usage: service::Usage, shows_usage: bool, choices: C) -> Body<'_, C> {
        let header = Header {
            id: &self.id,
            object,
            created: self.created,
            source: self.replier.source(),
            usage: shows_usage.then(|| usage.into()),
            dropped_messages: Some(usage.dropped_messages).filter(|&count| count > 0),
        };
        Body { header, choices }
    }

    fn view(&self) -> View<'_> {
        View { vocabulary: &self.replier.tokenizer.vocabulary, presentation: self.presentation }
    }
}
