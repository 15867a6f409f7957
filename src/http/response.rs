//! Errors and whole replies as HTTP responses.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::api::{ApiError, Json};
use crate::service::Reservation;

const RETRY_AFTER_SECONDS: HeaderValue = HeaderValue::from_static("1");

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, axum::Json(self.body)).into_response();
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, RETRY_AFTER_SECONDS);
        }
        response
    }
}

/// The body keeps its share of the budget until the client has taken it.
pub fn json(Json(chunks): Json, memory: Arc<Reservation>) -> Response {
    let length: usize = chunks.iter().map(|chunk| chunk.len()).sum();
    let chunks = chunks.into_iter().map(move |chunk| {
        let _held = &memory;
        Ok::<_, Infallible>(chunk)
    });
    let headers =
        [(header::CONTENT_TYPE, HeaderValue::from_static("application/json")), (header::CONTENT_LENGTH, length.into())];
    (headers, Body::from_stream(futures_util::stream::iter(chunks))).into_response()
}
