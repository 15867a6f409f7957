//! Reads only the texts of a tokenizer's tokens, which takes far less time and memory than its whole definition.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::definition::{Definition, most_bytes};
use super::error::{Result, damaged};
use super::gguf_header::Header;
use super::tokenizer_files::{TokenizerFiles, TokenizerFormat};

pub struct TokenTexts {
    pub texts: Vec<String>,
    /// Whether each character of a text stands for one byte.
    pub is_byte_level: bool,
    pub may_be_unigram: bool,
}

#[derive(Deserialize)]
struct File<V> {
    model: Model<V>,
}

#[derive(Deserialize)]
struct Model<V> {
    vocab: V,
}

type Ids = HashMap<String, IgnoredAny>;

impl TokenTexts {
    pub fn read(files: &TokenizerFiles, vocab: usize) -> Result<Self> {
        let (file, refuse) = (&files.file, |error| files.file.error(damaged(error)));
        let (texts, is_byte_level, may_be_unigram) = match files.format {
            TokenizerFormat::Bpe(_) => {
                let ids: Ids = serde_json::from_str(&file.text(most_bytes(vocab))?).map_err(refuse)?;
                (ids.into_keys().collect(), true, false)
            }
            TokenizerFormat::Gguf => {
                let header = Header::read(file)?;
                let texts = header.list("tokenizer.ggml.tokens").iter().filter_map(|value| value.text());
                (texts.map(str::to_owned).collect(), true, false)
            }
            _ => match Definition::read(files, vocab)? {
                Definition::Json(json) => match serde_json::from_str::<File<Vec<(String, f64)>>>(&json) {
                    Ok(scored) => (scored.model.vocab.into_iter().map(|(text, _)| text).collect(), false, true),
                    Err(_) => {
                        let ids = serde_json::from_str::<File<Ids>>(&json).map_err(refuse)?.model.vocab;
                        (ids.into_keys().collect(), json.contains("\"ByteLevel\""), false)
                    }
                },
                Definition::SentencePiece(model) => {
                    (model.pieces.into_iter().map(|piece| piece.text).collect(), false, true)
                }
                Definition::Bpe { vocab, .. } => (vocab.into_keys().collect(), true, false),
                Definition::WordPiece(texts) | Definition::Characters(texts) => (texts, false, false),
            },
        };
        Ok(Self { texts, is_byte_level, may_be_unigram })
    }
}
