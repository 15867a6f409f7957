//! The defaults that transformers' `generate` would take from a model's own files.

use checkpoint::{CONFIG, GenerationFile, quoted};
use serde_json::{Map, Value, json};

use super::field::{Support, is_among};
use super::foreign_fields::GENERATION_CONFIG;
use super::overrides::{Overrides, SETTINGS};
use super::problem::Problem;
use super::table::rows_spelled;

/// The settings that transformers spells differently, with its spelling.
const RESPELLED: [(&str, &str); 2] = [("max_tokens", "max_new_tokens"), ("n", "num_return_sequences")];
/// The tokenizer has read these already, and they always apply.
const TOKEN_FIELDS: [&str; 2] = ["bos_token_id", "eos_token_id"];
const TRANSFORMERS_TOP_K: i128 = 50;

const PASS_OVER: &str = "to pass over all the model's settings, use --generation-defaults server";

pub struct ModelDefaults {
    file: &'static str,
    /// Each setting in the file that could change a reply, and any that transformers does not know.
    pub stated: Map<String, Value>,
    tokens: usize,
    /// Whether transformers' own defaults fill in the rest, in place of the protocol's.
    pub(super) follows_transformers: bool,
}

impl ModelDefaults {
    pub fn read(source: Option<&GenerationFile>, tokens: usize) -> Self {
        let (file, mut stated) = source.map_or((CONFIG, Map::new()), |file| (file.name, file.settings.clone()));
        for key in ["suppress_tokens", "begin_suppress_tokens"] {
            // The embedding table's padding is never drawn, so it needs no suppressing.
            if let Some(Value::Array(ids)) = stated.get_mut(key) {
                ids.retain(|id| id.as_u64().is_none_or(|id| id < tokens as u64));
            }
        }
        stated.retain(|key, value| matters(key, value, file == CONFIG));
        Self { file, stated, tokens, follows_transformers: false }
    }

    pub fn following_transformers(self, follows_transformers: bool) -> Self {
        Self { follows_transformers, ..self }
    }

    /// The stated settings that transformers' `generate` acts on. It ignores other keys.
    pub fn effective(&self) -> impl Iterator<Item = (&String, &Value)> {
        let is_known = |key: &str| is_honoured(key) || GENERATION_CONFIG.iter().any(|field| field.name == key);
        self.stated.iter().filter(move |(key, _)| is_known(key))
    }

    /// Leaves out the keys that the server's own defaults replace.
    pub(super) fn overrides(&self, replaced: &Map<String, Value>) -> Result<Overrides, String> {
        let mut overrides = Overrides::default();
        for (key, value) in self.effective().filter(|(key, _)| !replaced.contains_key(*key)) {
            let refuse = |problem: &str| {
                let (file, setting) = (self.file, describe(key, value));
                format!(
                    "{file} sets {setting}, which cannot be honoured: {problem}. To serve the model without it, use \
                     --defaults '{{\"{key}\": null}}'; {PASS_OVER}"
                )
            };
            match &**key {
                "token_healing" if *value == true => {
                    return Err(refuse("transformers' healing gives other text than this server's"));
                }
                _ if !is_honoured(key) => return Err(refuse("this server does not implement it")),
                _ => {}
            }
            let alone = Overrides::from_values([(key, value)]).map_err(|error| refuse(&error.problem))?;
            overrides = overrides.or(alone.checked(self.tokens).map_err(|error| refuse(&error.problem))?);
        }
        let (do_sample, temperature, top_k) = (Some(false), Some(1.0), Some(TRANSFORMERS_TOP_K));
        let usual = Overrides { do_sample, temperature, top_k, ..Overrides::default() };
        Ok(if self.follows_transformers { overrides.or(usual) } else { overrides })
    }

    /// What to say of settings that can each be honoured, but not together.
    pub(super) fn conflict(&self, problem: &Problem) -> String {
        let stated = self.describe().unwrap_or_default();
        format!("{stated}, which cannot be honoured ({problem}). Make that change with --defaults; {PASS_OVER}")
    }

    /// The effective settings, if there are any, for a message.
    pub fn describe(&self) -> Option<String> {
        let settings = Vec::from_iter(self.effective().map(|(key, value)| describe(key, value)));
        (!settings.is_empty()).then(|| format!("{} sets {}", self.file, settings.join(", ")))
    }
}

fn is_honoured(key: &str) -> bool {
    transformers_default(key).is_some()
}

/// `None` unless the key is one of `GenerationConfig`'s that is a setting here.
fn transformers_default(key: &str) -> Option<&'static [&'static str]> {
    let spelling = |name| RESPELLED.into_iter().find(|&(ours, _)| ours == name).map_or(name, |(_, theirs)| theirs);
    SETTINGS.iter().find(|field| spelling(field.name) == key)?.transformers_default
}

/// A `config.json` mostly describes the model, so there only the known fields count, and only if they are not defaults.
fn matters(key: &str, value: &Value, is_model_config: bool) -> bool {
    let is_harmless = rows_spelled(key).is_some_and(|(_, rows)| rows[0].support == Support::Harmless);
    if value.is_null()
        || *value == json!([])
        || is_harmless
        || key.starts_with("output_")
        || TOKEN_FIELDS.contains(&key)
    {
        return false;
    }
    match (transformers_default(key), GENERATION_CONFIG.iter().find(|field| field.name == key)) {
        (Some(defaults), _) => !is_model_config || !is_among(value, defaults),
        (_, Some(refused)) => !refused.is_off(&value.to_string()),
        (None, None) => !is_model_config,
    }
}

fn describe(key: &str, value: &Value) -> String {
    const MAX_SHOWN_BYTES: usize = 60;
    let (key, value) = (quoted(key), value.to_string());
    let shown = &value[..value.floor_char_boundary(MAX_SHOWN_BYTES)];
    format!("{}={shown}{}", key.trim_matches('"'), if shown.len() < value.len() { "..." } else { "" })
}
