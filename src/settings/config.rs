//! Every setting, and the flags and variables that they become.

use std::path::PathBuf;

use clap::{Arg, Args, ValueEnum};

use super::declaration::Attributes;
use super::declaration::section::{ENGINE, KEYS, MODEL, SERVER, SEVERAL_MODELS};
use super::host::HostSettings;
use super::layer::{declared, key};
use super::model::NamedModel;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    /// Lines for a person to read
    Text,
    /// One JSON object on each line
    Json,
}

/// Every setting. It has no `Debug`, so that its keys cannot be printed by mistake.
#[derive(Clone, Args)]
pub struct Config {
    #[command(flatten)]
    pub engine: HostSettings,

    /// A TOML file of settings
    #[arg(long = "config", help_heading = MODEL, value_name = "FILE")]
    pub file: Option<PathBuf>,

    /// More models, each named as for `--model`. Without `--model`, the first is the default
    #[arg(long, help_heading = SEVERAL_MODELS, list_of = "NAME=MODEL", value_parser = parse_named)]
    #[arg(example = "poet=./poet")]
    pub(super) serve: Vec<NamedModel>,

    /// PEFT LoRA adapters that share their base's weights
    #[arg(long, help_heading = SEVERAL_MODELS, list_of = "NAME=PATH", value_parser = parse_named)]
    #[arg(example = "pirate=./pirate-lora")]
    pub(super) lora: Vec<NamedModel>,

    /// The seconds that one step of the model may take before the program gives up and exits
    #[arg(long, help_heading = ENGINE, seconds_from = 1, default_value = "300")]
    pub step_timeout: u64,

    /// The address to listen on. `0.0.0.0` is every interface
    #[arg(long, help_heading = SERVER, default_value = "127.0.0.1")]
    pub host: String,

    /// The port to listen on. 0 picks a free port. `PORT` is read if `GPT2_PORT` is not set
    #[arg(long, help_heading = SERVER, default_value = "8000")]
    pub port: u16,

    /// Origins whose pages may call the API, or `*`
    #[arg(long, help_heading = SERVER, list_of = "ORIGIN", example = "https://example.com")]
    pub cors_origin: Vec<String>,

    /// Names besides localhost that a server on loopback with no key answers to, or `*`
    #[arg(long, help_heading = SERVER, list_of = "NAME", example = "gpt2.example.com")]
    pub allow_host: Vec<String>,

    /// The seconds that a client may take to send a request's head, or its body, or may pause in reading a reply
    #[arg(long, help_heading = SERVER, seconds_from = 1, default_value = "30")]
    pub client_timeout: u64,

    /// The seconds that a request may wait to start before it is answered with 503
    #[arg(long, help_heading = SERVER, seconds_from = 1, default_value = "21600")]
    pub queue_timeout: u64,

    /// The seconds that open requests get to finish after SIGTERM, or before a reload that needs their memory gives up
    #[arg(long, help_heading = SERVER, seconds_from = 0, default_value = "25")]
    pub drain_timeout: u64,

    /// How the log is written
    #[arg(long, help_heading = SERVER, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,

    /// Keys, of which a request must send one as `Authorization: Bearer KEY`
    #[arg(long, help_heading = KEYS, list_of = "KEY", secret(), example = "choose-a-long-random-one")]
    pub api_key: Vec<String>,

    /// A file of such keys, one on each line
    #[arg(long, help_heading = KEYS, value_name = "FILE", example = "/run/secrets/api-keys")]
    pub api_key_file: Option<PathBuf>,

    /// The key for `POST /admin/reload`. Without a key, that route does not exist
    #[arg(long, help_heading = KEYS, value_name = "KEY", secret(), example = "choose-another-long-random-one")]
    pub admin_key: Option<String>,
}

fn parse_named(text: &str) -> Result<NamedModel, &'static str> {
    match text.split_once('=').map(|(name, source)| (name.trim(), source.trim())) {
        Some((name, source)) if !name.is_empty() && !source.is_empty() => {
            Ok(NamedModel { name: name.to_owned(), source: source.to_owned(), ..NamedModel::default() })
        }
        _ => Err("expected a name, `=` and a model, such as poet=./my-poet"),
    }
}

/// The flags of the given sections and keys, for a command to take. Each has its key as its id, and reads its variable.
pub fn flags(scope: &[&str]) -> Vec<Arg> {
    let (settings, mut flags) = (declared::<Config>(), Vec::new());
    for &name in scope {
        for setting in settings.iter().filter(|one| key(one) == name || one.get_help_heading() == Some(name)) {
            let flag = setting.clone().id(key(setting));
            flags.push(if let Some(name) = variable(&key(setting)) { flag.env(name) } else { flag });
        }
    }
    flags
}

/// The variable that a setting is read from.
fn variable(key: &str) -> Option<String> {
    let own = format!("GPT2_{}", key.to_uppercase());
    let holds_port = |name: &str| std::env::var(name).is_ok_and(|value| !value.is_empty() && !value.contains("://"));
    match (key, std::env::var_os(&own)) {
        // The image sets `GPT2_MODEL` to nothing unless it has a model baked in.
        ("model", Some(value)) if value.is_empty() => None,
        // Cloud Run and its like name the port in `PORT`.
        ("port", _) if !holds_port(&own) && holds_port("PORT") => Some("PORT".to_owned()),
        // Kubernetes sets `GPT2_PORT` to a URL if a Service is named `gpt2`.
        ("port", Some(_)) if !holds_port(&own) => None,
        _ => Some(own),
    }
}
