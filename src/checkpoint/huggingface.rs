//! A folder as transformers' `save_pretrained` writes it.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::safetensors::SafetensorsFile;
use super::{Activation, Architecture, Checkpoint, CheckpointError, Result, TextFiles};
use crate::text_file;

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const GENERATION_CONFIG: &str = "generation_config.json";
const CHAT_TEMPLATE: &str = "chat_template.jinja";

/// In download order. The weights come last, so a cache that holds them holds everything.
pub const REQUIRED_FILES: [&str; 3] = [CONFIG, TOKENIZER, WEIGHTS];
pub const OPTIONAL_FILES: [&str; 3] = [TOKENIZER_CONFIG, GENERATION_CONFIG, CHAT_TEMPLATE];

/// Defaults are those of transformers' `GPT2Config`.
#[derive(Deserialize)]
#[serde(default)]
struct Config {
    model_type: String,
    vocab_size: usize,
    n_positions: usize,
    n_embd: usize,
    n_inner: Option<usize>,
    n_layer: usize,
    n_head: usize,
    activation_function: String,
    layer_norm_epsilon: f32,
    scale_attn_weights: bool,
    scale_attn_by_inverse_layer_idx: bool,
    tie_word_embeddings: bool,
    add_cross_attention: bool,
    bos_token_id: Value,
    eos_token_id: Value,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model_type: "gpt2".to_owned(),
            vocab_size: 50257,
            n_positions: 1024,
            n_embd: 768,
            n_inner: None,
            n_layer: 12,
            n_head: 12,
            activation_function: "gelu_new".to_owned(),
            layer_norm_epsilon: 1e-5,
            scale_attn_weights: true,
            scale_attn_by_inverse_layer_idx: false,
            tie_word_embeddings: true,
            add_cross_attention: false,
            bos_token_id: 50256.into(),
            eos_token_id: 50256.into(),
        }
    }
}

impl Config {
    fn architecture(&self) -> std::result::Result<Architecture, String> {
        if self.model_type != "gpt2" {
            return Err(format!("model_type is {:?}; only GPT-2 models can be served", self.model_type));
        }
        if self.add_cross_attention {
            return Err("add_cross_attention is true; only plain language models can be served".to_owned());
        }
        let activation = match self.activation_function.as_str() {
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Activation::GeluTanh,
            "gelu" => Activation::GeluErf,
            "quick_gelu" => Activation::QuickGelu,
            "relu" => Activation::Relu,
            "silu" | "swish" => Activation::Silu,
            other => return Err(format!("activation_function {other:?} is not supported")),
        };
        let architecture = Architecture {
            vocab: self.vocab_size,
            context: self.n_positions,
            width: self.n_embd,
            mlp_width: self.n_inner.unwrap_or(self.n_embd.saturating_mul(4)),
            layers: self.n_layer,
            heads: self.n_head,
            activation,
            norm_epsilon: self.layer_norm_epsilon,
            scale_by_head_size: self.scale_attn_weights,
            scale_by_layer: self.scale_attn_by_inverse_layer_idx,
            tied_head: self.tie_word_embeddings,
        };
        architecture.validate()?;
        Ok(architecture)
    }
}

pub fn open(folder: &Path) -> Result<Checkpoint> {
    if let Some(name) = REQUIRED_FILES.iter().find(|name| !folder.join(name).is_file()) {
        let needed = REQUIRED_FILES.join(", ");
        return Err(CheckpointError::new(folder.join(name), format!("not found; a model folder needs {needed}")));
    }
    let config: Config = read_json(&folder.join(CONFIG))?;
    let architecture = config.architecture().map_err(|problem| CheckpointError::new(folder.join(CONFIG), problem))?;
    let tensors = SafetensorsFile::open(&folder.join(WEIGHTS))?;
    Ok(Checkpoint { architecture, text: text_files(folder, &config)?, tensors: Box::new(tensors) })
}

fn text_files(folder: &Path, config: &Config) -> Result<TextFiles> {
    let generation: Value = read_json(&folder.join(GENERATION_CONFIG))?;
    let tokenizer: Value = read_json(&folder.join(TOKENIZER_CONFIG))?;
    let token_ids = |key: &str, fallback: &Value| -> Vec<u32> {
        let value = if generation[key].is_null() { fallback } else { &generation[key] };
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        values.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
    };
    // A special token is saved as its text, or as an object that holds it.
    let token_text = |key: &str| tokenizer[key].as_str().or(tokenizer[key]["content"].as_str()).map(str::to_owned);
    let inline_template = match &tokenizer["chat_template"] {
        Value::Array(named) => named.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"]),
        template => Some(template),
    };
    Ok(TextFiles {
        tokenizer: folder.join(TOKENIZER),
        start_token: token_ids("bos_token_id", &config.bos_token_id).first().copied(),
        end_tokens: token_ids("eos_token_id", &config.eos_token_id),
        start_token_text: token_text("bos_token"),
        end_token_text: token_text("eos_token"),
        chat_template: read_text(&folder.join(CHAT_TEMPLATE))?
            .or(inline_template.and_then(Value::as_str).map(str::to_owned)),
    })
}

/// A file that is absent gives the default.
fn read_json<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let Some(text) = read_text(path)? else { return Ok(T::default()) };
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text))
        .map_err(|error| CheckpointError::new(path, format!("not valid: {error}")))
}

fn read_text(path: &Path) -> Result<Option<String>> {
    path.exists().then(|| text_file::read(path).map_err(|problem| CheckpointError::new(path, problem))).transpose()
}
