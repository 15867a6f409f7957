//! Admits a request, then reads its body within the memory budget.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::{App, Ready};
use crate::api::{ApiError, Result};
use crate::service::Ticket;

const MAX_BODY_BYTES: usize = 2 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// What one byte of a body can become at once: itself, a parsed string, a rendered prompt, and a four-byte id.
const MEMORY_PER_BODY_BYTE: usize = 7;
/// The request's task, its structs and the pieces of its reply that are on their way out.
const MEMORY_PER_REQUEST: usize = 8 * 1024;

const MAX_DISCARD_BYTES: usize = 64 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Admitted<'a> {
    pub ready: &'a Ready,
    pub ticket: Ticket,
    pub body: Vec<u8>,
}

pub async fn admit(app: &App, mut body: Body) -> Result<Admitted<'_>> {
    let result = async {
        let ready = app.ready()?;
        let ticket = ready.service.admit()?;
        let too_slow =
            |_| ApiError::new(408, Some("request_timeout"), format!("the body did not arrive within {BODY_TIMEOUT:?}"));
        let body = timeout(BODY_TIMEOUT, read(&mut body, &ticket)).await.map_err(too_slow)??;
        Ok(Admitted { ready, ticket, body })
    }
    .await;
    if result.is_err() {
        discard(body).await;
    }
    result
}

/// Memory is taken as bytes arrive, so that promising a large body reserves nothing.
async fn read(body: &mut Body, ticket: &Ticket) -> Result<Vec<u8>> {
    let too_large =
        || ApiError::new(413, Some("request_too_large"), format!("the body is larger than {MAX_BODY_BYTES} bytes"));
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    ticket.memory.grow(MEMORY_PER_REQUEST)?;
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| ApiError::new(400, None, format!("the body could not be read: {error}")))?;
        let data = frame.data_ref().map_or(&[][..], |data| data);
        if bytes.len() + data.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        ticket.memory.grow(data.len() * MEMORY_PER_BODY_BYTE)?;
        bytes.extend_from_slice(data);
    }
    Ok(bytes)
}

/// Closing a connection with unread data resets it, and the client would lose the error that explains why.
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
