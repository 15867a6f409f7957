//! The manifest that every format's reader returns, and its validation.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};

use serde_json::{Map, Value};

use super::architecture::{Architecture, CLASSIFIER_HEAD, POSITION_TABLE, TOKEN_TABLE, UNTIED_HEAD};
use super::blob::Blob;
use super::classifier::ClassifierConfig;
use super::doubt::{Assumption, Doubt};
use super::error::{ParseError, Result, damaged, quoted};
use super::stored::{Encoding, Stored, Tensors};
use super::tokenizer_files::{TokenizerFiles, TokenizerFormat};

/// Attention masks, which older versions of transformers saved beside the weights.
const MASKS: [&str; 2] = [".attn.bias", ".attn.masked_bias"];

/// The prefixes of the language model's tensors. Any others belong to extra heads, which do not affect generation.
const BODY: [&str; 5] = ["h.", "wte.", "wpe.", "ln_", "lm_head."];

pub const MODEL_CONFIG: &str = "config.json";
const MAX_LABELS: usize = 1 << 16;

/// The file that transformers' `generate` takes its defaults from.
#[derive(Debug, Clone)]
pub struct GenerationFile {
    pub name: &'static str,
    pub settings: Map<String, Value>,
}

impl GenerationFile {
    /// The ids under a key that holds one or a list, or `None` if it is absent or null.
    pub fn token_ids(&self, key: &str) -> Option<Vec<u32>> {
        self.settings.get(key).filter(|value| !value.is_null()).map(token_ids)
    }
}

pub fn token_ids(value: &Value) -> Vec<u32> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

/// A checkpoint's tokenizer files, its BOS and EOS tokens, and its settings for generating and classifying.
#[derive(Debug, Clone)]
pub struct TextFiles {
    /// An error here matters only if no other tokenizer is chosen.
    pub tokenizer: Result<Option<TokenizerFiles>>,
    pub start_token: Option<u32>,
    pub end_tokens: Vec<u32>,
    /// Whether the model was trained without special tokens, and so reads and writes `<|endoftext|>` as plain text.
    pub spelled_end: bool,
    pub generation: Option<GenerationFile>,
    pub classifier: ClassifierConfig,
}

impl TextFiles {
    pub fn new(tokenizer: Result<Option<TokenizerFiles>>) -> Self {
        let (start_token, end_tokens, spelled_end, generation, classifier) = Default::default();
        Self { tokenizer, start_token, end_tokens, spelled_end, generation, classifier }
    }

    /// A copy to keep while the model is served. It holds its files open, so that they outlast a replacement, except on
    /// Windows, where an open file would stop its folder from being renamed.
    pub fn to_keep(&self) -> Self {
        let mut kept = self.clone();
        if let (true, Ok(Some(files))) = (cfg!(windows), &mut kept.tokenizer) {
            files.file.close();
            if let TokenizerFormat::Bpe(merges) = &mut files.format {
                merges.close();
            }
        }
        kept
    }

    /// The tokens at which transformers' `generate` stops, if this is a folder that it loads.
    pub fn generation_end_tokens(&self) -> Option<Vec<u32>> {
        self.generation.as_ref().map(|file| match file.name {
            MODEL_CONFIG => self.end_tokens.clone(),
            // With a file of its own, it does not look in the model's config.
            _ => file.token_ids("eos_token_id").unwrap_or_default(),
        })
    }

    /// Takes the file's settings, and the BOS and EOS tokens that it names.
    pub(crate) fn adopt(&mut self, generation: GenerationFile) {
        self.start_token = generation.token_ids("bos_token_id").map_or(self.start_token, |ids| ids.first().copied());
        self.end_tokens = generation.token_ids("eos_token_id").unwrap_or(std::mem::take(&mut self.end_tokens));
        self.generation = Some(generation);
    }
}

/// Describes a checkpoint. It lists exactly the architecture's tensors and any classifier's head, each of the right
/// shape and inside its file.
#[derive(Clone)]
pub struct Manifest {
    pub format: &'static str,
    /// The file that lists the tensors.
    pub file: Blob,
    pub architecture: Architecture,
    pub tensors: Tensors,
    pub text: TextFiles,
    pub doubts: Vec<Doubt>,
}

