//! The settings of the engine, which all models share.

use std::path::PathBuf;

use backend::{BackendChoice, Device, Precision};
use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::{Args, ValueEnum};

use super::declaration::section::{ENGINE, SEVERAL_MODELS};
use super::declaration::{Attributes, parse_size};
use super::layer::{self, Layer};
use super::model::{ModelSettings, NamedModel};

pub const DEFAULT_MAX_QUEUE: usize = 256;
pub const DEFAULT_MAX_BATCH: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BackendName {
    /// Our kernels
    Native,
    /// The slow, readable reference, in f32 and outside the memory limit
    Candle,
}

/// The settings of the engine and of the models that it runs.
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = ENGINE)]
pub struct HostSettings {
    /// `cpu`, `gpu` for the best adapter, or `gpu:N` for an adapter that `gpt2-server devices` lists
    #[arg(long, default_value = "cpu")]
    pub device: Device,

    /// Threads for the model's arithmetic [default: what the CPU quota allows]
    #[arg(long, count_up_to = 1024, default_value_t = platform::cpu_quota(), hide_default_value = true, example = "4")]
    pub threads: usize,

    /// The most memory that the server and its sandbox may use, such as 448MiB, 2GiB or 1.5GB
    /// [default: no limit but the container's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, example = "448MiB")]
    pub memory_limit: Option<usize>,

    /// The most memory that the model may take on the GPU. The KV pool gets what is left of it
    /// [default: a pool of 8 contexts]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, example = "2GiB")]
    pub gpu_memory_limit: Option<usize>,

    /// The most requests in the queue. More are answered with 429
    #[arg(long, count_up_to = 65_536, default_value_t = DEFAULT_MAX_QUEUE)]
    pub max_queue: usize,

    /// The most sequences in the batch at once
    #[arg(long, count_up_to = 1024, default_value_t = DEFAULT_MAX_BATCH)]
    pub max_batch: usize,

    /// The backend that runs the model
    #[arg(long, default_value = "native", ignore_case = true)]
    pub backend: BackendName,

    /// Turn off the prefix cache, which changes no answer
    #[arg(long = "no-prefix-cache", value_parser = negated())]
    pub prefix_cache: bool,

    /// Turn off speculative decoding, which changes no answer
    #[arg(long = "no-draft", value_parser = negated())]
    pub speculation: bool,

    /// A folder of LoRA adapters, each in a subfolder that has its name. Repeat the flag for several
    #[arg(long = "lora-dir", help_heading = SEVERAL_MODELS, value_name = "FOLDER", example = "./adapters")]
    pub lora_dirs: Vec<PathBuf>,

    // The default model. If its source is empty, the first whole model in `named` takes its place.
    #[command(flatten)]
    pub model: ModelSettings,

    /// The models beside the default.
    #[arg(skip)]
    pub named: Vec<NamedModel>,

    /// Whether nothing is generated. A step is then full with one long text, so a larger pool would gain no speed.
    #[arg(skip)]
    pub only_reads: bool,
}

fn negated() -> impl TypedValueParser<Value = bool> {
    BoolishValueParser::new().map(|is_off| !is_off)
}

impl HostSettings {
    /// One model with the default settings.
    #[cfg(test)]
    pub fn new(source: &str) -> Self {
        Self::with(source, &[]).unwrap()
    }

    /// One model, with settings that are named as their flags or their keys are. No variable is read.
    pub fn with(source: &str, settings: &[(&str, &str)]) -> Result<Self, String> {
        let declared = layer::declared::<Self>();
        let mut given = Layer::from([("model".to_owned(), vec![source.into()])]);
        for (name, value) in settings {
            let (key, flag) = (name.replace('-', "_"), name.replace('_', "-"));
            let setting = declared.iter().find(|setting| layer::key(setting) == key);
            if setting.is_none_or(|setting| setting.get_help_heading() == Some(SEVERAL_MODELS)) {
                return Err(format!("--{flag} is not one of the model's or the engine's settings"));
            }
            // A list may have a space after each comma.
            let values = match setting.and_then(|setting| setting.get_value_delimiter()) {
                Some(comma) => value.split(comma).map(|item| item.trim().into()).collect(),
                None => vec![value.into()],
            };
            if given.insert(key, values).is_some() {
                return Err(format!("--{flag} is given twice"));
            }
        }
        layer::parse(&given)
    }

    /// The device that all models run on, at f32.
    pub fn choose_device(&self) -> Result<BackendChoice, String> {
        match (self.backend, self.device) {
            (_, Device::Cpu) if self.gpu_memory_limit.is_some() => {
                Err("--gpu-memory-limit needs --device gpu".to_owned())
            }
            (BackendName::Native, device) => device.backend(Precision::F32).map_err(|error| error.to_string()),
            (BackendName::Candle, Device::Cpu) => Ok(BackendChoice::Candle),
            (BackendName::Candle, _) => Err("the candle backend runs only on the CPU".to_owned()),
        }
    }

    /// Refuses a model's settings that do not go with the process's.
    pub fn check(&self, model: &ModelSettings) -> Result<(), String> {
        if model.draft.is_some() && !self.speculation {
            return Err(
                "--no-draft turns off the speculative decoding that --draft-model is for; give only one".to_owned()
            );
        }
        if model.draft.is_some() && (self.device, self.backend) != (Device::Cpu, BackendName::Native) {
            return Err("--draft-model needs --device cpu and --backend native".to_owned());
        }
        match model.precision.filter(|&precision| self.backend == BackendName::Candle && precision != Precision::F32) {
            Some(other) => Err(format!("the candle backend runs only in f32, not {other}")),
            None => Ok(()),
        }
    }
}
