//! Digests of all that decides a model's answers, by which a run knows that it may go on from earlier results.
//!
//! Results and checkpoints store them, so their definitions must not change. They cover the values in force, however
//! those were chosen. They leave out the server's version, the machine, the limits and where the files lie.

use std::collections::HashMap;
use std::hash::Hasher;

use backend::Precision;
use checkpoint::{Architecture, Checkpoint, CheckpointError, TokenizerFormat};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twox_hash::XxHash3_64;

use super::error::Error;
use crate::host::Loader;
use crate::params::Overrides;
use crate::service::ServedModel;

/// A tensor is hashed in pieces of this many rows.
const PIECE_ROWS: usize = 16;
/// This is added to the size of compared figures, since a few small ones have no room to average out their noise.
const SPARE_SIZE: f64 = 16.0;

/// What decides the probability of a text.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ModelDigest {
    /// The architecture, every weight, and any adapter.
    weights: u128,
    tokenizer: u128,
    pub precision: String,
}

impl ModelDigest {
    /// Names the first part that is not the same in both.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let parts = [
            (self.weights != other.weights, "another model: its weights, config or adapter differ".to_owned()),
            (self.tokenizer != other.tokenizer, "another tokenizer".to_owned()),
            (self.precision != other.precision, format!("--precision {}", self.precision.escape_debug())),
        ];
        parts.into_iter().find_map(|(differs, part)| differs.then_some(part))
    }
}

pub struct Digests {
    pub model: ModelDigest,
    /// The model's digest, with its chat template and the defaults of its requests.
    pub requests: u128,
}

/// The digests of the served models, by their names.
#[derive(Default)]
pub struct Served(HashMap<String, Digests>);

impl Served {
    /// Reads every weight once more, because the order in which a backend reads them is its own.
    pub fn read(loader: &Loader) -> Result<Self, Error> {
        let mut served = HashMap::<String, Digests>::new();
        loader.reopen(|model, checkpoint| {
            let weights = match model.identity.base.as_ref().zip(model.variant.lora.as_ref()) {
                Some((base, lora)) => {
                    short_digest([&served[base].model.weights.to_le_bytes()[..], &lora.digest.to_le_bytes()])
                }
                None => digest_weights(checkpoint)?,
            };
            let (tokenizer, precision) = (digest_tokenizer(model, checkpoint)?, model.identity.precision.to_string());
            let requests = digest_json(json!([
                weights.to_string(),
                tokenizer.to_string(),
                precision,
                model.template.source(),
                model.template.stops(),
                defaults_in_force(model)
            ]));
            let digests = Digests { model: ModelDigest { weights, tokenizer, precision }, requests };
            served.insert(model.identity.name.clone(), digests);
            Ok(())
        })?;
        Ok(Self(served))
    }

    pub fn of(&self, model: &ServedModel) -> &Digests {
        &self.0[&model.identity.name]
    }
}

/// The first 128 bits of the parts' SHA-256.
pub fn short_digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u128 {
    let hash = crate::service::digest(parts);
    u128::from_be_bytes(std::array::from_fn(|index| hash[index]))
}

pub fn digest_json(mut value: Value) -> u128 {
    value.sort_all_objects();
    short_digest([value.to_string().as_bytes()])
}

fn digest_weights(checkpoint: &mut Checkpoint) -> Result<u128, CheckpointError> {
    let (mut hash, mut tensors, mut piece) = (XxHash3_64::new(), checkpoint.architecture.tensors(), Vec::new());
    tensors.sort();
    for (name, shape) in tensors {
        let (is_transposed, length) = (checkpoint.is_transposed(&name), shape.iter().product::<usize>());
        let step = PIECE_ROWS * if is_transposed { shape[0] } else { shape[shape.len() - 1] };
        hash.write(&[is_transposed.into()]);
        for start in (0..length).step_by(step) {
            piece.resize(step.min(length - start), 0.0_f32);
            checkpoint.read(&name, start, &mut piece)?;
            hash.write(bytemuck::cast_slice(&piece));
        }
    }
    // With no `..` here, a new field cannot be forgotten.
    let Architecture {
        vocab,
        context,
        width,
        mlp_width,
        layers,
        heads,
        activation,
        norm_epsilon,
        scale_by_head_size,
        scale_by_layer,
        tied_head,
    } = checkpoint.architecture;
    let (sizes, switches) =
        ([vocab, context, width, mlp_width, layers, heads], [scale_by_head_size, scale_by_layer, tied_head]);
    Ok(digest_json(json!([hash.finish(), sizes, switches, activation.name(), norm_epsilon.to_bits()])))
}

fn digest_tokenizer(model: &ServedModel, checkpoint: &Checkpoint) -> Result<u128, CheckpointError> {
    let (files, tokenizer, mut definition) = (checkpoint.tokenizer_files()?, &model.tokenizer, XxHash3_64::new());
    files.file.hash_contents(&mut definition)?;
    if let TokenizerFormat::Bpe(merges) = &files.format {
        merges.hash_contents(&mut definition)?;
    }
    let mut settings = files.settings.as_object().cloned().unwrap_or_default();
    settings.remove("chat_template");
    Ok(digest_json(json!({
        "definition": definition.finish(),
        "class": files.class,
        "settings": settings,
        "added": Vec::from_iter(files.added.iter().map(|token| (&token.text, token.id, token.special))),
        "start": tokenizer.start_token,
        "ends": tokenizer.end_tokens,
        "spelled_end": tokenizer.spelled_end,
        "frame": [&tokenizer.frame.before, &tokenizer.frame.after],
    })))
}

/// The defaults that were written down, and those that apply without being written.
fn defaults_in_force(model: &ServedModel) -> Value {
    let (mut defaults, Overrides { do_sample, temperature, top_k, .. }) =
        (model.identity.defaults.clone(), &model.defaults.overrides);
    let resolved = [
        ("do_sample", json!(do_sample)),
        ("temperature", json!(temperature)),
        ("top_k", json!(top_k.map(|top_k| top_k.to_string()))),
    ];
    defaults.extend(resolved.map(|(name, value)| (name.to_owned(), value)));
    defaults.retain(|_, value| !value.is_null());
    defaults.into()
}

/// Whether pairs of stored and fresh figures are as close as one model's are on two machines. Files of version 1 are
/// checked so, because their digests cover only part of a model.
pub fn figures_agree(pairs: impl IntoIterator<Item = (f64, f64)>, precision: Precision) -> bool {
    // On GPT-2, two implementations at f32 differ by 3e-6 of the figures' size, and f16 differs from f32 by 1e-4.
    let tolerance = match precision {
        Precision::F32 => 2e-5,
        Precision::F16 | Precision::Int12 => 2e-4,
        Precision::Int8 => 1e-3,
        Precision::W8a8 => 2e-2,
    };
    let add = |(error, size), (stored, fresh): (f64, f64)| (error + (stored - fresh).abs(), size + stored.abs());
    let (error, size): (f64, f64) = pairs.into_iter().fold((0.0, SPARE_SIZE), add);
    error <= tolerance * size
}
