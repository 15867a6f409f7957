//! Tokenization, detokenization, stop strings and chat templates.

mod chat;
mod encoder;
mod healing;
mod stream;
mod template_environment;

mod tokenizer;

mod assemble;
mod detokenizer;
mod lexicon;
mod piece_cache;
mod pieces;
mod vocabulary;

mod classes;
mod sentencepiece;

mod cache_scope;
mod parts;
mod phrase;
mod spelling;
mod trie;
mod utf8;

pub use assemble::END_OF_TEXT;
pub use cache_scope::CacheScope;
pub use chat::{ChatTemplate, Ending, Message, NAMED_TEMPLATES, Rendering, Turn, defuse_special_tokens};
pub use detokenizer::Detokenizer;
pub use encoder::{Encoder, EncoderLock};
pub use healing::{Fork, MAX_RESPELLED_BYTES, MAX_RESPELLED_TOKENS};
pub use lexicon::TokenSet;
pub use phrase::{Phrase, last_word};
pub use pieces::{EncodeError, Unread};
pub use stream::{Stops, TextStream};
pub use tokenizer::{Roles, Tokenizer};
pub use trie::{Tries, trie_nodes};
pub use utf8::Utf8Decoder;
pub use vocabulary::Vocabulary;

/// English prose. Its start calibrates the quantised precisions, and `check` evaluates them on the rest.
pub const SAMPLE_TEXT: &str = include_str!("sample.txt");
