//! Finds a GPT-2 model, on disk or on the Hugging Face hub, and reads it as named f32 tensors, a slice at a time.
//!
//! [`Checkpoint::open`] takes the [`Sources`] that a user names. Each reader in `format/` only says where a file's
//! tensors lie, and trusts nothing in it. [`Checkpoint::read`] then decodes them, adds any adapter, and checks them.

mod factors;
mod footprint;
mod format;
mod hub;
mod likeness;
mod locate;
mod merge;
mod opened;
mod reader;
mod sources;
mod stamp;
mod unfilled;

pub use footprint::with_model_files;
pub use format::{
    ACTIVATIONS, Activation, AddedToken, Algorithm, Architecture, Assumption, CHAT_TEMPLATE, CLASSIFIER_HEAD, CONFIG,
    CheckpointError, Definition, Doubt, GENERATION_CONFIG, GPT2_END_TOKEN, GenerationFile, POSITION_TABLE, PieceKind,
    Result, SAFETENSORS, ScoreFunction, SentencePiece, TOKEN_TABLE, TOKENIZER_CONFIG, TOKENIZER_JSON, TextFiles,
    TokenTexts, TokenizerFiles, TokenizerFormat, UNTIED_HEAD, config_json, quoted, token_text,
};
pub use hub::{Freshness, is_in_hub_cache};
pub use locate::is_same_model;
pub use opened::{Adapted, Checkpoint};
pub use sources::{Kinship, Sources, Unmerged};
pub use stamp::{Stamp, stamp};
