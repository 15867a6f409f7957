//! Reads a request's body within the memory budget, then routes and admits the request and runs its handler.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::header;
use axum::response::Response;
use http_body_util::BodyExt;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::App;
use super::response::{self, Outcome, Responder};
use crate::api::huggingface::Caller;
use crate::api::{self, ApiError, Json, MAX_BODY_BYTES, Result};
use crate::cache_scope::CacheScope;
use crate::host::Host;
use crate::memory::{REQUEST_BYTES, Reservation};
use crate::service::{ServedModel, Ticket};

const MAX_DISCARD_BYTES: usize = 64 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// A request whose body has not been read.
pub struct Arrival {
    pub app: Arc<App>,
    pub outcome: Arc<Outcome>,
    pub caller: Caller,
    pub key_scope: CacheScope,
    pub body: Body,
}

impl FromRequest<Arc<App>> for Arrival {
    type Rejection = Infallible;

    async fn from_request(request: Request, app: &Arc<App>) -> std::result::Result<Self, Infallible> {
        let outcome = request.extensions().get().cloned().unwrap_or_default();
        let agent = request.headers().get(header::USER_AGENT).and_then(|agent| agent.to_str().ok());
        let caller = agent.map(Caller::from_user_agent).unwrap_or_default();
        let key_scope = request.extensions().get().copied().unwrap_or_default();
        Ok(Self { app: Arc::clone(app), outcome, caller, key_scope, body: request.into_body() })
    }
}

pub struct Admitted {
    pub model: Arc<ServedModel>,
    pub ticket: Ticket,
    pub body: Vec<u8>,
    pub responder: Responder,
}

impl Admitted {
    /// Answers a route that never streams.
    pub async fn whole(
        self,
        answer: impl AsyncFnOnce(&Arc<ServedModel>, Ticket, &[u8]) -> Result<Json>,
    ) -> Result<Response> {
        Ok(response::json(answer(&self.model, self.ticket, &self.body).await?, self.responder.memory))
    }
}

impl Arrival {
    pub async fn refuse(self, error: ApiError) -> Result<Response> {
        discard(self.body).await;
        Err(error)
    }

    /// Runs `handler` on the handler threads. Aborts it if the client disconnects or the queue timeout expires.
    pub async fn handle<F>(
        mut self,
        route: impl FnOnce(&Host, &[u8]) -> Result<Option<String>> + Send + 'static,
        handler: impl FnOnce(Admitted) -> F + Send + 'static,
    ) -> Result<Response>
    where
        F: Future<Output = Result<Response>> + Send,
    {
        let (host, body, memory) = self.read_body().await?;
        let (app, outcome, key_scope) = (Arc::clone(&self.app), Arc::clone(&self.outcome), self.key_scope);
        // Dropping the set aborts its task.
        let mut task = JoinSet::new();
        let work = async move {
            let (model, ticket) =
                api::admit(&host, route, &body, memory, Arc::clone(&outcome.progress), key_scope).await?;
            let responder = Responder { app, outcome, memory: Arc::clone(&ticket.memory) };
            handler(Admitted { model, ticket, body, responder }).await
        };
        task.spawn_on(work, &self.app.handlers);
        let (limit, progress) = (self.app.limits.queue_timeout, &self.outcome.progress);
        let has_started = async {
            sleep(limit).await;
            progress.has_started()
        };
        tokio::select! {
            biased;
            Some(result) = task.join_next() => result.unwrap_or_else(|error| Err(ApiError::new(500, None, error))),
            false = has_started => {
                let problem = format!("the server is too busy: this request did not start within {limit:?}; try again later");
                Err(ApiError::new(503, Some("queue_timeout"), problem))
            }
        }
    }

    async fn read_body(&mut self) -> Result<(Arc<Host>, Vec<u8>, Reservation)> {
        let (mut body, limit) = (std::mem::take(&mut self.body), self.app.limits.client_timeout);
        let result = async {
            let host = self.app.host()?;
            let memory = host.reserve()?;
            let too_slow =
                |_| ApiError::new(408, Some("request_timeout"), format!("the body did not arrive within {limit:?}"));
            let bytes = timeout(limit, read(&mut body, &memory)).await.map_err(too_slow)??;
            Ok((Arc::clone(host), bytes, memory))
        }
        .await;
        if result.as_ref().is_err_and(|error: &ApiError| error.status != 408) {
            discard(body).await;
        }
        result
    }
}

/// Charges memory as bytes arrive, so a client cannot reserve memory by announcing a large body and then stalling.
async fn read(body: &mut Body, memory: &Reservation) -> Result<Vec<u8>> {
    let too_large =
        || ApiError::new(413, Some("request_too_large"), format!("the body is larger than {MAX_BODY_BYTES} bytes"));
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| ApiError::new(400, None, format!("the body could not be read: {error}")))?;
        let data = frame.data_ref().map_or(&[][..], |data| data);
        if bytes.len() + data.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        // A growing `Vec` may have twice the capacity that it uses.
        memory.set_body(2 * (bytes.len() + data.len()))?;
        bytes.extend_from_slice(data);
    }
    bytes.shrink_to_fit();
    memory.set_body(REQUEST_BYTES + bytes.len())?;
    Ok(bytes)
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
