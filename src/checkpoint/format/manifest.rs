//! The manifest that every format's reader returns, and its validation.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};

use super::architecture::{Architecture, POSITION_TABLE, TOKEN_TABLE, UNTIED_HEAD};
use super::blob::Blob;
use super::error::{ParseError, Result, damaged, quoted};
use super::stored::{Encoding, Stored, Tensors};
use super::tokenizer_files::TokenizerFiles;

/// Attention masks, which older versions of transformers saved beside the weights.
const MASKS: [&str; 2] = [".attn.bias", ".attn.masked_bias"];

/// The prefixes of the language model's tensors. Any others belong to extra heads, which do not affect generation.
const BODY: [&str; 5] = ["h.", "wte.", "wpe.", "ln_", "lm_head."];

/// A checkpoint's tokenizer files, and its BOS and EOS tokens.
#[derive(Debug, Clone)]
pub struct TextFiles {
    /// An error here matters only if no other tokenizer is chosen.
    pub tokenizer: Result<Option<TokenizerFiles>>,
    pub start_token: Option<u32>,
    pub end_tokens: Vec<u32>,
    /// Whether the model was trained without special tokens, and so reads and writes `<|endoftext|>` as plain text.
    pub spelled_end: bool,
}

impl TextFiles {
    pub fn new(tokenizer: Result<Option<TokenizerFiles>>) -> Self {
        Self { tokenizer, start_token: None, end_tokens: Vec::new(), spelled_end: false }
    }
}

/// Describes a checkpoint. It lists exactly the architecture's tensors, each of the right shape and inside its file.
pub struct Manifest {
    pub format: &'static str,
    /// The file that lists the tensors.
    pub file: Blob,
    pub architecture: Architecture,
    pub tensors: Tensors,
    pub text: TextFiles,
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
        Ok(Self { format, file, architecture, tensors, text })
    }
}

fn check(name: &str, tensor: &Stored, shape: &[usize]) -> Result<()> {
    let fail = |problem: String| Err(tensor.blob.error(format!("tensor {name} {problem}")));
    let is_table = [TOKEN_TABLE, POSITION_TABLE, UNTIED_HEAD].contains(&name);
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
