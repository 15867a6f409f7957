//! What a process serves, and within which limits. Flags, the config file and the library each fill these structs.

use std::fmt::{self, Display};
use std::path::PathBuf;

use crate::backend::{BackendChoice, Device, Precision};
use crate::checkpoint::{ACTIVATIONS, Activation, Assumption, Checkpoint, CheckpointError, Freshness, Sources};
use crate::params::{Defaults, Inherited, ModelDefaults};
use crate::platform;

pub const DEFAULT_MAX_QUEUE: usize = 256;
pub const DEFAULT_MAX_BATCH: usize = 32;
pub const MAX_QUEUE: usize = 1 << 16;
pub const MAX_BATCH: usize = 1024;
pub const DEFAULT_MODEL: &str = "openai-community/gpt2";
pub const MAX_THREADS: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackendName {
    Native,
    Candle,
}

impl BackendName {
    pub const ALL: [Self; 2] = [Self::Native, Self::Candle];

    pub fn description(self) -> &'static str {
        match self {
            Self::Native => "Our kernels",
            Self::Candle => "The slow, readable reference, in f32 and outside the memory limit",
        }
    }
}

impl Display for BackendName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if *self == Self::Native { "native" } else { "candle" })
    }
}

/// Where the defaults come from for what neither a request nor `--defaults` sets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DefaultsSource {
    #[default]
    Auto,
    Server,
    Model,
}

impl DefaultsSource {
    pub const ALL: [Self; 3] = [Self::Auto, Self::Server, Self::Model];

    pub fn description(self) -> &'static str {
        match self {
            Self::Auto => "What the model's generation_config.json sets, and then the route's",
            Self::Server => "Only the route's, such as those of OpenAI's API",
            Self::Model => "What the model sets, and then those of transformers' generate(), which is greedy",
        }
    }
}

impl Display for DefaultsSource {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Auto => "auto",
            Self::Server => "server",
            Self::Model => "model",
        })
    }
}

/// The settings of one served model.
#[derive(Debug, Clone, Default)]
pub struct ModelSettings {
    /// A folder, a file, a name under `models/` or a hub id.
    pub source: String,
    /// Whether the user named no model, so that the source is the built-in default.
    pub is_fallback: bool,
    pub tokenizer: Option<String>,
    /// The base of an adapter, in place of the one that it names.
    pub base: Option<String>,
    /// Whether `base` is for the adapters that are served beside this model, unless it is one itself.
    pub is_base_shared: bool,
    pub activation: Option<Activation>,
    pub assumed: Vec<Assumption>,
    pub precision: Option<Precision>,
    /// A file, or the name of a template that is built in.
    pub chat_template: Option<PathBuf>,
    pub defaults: Defaults,
    pub generation_defaults: DefaultsSource,
    /// The source of a smaller model with the same tokenizer, for speculative decoding.
    pub draft: Option<String>,
    pub aliases: Vec<String>,
}

impl ModelSettings {
    pub fn backend(&self, device: BackendChoice) -> BackendChoice {
        if device == BackendChoice::Candle { device } else { device.at(self.precision.unwrap_or(Precision::F16)) }
    }

    pub fn sources(&self) -> Sources<'_> {
        Sources {
            model: &self.source,
            tokenizer: self.tokenizer.as_deref(),
            base: self.base.as_deref(),
            is_base_shared: self.is_base_shared,
            activation: self.activation,
            assumed: &self.assumed,
        }
    }

    pub fn open(&self, freshness: Freshness) -> Result<Checkpoint, CheckpointError> {
        Checkpoint::open(self.sources(), freshness)
    }

    /// The settings that its requests inherit, and the model's own among them. `tokens` is the vocabulary's size.
    pub fn inherited(
        &self,
        checkpoint: &Checkpoint,
        tokens: usize,
    ) -> Result<(Inherited, Option<ModelDefaults>), String> {
        let own = ModelDefaults::read(checkpoint.text.generation.as_ref(), tokens);
        let own = own.following_transformers(self.generation_defaults == DefaultsSource::Model);
        let applies = match self.generation_defaults {
            // A classifier's config may keep the settings of the model that it was trained from.
            DefaultsSource::Auto => checkpoint.labels().is_none(),
            chosen => chosen == DefaultsSource::Model,
        };
        let own = applies.then_some(own);
        Ok((Inherited::new(&self.defaults, own.as_ref(), tokens)?, own))
    }

    /// Sets what the flag `--name` sets.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "tokenizer" => self.tokenizer = Some(value.to_owned()),
            "base-model" => self.base = Some(value.to_owned()),
            "activation" => self.activation = Some(parse_activation(value)?),
            "assume" => {
                for name in value.split(',') {
                    self.assumed.push(parse_choice(&Assumption::NAMED, name.trim())?);
                }
            }
            "defaults" => self.defaults = value.parse()?,
            "generation-defaults" => self.generation_defaults = parse_choice(&DefaultsSource::ALL, value)?,
            "precision" => self.precision = Some(parse_choice(&Precision::ALL, value)?),
            "chat-template" => self.chat_template = Some(value.into()),
            "draft-model" => self.draft = Some(value.to_owned()),
            _ => return Err("this is not one of the model's or the engine's settings".to_owned()),
        }
        if value.is_empty() { Err("needs a value".to_owned()) } else { Ok(()) }
    }

    /// The draft model's settings, which have only the tokenizer in common with these. It changes no answer, so any
    /// guess about it will do.
    pub fn of_draft(&self) -> Option<Self> {
        let assumed = [&Assumption::NAMED[..], &[Assumption::Activation, Assumption::NoAdapter]].concat();
        Some(Self { source: self.draft.clone()?, tokenizer: self.tokenizer.clone(), assumed, ..Self::default() })
    }
}

