//! What one source of settings says, as text. clap parses that text, so every source has the same ranges and messages.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::{Arg, ArgMatches, Args, Command};

/// The values of some settings, by their keys. `upper` outranks `lower` after `lower.extend(upper)`.
pub type Layer = BTreeMap<String, Vec<OsString>>;

/// A setting's name in the config file.
pub fn key(setting: &Arg) -> String {
    setting.get_long().expect("a setting has a flag").replace('-', "_")
}

/// The settings that `T` declares.
pub fn declared<T: Args>() -> Vec<Arg> {
    T::augment_args(Command::new("settings")).get_arguments().cloned().collect()
}

/// Fills `T` from the layer, and from its declared defaults for the rest.
pub fn parse<T: Args>(layer: &Layer) -> Result<T, String> {
    let matches = matches(declared::<T>(), layer)?;
    T::from_arg_matches(&matches).map_err(|error| problem(&error))
}

/// Changes only the fields that the layer sets.
pub fn update<T: Args>(settings: &mut T, layer: &Layer) -> Result<(), String> {
    let without_defaults = declared::<T>().into_iter().map(|setting| setting.default_value(None));
    settings.update_from_arg_matches(&matches(without_defaults, layer)?).map_err(|error| problem(&error))
}

/// Parses an empty command line, with the layer's values as the defaults.
pub fn matches(settings: impl IntoIterator<Item = Arg>, layer: &Layer) -> Result<ArgMatches, String> {
    let layered = settings.into_iter().map(|setting| match layer.get(&key(&setting)) {
        Some(values) => setting.default_values(values),
        None => setting,
    });
    Command::new("settings").args(layered).try_get_matches_from([""; 0]).map_err(|error| problem(&error))
}

/// clap's message without its closing words on usage, for a reader who typed no command line.
pub fn problem(error: &clap::Error) -> String {
    let message = error.to_string();
    let is_about_usage = |paragraph: &str| paragraph.starts_with("Usage:") || paragraph.starts_with("For more inform");
    let paragraphs = message.trim_start_matches("error: ").trim_end().split("\n\n");
    Vec::from_iter(paragraphs.take_while(|paragraph| !is_about_usage(paragraph))).join("\n")
}
