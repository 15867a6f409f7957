//! OpenAI's routes.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::Response;

use super::refusals::Refusals;
use crate::api::huggingface::{self, Caller};
use crate::api::openai::chat::{Chat, ChatChunk, ChatCompletion};
use crate::api::openai::completions::{Completion, Completions};
use crate::api::openai::embeddings::{self, EmbeddingList};
use crate::api::openai::models::{self, ModelCard, ModelList};
use crate::api::openai::responses::{self, ResponseEvent, ResponseObject};
use crate::api::openai::{self, Dialect};
use crate::api::{Answer, ApiError, Json, Result};
use crate::host::Host;
use crate::http::intake::{Admitted, Arrival};
use crate::http::{App, pages};

/// The served models and their aliases
#[utoipa::path(get, path = "/v1/models", responses((status = 200, body = ModelList), Refusals))]
pub async fn models(State(app): State<Arc<App>>) -> Result<Response> {
    app.model_list.reply(app.host()?, |catalogue, memory| Json::write(&models::list(catalogue), memory))
}

/// One model, by any of its names
#[utoipa::path(get, path = "/v1/models/{model}", params(("model" = String, Path)), responses((status = 200, body = ModelCard), Refusals))]
pub async fn model(
    State(app): State<Arc<App>>,
    name: std::result::Result<Path<String>, PathRejection>,
) -> Result<Response> {
    let Path(name) = name.map_err(|rejection| ApiError::invalid("model", rejection))?;
    let host = app.host()?;
    pages::charged(host, &models::describe(&host.catalogue(), &name)?)
}

/// Continue or score prompts
#[utoipa::path(post, path = "/v1/completions",
    request_body(content = ref("#/components/schemas/CompletionRequest"), content_type = "application/json"),
    responses(
    (status = 200, content((Completion = "application/json"), (Completion = "text/event-stream"))), Refusals))]
pub async fn completions(arrival: Arrival) -> Result<Response> {
    complete(arrival, None).await
}

/// Write the next turn of a conversation
#[utoipa::path(post, path = "/v1/chat/completions",
    request_body(content = ref("#/components/schemas/ChatRequest"), content_type = "application/json"),
    responses(
    (status = 200, content((ChatCompletion = "application/json"), (ChatChunk = "text/event-stream"))), Refusals))]
pub async fn chat(arrival: Arrival) -> Result<Response> {
    converse(arrival, None).await
}

/// Pooled last hidden states
#[utoipa::path(post, path = "/v1/embeddings",
    request_body(content = ref("#/components/schemas/EmbeddingRequest"), content_type = "application/json"),
    responses((status = 200, body = EmbeddingList), Refusals))]
pub async fn embeddings(arrival: Arrival) -> Result<Response> {
    arrival.handle(models::route, |admitted| admitted.whole(embeddings::answer)).await
}

/// Write the next turn of a conversation, in the shape of the Responses API
#[utoipa::path(post, path = "/v1/responses",
    request_body(content = ref("#/components/schemas/ResponseRequest"), content_type = "application/json"),
    responses(
    (status = 200, content((ResponseObject = "application/json"), (ResponseEvent = "text/event-stream"))), Refusals))]
pub async fn responses(arrival: Arrival) -> Result<Response> {
    let handler = async |Admitted { model, ticket, body, responder }| {
        Ok(responder.send(responses::answer(model, ticket, body).await?))
    };
    arrival.handle(models::route, handler).await
}

/// `in_path` is the model that the URL names.
fn router(in_path: Option<String>) -> impl FnOnce(&Host, &[u8]) -> Result<Option<String>> {
    |host, body| models::reconcile(host, in_path, models::route(host, body)?)
}

pub async fn complete(arrival: Arrival, in_path: Option<String>) -> Result<Response> {
    let caller = arrival.caller;
    let handler = async move |Admitted { model, ticket, body, responder }| {
        let request = Completions::request(&body, &ticket)?;
        drop(body);
        if caller == Caller::JavaScript && huggingface::suits_token_events(&model, &request) {
            let events = huggingface::complete_for_javascript(model, ticket, request).await?;
            return Ok(responder.send(Answer::Stream(events)));
        }
        Ok(responder.send(openai::respond::<Completions>(model, ticket, request).await?))
    };
    arrival.handle(router(in_path), handler).await
}

pub async fn converse(arrival: Arrival, in_path: Option<String>) -> Result<Response> {
    let handler = async |Admitted { model, ticket, body, responder }| {
        let request = Chat::request(&body, &ticket)?;
        drop(body);
        Ok(responder.send(openai::respond::<Chat>(model, ticket, request).await?))
    };
    arrival.handle(router(in_path), handler).await
}
