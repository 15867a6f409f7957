//! Reads a PEFT LoRA or DoRA adapter, and lays it over its base model's manifest.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};

use super::adapter_config::AdapterConfig;
use super::architecture::{Architecture, CLASSIFIER_HEAD, POSITION_TABLE, TOKEN_TABLE, UNTIED_HEAD};
use super::blob::Blob;
use super::classifier::ClassifierConfig;
use super::error::{CheckpointError, Result, quoted};
use super::folder::Folder;
use super::manifest::{self, GenerationFile, Manifest, TextFiles};
use super::stored::{Encoding, Stored, Tensors};
use super::tokenizer_files::TokenizerFiles;
use super::{huggingface, names};

pub const CONFIG: &str = "adapter_config.json";
pub const WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];
const MAX_RANK: usize = 4096;

/// What an adapter adds to one of its base's tensors.
#[derive(Debug, Clone)]
pub enum Update {
    LowRank(Box<LowRank>),
    /// `scale` times this vector is added to a bias.
    Bias {
        values: Stored,
        scale: f32,
    },
}

/// `scale * B A` is added to a matrix, seen as `[out, in]`.
#[derive(Debug, Clone)]
pub struct LowRank {
    /// `[rank, in]`
    pub a: Stored,
    /// `[out, rank]`
    pub b: Stored,
    pub scale: f32,
    /// `[out]`: the length to which DoRA then scales each output's weights.
    pub magnitudes: Option<Stored>,
    /// Whether the base's file holds the matrix as `[out, in]`.
    pub rows_are_outputs: bool,
}

/// Updates by the name of the tensor that they change.
pub type Updates = HashMap<String, Update>;

pub struct Adapter {
    pub config: AdapterConfig,
    pub config_file: Blob,
    pub file: Blob,
    pub tokenizer: Result<Option<TokenizerFiles>>,
    tensors: Tensors,
    /// PEFT matches patterns against names that start with this, except the heads'.
    body_prefix: &'static str,
    generation: Option<GenerationFile>,
    classifier: Option<ClassifierConfig>,
}

impl Adapter {
    pub fn open(folder: &Folder) -> Result<Self> {
        let config_file = folder.require(CONFIG, "an adapter needs it beside its weights")?;
        let config = AdapterConfig::read(&config_file)?;
        let name = WEIGHTS.into_iter().find(|name| folder.has(name)).unwrap_or(WEIGHTS[0]);
        let file = folder.require(name, "it holds the adapter's weights, so download it too")?;
        let saved = huggingface::tensors_in(&file, name.ends_with(".safetensors"))?;
        let model_config: Option<Map<String, Value>> = folder.json(huggingface::CONFIG)?;
        Ok(Self {
            body_prefix: if saved.keys().any(|name| name.contains(".transformer.")) { "transformer." } else { "" },
            tensors: saved.into_iter().filter_map(|(name, tensor)| Some((names::from_peft(&name)?, tensor))).collect(),
            generation: huggingface::generation_file(folder)?,
            classifier: model_config.as_ref().map(ClassifierConfig::read),
            tokenizer: huggingface::tokenizer(folder, &model_config.unwrap_or_default()),
            config,
            config_file,
            file,
        })
    }

    /// Returns the base with the tensors that the adapter replaces, and the updates to add as they are read.
    pub fn apply(mut self, base: Manifest) -> Result<(Manifest, Updates)> {
        if self.tensors.is_empty() {
            return Err(self.file.error("it holds no tensors; save the adapter again"));
        }
        let Manifest { format, file, mut architecture, mut tensors, mut text, mut doubts } = base;
        let factors: Tensors = self.tensors.extract_if(|name, _| name.contains(".lora_")).collect();
        self.replace_tables(&mut tensors, architecture.tied_head);
        architecture.vocab = tensors[TOKEN_TABLE].shape.first().copied().unwrap_or(0);
        if let Some(name) =
            self.tensors.keys().filter(|name| !tensors.contains_key(*name) && *name != CLASSIFIER_HEAD).min()
        {
            return Err(self.misfit(name, "has no place in the base model"));
        }
        tensors.extend(self.tensors.drain());
        let updates = self.updates(factors, &tensors)?;
        // An update to one of two tied tables leaves the other as it was.
        architecture.tied_head &= !updates.contains_key(TOKEN_TABLE) && !updates.contains_key(UNTIED_HEAD);
        if !matches!(self.tokenizer, Ok(None)) {
            text.tokenizer = self.tokenizer;
        }
        self.generation.into_iter().for_each(|generation| text.adopt(generation));
        let labels = tensors.get(CLASSIFIER_HEAD).and_then(|head| head.shape.first().copied()).unwrap_or(0);
        text.classifier = self.classifier.unwrap_or_else(|| text.classifier.for_new_head(labels));
        let manifest = Manifest::new(format, file, architecture, tensors, text)?;
        doubts.extend(self.config.doubt(&self.config_file));
        Ok((Manifest { doubts, ..manifest }, updates))
    }

