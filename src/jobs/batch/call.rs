//! A batch line's URL and body, on their way to the endpoint that answers them.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::api::endpoints::{self, ENDPOINTS};
use crate::api::{ApiError, Arrival, Endpoint, Json, Method, Outcome, UrlNames};
use crate::host::Host;
use crate::service::{RequestProgress, ServedModel};

pub struct Call {
    pub endpoint: &'static Endpoint,
    names: UrlNames,
    pub body: Box<RawValue>,
    /// The model that it asks for, if that is served.
    pub model: Option<Arc<ServedModel>>,
}

impl Call {
    /// The URL may be that of any POST with a whole reply, if `is_known` accepts its path.
    pub fn new(
        host: &Host,
        url: &str,
        body: Result<Box<RawValue>, ApiError>,
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Self, ApiError> {
        let is_offered = |endpoint: &Endpoint| {
            endpoint.method == Method::Post && endpoint.reply.is_some() && is_known(endpoint.path)
        };
        let (endpoint, names) =
            endpoints::find(Method::Post, url).filter(|(endpoint, _)| is_offered(endpoint)).ok_or_else(|| {
                let paths = Vec::from_iter(
                    ENDPOINTS.iter().filter(|endpoint| is_offered(endpoint)).map(|endpoint| endpoint.path),
                );
                ApiError::new(400, Some("invalid_url"), format_args!("`url` must be one of {}", paths.join(", ")))
            })?;
        let body = body?;
        let (endpoint, name) = endpoint.route(host, &names, body.get().as_bytes());
        let model = name.ok().and_then(|name| host.catalogue().find(name.as_deref())?.model().cloned());
        Ok(Self { endpoint, names, body, model })
    }

    pub async fn run(&self, host: &Host, progress: Arc<RequestProgress>) -> Result<Json, ApiError> {
        let mut arrival = Arrival::new(host, self.endpoint, self.names.clone())?;
        arrival.body.extend_from_slice(self.body.get().as_bytes())?;
        arrival.outcome = Arc::new(Outcome { progress, ..Outcome::default() });
        arrival.answer_whole(host).await
    }
}
