//! The config file. Its keys are the settings' keys, and each model may have a section with settings of its own.

use std::path::Path;

use clap::builder::NonEmptyStringValueParser;
use clap::{Arg, ArgAction};
use platform::text_file;
use toml::{Table, Value};

use super::config::Config;
use super::layer::{self, Layer};
use super::model::{ModelSettings, NamedModel};

/// The two keys whose values are tables.
const DEFAULTS: &str = "defaults";
const MODELS: &str = "models";
/// The keys that an adapter takes from its base.
const BASE_KEYS: [&str; 3] = ["activation", "draft_model", "precision"];

/// A config file's values, each already accepted by its setting's parser.
#[derive(Default)]
pub struct ConfigFile {
    pub settings: Layer,
    pub models: Vec<NamedModel>,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self, String> {
        text_file::read(path)
            .and_then(|text| Self::parse(&text))
            .map_err(|problem| format!("{}: {problem}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
            // The library's own message quotes the line, which may hold an API key.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let is_escape = before.rsplit('\n').next().is_some_and(|line| line.contains('\\'));
            let advice = if is_escape { "; write a Windows path in single quotes, or with /" } else { "" };
            format!("line {}: {}{advice}", before.matches('\n').count() + 1, error.message().trim_end())
        })?;
        let sections = match table.remove(MODELS) {
            None => Table::new(),
            Some(Value::Table(sections)) => sections,
            Some(_) => return Err(format!("`{MODELS}`: expected a [{MODELS}.NAME] section for each model")),
        };
        let mut section_settings = layer::declared::<ModelSettings>();
        section_settings.push(Arg::new("PATH").long("lora").value_parser(NonEmptyStringValueParser::new()));
        let models = sections.into_iter().map(|(name, section)| {
            read_model(&name, section, &section_settings)
                .map_err(|problem| format!("[{MODELS}.{}]: {problem}", name.escape_debug()))
        });
        let models = models.collect::<Result<_, _>>()?;
        Ok(Self { settings: read_table(table, &server_settings(), advise_on_server_key)?, models })
    }
}

/// The settings that may stand above all sections.
fn server_settings() -> Vec<Arg> {
    layer::declared::<Config>().into_iter().filter(|setting| layer::key(setting) != "config").collect()
}

fn advise_on_server_key(written: &str, keys: Vec<String>) -> String {
    let similarity = |key: &String| strsim::jaro(&written.to_lowercase(), key);
    match keys.iter().filter(|key| similarity(key) > 0.7).max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("the keys are {}, with no sections but [{DEFAULTS}] and [{MODELS}.NAME]", keys.join(", ")),
    }
}

fn read_model(name: &str, section: Value, settings: &[Arg]) -> Result<NamedModel, String> {
    let Value::Table(section) = section else { return Err("expected a section with `model = ...`".to_owned()) };
    let entries = section.into_iter().map(|(key, value)| (if key == "aliases" { "alias".into() } else { key }, value));
    let advise = |_: &str, keys: Vec<String>| {
        format!("the keys are {}, and the server's go above all sections", keys.join(", "))
    };
    let mut overrides = read_table(entries, settings, advise)?;
    let mut take = |key: &str| {
        Vec::from_iter(overrides.remove(key).into_iter().flatten().map(|value| value.to_string_lossy().into_owned()))
    };
    let aliases = take("alias");
    let (source, is_lora) = match (take("model").pop(), take("lora").pop()) {
        (Some(source), None) => (source, false),
        (None, Some(source)) => (source, true),
        _ => return Err("it needs either `model` or `lora`".to_owned()),
    };
    match BASE_KEYS.iter().find(|&&key| is_lora && overrides.contains_key(key)) {
        Some(key) => Err(format!("an adapter has its base's `{key}`; use `model` in place of `lora` to merge it")),
        None => Ok(NamedModel { name: name.to_owned(), source, is_lora, aliases, overrides }),
    }
}

/// `advise` is given an unknown key and the known keys.
fn read_table(
    entries: impl IntoIterator<Item = (String, Value)>,
    settings: &[Arg],
    advise: fn(&str, Vec<String>) -> String,
) -> Result<Layer, String> {
    let mut read = Layer::new();
    for (written, value) in entries {
        let key = written.replace('-', "_");
        let Some(setting) = settings.iter().find(|setting| layer::key(setting) == key) else {
            let advice = advise(&written, settings.iter().map(layer::key).collect());
            return Err(format!("unknown key `{written}`; {advice}"));
        };
        if read.contains_key(&key) {
            return Err(format!("`{key}` is set twice"));
        }
        let about_key = |problem: String| format!("`{written}`: {problem}");
        read.insert(key, texts(setting, value).map_err(about_key)?.into_iter().map(Into::into).collect());
        layer::matches([setting.clone()], &read).map_err(about_key)?;
    }
    Ok(read)
}

/// A value as its flag would be given it.
fn texts(setting: &Arg, value: Value) -> Result<Vec<String>, String> {
    let text = |value| match value {
        Value::String(text) => Ok(text),
        Value::Integer(number) => Ok(number.to_string()),
        other => Err(format!("expected a string or a whole number, not a value of type {}", other.type_str())),
    };
    match (setting.get_action(), value) {
        (ArgAction::SetTrue, Value::Boolean(is_on)) => Ok(vec![is_on.to_string()]),
        (ArgAction::SetTrue, _) => Err("expected true or false".to_owned()),
        (ArgAction::Append, Value::Array(values)) => values.into_iter().map(text).collect(),
        (_, Value::Table(fields)) if layer::key(setting) == DEFAULTS => Ok(vec![defaults_json(&fields)?]),
        (_, value) => Ok(vec![text(value)?]),
    }
}

fn defaults_json(fields: &Table) -> Result<String, String> {
    let keys = Vec::from_iter(server_settings().iter().map(layer::key));
    if let Some(key) = fields.keys().find(|key| keys.contains(&key.replace('-', "_"))) {
        return Err(format!("`{key}` is not a field of a request; move it above [{DEFAULTS}]"));
    }
    // JSON would write these as null, which means that the field is not set.
    if let Some((key, _)) = fields.iter().find(|(_, value)| value.as_float().is_some_and(|number| !number.is_finite()))
    {
        return Err(format!("`{key}` must be a finite number"));
    }
    serde_json::to_string(fields).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        ConfigFile::parse(text).err().unwrap()
    }

    #[test]
    fn mistakes_are_named() {
        assert_eq!(error("memory_limt = '1GiB'"), "unknown key `memory_limt`; did you mean `memory_limit`?");
        assert!(error("[zzz]\nport = 1").contains("with no sections"));
        assert!(error("port = 70000").starts_with("`port`: invalid value '70000'"));
        assert!(error("precision = 'f8'").contains("f32, f16, int12, int8"));
        assert!(
            error("\napi_key = hunter2").starts_with("line 2: ") && !error("api_key = hunter2").contains("hunter2")
        );
        for path in [r"C:\Users\me", r"C:\work"] {
            assert!(error(&format!("model = \"{path}\"")).ends_with("in single quotes, or with /"), "{path}");
        }
        assert_eq!(error("no_draft = 'yes'"), "`no_draft`: expected true or false");
        assert_eq!(error("max-batch = 1\nmax_batch = 2"), "`max_batch` is set twice");
    }
}