    /// As `apply`, for a base whose weights stay as they are. The manifest has no tensor but a classifier's head.
    pub fn apply_unmerged(self, architecture: Architecture, text: TextFiles) -> Result<(Manifest, Updates)> {
        let file = self.file.clone();
        let refuse = |problem: String| file.error(format!("{problem}; serve it merged, with --serve"));
        if self.config.uses_dora() {
            return Err(refuse("DoRA rescales its base's weights, so it cannot share them".to_owned()));
        }
        let is_sharable = |name: &str| {
            name == CLASSIFIER_HEAD
                || name.starts_with("h.") && [".lora_A.weight", ".lora_B.weight"].iter().any(|end| name.ends_with(end))
        };
        if let Some(name) = self.tensors.keys().filter(|name| !is_sharable(name)).min() {
            return Err(refuse(format!(
                "tensor {} is no low-rank factor of a layer's matrix, and only those can share a base",
                quoted(name)
            )));
        }
        let absent = |(name, shape)| (name, Stored::new(&file, 0, Encoding::Zeros, shape));
        let tensors = architecture.tensors().into_iter().map(absent).collect();
        let base = Manifest { format: "PEFT", file: file.clone(), architecture, tensors, text, doubts: Vec::new() };
        let (mut manifest, updates) = self.apply(base)?;
        manifest.tensors = manifest.tensors.remove_entry(CLASSIFIER_HEAD).into_iter().collect();
        Ok((manifest, updates))
    }

    /// A saved table replaces both of a tied pair, unless it was trained as a copy of its own.
    fn replace_tables(&self, tensors: &mut Tensors, is_tied: bool) {
        if is_tied {
            let is_copy = |name: &str| self.config.trains_a_copy_of(&self.full_name(name.trim_end_matches(".weight")));
            let shared = [TOKEN_TABLE, UNTIED_HEAD]
                .into_iter()
                .filter(|name| !is_copy(name))
                .find_map(|name| self.tensors.get(name));
            let shared = shared.unwrap_or(&tensors[TOKEN_TABLE]).clone();
            tensors.extend([TOKEN_TABLE, UNTIED_HEAD].map(|name| (name.to_owned(), shared.clone())));
        }
        tensors.extend(self.tensors.get(TOKEN_TABLE).map(|table| (TOKEN_TABLE.to_owned(), table.clone())));
    }

    fn full_name(&self, module: &str) -> String {
        format!("{}{module}", if is_head(module) { "" } else { self.body_prefix })
    }

    fn misfit(&self, name: &str, problem: &str) -> CheckpointError {
        let remedy = "use the base that it was trained on: --base-model names it, or --model for a --lora";
        self.file.error(format!("tensor {} {problem}; {remedy}", quoted(name)))
    }

    fn updates(&self, mut factors: Tensors, base: &Tensors) -> Result<Updates> {
        let modules: BTreeSet<String> =
            factors.keys().filter_map(|name| Some(name.split_once(".lora_")?.0.to_owned())).collect();
        if let Some(module) = modules
            .iter()
            .find(|module| base.get(&format!("{module}.weight")).is_none_or(|weight| weight.shape.len() != 2))
        {
            return Err(self.misfit(&format!("{module}.lora_A"), "is for a matrix that the base model lacks"));
        }
        let full_names = Vec::from_iter(modules.iter().map(|module| self.full_name(module)));
        let alphas = self.config.alphas(&full_names).map_err(|problem| self.config_file.error(problem))?;
        let mut updates = Updates::new();
        for (module, alpha) in modules.iter().zip(alphas) {
            let (weight, bias) = (format!("{module}.weight"), format!("{module}.bias"));
            let product = self.low_rank(module, &base[&weight], alpha, &mut factors)?;
            if base.contains_key(&bias)
                && let Some(values) = factors.remove(&format!("{module}.lora_B.bias"))
            {
                manifest::check(&format!("{module}.lora_B.bias"), &values, &product.b.shape[..1])?;
                updates.insert(bias, Update::Bias { values, scale: product.scale });
            }
            updates.insert(weight, Update::LowRank(Box::new(product)));
        }
        match factors.keys().min() {
            Some(name) => {
                Err(self.file.error(format!("tensor {} is no part of the LoRA that {CONFIG} describes", quoted(name))))
            }
            None => Ok(updates),
        }
    }

    /// Takes one module's tensors out of `factors`.
    fn low_rank(&self, module: &str, weight: &Stored, alpha: f64, factors: &mut Tensors) -> Result<LowRank> {
        let (outputs, inputs) =
            if is_head(module) { (weight.shape[0], weight.shape[1]) } else { (weight.shape[1], weight.shape[0]) };
        let is_table = [TOKEN_TABLE, POSITION_TABLE].contains(&&*format!("{module}.weight"));
        let [a, b] =
            if is_table { ["lora_embedding_A", "lora_embedding_B"] } else { ["lora_A.weight", "lora_B.weight"] };
        let rank = factors
            .get(&format!("{module}.{a}"))
            .and_then(|a| a.shape.first())
            .map_or(1, |&rank| rank.clamp(1, MAX_RANK));
        let mut take = |part: &str, shape: &[usize]| {
            let name = format!("{module}.{part}");
            // Some versions of PEFT add `.weight` to DoRA's vector.
            let tensor = factors.remove(&name).or_else(|| factors.remove(&format!("{name}.weight")));
            let tensor = tensor.ok_or_else(|| {
                self.file.error(format!("tensor {} is missing; save the adapter again", quoted(&name)))
            })?;
            if tensor.shape != shape {
                return Err(
                    self.misfit(&name, &format!("has shape {:?}, but the base model implies {shape:?}", tensor.shape))
                );
            }
            manifest::check(&name, &tensor, shape).map(|()| tensor)
        };
        Ok(LowRank {
            a: take(a, &[rank, inputs])?,
            b: take(b, &[outputs, rank])?,
            magnitudes: self.config.uses_dora().then(|| take("lora_magnitude_vector", &[outputs])).transpose()?,
            scale: self.config.scale(alpha, rank),
            rows_are_outputs: is_head(module) || weight.transposed,
        })
    }
}

/// The heads are `[out, in]`, where GPT-2's other matrices are `[in, out]`.
fn is_head(module: &str) -> bool {
    [UNTIED_HEAD, CLASSIFIER_HEAD].iter().any(|head| head.strip_suffix(".weight") == Some(module))
}
