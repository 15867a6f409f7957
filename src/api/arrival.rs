//! Takes a request from its body to its answer. HTTP and batch files both come through here.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use text::CacheScope;

use super::endpoint::{Endpoint, UrlNames};
use super::error::{ApiError, Result};
use super::error_shapes::ErrorShape;
use super::exchange::{Answer, Exchange, Request};
use super::json::{Json, object, parse};
use super::routing::not_found;
use crate::host::{Admitted, Host};
use crate::memory::{Metered, Reservation, parsing_bytes, quoting_bytes};
use crate::service::RequestProgress;

pub const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_JSON_DEPTH: usize = 100;

/// What becomes known about a request as it is answered, for its log line and its errors.
#[derive(Default)]
pub struct Outcome {
    pub progress: Arc<RequestProgress>,
    pub error_code: OnceLock<&'static str>,
    pub error_shape: Mutex<ErrorShape>,
}

/// A request for an endpoint. Its door fills in the body, and whatever else it knows of the sender.
pub struct Arrival {
    pub endpoint: &'static Endpoint,
    names: UrlNames,
    pub user_agent: String,
    /// The cache scope of the request's API key.
    pub key_scope: CacheScope,
    pub body: Metered<Vec<u8>>,
    memory: Arc<Reservation>,
    pub outcome: Arc<Outcome>,
}

impl Arrival {
    /// Opens the request's reservation, to which the body is charged as it grows.
    pub fn new(host: &Host, endpoint: &'static Endpoint, names: UrlNames) -> Result<Self> {
        let (memory, (user_agent, key_scope, outcome)) = (host.reserve()?, Default::default());
        Ok(Self { endpoint, names, user_agent, key_scope, body: Metered::new(&memory), memory, outcome })
    }

    pub async fn answer(self, host: &Host) -> Result<Answer> {
        let (exchange, admitted) = self.parse(host).await?;
        exchange.run(admitted).await
    }

    /// Answers a request that came with no connection, and so refuses to stream.
    pub async fn answer_whole(self, host: &Host) -> Result<Json> {
        let (exchange, admitted) = self.parse(host).await?;
        let answer = if exchange.is_streamed { None } else { Some(exchange.run(admitted).await?) };
        let Some(Answer::Whole(json)) = answer else {
            return Err(ApiError::invalid("stream", "a reply in a file cannot be a stream; leave it out"));
        };
        Ok(json)
    }

    /// The worst-case cost of parsing is charged only now, so that it is held briefly.
    async fn parse(self, host: &Host) -> Result<(Exchange, Admitted)> {
        let Self { endpoint, names, user_agent, key_scope, body, memory, outcome } = self;
        // Only JSON has its depth checked, because a form may contain any brackets.
        object(&body).map_or(Ok(()), check_depth)?;
        memory.set_parsed(parsing_bytes(body.len()) + quoting_bytes(&body))?;
        let (endpoint, name) = endpoint.route(host, &names, &body);
        *outcome.error_shape.lock() = endpoint.errors[0];
        let (name, scope) = (name?, salted(key_scope, &body)?);
        let admitted = host.admit(name.as_deref(), memory, Arc::clone(&outcome.progress), scope).await?;
        let admitted = admitted.ok_or_else(|| not_found(&host.catalogue(), name.as_deref()))?;
        let Admitted { model, ticket } = &admitted;
        let request = Request { body: &body, task: names.task.as_deref(), user_agent: &user_agent, model, ticket };
        Ok(((endpoint.handler.parse)(&request)?, admitted))
    }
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
