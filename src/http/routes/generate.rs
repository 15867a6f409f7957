//! `/generate`, which gpt-2-cloud-run and TGI both have.

use std::sync::Arc;

use axum::extract::RawQuery;
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;

use super::huggingface;
use super::refusals::{EitherError, Refusals};
use crate::api::Result;
use crate::api::gpt2_simple::{self, Generated};
use crate::api::huggingface::{Address, GeneratedText, Protocol, TokenEvent, is_tgi_body, route};
use crate::host::Host;
use crate::http::intake::{Admitted, Arrival, discard};

#[derive(ToSchema, Serialize)]
#[serde(untagged)]
#[expect(dead_code, reason = "describes the route in the OpenAPI document")]
enum EitherReply<'a> {
    Tgi(Box<GeneratedText<'a>>),
    Gpt2Simple(Generated<'a>),
}

/// Generate as gpt-2-cloud-run does, from a query string
#[utoipa::path(get, path = "/generate", responses((status = 200, body = Generated), Refusals))]
pub async fn generate_from_query(RawQuery(query): RawQuery, arrival: Arrival) -> Result<Response> {
    discard(arrival.body).await;
    let arrival = Arrival { body: query.unwrap_or_default().into(), ..arrival };
    arrival.handle(gpt2_simple::route, |admitted| admitted.whole(gpt2_simple::answer)).await
}

/// Generate as TGI does if the body has `inputs`, and otherwise as gpt-2-cloud-run does, from JSON or a form
#[utoipa::path(post, path = "/generate",
    request_body(content = ref("#/components/schemas/EitherRequest"), content_type = "application/json"),
    responses(
    (status = 200, content((EitherReply = "application/json"), (TokenEvent = "text/event-stream"))),
    (status = "4XX", description = "The request is at fault, or the server is busy", body = EitherError),
    (status = "5XX", description = "The server is not ready, or the model failed", body = EitherError)))]
pub async fn generate(arrival: Arrival) -> Result<Response> {
    let (caller, [routed, admitted]) = (arrival.caller, [(); 2].map(|()| Arc::clone(&arrival.outcome)));
    let router = move |host: &Host, body: &[u8]| {
        if !is_tgi_body(body) {
            return gpt2_simple::route(host, body);
        }
        routed.protocol.get_or_init(|| Protocol::Tgi);
        route(host, body, None)
    };
    let handler = async move |request: Admitted| match admitted.protocol.get() {
        Some(_) => huggingface::answer(Address::Generate, caller, request).await,
        None => request.whole(gpt2_simple::answer).await,
    };
    arrival.handle(router, handler).await
}
