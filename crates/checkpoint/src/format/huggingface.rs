//! Reads a folder as transformers' `save_pretrained` writes it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::architecture::{ACTIVATIONS, Activation, Architecture, GPT2_END_TOKEN};
use super::blob::Blob;
use super::classifier::ClassifierConfig;
use super::doubt::{Assumption, Doubt};
use super::error::{Result, quoted};
use super::folder::{Folder, stays_inside};
use super::manifest::{GenerationFile, Manifest, TextFiles, token_ids};
use super::stored::Tensors;
use super::tokenizer_files::{TokenizerFiles, TokenizerFormat};
use super::torch::TorchFile;
use super::{names, safetensors};

pub const CONFIG: &str = super::manifest::MODEL_CONFIG;
pub const GENERATION_CONFIG: &str = "generation_config.json";
pub const SAFETENSORS: &str = "model.safetensors";
/// The names that the weights' file may have, in order of preference.
pub const WEIGHTS: [&str; 4] =
    [SAFETENSORS, "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];

/// transformers' generic config keys, which override GPT-2's own.
const ALIASES: [(&str, &str); 4] = [
    ("hidden_size", "n_embd"),
    ("max_position_embeddings", "n_positions"),
    ("num_attention_heads", "n_head"),
    ("num_hidden_layers", "n_layer"),
];

/// Defaults are those of transformers' `GPT2Config`.
#[derive(Deserialize, Serialize)]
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
    layer_norm_epsilon: f64,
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
            bos_token_id: GPT2_END_TOKEN.into(),
            eos_token_id: GPT2_END_TOKEN.into(),
        }
    }
}

impl Config {
    fn read(file: &Blob, mut keys: Map<String, Value>) -> Result<Self> {
        // The model type is checked first, because another architecture's keys may have other types.
        if let Some(other) = keys.get("model_type").and_then(Value::as_str).filter(|&name| name != "gpt2") {
            return Err(file.error(format!("model_type is {}; only GPT-2 models can be served", quoted(other))));
        }
        if keys.get("is_causal") == Some(&Value::Bool(false)) {
            return Err(
                file.error("is_causal is false, so its tokens see later ones; only causal models can be served")
            );
        }
        for (alias, key) in ALIASES {
            if let Some(value) = keys.remove(alias) {
                keys.insert(key.to_owned(), value);
            }
        }
        file.deserialize(Value::Object(keys))
    }

    fn architecture(&self) -> std::result::Result<Architecture, String> {
        if self.add_cross_attention {
            return Err("add_cross_attention is true; only plain language models can be served".to_owned());
        }
        let Some(activation) = Activation::named(&self.activation_function) else {
            let (name, known) = (quoted(&self.activation_function), ACTIVATIONS.map(|(name, _)| name).join(", "));
            return Err(format!("activation_function {name} is not supported; it must be one of {known}"));
        };
        let standard =
            Architecture::standard(self.vocab_size, self.n_positions, self.n_embd, self.n_layer, self.n_head);
        let architecture = Architecture {
            mlp_width: self.n_inner.unwrap_or(standard.mlp_width),
            activation,
            norm_epsilon: self.layer_norm_epsilon as f32,
            scale_by_head_size: self.scale_attn_weights,
            scale_by_layer: self.scale_attn_by_inverse_layer_idx,
            tied_head: self.tie_word_embeddings,
            ..standard
        };
        architecture.validate()?;
        Ok(architecture)
    }
}

/// Says why the model may be more than a plain GPT-2.
fn other_class(config: &Map<String, Value>) -> Option<String> {
    // A multiple-choice head or TRL's value head leaves the language model as it is.
    const SERVED: [&str; 6] = [
        "GPT2LMHeadModel",
        "GPT2Model",
        "GPT2ForSequenceClassification",
        "GPT2DoubleHeadsModel",
        "GPT2HeadWithValueModel",
        "AutoModelForCausalLMWithValueHead",
    ];
    if config.get("auto_map").and_then(Value::as_object).is_some_and(|map| !map.is_empty()) {
        return Some("auto_map names Python code of the model's own, which cannot be run here".to_owned());
    }
    let is_served = |class: &&str| {
        SERVED.contains(&["TF", "Flax", "FSDP"].iter().find_map(|start| class.strip_prefix(start)).unwrap_or(class))
    };
    let class =
        config.get("architectures")?.as_array()?.iter().filter_map(Value::as_str).find(|class| !is_served(class))?;
    Some(format!("the model is a {}, and no language model or sequence classifier of transformers'", quoted(class)))
}

/// The file that the config names in place of the usual weights. Any fault in the config is reported later.
pub fn configured_weights(folder: &Folder) -> Option<String> {
    folder.untracked().json::<Value>(CONFIG).ok()?["transformers_weights"].as_str().map(str::to_owned)
}

/// As [`configured_weights`], but refuses a file that cannot be used.
pub fn named_weights(folder: &Folder) -> Result<Option<String>> {
    let refuse = |problem: String| Err(folder.child(CONFIG).error(format!("transformers_weights {problem}")));
    match configured_weights(folder).as_deref() {
        // An adapter is found by its own config.
        None | Some("adapter_model.bin") => Ok(None),
        Some(name) if !stays_inside(name) || !name.trim_end_matches(".index.json").ends_with(".safetensors") => {
            refuse(format!("is {}; it must be a safetensors file or index inside the folder", quoted(name)))
        }
        Some(name) if !folder.has(name) => {
            refuse(format!("is {}, which is not there; download it too, or name another weights' file", quoted(name)))
        }
        Some(name) => Ok(Some(name.to_owned())),
    }
}

