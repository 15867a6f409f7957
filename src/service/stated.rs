//! What a model's files tell transformers' pipeline, for a client that stands in for it.

use checkpoint::{CONFIG, Checkpoint, CheckpointError, TokenizerFiles, TokenizerFormat, token_text};
use platform::text_file;
use serde::Serialize;
use serde_json::{Map, Value};
use text::Tokenizer;
use utoipa::ToSchema;

use crate::params::ModelDefaults;

/// The pipeline has defaults of its own, so these count even where they change nothing for `generate`.
const ALWAYS_STATED: [&str; 5] = ["bos_token_id", "do_sample", "max_length", "pad_token_id", "temperature"];
/// `truncation` is the second member of a `tokenizer.json`, so the vocabulary need not be read again.
const TRUNCATION_WITHIN_BYTES: u64 = 1024;

#[derive(Serialize, ToSchema)]
pub struct Stated {
    /// The model's own generation settings, whether or not the server applies them.
    #[schema(value_type = Object)]
    generation_config: Map<String, Value>,
    /// The text that `config.json` puts before every prompt of a pipeline.
    prefix: Option<String>,
    /// The tokenizer's own limit, which may be absent, or differ from the context.
    model_max_length: Option<u64>,
    /// `left` or `right`.
    truncation_side: &'static str,
    pad_token_id: Option<u32>,
    /// Whether decoding removes the spaces before punctuation.
    clean_up_tokenization_spaces: bool,
}

impl Stated {
    pub fn read(checkpoint: &Checkpoint, tokenizer: &Tokenizer) -> Result<Self, CheckpointError> {
        let (files, generation) = (checkpoint.tokenizer_files()?, checkpoint.text.generation.as_ref());
        let own = ModelDefaults::read(generation, tokenizer.vocabulary.len());
        let usual = generation.into_iter().flat_map(|file| &file.settings);
        let usual = usual.filter(|(key, value)| ALWAYS_STATED.contains(&key.as_str()) && !value.is_null());
        let limit = files.settings.get("model_max_length").or(files.settings.get("max_len"));
        let pad_token = token_text(&files.settings["pad_token"]).and_then(|text| tokenizer.encode(text).ok());
        Ok(Self {
            generation_config: own.effective().chain(usual).map(|(key, value)| (key.clone(), value.clone())).collect(),
            prefix: generation.and_then(|_| prefix(checkpoint)),
            // "No limit" is saved as 1e30, which is no `u64`.
            model_max_length: limit.and_then(Value::as_u64),
            truncation_side: if truncates_left(files)? { "left" } else { "right" },
            pad_token_id: pad_token.filter(|ids| ids.len() == 1).map(|ids| ids[0]),
            clean_up_tokenization_spaces: tokenizer.vocabulary.tidies_spaces,
        })
    }
}

/// A model in an archive has no file here, and transformers cannot load it either.
fn prefix(checkpoint: &Checkpoint) -> Option<String> {
    let config: Value = serde_json::from_str(&text_file::read(&checkpoint.file.with_file_name(CONFIG)).ok()?).ok()?;
    config["prefix"].as_str().map(str::to_owned)
}

/// Without a setting, transformers keeps the side that was last used before the tokenizer was saved.
fn truncates_left(files: &TokenizerFiles) -> Result<bool, CheckpointError> {
    Ok(match (files.settings["truncation_side"].as_str(), &files.format) {
        (Some(side), _) => side == "left",
        (None, TokenizerFormat::Json) => {
            let start = files.file.head(TRUNCATION_WITHIN_BYTES)?;
            let start = String::from_utf8_lossy(&start);
            let rest = start.split_once("\"truncation\":").map_or("", |(_, rest)| rest);
            let truncation = serde_json::Deserializer::from_str(rest).into_iter::<Value>().next();
            matches!(truncation, Some(Ok(truncation)) if truncation["direction"] == "Left")
        }
        (None, _) => false,
    })
}
