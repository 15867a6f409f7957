//! One request from the command line, and its reply as it comes.

use std::sync::Arc;

use serde_json::{Value, json};

use super::local::unless_worker_died;
use super::status::refusal;
use super::{Error, Status};
use crate::api::{ApiError, Dialect};
use crate::service::{Delta, Generation, Reply, Service, Ticket};

pub async fn explain(error: impl Into<ApiError>) -> Error {
    refusal(unless_worker_died(error.into()).await)
}

/// Waits for the reply before it, which may have been stopped, to give its memory back.
pub async fn admit(service: &Service, body: &[u8]) -> Result<Ticket, Error> {
    service.until_idle().await;
    service.admit_text(body.len()).map_err(refusal)
}

pub async fn start<D: Dialect>(service: &Arc<Service>, body: &Value) -> Result<Reply, Error> {
    let body = serde_json::to_vec(body)?;
    let (generation, _) = D::request(&body, service.context()).map_err(refusal)?;
    let ticket = admit(service, &body).await?;
    service.generate(ticket, Generation { streamed: true, ..generation }).await.map_err(refusal)
}

/// Finds a mistake in the flags before a person has typed anything.
pub async fn check_flags<D: Dialect>(service: &Arc<Service>, body: &Value) -> Result<(), Error> {
    let mut body = body.clone();
    (body["prompt"], body["messages"]) = (json!([0]), json!([{"role": "user", "content": ""}]));
    start::<D>(service, &body).await.err().filter(|error| Status::of(error) == Status::Usage).map_or(Ok(()), Err)
}

pub async fn next(reply: &mut Reply) -> Result<Option<Delta>, Error> {
    match reply.next().await {
        Ok(delta) => Ok(delta),
        Err(error) => Err(explain(error).await),
    }
}
