//! `/v1/models`, and the `model` field of every request.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::envelope::unix_time;
use super::{ApiError, Result, parse};
use crate::service::Service;

#[derive(Deserialize, ToSchema)]
pub struct ModelField {
    /// The served name, its last path part or an alias. It may be left out.
    model: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Model<'a> {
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
    data: Vec<Model<'a>>,
}

/// The names that the one model answers to.
pub struct Catalogue {
    /// The served name, then the aliases.
    listed: Vec<String>,
    /// As it was given to `--model`.
    typed: String,
    context: usize,
    created: u64,
}

impl Catalogue {
    pub fn new(service: &Service, typed: &str, aliases: &[String]) -> Self {
        let mut listed = vec![service.name.clone()];
        for alias in aliases {
            if !alias.is_empty() && !listed.contains(alias) {
                listed.push(alias.clone());
            }
        }
        Self { listed, typed: typed.to_owned(), context: service.context(), created: unix_time() }
    }

    pub fn list(&self) -> ModelList<'_> {
        ModelList { object: "list", data: self.listed.iter().map(|name| self.describe(name)).collect() }
    }

    pub fn get<'a>(&self, name: &'a str) -> Result<Model<'a>> {
        if self.listed.iter().any(|listed| listed == name)
            || name == self.typed
            || self.listed[0].rsplit('/').next() == Some(name)
        {
            return Ok(self.describe(name));
        }
        let message = format!("this server serves `{}`, not `{name}`", self.listed.join("`, `"));
        Err(ApiError::new(404, Some("model_not_found"), message).about("model"))
    }

    /// Refuses a body that asks for another model.
    pub fn check(&self, body: &[u8]) -> Result<()> {
        match parse::<ModelField>(body)?.model.filter(|name| !name.is_empty()) {
            Some(name) => self.get(&name).map(drop),
            None => Ok(()),
        }
    }

    fn describe<'a>(&self, id: &'a str) -> Model<'a> {
        Model { id, object: "model", created: self.created, owned_by: "gpt2-server", max_model_len: self.context }
    }
}