/// Beside an adapter, TRL saves its value head under the name of a whole model's weights.
pub fn is_value_head(torch: &TorchFile) -> bool {
    let is_head = |tensors: Tensors| !tensors.is_empty() && tensors.keys().all(|name| name.starts_with("v_head."));
    torch.state_dict().is_ok_and(is_head)
}

/// The `config.json` that gives this architecture.
pub fn config_json(model: &Architecture, start_token: Value, end_tokens: Value) -> Value {
    serde_json::json!(Config {
        vocab_size: model.vocab,
        n_positions: model.context,
        n_embd: model.width,
        n_inner: Some(model.mlp_width),
        n_layer: model.layers,
        n_head: model.heads,
        activation_function: model.activation.name().to_owned(),
        // Widening through the decimal form keeps 1e-5 as 1e-5.
        layer_norm_epsilon: model.norm_epsilon.to_string().parse().unwrap_or(model.norm_epsilon.into()),
        scale_attn_weights: model.scale_by_head_size,
        scale_attn_by_inverse_layer_idx: model.scale_by_layer,
        tie_word_embeddings: model.tied_head,
        bos_token_id: start_token,
        eos_token_id: end_tokens,
        ..Config::default()
    })
}

/// The tensors in a safetensors file, or else in a state dictionary that PyTorch saved.
pub fn tensors_in(file: &Blob, is_safetensors: bool) -> Result<Tensors> {
    if is_safetensors { safetensors::tensors(file) } else { TorchFile::open(file)?.state_dict() }
}

pub fn open_safetensors(folder: &Folder, file: Blob) -> Result<Manifest> {
    open(folder, "Hugging Face safetensors", file, safetensors::tensors)
}

pub fn open_torch(folder: &Folder, file: Blob, torch: &TorchFile) -> Result<Manifest> {
    if is_value_head(torch) {
        return Err(file.error("it holds only TRL's value head; put the adapter that was saved with it beside it"));
    }
    open(folder, "Hugging Face PyTorch", file, |_| torch.state_dict())
}

pub fn open_sharded(folder: &Folder, index: &str) -> Result<Manifest> {
    let in_safetensors = index.contains(".safetensors");
    let format = if in_safetensors { "Hugging Face safetensors, sharded" } else { "Hugging Face PyTorch, sharded" };
    open(folder, format, folder.require(index, "check the path")?, |_| {
        let mut tensors = Tensors::new();
        for name in shard_names(folder, index)? {
            let shard = folder.require(&name, &format!("{index} lists this shard, so download it too"))?;
            tensors.extend(tensors_in(&shard, in_safetensors)?);
        }
        Ok(tensors)
    })
}

/// transformers' trainer may save the tokenizer only in the folder that holds its `checkpoint-STEP` folders.
pub fn tokenizer(folder: &Folder, config: &Map<String, Value>) -> Result<Option<TokenizerFiles>> {
    let is_step = folder.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("checkpoint-"));
    let found = match TokenizerFiles::find(folder)? {
        None if is_step => TokenizerFiles::find(&folder.parent())?,
        own => own,
    };
    Ok(found.map(|files| {
        // `AutoTokenizer` looks in the tokenizer's settings, then in the model's, and then goes by the model's type.
        let by_type = matches!(files.format, TokenizerFormat::Json).then_some("GPT2Tokenizer");
        let stated = files.class.or(config.get("tokenizer_class").and_then(Value::as_str).map(str::to_owned));
        TokenizerFiles { is_class_stated: stated.is_some(), class: stated.or(by_type.map(str::to_owned)), ..files }
    }))
}

pub fn generation_file(folder: &Folder) -> Result<Option<GenerationFile>> {
    let read = |file: Blob| Ok(GenerationFile { name: GENERATION_CONFIG, settings: file.json()? });
    folder.file(GENERATION_CONFIG)?.map(read).transpose()
}

pub fn shard_names(folder: &Folder, index: &str) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let file = folder.require(index, "check the path")?;
    let names: BTreeSet<String> = file.json::<Index>()?.weight_map.into_values().collect();
    match names.iter().find(|name| !stays_inside(name)) {
        Some(name) => {
            Err(file.error(format!("the path {} leaves the model's folder; keep all shards in it", quoted(name))))
        }
        None => Ok(names),
    }
}

/// The index that a file such as `model-00001-of-00002.safetensors` would be listed in.
pub fn index_of_shard(name: &str) -> Option<String> {
    let (numbered, extension) = name.rsplit_once('.')?;
    let (stem, _) = numbered.rsplit_once("-of-")?.0.rsplit_once('-')?;
    Some(format!("{stem}.{extension}.index.json"))
}

fn open(
    folder: &Folder,
    format: &'static str,
    file: Blob,
    read: impl FnOnce(&Blob) -> Result<Tensors>,
) -> Result<Manifest> {
    let config_file =
        folder.require(CONFIG, "the weights do not show the model's shape, so put its config beside them")?;
    let keys: Map<String, Value> = config_file.json()?;
    let config = Config::read(&config_file, keys.clone())?;
    let architecture = config.architecture().map_err(|problem| config_file.error(problem))?;
    let tensors = names::from_torch(read(&file)?);
    let mut text = TextFiles {
        start_token: token_ids(&config.bos_token_id).first().copied(),
        end_tokens: token_ids(&config.eos_token_id),
        classifier: ClassifierConfig::read(&keys),
        ..TextFiles::new(tokenizer(folder, &keys))
    };
    let doubt = other_class(&keys).map(|problem| Doubt::new(Assumption::PlainGpt2, &config_file, problem));
    text.adopt(generation_file(folder)?.unwrap_or(GenerationFile { name: CONFIG, settings: keys }));
    let mut manifest = Manifest::new(format, file, architecture, tensors, text)?;
    manifest.doubts.extend(doubt);
    Ok(manifest)
}
