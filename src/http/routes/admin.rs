//! `/admin/reload`, which exists only while the server has an admin key.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::sync::oneshot;

use crate::api::native::reload::{Reloaded, first_error};
use crate::api::{ApiError, Result};
use crate::http::{App, pages};

pub const PATH: &str = "/admin/reload";
/// Enough for the empty object that many clients send.
const MAX_BODY_BYTES: usize = 16;
const RETRY: Duration = Duration::from_millis(50);

pub async fn reload(State(app): State<Arc<App>>, RawQuery(query): RawQuery, body: Body) -> Result<Response> {
    let body = tokio::time::timeout(app.limits.client_timeout, axum::body::to_bytes(body, MAX_BODY_BYTES)).await;
    let is_empty = matches!(body, Ok(Ok(bytes)) if matches!(bytes.trim_ascii(), b"" | b"{}"));
    if !is_empty || query.is_some_and(|query| !query.is_empty()) {
        return Err(ApiError::new(
            400,
            None,
            "a reload takes no arguments; change the server's files or its config file",
        ));
    }
    let host = app.host()?;
    let (request, reply) = oneshot::channel();
    let _ = app.reloads.send(request).await;
    let changes = reply.await.map_err(|_| ApiError::new(503, Some("shutting_down"), "the server is exiting"))?;
    let error = first_error(&changes);
    let status = if error.is_some() { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
    // The reload has happened, so its report waits for memory and is not refused.
    loop {
        match pages::charged(host, &Reloaded::new(&changes, error.as_ref())) {
            Err(refusal) if refusal.is_overload() => {}
            report => return Ok((status, report?).into_response()),
        }
        tokio::time::sleep(RETRY).await;
    }
}
