//! Hugging Face's protocols: TGI's, and that of its old hosted Inference API. They share one body, in which the
//! address, the model and the form of `inputs` decide the task.

mod address;
mod caller;
mod classification;
mod conversation;
mod details;
mod error;
mod features;
mod generation;
mod parameters;
mod request;
mod stream;

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

pub use self::address::{Address, ModelPath, Task};
pub use self::caller::Caller;
use self::classification::LabelScore;
use self::conversation::Conversed;
pub use self::conversation::Turns;
pub use self::error::{ErrorReply, Protocol};
pub use self::generation::GeneratedText;
use self::request::{Inputs, Request};
pub use self::request::{is_tgi_body, route};
pub use self::stream::{TokenEvent, TokenStream, complete_for_javascript, suits_token_events};
use crate::api::json::object;
use crate::api::{Answer, ApiError, Result, fields};
use crate::params::Route;
use crate::service::{ServedModel, Ticket};

#[derive(ToSchema, Serialize)]
#[serde(untagged)]
#[expect(dead_code, reason = "describes each task's reply in the OpenAPI document")]
pub enum InferenceReply<'a> {
    /// The samples for one text.
    Generated(Vec<GeneratedText<'a>>),
    /// The samples for each of a list of texts.
    GeneratedForEach(Vec<Vec<GeneratedText<'a>>>),
    Conversed(Conversed<'a>),
    /// Each text's labels, best first.
    Classified(Vec<Vec<LabelScore<'a>>>),
    Vector(Vec<f32>),
    Vectors(Vec<Vec<f32>>),
}

pub async fn answer(
    address: Address,
    caller: Caller,
    model: Arc<ServedModel>,
    ticket: Ticket,
    body: Vec<u8>,
) -> Result<Answer<TokenStream>> {
    let request = Request::parse(&body)?;
    let task = address.task().unwrap_or_else(|| caller.implied_task(&request, model.classifier.is_some()));
    let outer = fields(
        object(&body).unwrap_or(b"{}"),
        if task == Task::Features { Route::HfFeatures } else { Route::HfBody },
        &ticket,
    )?;
    let streamed = request.streamed || address == Address::GenerateStream;
    let Request { inputs, parameters, .. } = request;
    let inputs = inputs.ok_or_else(|| ApiError::invalid("inputs", "is a missing field"))?;
    let whole = match (task, inputs) {
        (Task::Generation, Inputs::Texts(texts)) => {
            return generation::answer(address, streamed, texts, parameters, model, ticket).await;
        }
        _ if streamed => return Err(ApiError::invalid("stream", "only the continuation of a text can be streamed")),
        (Task::Generation, Inputs::Conversation(turns)) if !address.is_bare() => {
            conversation::answer(address, turns, parameters, &model, ticket).await
        }
        (Task::Classification, Inputs::Texts(texts)) => classification::answer(texts, parameters, &model, ticket).await,
        (Task::Features, Inputs::Texts(texts)) => features::answer(texts, &outer, parameters, &model, ticket).await,
        (_, Inputs::Conversation(_)) => Err(ApiError::invalid("inputs", "must be text here, not an object")),
    };
    whole.map(Answer::Whole)
}
