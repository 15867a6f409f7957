//! The config file. Its keys are the names of flags, and its values become those flags' defaults.

use std::path::Path;

use clap::{ArgAction, Args, Command};

use super::flags::ServeFlags;
use crate::params::Defaults;
use crate::settings::NamedModel;
use crate::text_file;

/// The two keys whose values are tables.
const DEFAULTS: &str = "defaults";
const MODELS: &str = "models";
/// The keys of a `[models.NAME]` table that an adapter takes from its base, and then the rest.
const BASE_KEYS: [&str; 3] = ["activation", "draft_model", "precision"];
const MODEL_KEYS: [&str; 9] =
    ["model", "lora", "alias", "assume", "base_model", "chat_template", DEFAULTS, "generation_defaults", "tokenizer"];

/// A config file's values, each already accepted by its flag's parser.
pub struct ConfigFile {
    settings: Vec<(String, Vec<String>)>,
    pub models: Vec<NamedModel>,
}

/// Every setting that the file may hold, as flags that read no variables.
fn file_settings() -> Command {
    ServeFlags::augment_args(Command::new("config").no_binary_name(true)).mut_args(|arg| arg.env(None))
}

fn keys() -> Vec<String> {
    file_settings().get_arguments().map(|arg| arg.get_id().to_string()).filter(|key| key != "config").collect()
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self, String> {
        text_file::read(path)
            .and_then(|text| Self::parse(&text))
            .map_err(|problem| format!("{}: {problem}", path.display()))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            // The library's own message quotes the line, which may hold a key.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("line {}: {}", before.matches('\n').count() + 1, error.message().trim_end())
        })?;
        let models = match table.remove(MODELS) {
            None => Vec::new(),
            Some(toml::Value::Table(models)) => models.into_iter().map(read_model).collect::<Result<_, _>>()?,
            Some(_) => return Err(format!("`{MODELS}`: expected a [{MODELS}.NAME] section for each model")),
        };
        let mut settings: Vec<(String, Vec<String>)> = Vec::new();
        for (written, value) in table {
            let key = written.replace('-', "_");
            if !keys().contains(&key) {
                return Err(unknown_key(&written));
            }
            if settings.iter().any(|(earlier, _)| *earlier == key) {
                return Err(format!("`{key}` is set twice"));
            }
            let values = check_values(&key, value).map_err(|problem| format!("`{written}`: {problem}"))?;
            settings.push((key, values));
        }
        Ok(Self { settings, models })
    }

    pub fn is_empty(&self) -> bool {
        self.settings.is_empty() && self.models.is_empty()
    }

    /// Makes the file's values the command's defaults, which flags and variables outrank.
    pub fn apply(&self, command: Command) -> Command {
        command.mut_args(|arg| match self.settings.iter().find(|(key, _)| arg.get_id() == key.as_str()) {
            Some((_, values)) => arg.default_values(values),
            None => arg,
        })
    }
}

fn read_model((name, table): (String, toml::Value)) -> Result<NamedModel, String> {
    let refuse = |problem: String| format!("[{MODELS}.{}]: {problem}", name.escape_debug());
    let toml::Value::Table(table) = table else {
        return Err(refuse("expected a section with `model = ...`".to_owned()));
    };
    let (mut named, mut seen) = (NamedModel { name: name.clone(), ..NamedModel::default() }, Vec::new());
    for (written, value) in table {
        let key = if written == "aliases" { "alias".to_owned() } else { written.replace('-', "_") };
        if !MODEL_KEYS.contains(&&*key) && !BASE_KEYS.contains(&&*key) {
            let keys = [&MODEL_KEYS[..], &BASE_KEYS].concat().join(", ");
            return Err(refuse(format!(
                "unknown key `{written}`; the keys are {keys}, and the server's go above all sections"
            )));
        }
        if seen.contains(&key) {
            return Err(refuse(format!("`{key}` is set twice")));
        }
        let flag = if key == "lora" { "model" } else { &key };
        let mut values = check_values(flag, value).map_err(|problem| refuse(format!("`{written}`: {problem}")))?;
        match flag {
            "alias" => named.aliases = values,
            "model" => (named.source, named.is_lora) = (values.remove(0), key == "lora"),
            _ => named.overrides.extend(values.into_iter().map(|value| (key.replace('_', "-"), value))),
        }
        seen.push(key);
    }
    if seen.iter().filter(|key| ["model", "lora"].contains(&key.as_str())).count() != 1 {
        return Err(refuse("it needs either `model` or `lora`".to_owned()));
    }
    match seen.iter().find(|key| named.is_lora && BASE_KEYS.contains(&key.as_str())) {
        Some(key) => {
            Err(refuse(format!("an adapter has its base's `{key}`; use `model` in place of `lora` to merge it")))
        }
        None => Ok(named),
    }
}

