//! Reads a model's [`Manifest`] from any supported format. No weight is decoded here, and no file is trusted.
//!
//! The fuzz targets compile this folder alone, so it imports nothing of the crate but `text_file`.

mod detect;

mod adapter;

mod adapter_config;
mod gguf;
mod huggingface;
mod llmc;
mod nanogpt;
mod tensorflow;
mod trainer;

mod manifest;
mod names;

mod token_texts;

mod classifier;
mod definition;
mod tokenizer_files;

mod gguf_header;
mod leveldb;
mod safetensors;
mod sentencepiece;
mod torch;

mod pickle;

mod folder;

mod architecture;
mod archive;
mod binary;
mod doubt;
mod stored;

mod blob;

mod handle;

mod error;

pub use adapter::{Adapter, CONFIG as ADAPTER_CONFIG, LowRank, Update, Updates, WEIGHTS as ADAPTER_WEIGHTS};
pub use architecture::{
    ACTIVATIONS, Activation, Architecture, CLASSIFIER_HEAD, POSITION_TABLE, TOKEN_TABLE, UNTIED_HEAD,
};
pub use blob::BlobReader;
pub use classifier::ScoreFunction;
pub use definition::Definition;
pub use detect::{Contents, holds_adapter, open, open_tokenizer};
pub use doubt::{Assumption, Doubt};
pub use error::{CheckpointError, ParseError, Parsed, Result, quoted};
pub use folder::{Folder, stays_inside};
#[cfg(test)]
pub use gguf_header::Header as GgufHeader;
pub use handle::with_opened_paths;
pub use huggingface::{CONFIG, GENERATION_CONFIG, SAFETENSORS, WEIGHTS, config_json, shard_names};
pub use manifest::{GenerationFile, Manifest, TextFiles};
pub use nanogpt::CHECKPOINT as NANOGPT_CHECKPOINT;
pub use sentencepiece::{Algorithm, PieceKind, SentencePiece};
pub use stored::{Encoding, Stored, Tensors};
pub use token_texts::TokenTexts;
pub use tokenizer_files::{
    AddedToken, CHAT_TEMPLATE, DEFINITION_FILES, SETTINGS_FILES, TOKENIZER_CONFIG, TOKENIZER_JSON, TokenizerFiles,
    TokenizerFormat, token_text,
};
