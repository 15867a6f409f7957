//! `/v1/responses`: a chat in OpenAI's newer shape. Nothing is stored.

mod object;
mod request;
mod stream;

use std::sync::Arc;

pub use self::object::ResponseObject;
use self::object::{Status, Subject};
pub use self::request::{InputItem, TextConfig};
pub use self::stream::{ResponseEvent, ResponseStream};
use crate::api::{Answer, ApiError, Json, Result};
use crate::service::{ServedModel, ServiceError, Ticket};

pub async fn answer(model: Arc<ServedModel>, ticket: Ticket, body: Vec<u8>) -> Result<Answer<ResponseStream>> {
    let (generation, presentation, echoed) = request::read(&body, &ticket)?;
    drop(body);
    let (streamed, may_truncate) = (generation.streamed, echoed.may_truncate());
    let mut reply = model.generate(ticket, generation).await.map_err(|error| match error {
        ServiceError::ContextExceeded { .. } if !may_truncate => {
            ApiError::from(error).with_remedy(r#"`"truncation": "auto"` drops the oldest turns"#)
        }
        other => other.into(),
    })?;
    let subject = Subject::new(&model, presentation, echoed);
    // A slow reader must not keep replaced weights in memory.
    drop(model);
    if streamed {
        reply.until_started().await;
        return Ok(Answer::Stream(ResponseStream::new(subject, reply)));
    }
    let output = reply.collect().await?.pop().unwrap_or_default();
    let response = subject.response(Status::of(&output), Some(&output), Some(reply.usage()));
    Ok(Answer::Whole(Json::write(&response, &reply.memory)?))
}