/// A model from `--serve`, `--lora` or a table in the config file.
#[derive(Debug, Clone, Default)]
pub struct NamedModel {
    pub name: String,
    pub source: String,
    /// Whether it is an adapter that shares another model's weights.
    pub is_lora: bool,
    pub aliases: Vec<String>,
    /// Its own settings, by the names of their flags.
    pub overrides: Vec<(String, String)>,
}

impl NamedModel {
    pub fn over(&self, inherited: ModelSettings) -> Result<ModelSettings, String> {
        let mut settings = ModelSettings { source: self.source.clone(), ..inherited };
        settings.aliases.extend_from_slice(&self.aliases);
        self.overrides.iter().try_for_each(|(name, value)| settings.set(name, value)).map(|()| settings)
    }
}

/// The settings of the process.
#[derive(Debug, Clone)]
pub struct HostSettings {
    /// The default model. If its source is empty, the first of `named` that is no adapter takes its place.
    pub model: ModelSettings,
    pub named: Vec<NamedModel>,
    /// Folders whose subfolders are adapters.
    pub lora_dirs: Vec<PathBuf>,
    pub device: Device,
    pub backend: BackendName,
    pub threads: usize,
    pub memory_limit: Option<usize>,
    pub gpu_memory_limit: Option<usize>,
    pub max_queue: usize,
    pub max_batch: usize,
    pub prefix_cache: bool,
    pub speculation: bool,
}

impl HostSettings {
    pub fn new(source: &str) -> Self {
        Self {
            model: ModelSettings { source: source.to_owned(), ..ModelSettings::default() },
            named: Vec::new(),
            lora_dirs: Vec::new(),
            device: Device::Cpu,
            backend: BackendName::Native,
            threads: platform::cpu_quota(),
            memory_limit: None,
            gpu_memory_limit: None,
            max_queue: DEFAULT_MAX_QUEUE,
            max_batch: DEFAULT_MAX_BATCH,
            prefix_cache: true,
            speculation: true,
        }
    }

    /// Sets what the flag `--name` sets.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "device" => self.device = value.parse()?,
            "backend" => self.backend = parse_choice(&BackendName::ALL, value)?,
            "threads" => self.threads = parse_count(value, MAX_THREADS)?,
            "memory-limit" => self.memory_limit = Some(parse_size(value)?),
            "gpu-memory-limit" => self.gpu_memory_limit = Some(parse_size(value)?),
            "max-queue" => self.max_queue = parse_count(value, MAX_QUEUE)?,
            "max-batch" => self.max_batch = parse_count(value, MAX_BATCH)?,
            "no-prefix-cache" => self.prefix_cache = !parse_switch(value)?,
            "no-draft" => self.speculation = !parse_switch(value)?,
            _ => self.model.set(name, value)?,
        }
        Ok(())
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

pub fn parse_choice<T: Copy + Display>(choices: &[T], text: &str) -> Result<T, String> {
    let names = Vec::from_iter(choices.iter().map(T::to_string));
    let index = names.iter().position(|name| name.eq_ignore_ascii_case(text));
    index.map(|index| choices[index]).ok_or_else(|| format!("expected one of {}", names.join(", ")))
}

pub fn parse_activation(text: &str) -> Result<Activation, String> {
    let name = parse_choice(&ACTIVATIONS.map(|(name, _)| name), text)?;
    Ok(Activation::named(name).expect("the name is from the list"))
}

pub fn parse_size(text: &str) -> Result<usize, String> {
    let size: bytesize::ByteSize = text.trim().parse().map_err(|_| "expected a size such as 448MiB, 2GiB or 1.5GB")?;
    size.as_u64().try_into().map_err(|_| "too large for this machine".to_owned())
}

fn parse_count(text: &str, most: usize) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|count| (1..=most).contains(count))
        .ok_or_else(|| format!("expected a whole number from 1 to {most}"))
}

fn parse_switch(text: &str) -> Result<bool, &'static str> {
    match &*text.to_lowercase() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_or_decimal() {
        assert_eq!(parse_size("448MiB"), Ok(448 << 20));
        assert_eq!(parse_size("2 gib"), Ok(2 << 30));
        assert_eq!(parse_size("1.5GB"), Ok(1_500_000_000));
        assert!(parse_size("lots").is_err() && parse_size("-1GB").is_err() && parse_size("").is_err());
    }
}
