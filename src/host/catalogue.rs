//! The served models, by the names that requests give them.

use std::sync::Arc;
use std::time::SystemTime;

use crate::service::ServedModel;
use crate::settings::ModelSettings;

pub struct Catalogue {
    pub(super) model: Arc<ServedModel>,
    /// The model's name, and then its aliases.
    pub names: Vec<String>,
    /// The model as it was given to `--model`.
    source: String,
    pub loaded_at: SystemTime,
}

impl Catalogue {
    pub(super) fn new(model: ServedModel, settings: &ModelSettings) -> Self {
        let mut names = vec![model.identity.name.clone()];
        for alias in &settings.aliases {
            if !alias.is_empty() && !names.contains(alias) {
                names.push(alias.clone());
            }
        }
        Self { model: Arc::new(model), names, source: settings.source.clone(), loaded_at: SystemTime::now() }
    }

    /// A model also answers to its source and to the last part of its name.
    pub fn find(&self, name: &str) -> Option<&Arc<ServedModel>> {
        let is_known = self.names.iter().any(|known| known == name)
            || name == self.source
            || self.names[0].rsplit('/').next() == Some(name);
        is_known.then_some(&self.model)
    }
}
