//! Middleware that gives every request an id, a log line and metrics, and interrupts it when the server ends.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hyper::body::{Frame, SizeHint};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::access::is_public;
use super::app::App;
use super::lifecycle::OpenRequest;
use super::{playground, response};
use crate::api::Outcome;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub const UNKNOWN_FIELDS: HeaderName = HeaderName::from_static("x-unknown-fields");
/// The bytes of a field's name that are percent-encoded in that header.
const UNSAFE_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
const MAX_ID_BYTES: usize = 128;
/// The status that nginx logs for a client that disconnected before the response began.
const CLIENT_LEFT: u16 = 499;
const METHODS: [&str; 7] = ["GET", "POST", "HEAD", "OPTIONS", "PUT", "PATCH", "DELETE"];

/// A request's log line and metrics, reported on drop. The only client text in it is the validated request id.
struct Entry {
    app: Arc<App>,
    id: String,
    method: &'static str,
    route: Option<MatchedPath>,
    began: Instant,
    status: u16,
    complete: bool,
    outcome: Arc<Outcome>,
    _open: Option<OpenRequest>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Self { id, method, status, complete, outcome, .. } = &*self;
        let (route, time) = (self.route.as_ref().map_or("unknown", MatchedPath::as_str), self.began.elapsed());
        self.app.metrics.count_request(playground::common_route(route), *status, time);
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    id,
                    method,
                    route,
                    status,
                    error = outcome.error_code.get().copied(),
                    complete,
                    ms = time.as_micros() as f64 / 1e3,
                    prompt_tokens = outcome.progress.prompt_tokens.get(),
                    completion_tokens = outcome.progress.completion_tokens.get(),
                    "request"
                )
            };
        }
        // Health probes and metric scrapes would flood the log.
        if is_public(method, route) { log!(debug) } else { log!(info) }
    }
}

fn request_id(request: &Request) -> String {
    let harmless = |id: &&str| {
        (1..=MAX_ID_BYTES).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
    };
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(harmless);
    given.map_or_else(|| format!("req_{:016x}", rand::random::<u64>()), str::to_owned)
}

fn unknown_fields(outcome: &Outcome) -> Option<HeaderValue> {
    let names = std::mem::take(&mut *outcome.progress.unknown_fields.lock());
    let names = Vec::from_iter(names.iter().map(|name| utf8_percent_encode(name, UNSAFE_IN_NAMES).to_string()));
    HeaderValue::from_str(&names.join(", ")).ok().filter(|_| !names.is_empty())
}

pub async fn surround(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let mut entry = Entry {
        app: Arc::clone(&app),
        id: request_id(&request),
        method: METHODS.into_iter().find(|&method| request.method() == method).unwrap_or("other"),
        route: request.extensions().get().cloned(),
        began: Instant::now(),
        status: CLIENT_LEFT,
        complete: false,
        outcome: Arc::default(),
        _open: app.lifecycle.open_request(),
    };
    let is_head = request.method() == Method::HEAD;
    request.extensions_mut().insert(Arc::clone(&entry.outcome));
    let response = tokio::select! {
        biased;
        response = next.run(request) => response,
        error = app.lifecycle.ended() => error.into_response(),
    };
    let mut response = response::conclude(response, &entry.outcome);
    entry.status = response.status().as_u16();
    response.headers_mut().extend(HeaderValue::from_str(&entry.id).map(|id| (REQUEST_ID, id)));
    response.headers_mut().extend(unknown_fields(&entry.outcome).map(|names| (UNKNOWN_FIELDS, names)));
    // Close the connection if the client was refused, another client needs the slot, or the server is stopping.
    let turned_away =
        matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    if turned_away || app.crowded.load(Relaxed) || app.lifecycle.check_serving().is_err() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    let length = response.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let bytes_left = if is_head { Some(0) } else { length.or(response.body().size_hint().exact()) };
    entry.complete = bytes_left == Some(0);
    response.map(|body| Body::new(Reported { body, bytes_left, entry }))
}

struct Reported {
    body: Body,
    /// Bytes still to send, if known. hyper never polls for the end of a body whose length it knows.
    bytes_left: Option<u64>,
    entry: Entry,
}

impl HttpBody for Reported {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = std::task::ready!(Pin::new(&mut self.body).poll_frame(context));
        let bytes = frame.iter().flatten().filter_map(Frame::data_ref).map(Bytes::len).sum::<usize>();
        self.bytes_left = self.bytes_left.map(|left| left.saturating_sub(bytes as u64));
        self.entry.complete = frame.is_none() || self.bytes_left == Some(0);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
