//! The flags that commands share. Each is also a `GPT2_*` variable and a key in the config file, which rank below it.

use std::fmt::Display;
use std::path::PathBuf;

use clap::builder::{
    BoolishValueParser, NonEmptyStringValueParser, PossibleValue, PossibleValuesParser, RangedU64ValueParser,
    TypedValueParser,
};
use clap::{ArgAction, Args, Command, ValueEnum};

use super::name_flags::NameFlags;
use crate::backend::{Device, Precision};
use crate::checkpoint::{Activation, Assumption};
use crate::params::Defaults;
use crate::platform;
use crate::settings::{
    BackendName, DEFAULT_MAX_BATCH, DEFAULT_MAX_QUEUE, DEFAULT_MODEL, DefaultsSource, HostSettings, MAX_BATCH,
    MAX_QUEUE, MAX_THREADS, ModelSettings, parse_activation, parse_choice, parse_size,
};

fn one_of<T: Copy + Display + Send + Sync>(
    choices: &'static [T],
    describe: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let values = choices.iter().map(|&choice| PossibleValue::new(choice.to_string()).help(describe(choice)));
    PossibleValuesParser::new(values).try_map(|name| parse_choice(choices, &name))
}

fn count(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

fn seconds(least: u64) -> RangedU64ValueParser<u64> {
    RangedU64ValueParser::new().range(least..=86_400)
}

/// What every command needs to find a model.
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Model")]
pub struct SourceFlags {
    /// A folder or file, a name under models/, a hub id as owner/name[@revision][:file], or 124M, 355M, 774M or 1558M [default: openai-community/gpt2]
    #[arg(long, env = "GPT2_MODEL", value_parser = NonEmptyStringValueParser::new())]
    pub model: Option<String>,

    /// A folder, file or hub id to take the tokenizer from [default: the model's own, or else GPT-2's if it fits]
    #[arg(long, env = "GPT2_TOKENIZER", value_parser = NonEmptyStringValueParser::new())]
    pub tokenizer: Option<String>,

    /// The model that a PEFT adapter was trained on, named as for --model; for --lora and --lora-dir, a model that is served [default: the one that the adapter names]
    #[arg(long, env = "GPT2_BASE_MODEL", value_name = "MODEL", value_parser = NonEmptyStringValueParser::new())]
    pub base_model: Option<String>,

    /// The activation function, by transformers' name, for a file that does not record it [default: the file's]
    #[arg(long, env = "GPT2_ACTIVATION", value_name = "NAME", value_parser = parse_activation)]
    pub activation: Option<Activation>,

    /// A guess to accept, where the model's files could be read wrongly; repeat it, or separate several with commas
    #[arg(long, env = "GPT2_ASSUME", value_name = "GUESS", value_delimiter = ',', ignore_case = true, value_parser = one_of(&Assumption::NAMED, Assumption::description))]
    pub assume: Vec<Assumption>,

    /// Whose defaults apply to what a request leaves out
    #[arg(long, env = "GPT2_GENERATION_DEFAULTS", value_name = "WHOSE", default_value = "auto", ignore_case = true, value_parser = one_of(&DefaultsSource::ALL, DefaultsSource::description))]
    pub generation_defaults: DefaultsSource,

    /// A TOML file of settings
    #[arg(long, env = "GPT2_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl SourceFlags {
    pub fn settings(&self) -> ModelSettings {
        ModelSettings {
            source: self.model.as_deref().unwrap_or(DEFAULT_MODEL).to_owned(),
            tokenizer: self.tokenizer.clone(),
            base: self.base_model.clone(),
            activation: self.activation,
            assumed: self.assume.clone(),
            generation_defaults: self.generation_defaults,
            ..ModelSettings::default()
        }
    }
}

/// What every command that runs a model needs.
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    #[command(flatten)]
    pub source: SourceFlags,

    /// cpu, gpu for the best adapter, or gpu:N for one that `gpt2-server devices` lists
    #[arg(long, env = "GPT2_DEVICE", default_value = "cpu")]
    pub device: Device,

    /// Threads for the model's arithmetic [default: what the CPU quota allows]
    #[arg(long, env = "GPT2_THREADS", value_name = "N", value_parser = count(MAX_THREADS))]
    pub threads: Option<usize>,
}

impl ModelFlags {
    pub fn threads(&self) -> usize {
        self.threads.unwrap_or_else(platform::cpu_quota)
    }
}

#[derive(Debug, Clone, Args)]
pub struct HostFlags {
    #[command(flatten)]
    pub model: ModelFlags,
    #[command(flatten)]
    engine: EngineFlags,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Engine")]
struct EngineFlags {
    /// How weights and the KV cache are stored [default: f16]
    #[arg(long, env = "GPT2_PRECISION", ignore_case = true, value_parser = one_of(&Precision::ALL, Precision::description))]
    pub precision: Option<Precision>,

    /// The most memory the server and its sandbox may use, such as 448MiB, 2GiB or 1.5GB
    #[arg(long, env = "GPT2_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    /// The most memory that the model may take on the GPU; the KV pool gets what is left of it
    #[arg(long, env = "GPT2_GPU_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    pub gpu_memory_limit: Option<usize>,

