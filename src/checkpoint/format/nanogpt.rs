//! Reads nanoGPT's `ckpt.pt`.

use super::architecture::{Activation, Architecture, TOKEN_TABLE};
use super::blob::Blob;
use super::error::Result;
use super::folder::{Folder, stays_inside};
use super::manifest::{Manifest, TextFiles};
use super::names;
use super::pickle::Object;
use super::stored::{Encoding, Stored};
use super::tokenizer_files::TokenizerFiles;
use super::torch::TorchFile;

pub const CHECKPOINT: &str = "ckpt.pt";

/// Returns `None` for a PyTorch file that is not nanoGPT's.
pub fn open(folder: &Folder, blob: &Blob, file: &TorchFile) -> Result<Option<Manifest>> {
    let (Some(weights), Some(arguments)) = (file.root().get("model"), file.root().get("model_args")) else {
        return Ok(None);
    };
    let mut tensors = names::from_torch(file.tensors(weights)?);
    names::transpose_linears(&mut tensors);
    let size = |key: &str| {
        let missing = || blob.error(format!("model_args has no {key}; only nanoGPT's own layout is supported"));
        arguments.get(key).and_then(Object::size).ok_or_else(missing)
    };
    // Early versions left the vocabulary's size to a default.
    let table_rows = tensors.get(TOKEN_TABLE).and_then(|table| table.shape.first().copied());
    let vocab = size("vocab_size").or_else(|error| table_rows.ok_or(error))?;
    let standard =
        Architecture::standard(vocab, size("block_size")?, size("n_embd")?, size("n_layer")?, size("n_head")?);
    let architecture = Architecture { activation: Activation::GeluErf, ..standard };
    architecture.validate().map_err(|problem| blob.error(problem))?;
    if size("bias").is_ok_and(|bias| bias == 0) {
        for (name, shape) in architecture.tensors().into_iter().filter(|(name, _)| name.ends_with(".bias")) {
            tensors.entry(name).or_insert_with(|| Stored::new(blob, 0, Encoding::Zeros, shape));
        }
    }
    let text = TextFiles::new(tokenizer(folder, file.root()));
    Manifest::new("nanoGPT", blob.clone(), architecture, tensors, text).map(Some)
}

/// Finds the tokenizer beside the checkpoint, or in `data/DATASET` of the nanoGPT folder that it was trained in.
fn tokenizer(folder: &Folder, checkpoint: Object) -> Result<Option<TokenizerFiles>> {
    let dataset = checkpoint.get("config").and_then(|config| config.get("dataset")?.text());
    match (TokenizerFiles::find(folder)?, dataset.filter(|dataset| stays_inside(dataset))) {
        (None, Some(dataset)) => TokenizerFiles::find(&folder.parent().child("data").child(dataset)),
        (beside, _) => Ok(beside),
    }
}
