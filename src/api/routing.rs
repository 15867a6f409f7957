//! Finds the model that a request names.

use std::sync::Arc;

use serde::Deserialize;

use super::error::{ApiError, Result};
use super::json::parse;
use crate::host::{Catalogue, Entry, Host};
use crate::service::ServedModel;

/// The most names that a 404 lists.
const MAX_NAMES_SHOWN: usize = 8;

#[derive(Deserialize)]
pub struct Names {
    model: Option<String>,
    /// TGI's way to pick an adapter.
    adapter_id: Option<String>,
}

impl Names {
    /// The names that were given, the one that wins first.
    pub fn given(self) -> impl Iterator<Item = String> {
        [self.adapter_id, self.model].into_iter().flatten().filter(|name| !name.is_empty())
    }
}

/// Hugging Face's clients and guides send one of these when the URL alone picks the model.
fn is_placeholder(name: &str) -> bool {
    matches!(name, "dummy" | "tgi") || name.starts_with("http://") || name.starts_with("https://")
}

pub fn model_in_json(host: &Host, body: &[u8]) -> Result<Option<String>> {
    Ok(parse::<Names>(body)?.given().find(|name| !is_placeholder(name) || host.catalogue().find(Some(name)).is_some()))
}

/// Chooses between the model in a URL's path and the one in its body, which may be an adapter on the first.
pub fn reconcile(host: &Host, in_path: Option<String>, in_body: Option<String>) -> Result<Option<String>> {
    if let (Some(in_path), Some(in_body)) = (&in_path, &in_body) {
        let catalogue = host.catalogue();
        let (outer, inner) = (find(&catalogue, Some(in_path))?, find(&catalogue, Some(in_body))?);
        if !Arc::ptr_eq(outer, inner) && inner.identity.base.as_ref() != Some(&outer.identity.name) {
            let problem = format_args!("the URL names `{in_path}`, but the body `{in_body}`");
            return Err(ApiError::invalid("model", problem));
        }
    }
    Ok(in_body.or(in_path))
}

pub fn find<'a>(catalogue: &'a Catalogue, name: Option<&str>) -> Result<&'a Arc<Entry>> {
    catalogue.find(name).ok_or_else(|| not_found(catalogue, name))
}

/// The model that a query string names. This waits while the model is being replaced.
pub async fn ready_model(host: &Host, query: &str) -> Result<Arc<ServedModel>> {
    let names: Names = serde_urlencoded::from_str(query).map_err(|error| ApiError::invalid("model", error))?;
    let name = names.given().next();
    host.model(name.as_deref()).await?.ok_or_else(|| not_found(&host.catalogue(), name.as_deref()))
}

pub fn not_found(catalogue: &Catalogue, name: Option<&str>) -> ApiError {
    let served = Vec::from_iter(catalogue.names().take(MAX_NAMES_SHOWN).map(|(name, _)| name)).join("`, `");
    let others = if catalogue.names().count() > MAX_NAMES_SHOWN { " and the others in /v1/models" } else { "" };
    let problem = format_args!("this server serves `{served}`{others}, not `{}`", name.unwrap_or_default());
    ApiError::new(404, Some("model_not_found"), problem).about("model")
}
