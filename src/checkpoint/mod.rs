//! Finds a model and reads it as named f32 tensors, a slice at a time.

mod locate;

mod hub;
mod reader;

mod format;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

pub use format::{
    Activation, AddedToken, Architecture, CHAT_TEMPLATE, CONFIG, CheckpointError, Definition, GENERATION_CONFIG,
    POSITION_TABLE, Result, SAFETENSORS, TOKEN_TABLE, TOKENIZER_CONFIG, TOKENIZER_JSON, TextFiles, TokenizerFiles,
    UNTIED_HEAD, config_json, quoted, token_text,
};
use format::{Manifest, Stored};
pub use hub::Freshness;
use reader::Reader;

/// GPT-2's vocabulary size, plain and as nanoGPT pads it.
const GPT2_VOCABS: [usize; 2] = [50257, 50304];
/// GPT-2's EOS token. transformers also writes it as the default in configs for other vocabularies.
pub const GPT2_END_TOKEN: u32 = 50256;

/// An opened model whose tensors all have the shapes that its architecture implies.
pub struct Checkpoint {
    /// The model's name in the API.
    pub name: String,
    pub format: &'static str,
    /// The file that lists the tensors.
    pub file: PathBuf,
    pub architecture: Architecture,
    pub text: TextFiles,
    tensors: format::Tensors,
    reader: Reader,
}

impl Checkpoint {
    /// Opens the values of `--model` and `--tokenizer`, downloading them if need be.
    pub fn open(model: &str, tokenizer: Option<&str>, freshness: Freshness) -> Result<Self> {
        let located = locate::model(model, tokenizer.is_none(), freshness)?;
        let Manifest { format, file, architecture, tensors, mut text } = format::open(&located.path)?;
        let fetch = |tokenizer: &str| format::open_tokenizer(&locate::tokenizer(tokenizer, freshness)?);
        if let Some(chosen) = tokenizer {
            let mut chosen = fetch(chosen)?;
            let own_template = text.tokenizer.ok().flatten().and_then(|own| own.chat_template);
            chosen.chat_template = chosen.chat_template.or(own_template);
            text.tokenizer = Ok(Some(chosen));
        } else if let (Ok(None), Some(folder)) = (&text.tokenizer, &located.tokenizer) {
            text.tokenizer = format::open_tokenizer(folder).map(Some);
        } else if matches!(text.tokenizer, Ok(None))
            && GPT2_VOCABS.contains(&architecture.vocab)
            && text.end_tokens.iter().all(|&id| id == GPT2_END_TOKEN)
        {
            tracing::info!("{} has no tokenizer, so GPT-2's is used", located.name);
            text.tokenizer = fetch(locate::GPT2).map(Some).map_err(|error| {
                file.error(format!(
                    "it has no tokenizer, and GPT-2's could not be fetched ({error}); name one with --tokenizer"
                ))
            });
        }
        let (name, file) = (located.name, file.path.to_path_buf());
        Ok(Self { name, format, file, architecture, text, tensors, reader: Reader::default() })
    }

    pub fn tokenizer_files(&self) -> Result<&TokenizerFiles> {
        let vocab = self.architecture.vocab;
        self.text.tokenizer.as_ref().map_err(Clone::clone)?.as_ref().ok_or_else(|| {
            let problem =
                format!("it has no tokenizer, and its {vocab} tokens or its end token are not GPT-2's; name one with --tokenizer");
            CheckpointError::new(&self.file, problem)
        })
    }

    /// The data types of the stored tensors, such as `f16`.
    pub fn encodings(&self) -> BTreeSet<&'static str> {
        self.tensors.values().filter_map(|tensor| tensor.encoding.name()).collect()
    }

    fn stored(&self, name: &str) -> &Stored {
        self.tensors.get(name).expect("only the architecture's tensors are asked for")
    }

    /// Whether a layer's matrix is stored as `[out, in]`, not `[in, out]`. Embeddings are always `[id, width]`.
    pub fn is_transposed(&self, name: &str) -> bool {
        self.stored(name).transposed
    }

    /// Fills `out` with the tensor's elements from `start`, in storage order.
    pub fn read(&mut self, name: &str, start: usize, out: &mut [f32]) -> Result<()> {
        self.reader.read(&self.tensors[name], start, out)?;
        // The scan has no early exit, so that it is vectorised.
        if out.iter().fold(true, |finite, value| finite & value.is_finite()) {
            Ok(())
        } else {
            Err(self.error(name, "holds NaN or infinity; use a checkpoint from before training diverged"))
        }
    }

    /// Reads a whole tensor. A layer's matrix is returned as `[in, out]`, however it is stored.
    pub fn read_all(&mut self, name: &str) -> Result<Vec<f32>> {
        let (shape, transposed) = (self.stored(name).shape.clone(), self.is_transposed(name));
        let mut values = vec![0.0; shape.iter().product()];
        if let (true, &[inputs, outputs]) = (transposed, &shape[..]) {
            let mut row = vec![0.0; inputs];
            for output in 0..outputs {
                self.read(name, output * inputs, &mut row)?;
                values[output..].iter_mut().step_by(outputs).zip(&row).for_each(|(value, &weight)| *value = weight);
            }
        } else {
            self.read(name, 0, &mut values)?;
        }
        Ok(values)
    }

    pub fn error(&self, name: &str, problem: impl Display) -> CheckpointError {
        self.stored(name).blob.error(format!("tensor {name} {problem}"))
    }
}
