//! A tokenizer before it is built: its model, and the stages around that in the form that `tokenizer.json` has them.

use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::{ModelWrapper, Result, Tokenizer};

#[derive(Deserialize)]
pub struct Parts {
    pub model: ModelWrapper,
    #[serde(default)]
    pub added_tokens: Vec<tokenizers::AddedToken>,
    #[serde(default)]
    pub normalizer: Value,
    #[serde(default)]
    pub pre_tokenizer: Value,
    #[serde(default)]
    pub post_processor: Value,
    #[serde(default)]
    pub decoder: Value,
}

impl Parts {
    pub fn of(model: impl Into<ModelWrapper>) -> Self {
        let (added_tokens, normalizer, pre_tokenizer, post_processor, decoder) = Default::default();
        Self { model: model.into(), added_tokens, normalizer, pre_tokenizer, post_processor, decoder }
    }

    pub fn is_byte_level(&self) -> bool {
        [&self.pre_tokenizer, &self.decoder].into_iter().any(|stages| find_stage(stages, "ByteLevel").is_some())
    }

    /// A file's truncation and padding are left out. Training runs leave them there, and they would change a prompt.
    pub fn build(self) -> Result<Tokenizer> {
        let mut tokenizer = Tokenizer::new(self.model);
        tokenizer
            .with_normalizer(stage::<tokenizers::NormalizerWrapper>(&self.normalizer)?)?
            .with_pre_tokenizer(stage::<tokenizers::PreTokenizerWrapper>(&self.pre_tokenizer)?)
            .with_post_processor(stage::<tokenizers::PostProcessorWrapper>(&self.post_processor)?)
            .with_decoder(stage::<tokenizers::DecoderWrapper>(&self.decoder)?)
            .add_tokens(self.added_tokens)?;
        Ok(tokenizer)
    }
}

fn stage<T: serde::de::DeserializeOwned>(description: &Value) -> Result<Option<T>> {
    // Some stages borrow their strings, so they can be read only from text.
    Ok(serde_json::from_str(&description.to_string())?)
}

/// The first stage of this type, which may be inside a sequence.
pub fn find_stage<'a>(stages: &'a Value, kind: &str) -> Option<&'a Value> {
    if stages["type"] == kind {
        return Some(stages);
    }
    stages.as_object()?.values().filter_map(Value::as_array).flatten().find_map(|inner| find_stage(inner, kind))
}

/// The stages that are not null, in a sequence whose list is called `list`.
pub fn sequence(list: &str, stages: impl IntoIterator<Item = Value>) -> Value {
    json!({"type": "Sequence", list: Vec::from_iter(stages.into_iter().filter(|stage| !stage.is_null()))})
}

pub fn when(condition: bool, stage: Value) -> Value {
    if condition { stage } else { Value::Null }
}

pub fn plain(kind: &str) -> Value {
    json!({"type": kind})
}

pub fn replace(text: &str, content: &str) -> Value {
    json!({"type": "Replace", "pattern": {"String": text}, "content": content})
}

pub fn replace_matches(pattern: &str, content: &str) -> Value {
    json!({"type": "Replace", "pattern": {"Regex": pattern}, "content": content})
}

pub fn metaspace(prepend_scheme: &str, split: bool) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend_scheme, "split": split})
}

/// Decodes as SentencePiece does.
pub fn piece_decoder(byte_fallback: bool, has_prefix: bool) -> Value {
    let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
    sequence(
        "decoders",
        [replace("▁", " "), when(byte_fallback, plain("ByteFallback")), plain("Fuse"), when(has_prefix, strip)],
    )
}
