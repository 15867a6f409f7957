//! Settings. Each is a flag, a `GPT2_*` variable and a key in the config file, in that order of precedence.

use std::path::{Path, PathBuf};

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser, RangedU64ValueParser};
use clap::{ArgAction, Args, Command, ValueEnum};

use crate::backend::{Device, Kind, Precision};
use crate::checkpoint::{Checkpoint, CheckpointError, Freshness};
use crate::{platform, text_file};

pub const DEFAULT_MAX_QUEUE: usize = 256;
pub const DEFAULT_MAX_BATCH: usize = 32;

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn seconds(least: u64) -> RangedU64ValueParser<u64> {
    RangedU64ValueParser::new().range(least..=86_400)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BackendName {
    /// Our kernels
    Native,
    /// The slow, readable reference, in f32 and outside the memory limit
    Candle,
}

/// What every command needs to find a model.
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Model")]
pub struct SourceSettings {
    /// A folder or file, a name under models/, a hub id as owner/name[@revision][:file], or 124M, 355M, 774M or 1558M
    #[arg(long, env = "GPT2_MODEL", default_value = "openai-community/gpt2", value_parser = NonEmptyStringValueParser::new())]
    pub model: String,

    /// A folder, file or hub id to take the tokenizer from [default: the model's own, or else GPT-2's if it fits]
    #[arg(long, env = "GPT2_TOKENIZER", value_parser = NonEmptyStringValueParser::new())]
    pub tokenizer: Option<String>,

    /// A TOML file of settings
    #[arg(long, env = "GPT2_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl SourceSettings {
    pub fn open(&self, freshness: Freshness) -> Result<Checkpoint, CheckpointError> {
        Checkpoint::open(&self.model, self.tokenizer.as_deref(), freshness)
    }
}

/// What every command that runs a model needs.
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Model")]
pub struct ModelSettings {
    #[command(flatten)]
    pub source: SourceSettings,

    /// cpu, gpu for the best adapter, or gpu:N for one that `gpt2-server devices` lists
    #[arg(long, env = "GPT2_DEVICE", default_value = "cpu")]
    pub device: Device,

    /// Threads for the model's arithmetic [default: what the CPU quota allows]
    #[arg(long, env = "GPT2_THREADS", value_name = "N", value_parser = count(1024))]
    pub threads: Option<usize>,
}

impl ModelSettings {
    pub fn threads(&self) -> usize {
        self.threads.unwrap_or_else(platform::cpu_quota)
    }
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineSettings {
    /// How weights and the KV cache are stored [default: f16]
    #[arg(long, env = "GPT2_PRECISION", ignore_case = true)]
    pub precision: Option<Precision>,

    /// The most memory the server and its sandbox may use, such as 448MiB, 2GiB or 1.5GB
    #[arg(long, env = "GPT2_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    /// The most memory that the model may take on the GPU; the KV pool gets what is left of it
    #[arg(long, env = "GPT2_GPU_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    pub gpu_memory_limit: Option<usize>,

    /// Requests that may wait; more are answered with 429
    #[arg(long, env = "GPT2_MAX_QUEUE", value_name = "N", default_value_t = DEFAULT_MAX_QUEUE, value_parser = count(1 << 16))]
    pub max_queue: usize,

    /// Sequences that may run at once
    #[arg(long, env = "GPT2_MAX_BATCH", value_name = "N", default_value_t = DEFAULT_MAX_BATCH, value_parser = count(1024))]
    pub max_batch: usize,

    /// What runs the model
    #[arg(long, env = "GPT2_BACKEND", default_value = "native", ignore_case = true)]
    pub backend: BackendName,

    /// A Jinja chat template [default: the model's own, or else a User/Assistant transcript]
    #[arg(long, env = "GPT2_CHAT_TEMPLATE", value_name = "FILE")]
    pub chat_template: Option<PathBuf>,

    /// Compute every prompt afresh
    #[arg(long, env = "GPT2_NO_PREFIX_CACHE", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    pub no_prefix_cache: bool,

    /// Never check guessed tokens ahead
    #[arg(long, env = "GPT2_NO_DRAFT", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    pub no_draft: bool,
}

impl EngineSettings {
    pub fn kind(&self, device: Device) -> Result<Kind, String> {
        if device == Device::Cpu && self.gpu_memory_limit.is_some() {
            return Err("--gpu-memory-limit needs --device gpu".to_owned());
        }
        match (self.backend, self.precision) {
            (BackendName::Native, precision) => {
                device.kind(precision.unwrap_or(Precision::F16)).map_err(|error| error.to_string())
            }
            (BackendName::Candle, _) if device != Device::Cpu => {
                Err("the candle backend runs only on the CPU".to_owned())
            }
            (BackendName::Candle, None | Some(Precision::F32)) => Ok(Kind::Candle),
            (BackendName::Candle, Some(other)) => Err(format!("the candle backend runs only in f32, not {other}")),
        }
    }
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "HTTP")]
pub struct Address {
    /// The address to listen on; 0.0.0.0 for every interface
    #[arg(long, env = "GPT2_HOST", default_value = "127.0.0.1")]
    pub host: String,

    /// The port to listen on; 0 picks a free one. PORT is read if GPT2_PORT is not set
    #[arg(long, env = "GPT2_PORT", default_value = "8000")]
    pub port: u16,
}

#[derive(Clone, Args)]
pub struct Aliases {
    /// Another name that requests may give as `model`; repeat it, or separate several with commas
    #[arg(long, env = "GPT2_ALIAS", value_name = "NAME", value_delimiter = ',')]
    pub alias: Vec<String>,
}

#[derive(Clone, Args)]
pub struct Patience {
    /// How long one step of the model may take before the program gives up and exits
    #[arg(long, env = "GPT2_STEP_TIMEOUT", value_name = "SECONDS", default_value = "300", value_parser = seconds(1))]
    pub step_timeout: u64,
}

/// Cannot be printed by mistake.
#[derive(Clone)]
pub struct Secret(pub String);

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "HTTP")]
pub struct HttpSettings {
    #[command(flatten)]
    pub address: Address,

