//! Layers the settings: flags and variables, which clap ranks, over the config file, over the declared defaults.

use std::path::Path;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

use super::config::Config;
use super::declaration::section::RELOADED;
use super::file::ConfigFile;
use super::host::HostSettings;
use super::layer::{self, Layer};
use super::model::NamedModel;

/// The settings of a command, and the layers that they came from.
///
/// A command flattens this to read its settings, and names those that it has flags for with [`flags`](super::flags).
#[derive(Clone)]
pub struct LoadedConfig {
    pub config: Config,
    /// Whether a config file sets anything.
    pub is_configured: bool,
    /// What flags and variables say.
    given: Layer,
    /// The same over the config file.
    merged: Layer,
    /// The config file's `[models.NAME]` sections.
    sections: Vec<NamedModel>,
}

impl LoadedConfig {
    fn new(given: Layer) -> Result<Self, String> {
        let path = given.get("config").and_then(|values| values.first()).map(Path::new);
        let ConfigFile { settings: mut merged, models: sections } =
            path.map(ConfigFile::read).transpose()?.unwrap_or_default();
        let is_configured = !merged.is_empty() || !sections.is_empty();
        merged.extend(given.clone());
        let mut config: Config = layer::parse(&merged)?;
        config.engine.model.is_fallback = !merged.contains_key("model");
        Ok(Self { config, is_configured, given, merged, sections })
    }

    /// The same flags and variables, with the config file as it is now.
    pub fn reread(&self) -> Result<Self, String> {
        Self::new(self.given.clone())
    }

    /// The keys of the settings that differ in `later`, and that a reload cannot change.
    pub fn needs_restart(&self, later: &Self) -> Vec<String> {
        let mut fixed = layer::declared::<Config>();
        fixed.retain(|setting| !setting.get_help_heading().is_some_and(|section| RELOADED.contains(&section)));
        let [old, new] = [self, later].map(|loaded| layer::matches(fixed.clone(), &loaded.merged).unwrap_or_default());
        let is_changed = |id: &str| !old.get_raw(id).into_iter().flatten().eq(new.get_raw(id).into_iter().flatten());
        let mut keys = Vec::from_iter(fixed.iter().filter(|one| is_changed(one.get_id().as_str())).map(layer::key));
        keys.sort();
        keys
    }

    /// The settings for a command that runs the default model alone.
    pub fn one_model(&self) -> Result<HostSettings, String> {
        let mut settings = HostSettings { lora_dirs: Vec::new(), ..self.config.engine.clone() };
        settings.model.aliases.clear();
        if settings.model.is_fallback && !self.sections.is_empty() {
            return Err("only `serve` and `batch` read the config file's [models]; name one model with --model".into());
        }
        Ok(settings)
    }

    /// The settings for a command whose requests choose a model by name. A flag outranks the section of the same name.
    pub fn all_models(&self) -> HostSettings {
        let Config { serve, lora, engine, .. } = &self.config;
        let loras = lora.iter().map(|named| NamedModel { is_lora: true, ..named.clone() });
        let flagged = Vec::from_iter(serve.iter().cloned().chain(loras));
        let sections = self.sections.iter().filter(|section| flagged.iter().all(|named| named.name != section.name));
        let mut settings = HostSettings { named: sections.chain(&flagged).cloned().collect(), ..engine.clone() };
        if settings.model.is_fallback && settings.named.iter().any(|named| !named.is_lora) {
            settings.model.source.clear();
        }
        settings
    }
}

impl clap::FromArgMatches for LoadedConfig {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_given = |key: &String| {
            matches.ids().any(|id| id == key) && matches.value_source(key) != Some(ValueSource::DefaultValue)
        };
        let values = |key: String| Some((key.clone(), matches.get_raw(&key)?.map(Into::into).collect()));
        let given = layer::declared::<Config>().iter().map(layer::key).filter(is_given).filter_map(values).collect();
        Self::new(given).map_err(|problem| clap::Error::raw(clap::error::ErrorKind::Io, problem))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|loaded| *self = loaded)
    }
}

impl clap::Args for LoadedConfig {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

#[cfg(test)]
mod tests {
    use backend::Precision;
    use checkpoint::Assumption::{PaddedTable, PlainLora};
    use clap::FromArgMatches;

    use super::*;
    use crate::settings::{DefaultsSource, flags, section};

    fn load(file: &Path, text: &str, arguments: &[&str]) -> LoadedConfig {
        std::fs::write(file, text).unwrap();
        let command = Command::new("serve").args(flags(&section::ALL).into_iter().map(|flag| flag.env(None)));
        let arguments = [&["serve", "--config", file.to_str().unwrap()], arguments].concat();
        LoadedConfig::from_arg_matches(&command.get_matches_from(arguments)).unwrap()
    }

    #[test]
    fn a_restart_is_needed_only_for_a_fixed_setting_whose_value_changes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let started = load(file.path(), "max_queue = 9\nport = 1", &["--port=2"]);
        let later = "no_draft = true\nport = 3\nmax_batch = 32\nprecision = 'int8'\napi_key = 'k'\nstep_timeout = 5";
        std::fs::write(&file, later).unwrap();
        assert_eq!(started.needs_restart(&started.reread().unwrap()), ["max_queue", "no_draft", "step_timeout"]);
    }

    #[test]
    fn a_section_replaces_only_what_it_sets_and_adds_its_guesses() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "generation_defaults = 'model'\nassume = 'plain-lora'\nalias = 'x'\n[defaults]\ntop_k = 3\n\
            [models.a]\nmodel = 'm'\nprecision = 'INT8'\nassume = ['padded-table']\naliases = ['y,z']";
        let loaded = load(file.path(), text, &[]);
        let settings = loaded.all_models();
        let own = settings.named[0].over(settings.model).unwrap();
        assert_eq!((own.precision, own.generation_defaults), (Some(Precision::Int8), DefaultsSource::Model));
        assert_eq!((&*own.source, own.assumed, own.defaults.given.len()), ("m", vec![PlainLora, PaddedTable], 1));
        assert_eq!(own.aliases, ["x", "y,z"]);
        assert!(loaded.one_model().unwrap_err().contains("name one model"));
        assert!(load(file.path(), text, &["--model=m"]).one_model().unwrap().model.aliases.is_empty());
    }
}