impl Manifest {
    pub fn new(
        format: &'static str,
        file: Blob,
        mut architecture: Architecture,
        mut found: Tensors,
        text: TextFiles,
    ) -> Result<Self> {
        architecture.validate().map_err(|problem| file.error(problem))?;
        if architecture.tied_head {
            // A file may hold either tied tensor or both. If both are there and differ, transformers unties them too.
            match (found.get(TOKEN_TABLE), found.get(UNTIED_HEAD)) {
                (Some(table), Some(head)) if !same_values(table, head)? => architecture.tied_head = false,
                _ => found.extend(found.get(UNTIED_HEAD).map(|head| (TOKEN_TABLE.to_owned(), head.clone()))),
            }
        }
        let mut tensors = Tensors::new();
        for (name, shape) in architecture.tensors() {
            let missing =
                || file.error(format!("tensor {name} is missing; use a whole GPT-2 model and its own config"));
            let tensor = found.remove(&name).ok_or_else(missing)?;
            check(&name, &tensor, &shape)?;
            tensors.insert(name, tensor);
        }
        if let Some(head) = found.remove(CLASSIFIER_HEAD) {
            let labels = head.shape.first().map_or(1, |&labels| labels.clamp(1, MAX_LABELS));
            check(CLASSIFIER_HEAD, &head, &[labels, architecture.width])?;
            if text.classifier.misnames(labels) {
                return Err(head.blob.error(format!(
                    "the classifier has {labels} labels, which id2label does not fit; correct that in {MODEL_CONFIG}"
                )));
            }
            tensors.insert(CLASSIFIER_HEAD.to_owned(), head);
        }
        let unused = found.keys().filter(|name| name.starts_with("score.")).min();
        let doubts = Vec::from_iter(unused.map(|name| {
            let problem = format!("tensor {} has no place in transformers' classifier", quoted(name));
            Doubt::new(Assumption::PlainGpt2, &file, problem)
        }));
        // Leaving out a layer, an adapter or a bias would give fluent but wrong text.
        let matters = |name: &&String| {
            BODY.iter().any(|module| name.starts_with(module))
                && !MASKS.iter().any(|mask| name.ends_with(mask))
                && *name != UNTIED_HEAD
        };
        if let Some(name) = found.keys().filter(matters).min() {
            return Err(found[name].blob.error(format!(
                "tensor {} has no place in a GPT-2 of {} layers; use the weights' own config, and merge any adapter",
                quoted(name),
                architecture.layers
            )));
        }
        // Tensors that share bytes would let a small file ask for any amount of memory.
        let lengths: HashMap<_, _> = tensors.values().map(|tensor| (&tensor.blob.path, tensor.blob.length)).collect();
        let apart = tensors.iter().filter(|(name, _)| *name != UNTIED_HEAD).map(|(_, tensor)| tensor.bytes());
        if apart.sum::<u64>() > lengths.values().sum() {
            return Err(file.error(damaged("its tensors overlap")));
        }
        Ok(Self { format, file, architecture, tensors, text, doubts })
    }
}

pub fn check(name: &str, tensor: &Stored, shape: &[usize]) -> Result<()> {
    let fail = |problem: String| Err(tensor.blob.error(format!("tensor {name} {problem}")));
    let is_table = [TOKEN_TABLE, POSITION_TABLE, UNTIED_HEAD, CLASSIFIER_HEAD].contains(&name);
    match &tensor.encoding {
        _ if tensor.shape != shape => fail(format!(
            "has shape {:?} but the config implies {shape:?}; use the config that was saved with these weights",
            tensor.shape
        )),
        Encoding::Unusable(what) => fail(format!("is {what}; save the model again in f32, f16 or bf16")),
        _ if tensor.transposed && is_table => fail("is not contiguous; save the model as safetensors".to_owned()),
        _ if tensor.end() > tensor.blob.length => Err(tensor.blob.cut_off(tensor.end())),
        _ => Ok(()),
    }
}

fn same_values(first: &Stored, second: &Stored) -> Result<bool> {
    let comparable = (&first.encoding, &first.shape, first.transposed)
        == (&second.encoding, &second.shape, second.transposed)
        && [first, second].iter().all(|tensor| tensor.end() <= tensor.blob.length);
    if !comparable || (&first.blob.path, first.offset) == (&second.blob.path, second.offset) {
        return Ok(comparable);
    }
    const PIECE_BYTES: usize = 1 << 16;
    let mut inputs =
        [(first, first.blob.open()?, vec![0; PIECE_BYTES]), (second, second.blob.open()?, vec![0; PIECE_BYTES])];
    for done in (0..first.bytes()).step_by(PIECE_BYTES) {
        for (tensor, input, piece) in &mut inputs {
            piece.truncate((tensor.bytes() - done).min(PIECE_BYTES as u64) as usize);
            let read = input.seek(SeekFrom::Start(tensor.offset + done)).and_then(|_| input.read_exact(piece));
            tensor.blob.checked(input, read.map_err(ParseError::from))?;
        }
        if inputs[0].2 != inputs[1].2 {
            return Ok(false);
        }
    }
    Ok(true)
}