    #[command(flatten)]
    pub aliases: Aliases,

    /// A key that requests must send as `Authorization: Bearer KEY`; repeat it, or separate several with commas
    #[arg(
        long,
        env = "GPT2_API_KEY",
        value_name = "KEY",
        value_delimiter = ',',
        allow_hyphen_values = true,
        hide_env_values = true,
        hide_default_value = true
    )]
    pub api_key: Vec<Secret>,

    /// A file of such keys, one on each line
    #[arg(long, env = "GPT2_API_KEY_FILE", value_name = "FILE")]
    pub api_key_file: Option<PathBuf>,

    /// An origin whose pages may call the API, or *; repeat it, or separate several with commas
    #[arg(long, env = "GPT2_CORS_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    pub cors_origin: Vec<String>,

    /// How long a client may take to send a request's head, or its body, or may pause in reading a reply
    #[arg(long, env = "GPT2_CLIENT_TIMEOUT", value_name = "SECONDS", default_value = "30", value_parser = seconds(1))]
    pub client_timeout: u64,

    /// How long a request may wait to start before it is answered with 503
    #[arg(long, env = "GPT2_QUEUE_TIMEOUT", value_name = "SECONDS", default_value = "21600", value_parser = seconds(1))]
    pub queue_timeout: u64,

    /// How long open requests get to finish after SIGTERM
    #[arg(long, env = "GPT2_DRAIN_TIMEOUT", value_name = "SECONDS", default_value = "25", value_parser = seconds(0))]
    pub drain_timeout: u64,

    #[command(flatten)]
    pub patience: Patience,

    /// How the log is written
    #[arg(long, env = "GPT2_LOG_FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
}

/// Cloud Run and its like name the port in `PORT`. Kubernetes sets `GPT2_PORT` to a URL if a Service is named `gpt2`.
pub fn with_port_variable(command: Command) -> Command {
    let is_port = |name: &&str| std::env::var(name).is_ok_and(|value| !value.is_empty() && !value.contains("://"));
    match ["GPT2_PORT", "PORT"].into_iter().find(is_port) {
        None if std::env::var_os("GPT2_PORT").is_none() => command,
        name => command.mut_args(|arg| if arg.get_id() == "port" { arg.env(name.unwrap_or("")) } else { arg }),
    }
}

