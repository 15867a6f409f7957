//! The routes that are this server's own, or vLLM's.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::response::Response;

use super::refusals::Refusals;
use crate::api::native::classify::{self, ClassificationList};
use crate::api::native::suggestions::{self, SuggestionList};
use crate::api::native::surprisal::{self, SurprisalList};
use crate::api::native::tokens::{self, Detokenized, Tokenized, TokenizerInfo};
use crate::api::openai::models::{self, ModelField};
use crate::api::{ApiError, Result};
use crate::http::intake::Arrival;
use crate::http::{App, pages};

/// Log-probability and surprisal by token and by word
#[utoipa::path(post, path = "/v1/surprisal",
    request_body(content = ref("#/components/schemas/SurprisalRequest"), content_type = "application/json"),
    responses((status = 200, body = SurprisalList), Refusals))]
pub async fn surprisal(arrival: Arrival) -> Result<Response> {
    arrival.handle(models::route, |admitted| admitted.whole(surprisal::answer)).await
}

/// The likeliest next words of a text that is being typed
#[utoipa::path(post, path = "/v1/suggestions",
    request_body(content = ref("#/components/schemas/SuggestionRequest"), content_type = "application/json"),
    responses((status = 200, body = SuggestionList), Refusals))]
pub async fn suggestions(arrival: Arrival) -> Result<Response> {
    arrival.handle(models::route, |admitted| admitted.whole(suggestions::answer)).await
}

/// A sequence classifier's label and scores for each text
#[utoipa::path(post, path = "/classify",
    request_body(content = ref("#/components/schemas/ClassifyRequest"), content_type = "application/json"),
    responses((status = 200, body = ClassificationList), Refusals))]
pub async fn classify(arrival: Arrival) -> Result<Response> {
    arrival.handle(models::route, |admitted| admitted.whole(classify::answer)).await
}

/// Text to token ids
#[utoipa::path(post, path = "/tokenize",
    request_body(content = ref("#/components/schemas/TokenizeRequest"), content_type = "application/json"),
    responses((status = 200, body = Tokenized), Refusals))]
pub async fn tokenize(arrival: Arrival) -> Result<Response> {
    arrival.handle(models::route, |admitted| admitted.whole(tokens::tokenize)).await
}

/// Token ids to text
#[utoipa::path(post, path = "/detokenize",
    request_body(content = ref("#/components/schemas/DetokenizeRequest"), content_type = "application/json"),
    responses((status = 200, body = Detokenized), Refusals))]
pub async fn detokenize(arrival: Arrival) -> Result<Response> {
    arrival.handle(models::route, |admitted| admitted.whole(tokens::detokenize)).await
}

/// Special tokens and the chat template
#[utoipa::path(get, path = "/tokenizer_info", params(ModelField), responses((status = 200, body = TokenizerInfo), Refusals))]
pub async fn tokenizer_info(State(app): State<Arc<App>>, RawQuery(query): RawQuery) -> Result<Response> {
    let field: ModelField =
        serde_urlencoded::from_str(&query.unwrap_or_default()).map_err(|error| ApiError::invalid("model", error))?;
    let model = models::ready(app.host()?, field.name().as_deref()).await?;
    pages::charged(app.host()?, &TokenizerInfo::new(&model))
}
