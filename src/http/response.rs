//! Errors, whole replies and streams as HTTP responses.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;

use crate::api::{ApiError, FrameStream, Json, Outcome};

const RETRY_AFTER_SECONDS: HeaderValue = HeaderValue::from_static("1");

/// Any layer may make an error, so its status and its body are left to [`conclude`], which knows the protocol.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

/// If the response is an error, records its code and gives it its protocol's shape.
pub fn conclude(mut response: Response, outcome: &Outcome) -> Response {
    let Some(error) = response.extensions_mut().remove::<ApiError>() else { return response };
    outcome.error_code.get_or_init(|| error.code());
    let (shape, mut headers) = (*outcome.error_shape.lock(), std::mem::take(response.headers_mut()));
    headers.remove(header::CONTENT_LENGTH);
    headers.extend(match error.status {
        429 | 503 => Some((header::RETRY_AFTER, RETRY_AFTER_SECONDS)),
        401 => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        _ => None,
    });
    let status = StatusCode::from_u16(shape.status(&error)).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, headers, axum::Json(shape.body(&error))).into_response()
}

impl IntoResponse for Json {
    fn into_response(self) -> Response {
        let length: usize = self.0.iter().map(|chunk| chunk.len()).sum();
        let headers = [
            (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (header::CONTENT_LENGTH, length.into()),
        ];
        (headers, Body::from_stream(stream::iter(self.0.into_iter().map(Ok::<_, Infallible>)))).into_response()
    }
}

/// If `interrupt` resolves before the last frame, the stream ends with that error.
pub fn events(
    frames: Box<dyn FrameStream>,
    interrupt: impl Future<Output = ApiError> + Send + 'static,
    outcome: Arc<Outcome>,
) -> Response {
    let body = stream::unfold(Some((frames, Box::pin(interrupt), outcome)), async |open| {
        let (mut frames, mut interrupt, outcome) = open?;
        let frame = tokio::select! {
            biased;
            error = &mut interrupt => Err(error),
            frame = frames.next() => frame,
        };
        let goes_on = frame.as_ref().is_ok_and(|frame| !frame.is_last);
        let frame = frame.unwrap_or_else(|error| {
            outcome.error_code.get_or_init(|| error.code());
            frames.failure(&error)
        });
        Some((Ok::<_, Infallible>(frame.bytes), goes_on.then_some((frames, interrupt, outcome))))
    });
    // The last header tells nginx not to buffer events.
    let headers = [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(body)).into_response()
}
