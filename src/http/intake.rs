//! Reads a request's body within the memory budget, and has its endpoint answer it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{self, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::app::App;
use super::response;
use crate::api::{Answer, ApiError, Arrival, Endpoint, MAX_BODY_BYTES, Method, Outcome, Result, UrlNames, endpoints};
use crate::host::Host;
use crate::memory::Metered;

const MAX_DISCARD_BYTES: usize = 64 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
/// A client's name comes early in its `User-Agent`.
const KEPT_AGENT_BYTES: usize = 512;

/// The endpoint that a request's URL names, which travels in the request's extensions.
#[derive(Clone)]
struct Addressee(&'static Endpoint, UrlNames);

/// Finds the request's endpoint before the guards run, because their refusals must have its shape too.
pub async fn find_endpoint(mut request: Request, next: Next) -> Response {
    let method = if request.method() == http::Method::POST { Method::Post } else { Method::Get };
    if let Some((endpoint, names)) =
        endpoints::find(method, &percent_decode_str(request.uri().path()).decode_utf8_lossy())
    {
        if let Some(outcome) = request.extensions().get::<Arc<Outcome>>() {
            *outcome.error_shape.lock() = endpoint.errors[0];
        }
        request.extensions_mut().insert(Addressee(endpoint, names));
    }
    next.run(request).await
}

/// Answers on the handler threads. The work is aborted if the client disconnects or the queue timeout expires.
pub async fn answer(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let (head, mut body) = request.into_parts();
    let arrived = receive(&app, head, &mut body).await;
    if !arrived.as_ref().is_err_and(|error| error.status == 408) {
        discard(body).await;
    }
    let (host, arrival) = arrived?;
    let outcome = Arc::clone(&arrival.outcome);
    // Dropping the set aborts its task.
    let mut task = JoinSet::new();
    task.spawn_on(async move { arrival.answer(&host).await }, &app.handlers);
    let limit = app.limits.queue_timeout;
    let has_started = async {
        sleep(limit).await;
        outcome.progress.has_started()
    };
    let answer = tokio::select! {
        biased;
        Some(result) = task.join_next() => result.map_err(|error| ApiError::new(500, None, error))??,
        false = has_started => {
            let problem = format!("the server is too busy: this request did not start within {limit:?}; try again later");
            return Err(ApiError::new(503, Some("queue_timeout"), problem));
        }
    };
    Ok(match answer {
        Answer::Whole(json) => json.into_response(),
        Answer::Stream(frames) => response::events(frames, app.lifecycle.ended(), outcome),
    })
}

async fn receive(app: &App, mut head: Parts, body: &mut Body) -> Result<(Arc<Host>, Arrival)> {
    let unknown = || ApiError::new(404, Some("unknown_url"), "this URL names no model");
    let Addressee(endpoint, names) = head.extensions.remove().ok_or_else(unknown)?;
    let (host, limit) = (app.host()?, app.limits.client_timeout);
    let mut arrival = Arrival::new(host, endpoint, names)?;
    let too_slow = |_| ApiError::new(408, Some("request_timeout"), format!("the body did not arrive within {limit:?}"));
    match endpoint.method {
        Method::Get => arrival.body.extend_from_slice(head.uri.query().unwrap_or_default().as_bytes())?,
        Method::Post => timeout(limit, read(body, &mut arrival.body)).await.map_err(too_slow)??,
    }
    let agent = head.headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    arrival.user_agent = agent[..agent.floor_char_boundary(KEPT_AGENT_BYTES)].to_owned();
    arrival.key_scope = head.extensions.get().copied().unwrap_or_default();
    arrival.outcome = head.extensions.get().cloned().unwrap_or_default();
    Ok((Arc::clone(host), arrival))
}

/// Charges memory as bytes arrive, so a client cannot reserve memory by announcing a large body and then stalling.
async fn read(body: &mut Body, bytes: &mut Metered<Vec<u8>>) -> Result<()> {
    let too_large =
        || ApiError::new(413, Some("request_too_large"), format!("the body is larger than {MAX_BODY_BYTES} bytes"));
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| ApiError::new(400, None, format!("the body could not be read: {error}")))?;
        let data = frame.data_ref().map_or(&[][..], |data| data);
        if bytes.len() + data.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        bytes.extend_from_slice(data)?;
    }
    Ok(())
}

/// Drains an unwanted body. Closing with unread data resets the connection, and the client would lose the error reply.
pub async fn discard(mut body: Body) {
    let drain = async {
        let mut discarded = 0;
        while let Some(Ok(frame)) = body.frame().await {
            discarded += frame.data_ref().map_or(0, |data| data.len());
            if discarded > MAX_DISCARD_BYTES {
                break;
            }
        }
    };
    // A client that is slower than this gets the reset.
    let _ = timeout(DISCARD_TIMEOUT, drain).await;
}
