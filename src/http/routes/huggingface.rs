//! TGI's routes, and those of Hugging Face's old Inference API.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::Method;
use axum::response::Response;

use super::openai;
use super::refusals::{HuggingFaceRefusals, Refusals};
use crate::api::huggingface::{self, Address, Caller, InferenceReply, ModelPath, Protocol, Task, TokenEvent};
use crate::api::openai::chat::{ChatChunk, ChatCompletion};
use crate::api::openai::completions::Completion;
use crate::api::{ApiError, Result};
use crate::http::intake::{Admitted, Arrival};

pub const MODEL_ROUTE: &str = "/models/{*path}";
pub const PIPELINE_ROUTE: &str = "/pipeline/{task}/{*model}";

/// The protocol of a request's errors, if its URL is enough to show that they are not OpenAI's.
pub fn protocol(method: &Method, route: &str, path: &str) -> Option<Protocol> {
    match route {
        _ if method != Method::POST => None,
        "/" | "/generate_stream" => Some(Protocol::Tgi),
        MODEL_ROUTE if matches!(ModelPath::split(path).1, ModelPath::Completions | ModelPath::Chat) => None,
        MODEL_ROUTE | PIPELINE_ROUTE => Some(Protocol::InferenceApi),
        _ => None,
    }
}

pub async fn answer(address: Address, caller: Caller, admitted: Admitted) -> Result<Response> {
    let Admitted { model, ticket, body, responder } = admitted;
    Ok(responder.send(huggingface::answer(address, caller, model, ticket, body).await?))
}

async fn infer(arrival: Arrival, address: Address, in_path: Option<String>) -> Result<Response> {
    let caller = arrival.caller;
    arrival
        .handle(|host, body| huggingface::route(host, body, in_path), move |admitted| answer(address, caller, admitted))
        .await
}

async fn infer_named(arrival: Arrival, task: &str, model: &str) -> Result<Response> {
    match Task::named(task) {
        Ok(task) => infer(arrival, Address::Model(Some(task)), Some(model.to_owned())).await,
        Err(error) => arrival.refuse(error).await,
    }
}

/// Generate as TGI does, whole or streamed; a classifier gives its labels
#[utoipa::path(post, path = "/",
    request_body(content = ref("#/components/schemas/InferenceRequest"), content_type = "application/json"),
    responses(
    (status = 200, content((InferenceReply = "application/json"), (TokenEvent = "text/event-stream"))), HuggingFaceRefusals))]
pub async fn root(arrival: Arrival) -> Result<Response> {
    infer(arrival, Address::Root, None).await
}

/// Generate as TGI does, with an event for each token
#[utoipa::path(post, path = "/generate_stream",
    request_body(content = ref("#/components/schemas/InferenceRequest"), content_type = "application/json"),
    responses(
    (status = 200, body = TokenEvent, content_type = "text/event-stream"), HuggingFaceRefusals))]
pub async fn generate_stream(arrival: Arrival) -> Result<Response> {
    infer(arrival, Address::GenerateStream, None).await
}

/// Generate, converse or classify as Hugging Face's Inference API did
#[utoipa::path(post, path = "/models/{model}", params(("model" = String, Path)),
    request_body(content = ref("#/components/schemas/InferenceRequest"), content_type = "application/json"),
    responses(
    (status = 200, content((InferenceReply = "application/json"), (TokenEvent = "text/event-stream"))), HuggingFaceRefusals))]
pub async fn hosted(path: std::result::Result<Path<String>, PathRejection>, arrival: Arrival) -> Result<Response> {
    let path = match path {
        Ok(Path(path)) => path,
        Err(rejection) => return arrival.refuse(ApiError::invalid("model", rejection)).await,
    };
    match ModelPath::split(&path) {
        (model, ModelPath::Itself) => infer(arrival, Address::Model(None), Some(model.to_owned())).await,
        (model, ModelPath::Task(task)) => infer_named(arrival, task, model).await,
        (model, ModelPath::Completions) => openai::complete(arrival, Some(model.to_owned())).await,
        (model, ModelPath::Chat) => openai::converse(arrival, Some(model.to_owned())).await,
    }
}

/// Run `text-generation`, `text-classification` or `feature-extraction`
#[utoipa::path(post, path = "/pipeline/{task}/{model}", params(("task" = String, Path), ("model" = String, Path)),
    request_body(content = ref("#/components/schemas/InferenceRequest"), content_type = "application/json"), responses(
    (status = 200, content((InferenceReply = "application/json"), (TokenEvent = "text/event-stream"))), HuggingFaceRefusals))]
pub async fn pipeline(
    path: std::result::Result<Path<(String, String)>, PathRejection>,
    arrival: Arrival,
) -> Result<Response> {
    match path {
        Ok(Path((task, model))) => infer_named(arrival, &task, &model).await,
        Err(rejection) => arrival.refuse(ApiError::invalid("model", rejection)).await,
    }
}

/// The same as `/pipeline/{task}/{model}`
#[utoipa::path(post, path = "/models/{model}/pipeline/{task}", params(("model" = String, Path), ("task" = String, Path)),
    request_body(content = ref("#/components/schemas/InferenceRequest"), content_type = "application/json"), responses(
    (status = 200, content((InferenceReply = "application/json"), (TokenEvent = "text/event-stream"))), HuggingFaceRefusals))]
#[expect(dead_code, reason = "describes a path of `hosted` in the OpenAPI document")]
pub fn hosted_task() {}

/// `/v1/completions` for this model
#[utoipa::path(post, path = "/models/{model}/v1/completions", params(("model" = String, Path)),
    request_body(content = ref("#/components/schemas/CompletionRequest"), content_type = "application/json"),
    responses(
    (status = 200, content((Completion = "application/json"), (Completion = "text/event-stream"))), Refusals))]
#[expect(dead_code, reason = "describes a path of `hosted` in the OpenAPI document")]
pub fn hosted_completions() {}

/// `/v1/chat/completions` for this model
#[utoipa::path(post, path = "/models/{model}/v1/chat/completions", params(("model" = String, Path)),
    request_body(content = ref("#/components/schemas/ChatRequest"), content_type = "application/json"),
    responses(
    (status = 200, content((ChatCompletion = "application/json"), (ChatChunk = "text/event-stream"))), Refusals))]
#[expect(dead_code, reason = "describes a path of `hosted` in the OpenAPI document")]
pub fn hosted_chat() {}
