//! The settings of one model.

use std::path::PathBuf;

use backend::{BackendChoice, Precision};
use checkpoint::{ACTIVATIONS, Activation, Assumption, Checkpoint, CheckpointError, Freshness, Sources};
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::{Args, ValueEnum};

use super::declaration::section::{INFERENCE, MODEL, SEVERAL_MODELS};
use super::declaration::{Attributes, one_of};
use super::layer::{self, Layer};
use crate::params::{Defaults, Inherited, ModelDefaults};

/// Where the defaults come from for what neither a request nor `--defaults` sets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum DefaultsSource {
    /// What the model's generation_config.json sets, and then the route's
    #[default]
    Auto,
    /// Only the route's, such as those of OpenAI's API
    Server,
    /// What the model sets, and then those of transformers' generate(), which is greedy
    Model,
}

/// The settings of one served model.
#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = MODEL)]
pub struct ModelSettings {
    /// A folder or file, a name under `models/`, a hub id as `owner/name[@revision][:file]`, or 124M, 355M, 774M or 1558M
    #[arg(long = "model", value_name = "MODEL", default_value = "openai-community/gpt2", value_parser = NonEmpty::new())]
    pub source: String,

    /// A folder, file or hub id to take the tokenizer from [default: the model's own, or else GPT-2's if it fits]
    #[arg(long, value_parser = NonEmpty::new(), example = "data/shakespeare_char/meta.pkl")]
    pub tokenizer: Option<String>,

    /// The model that a PEFT adapter was trained on; for `--lora` and `--lora-dir`, a model that is served
    /// [default: the model that the adapter names]
    #[arg(long = "base-model", value_name = "MODEL", value_parser = NonEmpty::new(), example = "distilbert/distilgpt2")]
    pub base: Option<String>,

    /// The activation function, by transformers' name, for a file that does not record it [default: the file's]
    #[arg(long, value_name = "NAME", value_parser = parse_activation, example = "gelu_new")]
    pub activation: Option<Activation>,

    /// Guesses to accept, where the model's files could be read wrongly. The error at start names the guess it needs
    #[arg(long = "assume", list_of = "GUESS", example = "padded-table")]
    #[arg(ignore_case = true, value_parser = one_of(&Assumption::NAMED, Assumption::description))]
    pub assumed: Vec<Assumption>,

    /// Whose defaults apply to what a request leaves out
    #[arg(long, value_name = "WHOSE", default_value = "auto", ignore_case = true)]
    pub generation_defaults: DefaultsSource,

    /// How weights and the KV cache are stored [default: int12, or f16 on a GPU]
    #[arg(long, help_heading = INFERENCE, example = "int8")]
    #[arg(ignore_case = true, value_parser = one_of(&Precision::ALL, Precision::description))]
    pub precision: Option<Precision>,

    /// Defaults for requests' fields, which outrank `--generation-defaults`
    #[arg(long, help_heading = INFERENCE, value_name = "JSON", default_value = "{}", hide_default_value = true)]
    #[arg(example = r#"{"temperature": 0.7, "repetition_penalty": 1.2}"#)]
    pub defaults: Defaults,

    /// A file with a Jinja chat template, or `dialogpt` [default: the model's own, or else a User/Assistant transcript]
    #[arg(long, help_heading = INFERENCE, value_name = "FILE", example = "my-template.jinja")]
    pub chat_template: Option<PathBuf>,

    /// A smaller GPT-2 with the same tokenizer, which speeds up a single stream and changes no output
    #[arg(long = "draft-model", help_heading = INFERENCE, value_name = "MODEL", value_parser = NonEmpty::new())]
    #[arg(example = "124M")]
    pub draft: Option<String>,

    /// Other names that requests may give for the default model
    #[arg(long = "alias", help_heading = SEVERAL_MODELS, list_of = "NAME", example = "gpt-3.5-turbo-instruct")]
    pub aliases: Vec<String>,

    /// Whether the user named no model, so that the source is the built-in default.
    #[arg(skip)]
    pub is_fallback: bool,

    /// Whether `base` is for the adapters that are served beside this model, unless this model is an adapter itself.
    #[arg(skip)]
    pub is_base_shared: bool,
}

fn parse_activation(text: &str) -> Result<Activation, String> {
    let names = || ACTIVATIONS.map(|(name, _)| name).join(", ");
    Activation::named(&text.to_ascii_lowercase()).ok_or_else(|| format!("expected one of {}", names()))
}

impl ModelSettings {
    pub fn backend(&self, device: BackendChoice) -> BackendChoice {
        if device == BackendChoice::Candle { device } else { device.at(self.precision.unwrap_or(Precision::Int12)) }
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

    /// The settings that the model's requests inherit, and the model's own among them. `tokens` is the vocabulary's size.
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

    /// The draft model's settings, which have only the tokenizer in common with these. A draft model changes no
    /// answer, so any guess about it will do.
    pub fn of_draft(&self) -> Option<Self> {
        let assumed = [&Assumption::NAMED[..], &[Assumption::Activation, Assumption::NoAdapter]].concat();
        Some(Self { source: self.draft.clone()?, tokenizer: self.tokenizer.clone(), assumed, ..Self::default() })
    }
}

/// A model from `--serve`, `--lora` or a section of the config file.
#[derive(Debug, Clone, Default)]
pub struct NamedModel {
    pub name: String,
    pub source: String,
    /// Whether it is an adapter that shares another model's weights.
    pub is_lora: bool,
    pub aliases: Vec<String>,
    /// The other keys of its section.
    pub overrides: Layer,
}

impl NamedModel {
    /// Its own settings replace the inherited ones, except that aliases and guesses add to them.
    pub fn over(&self, inherited: ModelSettings) -> Result<ModelSettings, String> {
        let mut own = ModelSettings { source: self.source.clone(), assumed: Vec::new(), ..inherited };
        layer::update(&mut own, &self.overrides)?;
        own.assumed.splice(..0, inherited.assumed);
        own.aliases.extend_from_slice(&self.aliases);
        Ok(own)
    }
}
