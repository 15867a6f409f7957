//! Writes the reference page and the sample config file from the declarations, and checks that the files in the tree
//! are those. `UPDATE_REFERENCE=1 cargo test --lib reference` rewrites them.

use std::path::Path;

use backend::{BackendChoice, Precision};
use clap::builder::PossibleValue;
use clap::{Arg, ArgAction};

use super::config::{Config, flags};
use super::declaration::section::{self, RELOADED};
use super::file::ConfigFile;
use super::host::HostSettings;
use super::layer::{self, key};
use super::model::ModelSettings;

const PAGE_START: &str = "\
# Settings

Each setting has three names, such as the flag `--memory-limit`, the variable `GPT2_MEMORY_LIMIT`, and the key
`memory_limit` in the TOML file that `--config` names. A flag outranks a variable, which outranks the file.
[config/default.toml](../config/default.toml) is a file to copy.

For a list, shown with `,...`, repeat the flag, use commas, or write a TOML array. An unknown key is an error. Relative
paths start from the folder that the server runs in.

A key marked * may also stand in a model's own `[models.NAME]` section. This page is made from the declarations in
[src/settings](../src/settings).
";

const FILE_START: &str = "\
# Every setting of gpt2-server. Copy this file, remove the `#` before what you want to change, and run
# `gpt2-server --config FILE`. A flag outranks a GPT2_* variable, which outranks this file.
# Each value shown is the default, unless it is called an example. docs/settings.md has the ranges.
# Relative paths start from the folder that the server runs in.
# A [defaults] section, and a [models.NAME] section for each model with settings of its own, go at the end.
";

/// A setting's help, split into its meaning and the notes in brackets that follow.
struct Help {
    meaning: String,
    /// The default in words, where it is no fixed value.
    default: Option<String>,
    example: Option<String>,
}

fn help(setting: &Arg) -> Help {
    let mut meaning = setting.get_long_help().or(setting.get_help()).unwrap().to_string();
    let mut cut_note = |label: &str| {
        let note = meaning.split_off(meaning.find(label)?);
        Some(note[label.len()..].trim_end_matches(']').to_owned())
    };
    let (example, default) = (cut_note(" [example: "), cut_note(" [default: "));
    Help { meaning, default, example }
}

fn fixed_default(setting: &Arg) -> Option<String> {
    let value = setting.get_default_values().first().filter(|_| !setting.is_hide_default_value_set());
    value.map(|value| value.to_str().unwrap().to_owned()).or(is_switch(setting).then(|| "false".to_owned()))
}

fn is_switch(setting: &Arg) -> bool {
    matches!(setting.get_action(), ArgAction::SetTrue)
}

/// The values that a setting may have, if it has a list of them, each with its description.
fn choices(setting: &Arg) -> Vec<String> {
    let described = |value: &PossibleValue| format!("`{}`: {}.", value.get_name(), value.get_help().unwrap());
    setting.get_possible_values().iter().filter(|_| !is_switch(setting)).map(described).collect()
}

fn row(setting: &Arg) -> String {
    let Help { meaning, default, .. } = help(setting);
    let is_in_sections = layer::declared::<ModelSettings>().iter().any(|own| key(own) == key(setting));
    let value = if is_switch(setting) { "true, false" } else { setting.get_value_names().unwrap()[0].as_str() };
    let choices = String::from_iter(choices(setting).iter().map(|choice| format!("<br>{choice}")));
    let default = fixed_default(setting).map(|value| format!("`{value}`")).or(default).unwrap_or_default();
    format!(
        "| `{}`{} | {value} | {default} | {meaning}.{choices} |\n",
        key(setting),
        if is_in_sections { " *" } else { "" }
    )
}

fn entry(setting: &Arg) -> String {
    let Help { meaning, default, example } = help(setting);
    let choices = String::from_iter(choices(setting).iter().map(|choice| format!("#   {choice}\n")));
    let (text, remark) = match fixed_default(setting) {
        Some(text) => (text, String::new()),
        None => (example.unwrap(), format!("  # an example; by default, {}", default.as_deref().unwrap_or("none"))),
    };
    let value = serde_json::from_str(&text).unwrap_or(toml::Value::String(text));
    let value = if matches!(setting.get_action(), ArgAction::Append) { vec![value].into() } else { value };
    format!("\n# {meaning}.\n{choices}#{} = {value}{remark}\n", key(setting))
}

/// The settings of a section that the config file may hold.
fn settings_of(section: &str) -> Vec<Arg> {
    flags(&[section]).into_iter().filter(|setting| key(setting) != "config").collect()
}

fn page() -> String {
    let table = |section: &str| {
        let change = if RELOADED.contains(&section) { "A reload applies these." } else { "A change takes a restart." };
        let rows = String::from_iter(settings_of(section).iter().map(row));
        format!("\n## {section}\n\n{change}\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n{rows}")
    };
    PAGE_START.to_owned() + &section::ALL.map(table).concat()
}

fn sample_file() -> String {
    let part =
        |section| format!("\n# --- {section} ---\n{}", String::from_iter(settings_of(section).iter().map(entry)));
    FILE_START.to_owned() + &section::ALL.map(part).concat()
}

#[test]
fn the_files_in_the_tree_are_made_from_the_declarations() {
    for (name, text) in [("docs/settings.md", page()), ("config/default.toml", sample_file())] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        if std::env::var_os("UPDATE_REFERENCE").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == text, "{name} is out of date; see the top of {}", file!());
    }
}

#[test]
fn the_sample_file_opens_with_every_key_in_use() {
    // A setting is shown as `#key = value`, and an explanation has a space after the `#`.
    let file = sample_file();
    let entries = file.lines().filter_map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')));
    let shown = ConfigFile::parse(&Vec::from_iter(entries).join("\n")).unwrap().settings;
    let missing = Vec::from_iter(layer::declared::<Config>().iter().map(key).filter(|key| !shown.contains_key(key)));
    assert_eq!(missing, ["config"]);
}

#[test]
fn the_default_precision_is_as_its_help_says() {
    let settings = HostSettings::new("gpt2");
    assert_eq!(settings.model.backend(settings.choose_device().unwrap()), BackendChoice::Native(Precision::Int12));
    assert_eq!(help(&flags(&["precision"])[0]).default.unwrap(), "int12, or f16 on a GPU");
}

#[test]
fn every_setting_has_the_variable_that_its_name_implies() {
    // What these two read depends on the environment.
    for setting in flags(&section::ALL).iter().filter(|setting| !["model", "port"].contains(&&*key(setting))) {
        let name = setting.get_long().unwrap().to_uppercase().replace('-', "_");
        assert_eq!(setting.get_env().unwrap().to_str().unwrap(), format!("GPT2_{name}"));
    }
}
