//! What a served model is, and its fingerprints.

use backend::Precision;
use checkpoint::{Architecture, Checkpoint, CheckpointError};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use text::{ChatTemplate, Vocabulary};

use super::Stated;

pub type Fingerprint = [u8; 32];

/// The SHA-256 of the parts, each followed by a NUL.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Fingerprint {
    parts.into_iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0])).finalize().into()
}

pub struct Identity {
    /// The model's name in the API.
    pub name: String,
    /// The model as it was given to `--model`, `--serve` or `--lora`.
    pub source: String,
    /// The commit of a model from the hub.
    pub revision: Option<String>,
    /// The served name of the model whose weights an adapter shares.
    pub base: Option<String>,
    pub precision: Precision,
    pub device: &'static str,
    /// The instruction set, or the GPU and its API.
    pub arithmetic: String,
    pub context: usize,
    pub tokenizer: TokenizerOrigin,
    /// Where the chat template came from.
    pub template: String,
    /// The defaults that are in use, as they were written.
    pub defaults: Map<String, Value>,
    pub stated: Stated,
    pub architecture: Architecture,
    /// A hash of the weights in the order that the backend read them. Version 1 of `batch`'s results depends on it.
    pub loaded_weights: u64,
    /// Version 1 of `score`'s and `batch`'s files stores this, so its definition must never change.
    pub stored_fingerprint: Fingerprint,
    /// Replies carry this. It also covers every weight, the arithmetic and the server's version.
    pub system_fingerprint: String,
    /// The same without the arithmetic and the version, so that machines can tell whether they serve one model.
    pub digest: String,
}

pub struct TokenizerOrigin {
    pub kind: &'static str,
    pub tokens: usize,
    pub file: String,
}

/// Hashes each tensor's first row, in name order. Training changes those rows.
pub fn hash_first_rows(checkpoint: &mut Checkpoint) -> Result<Fingerprint, CheckpointError> {
    let (mut hash, mut tensors) = (Sha256::new(), checkpoint.architecture.tensors());
    tensors.sort();
    for (name, shape) in tensors {
        let mut row = vec![0.0_f32; if checkpoint.is_transposed(&name) { shape[0] } else { shape[shape.len() - 1] }];
        checkpoint.read(&name, 0, &mut row)?;
        hash.update(bytemuck::cast_slice::<f32, u8>(&row));
    }
    Ok(hash.finalize().into())
}

/// A digest of the weights, the precision, any chosen chat template, each token's bytes and any chosen settings.
pub fn stored_fingerprint(
    weights: &Fingerprint,
    precision: Precision,
    template: &ChatTemplate,
    vocabulary: &Vocabulary,
    settings: &str,
) -> Fingerprint {
    let (precision, template) = (precision.to_string(), if template.is_built_in() { "" } else { template.source() });
    let tokens = (0..vocabulary.len() as u32).map(|id| vocabulary.bytes(id));
    let settings = Some(settings.as_bytes()).filter(|settings| !settings.is_empty());
    digest([&weights[..], precision.as_bytes(), template.as_bytes()].into_iter().chain(tokens).chain(settings))
}