fn parse_size(text: &str) -> Result<usize, String> {
    let size: bytesize::ByteSize = text.trim().parse().map_err(|_| "expected a size such as 448MiB, 2GiB or 1.5GB")?;
    size.as_u64().try_into().map_err(|_| "too large for this machine".to_owned())
}

/// A config file's values, each already accepted by its flag's parser.
pub struct ConfigFile(Vec<(String, Vec<String>)>);

/// Every setting that the file may hold, as flags that read no variables.
fn file_settings() -> Command {
    let command = Command::new("config").no_binary_name(true);
    HttpSettings::augment_args(EngineSettings::augment_args(ModelSettings::augment_args(command)))
        .mut_args(|arg| arg.env(None))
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
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            // The library's own message quotes the line, which may hold a key.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("line {}: {}", before.matches('\n').count() + 1, error.message().trim_end())
        })?;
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
        Ok(Self(settings))
    }

    /// Makes the file's values the command's defaults, which flags and variables outrank.
    pub fn apply(&self, command: Command) -> Command {
        command.mut_args(|arg| match self.0.iter().find(|(key, _)| arg.get_id() == key.as_str()) {
            Some((_, values)) => arg.default_values(values),
            None => arg,
        })
    }
}

fn unknown_key(written: &str) -> String {
    let similarity = |key: &String| strsim::jaro(&written.to_lowercase(), key);
    match keys().into_iter().filter(|key| similarity(key) > 0.7).max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
    {
        Some(near) => format!("unknown key `{written}`; did you mean `{near}`?"),
        None => format!("unknown key `{written}`; the keys are {}, with no sections", keys().join(", ")),
    }
}

fn check_values(key: &str, value: toml::Value) -> Result<Vec<String>, String> {
    let settings = file_settings();
    let action = settings.get_arguments().find(|arg| arg.get_id() == key).map(|arg| arg.get_action().clone());
    let values = match (action, value) {
        (Some(ArgAction::SetTrue), toml::Value::Boolean(on)) => return Ok(vec![on.to_string()]),
        (Some(ArgAction::SetTrue), _) => return Err("expected true or false".to_owned()),
        (Some(ArgAction::Append), toml::Value::Array(values)) => values,
        (_, value) => vec![value],
    };
    let text = |value| match value {
        toml::Value::String(text) => Ok(text),
        toml::Value::Integer(number) => Ok(number.to_string()),
        other => Err(format!("expected a string or a whole number, not a value of type {}", other.type_str())),
    };
    let values: Vec<String> = values.into_iter().map(text).collect::<Result<_, _>>()?;
    let flags = values.iter().map(|value| format!("--{}={value}", key.replace('_', "-")));
    settings.try_get_matches_from(flags).map_err(|error| first_paragraph(&error))?;
    Ok(values)
}

/// Without the usage that follows it, for settings that did not come from a command line.
pub fn first_paragraph(error: &clap::Error) -> String {
    error.to_string().trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHIPPED: &str = include_str!("../config/default.toml");

    fn error(text: &str) -> String {
        ConfigFile::parse(text).err().unwrap()
    }

    #[test]
    fn the_shipped_file_lists_every_key_with_its_default() {
        // A setting is shown as `#key = value`; an explanation has a space after the `#`.
        let uncommented: Vec<_> =
            SHIPPED.lines().filter_map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' '))).collect();
        let shown = ConfigFile::parse(&uncommented.join("\n")).unwrap().0;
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
        let engine = <EngineSettings as clap::FromArgMatches>::from_arg_matches(&defaults).unwrap();
        assert_eq!(engine.kind(Device::Cpu), Ok(Kind::Native(Precision::F16)));
        assert!(SHIPPED.contains("#precision = \"f16\""));
    }

    #[test]
    fn every_setting_has_the_variable_that_its_name_implies() {
        let command =
            HttpSettings::augment_args(EngineSettings::augment_args(ModelSettings::augment_args(Command::new("all"))));
        for arg in command.get_arguments() {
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

    #[test]
    fn sizes_are_binary_or_decimal() {
        assert_eq!(parse_size("448MiB"), Ok(448 << 20));
        assert_eq!(parse_size("2 gib"), Ok(2 << 30));
        assert_eq!(parse_size("1.5GB"), Ok(1_500_000_000));
        assert!(parse_size("lots").is_err() && parse_size("-1GB").is_err() && parse_size("").is_err());
    }
}
