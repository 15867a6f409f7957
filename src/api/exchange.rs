//! What an endpoint's parser reads, and what it makes: a call to the model, and the encoder of its answer.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::{BoxFuture, ready};
use serde::Serialize;
use serde_json::value::RawValue;
use text::Tokenizer;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::frame::FrameStream;
use super::json::{Json, parse};
use crate::host::Admitted;
use crate::memory::{BudgetError, Reservation};
use crate::params::{Entries, Given, Route};
use crate::service::{Identity, Question, ServedModel, ServiceError, Ticket};

/// An admitted request whose body has yet to be parsed.
pub struct Request<'a> {
    pub body: &'a [u8],
    /// The task that the URL names.
    pub task: Option<&'a str>,
    pub user_agent: &'a str,
    pub model: &'a ServedModel,
    pub ticket: &'a Ticket,
}

impl<'a> Request<'a> {
    /// Screens the body's fields, and notes the unknown ones for the reply.
    pub fn fields(&self, route: Route) -> Result<Given<'a>> {
        self.fields_of(self.body, route)
    }

    /// As `fields`, for an object within the body.
    pub fn fields_of<'b>(&self, json: &'b [u8], route: Route) -> Result<Given<'b>> {
        let given = Given::new(route, parse::<Entries<&RawValue>>(json)?.0)?;
        self.ticket.progress.note_unknown(&given.unknown);
        Ok(given)
    }
}

pub enum Answer {
    Whole(Json),
    Stream(Box<dyn FrameStream>),
}

/// What an encoder needs. It does not hold the model, so that a slow reader cannot keep replaced weights in memory.
#[derive(Clone)]
pub struct Replier {
    pub identity: Arc<Identity>,
    pub tokenizer: Arc<Tokenizer>,
    pub memory: Arc<Reservation>,
}

/// Which model made a reply.
#[derive(Serialize, ToSchema)]
pub struct Source<'a> {
    model: &'a str,
    /// Changes when the model's weights or the arithmetic do.
    system_fingerprint: &'a str,
}

impl Replier {
    pub fn new(model: &ServedModel, memory: &Arc<Reservation>) -> Self {
        let (identity, tokenizer) = (Arc::clone(&model.identity), Arc::clone(&model.tokenizer));
        Self { identity, tokenizer, memory: Arc::clone(memory) }
    }

    pub fn source(&self) -> Source<'_> {
        Source { model: &self.identity.name, system_fingerprint: &self.identity.system_fingerprint }
    }

    pub fn whole(&self, value: &impl Serialize) -> Result<Answer> {
        Json::write(value, &self.memory).map(Answer::Whole)
    }
}

pub fn random_id(prefix: &str) -> String {
    format!("{prefix}{:032x}", rand::random::<u128>())
}

pub fn unix_time(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}

/// How a protocol words the service's refusals.
#[derive(Clone, Copy)]
pub struct ErrorWording {
    /// The service's name and the protocol's, for each field that is spelled differently.
    pub field_names: &'static [(&'static str, &'static str)],
    /// What to do about a prompt that is longer than the context.
    pub overflow_remedy: Option<&'static str>,
    /// What else to do about a request that is too large for the memory budget.
    pub size_remedy: Option<&'static str>,
}

impl ErrorWording {
    pub const PLAIN: Self = Self { field_names: &[], overflow_remedy: None, size_remedy: None };

    fn explain(self, error: ServiceError) -> ApiError {
        match (self.field_names.iter().fold(error, |error, (name, own)| error.with_field_name(name, own)), self) {
            (error @ ServiceError::ContextExceeded { .. }, Self { overflow_remedy: Some(remedy), .. })
            | (error @ ServiceError::Budget(BudgetError::TooLarge { .. }), Self { size_remedy: Some(remedy), .. }) => {
                ApiError::from(error).with_remedy(remedy)
            }
            (error, _) => error.into(),
        }
    }
}

type Run = dyn FnOnce(Admitted) -> BoxFuture<'static, Result<Answer>> + Send;

/// A parsed request: a call, and what is to become of its answer.
pub struct Exchange {
    run: Box<Run>,
    pub is_streamed: bool,
}

impl Exchange {
    /// For a call whose answer is complete when it arrives.
    pub fn new<Q: Question>(
        call: Q,
        encode: impl FnOnce(Q::Answer, Replier) -> Result<Answer> + Send + 'static,
    ) -> Self {
        Self::worded(call, ErrorWording::PLAIN, encode)
    }

    /// As `new`, for a route that words some refusals in its own way.
    pub fn worded<Q: Question>(
        call: Q,
        wording: ErrorWording,
        encode: impl FnOnce(Q::Answer, Replier) -> Result<Answer> + Send + 'static,
    ) -> Self {
        Self::growing(call, wording, false, |answer, replier| ready(encode(answer, replier)))
    }

    /// For a call whose answer is read as it grows.
    pub fn growing<Q: Question, F: Future<Output = Result<Answer>> + Send>(
        call: Q,
        wording: ErrorWording,
        is_streamed: bool,
        encode: impl FnOnce(Q::Answer, Replier) -> F + Send + 'static,
    ) -> Self {
        let run = move |admitted: Admitted| -> BoxFuture<_> {
            Box::pin(async move {
                let replier = Replier::new(&admitted.model, &admitted.ticket.memory);
                let answer = admitted.run(call).await.map_err(|error| wording.explain(error))?;
                encode(answer, replier).await
            })
        };
        Self { run: Box::new(run), is_streamed }
    }

    pub async fn run(self, admitted: Admitted) -> Result<Answer> {
        (self.run)(admitted).await
    }
}
