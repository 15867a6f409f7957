//! An opened model, and the one path by which its weights are read.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::hash::Hasher;
use std::path::PathBuf;

use crate::format::{
    Architecture, Assumption, CLASSIFIER_HEAD, CheckpointError, Result, Stored, Tensors, TextFiles, TokenizerFiles,
};
use crate::merge::Merger;
use crate::reader::{self, Reader};

/// The adapter that a checkpoint's weights are merged with.
#[derive(Debug, Clone)]
pub struct Adapted {
    pub kind: &'static str,
    pub file: PathBuf,
    /// The base model's name.
    pub base: String,
}

/// An opened model whose tensors all have the shapes that its architecture implies.
pub struct Checkpoint {
    /// The model's name in the API.
    pub name: String,
    /// The commit of a model from the hub.
    pub revision: Option<String>,
    pub format: &'static str,
    /// The file that lists the tensors.
    pub file: PathBuf,
    pub architecture: Architecture,
    pub text: TextFiles,
    pub adapter: Option<Adapted>,
    /// The guesses that the user has accepted.
    pub assumed: Vec<Assumption>,
    pub(crate) tensors: Tensors,
    pub(crate) reader: Reader,
    pub(crate) merger: Merger,
    pub(crate) digest: twox_hash::XxHash3_64,
}

impl Checkpoint {
    /// The number of labels, if it is a sequence classifier.
    pub fn labels(&self) -> Option<usize> {
        self.tensors.get(CLASSIFIER_HEAD).map(|head| head.shape[0])
    }

    /// The memory that merging an adapter takes while the weights are read.
    pub fn merging_bytes(&self) -> usize {
        self.merger.bytes()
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

    pub(crate) fn stored(&self, name: &str) -> &Stored {
        self.tensors.get(name).expect("only the architecture's tensors are asked for")
    }

    /// Whether a layer's matrix is stored as `[out, in]`, not `[in, out]`. Embeddings are always `[id, width]`.
    pub fn is_transposed(&self, name: &str) -> bool {
        self.stored(name).transposed
    }

    /// The number of elements in a row of a tensor, in storage order. Reads are of whole rows.
    pub fn row_length(&self, name: &str) -> usize {
        self.stored(name).rows().1
    }

    /// Fills `out` with the tensor's elements from `start`, in storage order.
    pub fn read(&mut self, name: &str, start: usize, out: &mut [f32]) -> Result<()> {
        self.reader.read(&self.tensors[name], start, out)?;
        self.merger.merge(name, &self.tensors[name], &mut self.reader, start, out)?;
        self.digest.write(bytemuck::cast_slice(out));
        // The scan has no early exit, so that it is vectorised.
        if out.iter().fold(true, |finite, value| finite & value.is_finite()) {
            Ok(())
        } else {
            let merged = if self.adapter.is_some() { "with the adapter merged " } else { "" };
            Err(self
                .error(name, format!("{merged}holds NaN or infinity; use a checkpoint from before training diverged")))
        }
    }

    /// Reads a whole tensor. A layer's matrix is returned as `[in, out]`, however it is stored.
    pub fn read_all(&mut self, name: &str) -> Result<Vec<f32>> {
        reader::read_in_order(&self.stored(name).clone(), false, |start, out| self.read(name, start, out))
    }

    pub fn error(&self, name: &str, problem: impl Display) -> CheckpointError {
        self.stored(name).blob.error(format!("tensor {name} {problem}"))
    }
}