fn unknown_key(written: &str) -> String {
    let similarity = |key: &String| strsim::jaro(&written.to_lowercase(), key);
    match keys().into_iter().filter(|key| similarity(key) > 0.7).max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
    {
        Some(near) => format!("unknown key `{written}`; did you mean `{near}`?"),
        None => {
            format!(
                "unknown key `{written}`; the keys are {}, with no sections but [{DEFAULTS}] and [{MODELS}.NAME]",
                keys().join(", ")
            )
        }
    }
}

fn defaults_json(table: &toml::Table) -> Result<String, String> {
    if let Some(key) = table.keys().find(|key| keys().contains(&key.replace('-', "_"))) {
        return Err(format!("`{key}` is not a field of a request; move it above [{DEFAULTS}]"));
    }
    // JSON would write these as null, which means that the field is not set.
    if let Some((key, _)) = table.iter().find(|(_, value)| value.as_float().is_some_and(|number| !number.is_finite())) {
        return Err(format!("`{key}` must be a finite number"));
    }
    let json = serde_json::to_string(table).map_err(|error| error.to_string())?;
    json.parse::<Defaults>().map(|_| json)
}

fn check_values(key: &str, value: toml::Value) -> Result<Vec<String>, String> {
    let settings = file_settings();
    let action = settings.get_arguments().find(|arg| arg.get_id() == key).map(|arg| arg.get_action().clone());
    let values = match (action, value) {
        (Some(ArgAction::SetTrue), toml::Value::Boolean(on)) => return Ok(vec![on.to_string()]),
        (Some(ArgAction::SetTrue), _) => return Err("expected true or false".to_owned()),
        (Some(ArgAction::Append), toml::Value::Array(values)) => values,
        (_, toml::Value::Table(table)) if key == DEFAULTS => return defaults_json(&table).map(|json| vec![json]),
        (_, value) => vec![value],
    };
    let text = |value| match value {
        toml::Value::String(text) => Ok(text),
        toml::Value::Integer(number) => Ok(number.to_string()),
        other => Err(format!("expected a string or a whole number, not a value of type {}", other.type_str())),
    };
    let values: Vec<String> = values.into_iter().map(text).collect::<Result<_, _>>()?;
    let flags = values.iter().map(|value| format!("--{}={value}", key.replace('_', "-")));
    // clap's message ends with the command line's usage, which means nothing in a file.
    let first_paragraph =
        |error: clap::Error| error.to_string().trim_start_matches("error: ").split("\n\n").take(1).collect::<String>();
    settings.try_get_matches_from(flags).map_err(first_paragraph)?;
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{BackendChoice, Precision};
    use crate::settings::HostSettings;

    const SHIPPED: &str = include_str!("../../config/default.toml");

    fn error(text: &str) -> String {
        ConfigFile::parse(text).err().unwrap()
    }

    #[test]
    fn the_shipped_file_lists_every_key_with_its_default() {
        // A setting is shown as `#key = value`; an explanation has a space after the `#`.
        let uncommented: Vec<_> =
            SHIPPED.lines().filter_map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' '))).collect();
        let shown = ConfigFile::parse(&uncommented.join("\n")).unwrap().settings;
        let mut expected = keys();
        expected.sort();
        let mut listed: Vec<_> = shown.iter().map(|(key, _)| key.clone()).collect();
        listed.sort();
        assert_eq!(listed, expected);

        let defaults = file_settings().get_matches_from([""; 0]);
        for (key, values) in &shown {
            if let Some(default) = defaults.get_raw(key) {
                assert_eq!(default.map(|value| value.to_str().unwrap()).collect::<Vec<_>>(), *values, "{key}");
            }
        }
        let settings = <ServeFlags as clap::FromArgMatches>::from_arg_matches(&defaults).unwrap().host.settings();
        assert_eq!(format!("{settings:?}"), format!("{:?}", HostSettings::new(&settings.model.source)));
        assert_eq!(settings.model.backend(settings.choose_device().unwrap()), BackendChoice::Native(Precision::F16));
        assert!(SHIPPED.contains("#precision = \"f16\""));
    }

    #[test]
    fn every_setting_has_the_variable_that_its_name_implies() {
        for arg in ServeFlags::augment_args(Command::new("all")).get_arguments() {
            assert_eq!(
                arg.get_env().unwrap().to_str().unwrap(),
                format!("GPT2_{}", arg.get_id().as_str().to_uppercase())
            );
        }
    }

    #[test]
    fn mistakes_are_named() {
        assert_eq!(error("memory_limt = '1GiB'"), "unknown key `memory_limt`; did you mean `memory_limit`?");
        assert!(error("[zzz]\nport = 1").contains("with no sections"));
        assert!(error("port = 70000").starts_with("`port`: invalid value '70000'"));
        assert!(error("precision = 'f8'").contains("f32, f16, int8"));
        assert!(
            error("\napi_key = hunter2").starts_with("line 2: ") && !error("api_key = hunter2").contains("hunter2")
        );
        assert_eq!(error("no_draft = 'yes'"), "`no_draft`: expected true or false");
        assert_eq!(error("max-batch = 1\nmax_batch = 2"), "`max_batch` is set twice");
    }
}