    /// The most requests in the queue; more are answered with 429
    #[arg(long, env = "GPT2_MAX_QUEUE", value_name = "N", default_value_t = DEFAULT_MAX_QUEUE, value_parser = count(MAX_QUEUE))]
    pub max_queue: usize,

    /// The most sequences in the batch at once
    #[arg(long, env = "GPT2_MAX_BATCH", value_name = "N", default_value_t = DEFAULT_MAX_BATCH, value_parser = count(MAX_BATCH))]
    pub max_batch: usize,

    /// The backend that runs the model
    #[arg(long, env = "GPT2_BACKEND", default_value = "native", ignore_case = true, value_parser = one_of(&BackendName::ALL, BackendName::description))]
    pub backend: BackendName,

    /// Defaults for requests' fields, such as '{"temperature": 0.7}'; they outrank --generation-defaults
    #[arg(long, env = "GPT2_DEFAULTS", value_name = "JSON")]
    pub defaults: Option<Defaults>,

    /// A file with a Jinja chat template, or `dialogpt` [default: the model's own, or else a User/Assistant transcript]
    #[arg(long, env = "GPT2_CHAT_TEMPLATE", value_name = "FILE")]
    pub chat_template: Option<PathBuf>,

    /// A smaller GPT-2 with the same tokenizer, named as for --model, that speeds up a single stream and changes no output
    #[arg(long, env = "GPT2_DRAFT_MODEL", value_name = "MODEL", value_parser = NonEmptyStringValueParser::new())]
    pub draft_model: Option<String>,

    /// Turn off the prefix cache
    #[arg(long, env = "GPT2_NO_PREFIX_CACHE", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    pub no_prefix_cache: bool,

    /// Turn off speculative decoding
    #[arg(long, env = "GPT2_NO_DRAFT", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    pub no_draft: bool,
}

impl HostFlags {
    pub fn settings(&self) -> HostSettings {
        let Self { model, engine } = self;
        HostSettings {
            model: ModelSettings {
                precision: engine.precision,
                chat_template: engine.chat_template.clone(),
                defaults: engine.defaults.clone().unwrap_or_default(),
                draft: engine.draft_model.clone(),
                ..model.source.settings()
            },
            named: Vec::new(),
            lora_dirs: Vec::new(),
            device: model.device,
            backend: engine.backend,
            threads: model.threads(),
            memory_limit: engine.memory_limit,
            gpu_memory_limit: engine.gpu_memory_limit,
            max_queue: engine.max_queue,
            max_batch: engine.max_batch,
            prefix_cache: !engine.no_prefix_cache,
            speculation: !engine.no_draft,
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
pub struct StepTimeout {
    /// How long one step of the model may take before the program gives up and exits
    #[arg(long = "step-timeout", env = "GPT2_STEP_TIMEOUT", value_name = "SECONDS", default_value = "300", value_parser = seconds(1), id = "step_timeout")]
    pub seconds: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

// It has no `Debug`, so that its keys cannot be printed by mistake.
#[derive(Args)]
pub struct ServeFlags {
    #[command(flatten)]
    pub host: HostFlags,

    #[command(flatten)]
    pub names: NameFlags,

    #[command(flatten)]
    pub address: Address,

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
    pub api_key: Vec<String>,

    /// A file of such keys, one on each line
    #[arg(long, env = "GPT2_API_KEY_FILE", value_name = "FILE")]
    pub api_key_file: Option<PathBuf>,

    /// A key for POST /admin/reload, which exists only with one
    #[arg(
        long,
        env = "GPT2_ADMIN_KEY",
        value_name = "KEY",
        allow_hyphen_values = true,
        hide_env_values = true,
        hide_default_value = true
    )]
    pub admin_key: Option<String>,

    /// An origin whose pages may call the API, or *; repeat it, or separate several with commas
    #[arg(long, env = "GPT2_CORS_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    pub cors_origin: Vec<String>,

    /// A name besides localhost that a server on loopback with no key answers to, or *; repeat it, or separate several with commas
    #[arg(long, env = "GPT2_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    pub allow_host: Vec<String>,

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
    pub step_timeout: StepTimeout,

    /// How the log is written
    #[arg(long, env = "GPT2_LOG_FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,

    /// Set by `--private`, which is no setting: neither a variable nor the config file can turn it on.
    #[arg(skip)]
    pub is_private: bool,

    /// Whether a config file sets anything.
    #[arg(skip)]
    pub is_configured: bool,
}

/// The image sets `GPT2_MODEL` to nothing unless it has a model baked in.
pub fn without_empty_model_variable(command: Command) -> Command {
    let is_empty = std::env::var_os("GPT2_MODEL").is_some_and(|value| value.is_empty());
    command.mut_args(|arg| if is_empty && arg.get_id() == "model" { arg.env(None) } else { arg })
}

/// Cloud Run and its like name the port in `PORT`. Kubernetes sets `GPT2_PORT` to a URL if a Service is named `gpt2`.
pub fn with_port_variable(command: Command) -> Command {
    let is_port = |name: &&str| std::env::var(name).is_ok_and(|value| !value.is_empty() && !value.contains("://"));
    match ["GPT2_PORT", "PORT"].into_iter().find(is_port) {
        None if std::env::var_os("GPT2_PORT").is_none() => command,
        name => command.mut_args(|arg| if arg.get_id() == "port" { arg.env(name.unwrap_or("")) } else { arg }),
    }
}
