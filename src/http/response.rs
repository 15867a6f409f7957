//! Errors, whole replies and streams as HTTP responses.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::App;
use crate::api::openai::ErrorBody;
use crate::api::{ApiError, FrameStream, Json};
use crate::memory::Reservation;
use crate::service::RequestProgress;

const RETRY_AFTER_SECONDS: HeaderValue = HeaderValue::from_static("1");

/// The facts that a handler records for the request's log line.
#[derive(Default)]
pub struct Outcome {
    pub progress: Arc<RequestProgress>,
    pub error: OnceLock<&'static str>,
}

#[derive(Clone, Copy)]
struct ErrorCode(&'static str);

impl Outcome {
    pub fn note(&self, response: &Response) {
        if let Some(&ErrorCode(code)) = response.extensions().get() {
            self.error.get_or_init(|| code);
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, axum::Extension(ErrorCode(self.code())), axum::Json(ErrorBody::from(&self))).into_response();
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, RETRY_AFTER_SECONDS);
        }
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// A response chunk that keeps the request's memory reservation alive until the chunk has been sent.
struct HeldChunk {
    bytes: Bytes,
    _memory: Arc<Reservation>,
}

impl AsRef<[u8]> for HeldChunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub fn json(Json(chunks): Json, memory: Arc<Reservation>) -> Response {
    let length: usize = chunks.iter().map(|chunk| chunk.len()).sum();
    let held = move |bytes| Bytes::from_owner(HeldChunk { bytes, _memory: Arc::clone(&memory) });
    let chunks = chunks.into_iter().map(held).map(Ok::<_, Infallible>);
    let headers =
        [(header::CONTENT_TYPE, HeaderValue::from_static("application/json")), (header::CONTENT_LENGTH, length.into())];
    (headers, Body::from_stream(futures_util::stream::iter(chunks))).into_response()
}

pub fn events(frames: impl FrameStream, app: Arc<App>, outcome: Arc<Outcome>) -> Response {
    let body = futures_util::stream::unfold((frames, app, outcome), |(mut frames, app, outcome)| async {
        let frame = frames.next(app.lifecycle.ended()).await?;
        frame.error.map(|code| outcome.error.set(code));
        Some((Ok::<_, Infallible>(frame.bytes), (frames, app, outcome)))
    });
    // The last header tells nginx not to buffer events.
    let headers = [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(body)).into_response()
}
