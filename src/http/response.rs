//! Errors, whole replies and streams as HTTP responses.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::App;
use crate::api::huggingface::{ErrorReply, Protocol};
use crate::api::openai::ErrorBody;
use crate::api::{Answer, ApiError, FrameStream, Json};
use crate::memory::Reservation;
use crate::service::RequestProgress;

const RETRY_AFTER_SECONDS: HeaderValue = HeaderValue::from_static("1");

/// The facts that a handler records for the request's log line and its errors.
#[derive(Default)]
pub struct Outcome {
    pub progress: Arc<RequestProgress>,
    pub error: OnceLock<&'static str>,
    /// Set if errors are to have Hugging Face's shape, not OpenAI's.
    pub protocol: OnceLock<Protocol>,
}

impl Outcome {
    /// Records an error's code, and gives the error its protocol's shape. Any layer may have made it.
    pub fn conclude(&self, mut response: Response) -> Response {
        let Some(error) = response.extensions_mut().remove::<ApiError>() else { return response };
        self.error.get_or_init(|| error.code());
        let Some(protocol) = self.protocol.get() else { return response };
        let (mut head, _) = response.into_parts();
        head.status = status_code(protocol.status(&error));
        head.headers.remove(header::CONTENT_LENGTH);
        Response::from_parts(head, axum::Json(ErrorReply::from(&error)).into_response().into_body())
    }
}

fn status_code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = status_code(self.status);
        let mut response = (status, axum::Json(ErrorBody::from(&self))).into_response();
        response.extensions_mut().insert(self);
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
struct HeldChunk<M> {
    bytes: Bytes,
    _memory: Arc<M>,
}

impl<M> AsRef<[u8]> for HeldChunk<M> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Makes the response to an admitted request.
pub struct Responder {
    pub app: Arc<App>,
    pub outcome: Arc<Outcome>,
    pub memory: Arc<Reservation>,
}

impl Responder {
    pub fn send(self, answer: Answer<impl FrameStream>) -> Response {
        match answer {
            Answer::Whole(whole) => json(whole, self.memory),
            Answer::Stream(frames) => events(frames, self.app, self.outcome),
        }
    }
}

/// `memory` owns the charge for the chunks.
pub fn json(Json(chunks): Json, memory: Arc<impl Send + Sync + 'static>) -> Response {
    let length: usize = chunks.iter().map(|chunk| chunk.len()).sum();
    let held = move |bytes| Bytes::from_owner(HeldChunk { bytes, _memory: Arc::clone(&memory) });
    let chunks = chunks.into_iter().map(held).map(Ok::<_, Infallible>);
    let headers =
        [(header::CONTENT_TYPE, HeaderValue::from_static("application/json")), (header::CONTENT_LENGTH, length.into())];
    (headers, Body::from_stream(futures_util::stream::iter(chunks))).into_response()
}

fn events(frames: impl FrameStream, app: Arc<App>, outcome: Arc<Outcome>) -> Response {
    let body = futures_util::stream::unfold((frames, app, outcome), |(mut frames, app, outcome)| async {
        let frame = frames.next(app.lifecycle.ended()).await?;
        frame.error.map(|code| outcome.error.set(code));
        Some((Ok::<_, Infallible>(frame.bytes), (frames, app, outcome)))
    });
    // The last header tells nginx not to buffer events.
    let headers = [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(body)).into_response()
}
