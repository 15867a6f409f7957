//! `/v1/models`, and the `model` field of every request.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::envelope::unix_time;
use crate::api::{ApiError, Result, parse};
use crate::host::{Catalogue, Host};
use crate::service::ServedModel;

#[derive(Deserialize, ToSchema)]
pub struct ModelField {
    /// The served name, its last path part or an alias. It may be left out.
    model: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Model)]
pub struct ModelCard<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
    /// The context, in tokens.
    max_model_len: usize,
}

#[derive(Serialize, ToSchema)]
pub struct ModelList<'a> {
    object: &'static str,
    data: Vec<ModelCard<'a>>,
}

pub fn list(catalogue: &Catalogue) -> ModelList<'_> {
    ModelList { object: "list", data: catalogue.names.iter().flat_map(|name| describe(catalogue, name)).collect() }
}

pub fn describe<'a>(catalogue: &Catalogue, id: &'a str) -> Result<ModelCard<'a>> {
    let (created, max_model_len) = (unix_time(catalogue.loaded_at), find(catalogue, id)?.context());
    Ok(ModelCard { id, object: "model", created, owned_by: "gpt2-server", max_model_len })
}

/// Returns the model that the body names, or else the default model.
pub fn route(host: &Host, body: &[u8]) -> Result<Arc<ServedModel>> {
    let name = parse::<ModelField>(body)?.model.filter(|name| !name.is_empty());
    name.map_or(Ok(host.default_model()), |name| find(&host.catalogue, &name)).cloned()
}

fn find<'a>(catalogue: &'a Catalogue, name: &str) -> Result<&'a Arc<ServedModel>> {
    catalogue.find(name).ok_or_else(|| {
        let served = catalogue.names.join("`, `");
        ApiError::new(404, Some("model_not_found"), format_args!("this server serves `{served}`, not `{name}`"))
            .about("model")
    })
}
