//! Reads a model's [`Manifest`] from any supported format. No file is trusted.

mod adapter;
mod adapter_config;
mod architecture;
mod archive;
mod binary;
mod blob;
mod classifier;
mod definition;
mod detect;
mod doubt;
mod error;
mod folder;
mod gguf;
mod gguf_header;
mod handle;
mod huggingface;
mod leveldb;
mod llmc;
mod manifest;
mod names;
mod nanogpt;
mod pickle;
mod quantisation;
mod safetensors;
mod sentencepiece;
mod stored;
mod tensorflow;
mod token_texts;
mod tokenizer_files;
mod torch;
mod trainer;

pub use adapter::{Adapter, CONFIG as ADAPTER_CONFIG, LowRank, Update, Updates, WEIGHTS as ADAPTER_WEIGHTS};
pub use architecture::{
    ACTIVATIONS, Activation, Architecture, CLASSIFIER_HEAD, GPT2_END_TOKEN, POSITION_TABLE, TOKEN_TABLE, UNTIED_HEAD,
};
pub use blob::BlobReader;
pub use classifier::ScoreFunction;
pub use definition::Definition;
pub use detect::{Contents, holds_adapter, open, open_tokenizer};
pub use doubt::{Assumption, Doubt};
pub use error::{CheckpointError, Parsed, Result, quoted};
pub use folder::{Folder, stays_inside};
#[cfg(test)]
pub use gguf_header::Header as GgufHeader;
pub use handle::with_opened_paths;
pub use huggingface::{CONFIG, GENERATION_CONFIG, SAFETENSORS, WEIGHTS, config_json, configured_weights, shard_names};
pub use manifest::{GenerationFile, Manifest, TextFiles};
pub use nanogpt::CHECKPOINT as NANOGPT_CHECKPOINT;
pub use sentencepiece::{Algorithm, PieceKind, SentencePiece};
pub use stored::{Encoding, Stored, Tensors};
pub use token_texts::TokenTexts;
pub use tokenizer_files::{
    AddedToken, CHAT_TEMPLATE, DEFINITION_FILES, SETTINGS_FILES, TOKENIZER_CONFIG, TOKENIZER_JSON, TokenizerFiles,
    TokenizerFormat, token_text,
};
