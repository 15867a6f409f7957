//! The response object around the choices of a completion or a chat, whole or as a stream's chunk.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use utoipa::ToSchema;

use crate::api::json::Lazy;
use crate::api::{ApiError, Json, Result};
use crate::service::{self, Delta, FinishReason, Generation, Identity, Reply, ServedModel, ServiceError, Ticket};
use crate::text::{Tokenizer, Vocabulary};

/// The request options that affect only how the reply is encoded.
#[derive(Debug, Clone, Copy, Default)]
pub struct Presentation {
    pub logprobs: bool,
    pub ids_as_labels: bool,
    pub final_usage: bool,
    pub continuous_usage: bool,
}

/// The differences between `/v1/completions` and `/v1/chat/completions`.
pub trait Dialect: Send + Sync + 'static {
    const ID_PREFIX: &'static str;
    const OBJECT: &'static str;
    const CHUNK_OBJECT: &'static str;

    fn request(body: &[u8], ticket: &Ticket) -> Result<(Generation, Presentation)>;
    fn choice(view: View<'_>, whole: Delta) -> impl Serialize;

    fn chunk_choice(view: View<'_>, delta: Delta) -> impl Serialize {
        Self::choice(view, delta)
    }

    /// The first chunk of a choice's stream, if the route sends one. Chat's carries the role.
    fn opening(_index: usize) -> Option<impl Serialize> {
        None::<()>
    }
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub vocabulary: &'a Vocabulary,
    pub presentation: Presentation,
}

impl<'a> View<'a> {
    pub fn label(self, id: u32) -> Cow<'a, str> {
        if self.presentation.ids_as_labels { Vocabulary::id_label(id).into() } else { self.vocabulary.label(id) }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = FinishReason)]
pub enum FinishName {
    Stop,
    Length,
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
struct PromptTokensDetails {
    cached_tokens: usize,
}

#[derive(Serialize, ToSchema)]
pub struct Usage {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
    prompt_tokens_details: PromptTokensDetails,
}

impl From<service::Usage> for Usage {
    fn from(service::Usage { prompt_tokens, cached_tokens, completion_tokens, .. }: service::Usage) -> Self {
        let prompt_tokens_details = PromptTokensDetails { cached_tokens };
        Self {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            prompt_tokens_details,
        }
    }
}

/// The usage of a route that generates nothing.
#[derive(Serialize, ToSchema)]
pub struct InputUsage {
    prompt_tokens: usize,
    total_tokens: usize,
}

impl InputUsage {
    pub fn new(tokens: usize) -> Self {
        Self { prompt_tokens: tokens, total_tokens: tokens }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Header<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    model: &'a str,
    /// Changes when the model's weights or the arithmetic do.
    system_fingerprint: &'a str,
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

pub fn unix_time(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}

/// Submits a parsed request to the model.
pub async fn start<D: Dialect>(
    model: Arc<ServedModel>,
    ticket: Ticket,
    (generation, presentation): (Generation, Presentation),
) -> Result<(Envelope<D>, Reply)> {
    let reply = model.generate(ticket, generation).await.map_err(|error| match error {
        ServiceError::ContextExceeded { .. } => {
            ApiError::from(error).with_remedy(r#"`"prompt_overflow": "window"` reads its end"#)
        }
        other => other.into(),
    })?;
    Ok((Envelope::new(&model, presentation), reply))
}

/// Runs a request from a batch file, where streaming is not allowed.
pub async fn answer<D: Dialect>(model: &Arc<ServedModel>, ticket: Ticket, body: &[u8]) -> Result<Json> {
    let request = D::request(body, &ticket)?;
    if request.0.streamed {
        return Err(ApiError::invalid("stream", "a reply in a file cannot be a stream; leave it out"));
    }
    let (envelope, mut reply) = start::<D>(Arc::clone(model), ticket, request).await?;
    envelope.whole(&mut reply).await
}

/// It does not hold the model, so that a slow reader cannot keep replaced weights in memory.
pub struct Envelope<D> {
    id: String,
    created: u64,
    identity: Arc<Identity>,
    tokenizer: Arc<Tokenizer>,
    presentation: Presentation,
    dialect: std::marker::PhantomData<D>,
}

impl<D: Dialect> Envelope<D> {
    pub fn new(model: &ServedModel, presentation: Presentation) -> Self {
        let id = format!("{}-{:032x}", D::ID_PREFIX, rand::random::<u128>());
        let (identity, tokenizer) = (Arc::clone(&model.identity), Arc::clone(&model.tokenizer));
        Self {
            id,
            created: unix_time(SystemTime::now()),
            identity,
            tokenizer,
            presentation,
            dialect: std::marker::PhantomData,
        }
    }

    pub async fn whole(&self, reply: &mut Reply) -> Result<Json> {
        let (choices, usage, memory) = (reply.collect().await?, reply.usage(), &*reply.memory);
        // Each choice is freed once it has been written, which makes room for the JSON of the next.
        let mut written_bytes = 0;
        let choices = Lazy::new(choices.into_iter().map(move |choice| {
            memory.refund(std::mem::replace(&mut written_bytes, choice.bytes()));
            D::choice(self.view(), choice)
        }));
        Json::write(&Body { header: self.header(D::OBJECT, usage, true), choices }, memory)
    }

    pub fn opening(&self, index: usize, usage: service::Usage) -> Option<impl Serialize> {
        Some(self.chunk_of(D::opening(index)?, usage))
    }

    pub fn chunk(&self, delta: Delta, usage: service::Usage) -> impl Serialize {
        self.chunk_of(D::chunk_choice(self.view(), delta), usage)
    }

    pub fn closing(&self, usage: service::Usage) -> Option<impl Serialize> {
        self.presentation
            .final_usage
            .then(|| Body { header: self.header(D::CHUNK_OBJECT, usage, true), choices: [(); 0] })
    }

    fn chunk_of<C: Serialize>(&self, choice: C, usage: service::Usage) -> Body<'_, [C; 1]> {
        Body { header: self.header(D::CHUNK_OBJECT, usage, self.presentation.continuous_usage), choices: [choice] }
    }

    fn header(&self, object: &'static str, usage: service::Usage, shows_usage: bool) -> Header<'_> {
        Header {
            id: &self.id,
            object,
            created: self.created,
            model: &self.identity.name,
            system_fingerprint: &self.identity.system_fingerprint,
            usage: shows_usage.then(|| usage.into()),
            dropped_messages: Some(usage.dropped_messages).filter(|&count| count > 0),
        }
    }

    fn view(&self) -> View<'_> {
        View { vocabulary: &self.tokenizer.vocabulary, presentation: self.presentation }
    }
}
