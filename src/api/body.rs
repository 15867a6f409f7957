//! Checks a request's body, routes it to a model and admits it. HTTP and batch files both come through here.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::object;
use super::openai::models;
use super::{ApiError, Result, parse};
use crate::cache_scope::CacheScope;
use crate::host::Host;
use crate::memory::{Reservation, parsing_bytes, quoting_bytes};
use crate::service::{RequestProgress, ServedModel, Ticket};

pub const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_JSON_DEPTH: usize = 100;

/// Charges the worst-case cost of parsing and takes a queue slot. Call this just before parsing, to hold that briefly.
/// It waits only while the model is being replaced. `route` finds the model's name, where `None` is the default.
pub async fn admit(
    host: &Host,
    route: impl FnOnce(&Host, &[u8]) -> Result<Option<String>>,
    body: &[u8],
    memory: Reservation,
    progress: Arc<RequestProgress>,
    key_scope: CacheScope,
) -> Result<(Arc<ServedModel>, Ticket)> {
    // Only JSON has its depth checked, because a form may contain any brackets.
    object(body).map_or(Ok(()), check_depth)?;
    memory.set_parsed(parsing_bytes(body.len()) + quoting_bytes(body))?;
    let name = route(host, body)?;
    host.check_share_of_queue(models::find(&host.catalogue(), name.as_deref())?)?;
    let ticket = host.admit(memory, progress, salted(key_scope, body)?)?;
    let model = models::ready(host, name.as_deref()).await?;
    model.variant.stats.requests.add(1);
    Ok((model, ticket))
}

/// Narrows a scope by the `cache_salt` of a JSON object, of Hugging Face's `parameters` in it, or of a form.
fn salted(scope: CacheScope, body: &[u8]) -> Result<CacheScope> {
    #[derive(Deserialize, Default)]
    struct Salted<'a> {
        cache_salt: Option<String>,
        #[serde(borrow)]
        parameters: Option<&'a RawValue>,
    }
    let Salted { cache_salt, parameters } =
        if object(body).is_some() { parse(body)? } else { serde_urlencoded::from_bytes(body).unwrap_or_default() };
    let nested = parameters.and_then(|json| object(json.get().as_bytes())).map(parse::<Salted>).transpose()?;
    let salt = cache_salt.or(nested.and_then(|inner| inner.cache_salt));
    Ok(salt.map_or(scope, |salt| scope.narrowed(salt)))
}

/// serde_json limits the depth of what it parses, but not of the values that it skips or keeps as text.
fn check_depth(body: &[u8]) -> Result<()> {
    let (mut bytes, mut depth, mut in_string) = (body.iter(), 0usize, false);
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_JSON_DEPTH {
            let problem = format!("the body is nested more than {MAX_JSON_DEPTH} levels deep");
            return Err(ApiError::new(400, Some("invalid_json"), problem));
        }
    }
    Ok(())
}
