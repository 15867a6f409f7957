//! Hugging Face's protocols: TGI's, and that of its old hosted Inference API. They share one body, in which the
//! address, the model and the form of `inputs` decide the task.

mod classification;
mod features;
mod generation;

mod body;
mod conversation;
mod stream;

mod details;
mod parameters;

mod address;

use serde_json::{Value, json};

pub use self::address::{Address, Task};
use self::body::{Body, Inputs};
pub use self::body::{is_tgi_body, model};
use self::classification::LabelScore;
use self::conversation::Conversed;
pub use self::conversation::Turns;
pub use self::details::copy_prompts;
pub use self::generation::GeneratedText;
pub use self::stream::{TokenEvent, TokenStream};
use crate::api::error::{ApiError, Result};
use crate::api::exchange::{Exchange, Request};
use crate::api::json::object;
use crate::api::schemas::{Schemas, list};
use crate::params::Route;

/// The reply is one text's samples or vector, a list of those or of labels for each text, or a conversation.
pub fn reply_schema(schemas: &mut Schemas) -> Value {
    let (samples, vector) = (list(&schemas.of::<GeneratedText>()), list(&json!({"type": "number"})));
    let labels = list(&schemas.of::<LabelScore>());
    json!({"anyOf": [samples, vector, list(&samples), list(&vector), list(&labels), schemas.of::<Conversed>()]})
}

/// `implied_task` decides a task that the URL does not name. It is told whether the body holds nothing but texts.
pub fn parse(request: &Request, address: Address, implied_task: impl FnOnce(bool) -> Task) -> Result<Exchange> {
    let named_task =
        if address.is_bare() { Some(Task::Generation) } else { request.task.map(Task::named).transpose()? };
    let body = Body::parse(request.body)?;
    let task = named_task.unwrap_or_else(|| implied_task(body.has_only_texts()));
    let route = if task == Task::Features { Route::HfFeatures } else { Route::HfBody };
    let outer = request.fields_of(object(request.body).unwrap_or(b"{}"), route)?;
    let streamed = body.streamed || address == Address::GenerateStream;
    let parameters = |route| request.fields_of(body.parameters, route);
    match (task, body.inputs.ok_or_else(|| ApiError::invalid("inputs", "is a missing field"))?) {
        (Task::Generation, Inputs::Texts(texts)) => {
            generation::parse(request, address, streamed, texts, &parameters(Route::HfGeneration)?)
        }
        _ if streamed => Err(ApiError::invalid("stream", "only the continuation of a text can be streamed")),
        (Task::Generation, Inputs::Conversation(turns)) if !address.is_bare() => {
            conversation::parse(request, address, turns, &parameters(Route::HfConversation)?)
        }
        (Task::Classification, Inputs::Texts(texts)) => {
            classification::parse(request, texts, &parameters(Route::HfClassification)?)
        }
        (Task::Features, Inputs::Texts(texts)) => features::parse(texts, &outer, &parameters(Route::HfFeatures)?),
        (_, Inputs::Conversation(_)) => Err(ApiError::invalid("inputs", "must be text here, not an object")),
    }
}
