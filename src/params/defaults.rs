//! The settings that a model's requests inherit: the server's, over the model's own.

use serde_json::{Map, Value};

use super::model_defaults::ModelDefaults;
use super::overrides::Overrides;
use super::protocol::ProtocolDefaults;

/// The value of `--defaults`, or the config file's table of that name.
#[derive(Debug, Clone, Default)]
pub struct Defaults {
    overrides: Overrides,
    /// The same as it was given, for logs and fingerprints.
    pub given: Map<String, Value>,
}

impl std::str::FromStr for Defaults {
    type Err = String;

    fn from_str(json: &str) -> Result<Self, String> {
        let expected = |error| format!(r#"expected a JSON object such as {{"temperature": 0.7}} ({error})"#);
        let given: Map<String, Value> = serde_json::from_str(json).map_err(expected)?;
        Ok(Self { overrides: Overrides::from_values(&given).map_err(|error| error.to_string())?, given })
    }
}

#[derive(Debug, Clone, Default)]
pub struct Inherited {
    pub overrides: Overrides,
    /// Whether the server's layer asks for sampling. A model's temperature alone does not, as in transformers.
    pub(super) asks_to_sample: bool,
    /// Whether the number of choices is only the model's, which the user did not ask to follow outright.
    has_model_choices: bool,
}

impl Inherited {
    /// Fails if the model sets something that cannot be honoured, unless the server's layer replaces it.
    pub fn new(server: &Defaults, model: Option<&ModelDefaults>, tokens: usize) -> Result<Self, String> {
        let about_server = |problem| format!("--defaults: {problem}");
        let own = server.overrides.clone().checked(tokens).map_err(about_server)?;
        let asks_to_sample = own.asks_to_sample();
        let has_model_choices = own.n.is_none() && model.is_some_and(|model| !model.follows_transformers);
        let overrides = match model {
            Some(model) => own.clone().over(model.overrides(&server.given)?),
            None => own.clone(),
        };
        overrides.check_together().map_err(|problem| match model {
            Some(model) if own.check_together().is_ok() => model.conflict(&problem),
            _ => about_server(problem),
        })?;
        Ok(Self { overrides: Overrides { penalty_alpha: None, ..overrides }, asks_to_sample, has_model_choices })
    }

    /// The number of choices for a request that gives none.
    pub fn choices(&self, protocol: ProtocolDefaults) -> Option<usize> {
        self.overrides.n.filter(|_| protocol.takes_model_choices || !self.has_model_choices)
    }
}
