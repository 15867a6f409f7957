//! Reads nanoGPT's `ckpt.pt`, and build-nanogpt's `model_STEP.pt`.

use super::architecture::{Activation, Architecture, TOKEN_TABLE};
use super::blob::Blob;
use super::doubt::{Assumption, Doubt};
use super::error::Result;
use super::folder::{Folder, stays_inside};
use super::manifest::{Manifest, TextFiles};
use super::names;
use super::pickle::Object;
use super::stored::{Encoding, Stored};
use super::tokenizer_files::TokenizerFiles;
use super::torch::TorchFile;

pub const CHECKPOINT: &str = "ckpt.pt";

const ACTIVATION_DOUBT: &str = "an older PyTorch saved this nanoGPT checkpoint, so it may be from before nanoGPT \
    changed its activation in May 2023; if it is, give --activation gelu_new, and otherwise --activation gelu";

/// Returns `None` for a PyTorch file that is neither's.
pub fn open(folder: &Folder, blob: &Blob, file: &TorchFile) -> Result<Option<Manifest>> {
    let own = file.root().get("model_args");
    let built = file.root().get("config").map(Object::attributes).filter(|config| config.get("block_size").is_some());
    let (Some(weights), Some(arguments)) = (file.root().get("model"), own.or(built)) else {
        return Ok(None);
    };
    let mut tensors = names::from_torch(file.tensors(weights)?);
    // Other trainers keep a `block_size` beside transformers' weights, which are `[in, out]`.
    let is_wide = |qkv: &Stored| qkv.shape.first() < qkv.shape.last();
    if own.is_none() && tensors.get("h.0.attn.c_attn.weight").is_none_or(is_wide) {
        return Ok(None);
    }
    names::transpose_linears(&mut tensors);
    let size = |key: &str| {
        let missing = || blob.error(format!("its settings have no {key}; only nanoGPT's own layout is supported"));
        arguments.get(key).and_then(Object::size).ok_or_else(missing)
    };
    // Early versions left the vocabulary's size to a default.
    let table_rows = tensors.get(TOKEN_TABLE).and_then(|table| table.shape.first().copied());
    let vocab = size("vocab_size").or_else(|error| table_rows.ok_or(error))?;
    let standard =
        Architecture::standard(vocab, size("block_size")?, size("n_embd")?, size("n_layer")?, size("n_head")?);
    // build-nanogpt has no `bias` setting, and uses tanh. nanoGPT gained the setting while it still used tanh.
    let has_erf = size("bias").is_ok();
    let architecture = if has_erf { Architecture { activation: Activation::GeluErf, ..standard } } else { standard };
    architecture.validate().map_err(|problem| blob.error(problem))?;
    if size("bias").is_ok_and(|bias| bias == 0) {
        for (name, shape) in architecture.tensors().into_iter().filter(|(name, _)| name.ends_with(".bias")) {
            tensors.entry(name).or_insert_with(|| Stored::new(blob, 0, Encoding::Zeros, shape));
        }
    }
    let text = TextFiles::new(tokenizer(folder, file.root()));
    let format = if own.is_some() { "nanoGPT" } else { "build-nanogpt" };
    let mut manifest = Manifest::new(format, blob.clone(), architecture, tensors, text)?;
    if has_erf && !file.is_recent {
        manifest.doubts.push(Doubt::new(Assumption::Activation, blob, ACTIVATION_DOUBT));
    }
    Ok(Some(manifest))
}

/// Finds the tokenizer beside the checkpoint, or in `data/DATASET` of the nanoGPT folder that it was trained in.
fn tokenizer(folder: &Folder, checkpoint: Object) -> Result<Option<TokenizerFiles>> {
    let dataset = checkpoint.get("config").and_then(|config| config.get("dataset")?.text());
    match (TokenizerFiles::find(folder)?, dataset.filter(|dataset| stays_inside(dataset))) {
        (None, Some(dataset)) => TokenizerFiles::find(&folder.parent().child("data").child(dataset)),
        (beside, _) => Ok(beside),
    }
}
