//! `/v1/models`, and the `model` field of every request.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::envelope::unix_time;
use crate::api::native::info::ModelInfo;
use crate::api::{ApiError, Result, parse};
use crate::host::{Catalogue, Entry, Host};
use crate::service::ServedModel;

/// The most names that a 404 lists.
const MAX_NAMES_SHOWN: usize = 8;

#[derive(Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ModelField {
    /// A name that `/v1/models` lists. Left out, it means the first.
    model: Option<String>,
}

impl ModelField {
    pub fn name(self) -> Option<String> {
        self.model.filter(|name| !name.is_empty())
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Model)]
pub struct ModelCard<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
    #[serde(flatten)]
    info: ModelInfo<'a>,
}

#[derive(Serialize, ToSchema)]
pub struct ModelList<'a> {
    object: &'static str,
    data: Vec<ModelCard<'a>>,
}

pub fn list(catalogue: &Catalogue) -> ModelList<'_> {
    ModelList { object: "list", data: catalogue.names().map(|(id, entry)| card(id, entry)).collect() }
}

pub fn describe<'a>(catalogue: &'a Catalogue, id: &'a str) -> Result<ModelCard<'a>> {
    Ok(card(id, find(catalogue, Some(id))?))
}

fn card<'a>(id: &'a str, entry: &'a Entry) -> ModelCard<'a> {
    let (created, info) = (unix_time(entry.loaded_at), ModelInfo::new(entry));
    ModelCard { id, object: "model", created, owned_by: "gpt2-server", info }
}

#[derive(Deserialize)]
pub struct Names {
    pub model: Option<String>,
    /// TGI's way to pick an adapter.
    pub adapter_id: Option<String>,
}

/// Hugging Face's clients and guides send one of these when the URL alone picks the model.
fn is_placeholder(name: &str) -> bool {
    matches!(name, "dummy" | "tgi") || name.starts_with("http://") || name.starts_with("https://")
}

pub fn route(host: &Host, body: &[u8]) -> Result<Option<String>> {
    let Names { model, adapter_id } = parse(body)?;
    let is_meant =
        |name: &String| !name.is_empty() && (!is_placeholder(name) || host.catalogue().find(Some(name)).is_some());
    Ok(adapter_id.filter(is_meant).or(model.filter(is_meant)))
}

/// Chooses between the model in a URL's path and the one in its body, which may be an adapter on the first.
pub fn reconcile(host: &Host, in_path: Option<String>, in_body: Option<String>) -> Result<Option<String>> {
    if let (Some(in_path), Some(in_body)) = (&in_path, &in_body) {
        let catalogue = host.catalogue();
        let (outer, inner) = (find(&catalogue, Some(in_path))?, find(&catalogue, Some(in_body))?);
        if !Arc::ptr_eq(outer, inner) && inner.identity.base.as_ref() != Some(&outer.identity.name) {
            return Err(ApiError::invalid(
                "model",
                format_args!("the URL names `{in_path}`, but the body `{in_body}`"),
            ));
        }
    }
    Ok(in_body.or(in_path))
}

pub fn find<'a>(catalogue: &'a Catalogue, name: Option<&str>) -> Result<&'a Arc<Entry>> {
    catalogue.find(name).ok_or_else(|| not_found(catalogue, name))
}

/// Waits while the model is being replaced.
pub async fn ready(host: &Host, name: Option<&str>) -> Result<Arc<ServedModel>> {
    Ok(host.model(name).await.ok_or_else(|| not_found(&host.catalogue(), name))??)
}

fn not_found(catalogue: &Catalogue, name: Option<&str>) -> ApiError {
    let served = Vec::from_iter(catalogue.names().take(MAX_NAMES_SHOWN).map(|(name, _)| name)).join("`, `");
    let others = if catalogue.names().count() > MAX_NAMES_SHOWN { " and the others in /v1/models" } else { "" };
    let problem = format_args!("this server serves `{served}`{others}, not `{}`", name.unwrap_or_default());
    ApiError::new(404, Some("model_not_found"), problem).about("model")
}
