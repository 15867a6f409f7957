//! Reads a model's [`Manifest`] from any supported format. No weight is decoded here, and no file is trusted.
//!
//! The fuzz targets compile this folder alone, so it imports nothing of the crate but `text_file`.

mod detect;

mod gguf;
mod huggingface;
mod llmc;
mod nanogpt;
mod tensorflow;

mod manifest;
mod names;

mod definition;
mod tokenizer_files;

mod gguf_header;
mod leveldb;
mod safetensors;
mod torch;

mod pickle;

mod folder;

mod architecture;
mod archive;
mod binary;
mod stored;

mod blob;

mod handle;

mod error;

pub use architecture::{Activation, Architecture, POSITION_TABLE, TOKEN_TABLE, UNTIED_HEAD};
pub use blob::BlobReader;
pub use definition::Definition;
pub use detect::{open, open_tokenizer};
pub use error::{CheckpointError, ParseError, Parsed, Result, quoted};
pub use folder::{Folder, stays_inside};
#[cfg(test)]
pub use gguf_header::Header as GgufHeader;
pub use huggingface::{CONFIG, GENERATION_CONFIG, SAFETENSORS, WEIGHTS, config_json, shard_names};
pub use manifest::{Manifest, TextFiles};
pub use nanogpt::CHECKPOINT as NANOGPT_CHECKPOINT;
pub use stored::{Encoding, Stored, Tensors};
pub use tokenizer_files::{
    AddedToken, CHAT_TEMPLATE, DEFINITION_FILES, SENTENCE_PIECE_FILES, SETTINGS_FILES, TOKENIZER_CONFIG,
    TOKENIZER_JSON, TokenizerFiles, token_text,
};
