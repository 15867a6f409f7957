//! Writes any checkpoint as a Hugging Face folder. Weights are f32, which holds every stored value but f64's exactly.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use checkpoint::{
    CHAT_TEMPLATE, CLASSIFIER_HEAD, CONFIG, Checkpoint, CheckpointError, Freshness, GENERATION_CONFIG, SAFETENSORS,
    TOKENIZER_CONFIG, TOKENIZER_JSON, UNTIED_HEAD, config_json,
};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::{Value, json};
use text::Tokenizer;

use crate::params::ModelDefaults;
use crate::settings::ModelSettings;

/// Embedding tables are copied in pieces of this many rows.
const PIECE_ROWS: usize = 256;

#[derive(Debug, thiserror::Error)]
enum ExportError {
    #[error(transparent)]
    Reading(#[from] CheckpointError),
    #[error(transparent)]
    Writing(#[from] io::Error),
}

/// Writes the model to a new or empty folder, which appears whole or not at all. Returns the model's name.
pub fn export(model: &ModelSettings, folder: &Path) -> Result<String, CheckpointError> {
    let is_empty_folder = folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if !is_empty_folder && folder.symlink_metadata().is_ok() {
        let problem = "already exists, and nothing is ever overwritten; name a new or empty folder";
        return Err(CheckpointError::new(folder, problem));
    }
    let mut checkpoint = model.open(Freshness::Cached)?;
    let tokenizer = Tokenizer::load(&checkpoint)?;
    match write_and_rename(&mut checkpoint, &tokenizer, folder) {
        Ok(()) => Ok(checkpoint.name),
        Err(ExportError::Reading(error)) => Err(error),
        Err(ExportError::Writing(error)) => Err(CheckpointError::new(folder, format!("cannot be written: {error}"))),
    }
}

fn write_and_rename(checkpoint: &mut Checkpoint, tokenizer: &Tokenizer, folder: &Path) -> Result<(), ExportError> {
    // An existing folder may be a mount point or a working directory, so it is filled and not replaced.
    let (exists, folder) = (folder.is_dir(), std::path::absolute(folder)?);
    let parent = folder.parent().filter(|_| !exists).unwrap_or(&folder);
    std::fs::create_dir_all(parent)?;
    // The draft is a subfolder, because only its owner may read the temporary folder itself.
    let temporary = tempfile::Builder::new().prefix(".gpt2-export-").tempdir_in(parent)?;
    let draft = temporary.path().join("model");
    std::fs::create_dir(&draft)?;
    let mut weights = File::create(draft.join(SAFETENSORS))?;
    write_weights(checkpoint, &mut weights)?;
    weights.sync_all()?;
    drop(weights);
    let settings = settings_files(checkpoint, tokenizer)?;
    for (name, text) in &settings {
        let mut file = File::create(draft.join(name))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
    }
    if !exists {
        // `rename` cannot replace a file or a non-empty folder.
        return Ok(platform::rename(draft, folder)?);
    }
    if folder.read_dir()?.count() > 1 {
        return Err(io::Error::other("other files appeared in it during the export").into());
    }
    // The weights come last: until they are there, nothing takes the folder for a model.
    let mut names = settings.iter().map(|(name, _)| *name).chain([SAFETENSORS]);
    Ok(names.try_for_each(|name| platform::rename(draft.join(name), folder.join(name)))?)
}

fn write_weights(checkpoint: &mut Checkpoint, file: &mut File) -> Result<(), ExportError> {
    let (mut tensors, mut end) = (checkpoint.architecture.tensors(), 0);
    tensors.extend(
        checkpoint.labels().map(|labels| (CLASSIFIER_HEAD.to_owned(), vec![labels, checkpoint.architecture.width])),
    );
    let described = tensors.iter().map(|(name, shape)| {
        let start = end;
        end += size_of::<f32>() * shape.iter().product::<usize>();
        let name = if [UNTIED_HEAD, CLASSIFIER_HEAD].contains(&&**name) {
            name.clone()
        } else {
            format!("transformer.{name}")
        };
        (name, TensorInfo { dtype: Dtype::F32, shape: shape.clone(), data_offsets: (start, end) })
    });
    let notes = [("format".to_owned(), "pt".to_owned())].into();
    let metadata = Metadata::new(Some(notes), described.collect()).map_err(io::Error::other)?;
    let mut header = serde_json::to_vec(&metadata).map_err(io::Error::other)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    for (name, shape) in &tensors {
        match shape[..] {
            [rows, width] if !checkpoint.is_transposed(name) => {
                let mut piece = vec![0.0; PIECE_ROWS.min(rows) * width];
                for first in (0..rows).step_by(PIECE_ROWS) {
                    piece.truncate((rows - first) * width);
                    checkpoint.read(name, first * width, &mut piece)?;
                    file.write_all(bytemuck::cast_slice(&piece))?;
                }
            }
            _ => file.write_all(bytemuck::cast_slice(&checkpoint.read_all(name)?))?,
        }
    }
    Ok(())
}

fn settings_files(checkpoint: &Checkpoint, tokenizer: &Tokenizer) -> Result<Vec<(&'static str, String)>, ExportError> {
    let (model, vocabulary, source) = (&checkpoint.architecture, &tokenizer.vocabulary, checkpoint.tokenizer_files()?);
    let start = json!(tokenizer.start_token);
    let ends =
        if tokenizer.end_tokens.len() > 1 { json!(tokenizer.end_tokens) } else { json!(tokenizer.end_tokens.first()) };
    let stated = ModelDefaults::read(checkpoint.text.generation.as_ref(), vocabulary.len()).stated;
    let mut generation = Value::Object(stated);
    (generation["bos_token_id"], generation["eos_token_id"]) = (start.clone(), ends.clone());
    if vocabulary.len() < model.vocab {
        let own = generation["suppress_tokens"].as_array().cloned().unwrap_or_default();
        generation["suppress_tokens"] =
            own.into_iter().chain((vocabulary.len()..model.vocab).map(Value::from)).collect();
    }
    let mut config = config_json(model, start, ends);
    config["architectures"] = json!(["GPT2LMHeadModel"]);
    if let Some(labels) = checkpoint.labels() {
        checkpoint.text.classifier.write(labels, &mut config);
    }

    let mut settings = json!({
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": model.context,
        "split_special_tokens": tokenizer.spelled_end,
    });
    if vocabulary.tidies_spaces {
        settings["clean_up_tokenization_spaces"] = json!(true);
        settings["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"] = json!(true);
    }
    // Only special tokens are named, because transformers makes any token named here special.
    for (role, id) in [("bos_token", tokenizer.start_token), ("eos_token", tokenizer.end_token)] {
        settings[role] = id.filter(|&id| vocabulary.is_special(id)).map(|id| tokenizer.token_text(id)).into();
    }
    for (role, text) in &tokenizer.roles {
        settings[role] = json!(text);
    }

    let pretty = |value: Value| format!("{value:#}\n");
    let mut files = vec![
        (CONFIG, pretty(config)),
        (GENERATION_CONFIG, pretty(generation)),
        (TOKENIZER_CONFIG, pretty(settings)),
        (TOKENIZER_JSON, tokenizer.to_json().map_err(io::Error::other)?),
    ];
    files.extend(source.chat_template.clone().map(|template| (CHAT_TEMPLATE, template)));
    Ok(files)
}
