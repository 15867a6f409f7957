//! Text in and out of a model: tokenizers, stop strings and chat templates.
//!
//! [`Tokenizer::load`] builds a checkpoint's tokenizer as transformers would. Requests encode through an [`Encoder`],
//! in pieces of bounded size. A reply's tokens go through a [`Detokenizer`], and its text through a [`TextStream`],
//! which looks for stop strings.

mod assemble;
mod cache_scope;
mod chat;
mod classes;
mod detokenizer;
mod encoder;
mod healing;
mod lexicon;
mod parts;
mod phrase;
mod piece_cache;
mod pieces;
mod sentencepiece;
mod spelling;
mod stream;
mod template_environment;
mod tokenizer;
mod trie;
mod utf8;
mod vocabulary;

use std::sync::LazyLock;

pub use cache_scope::CacheScope;
pub use chat::{ChatTemplate, Ending, Message, NAMED_TEMPLATES, Rendering, Turn, defuse_special_tokens};
pub use classes::END_OF_TEXT;
pub use detokenizer::Detokenizer;
pub use encoder::{Encoder, EncoderLock};
pub use healing::{Fork, MAX_RESPELLED_BYTES, MAX_RESPELLED_TOKENS};
pub use lexicon::TokenSet;
pub use phrase::{Phrase, is_han_or_kana, last_word};
pub use pieces::{EncodeError, Unread};
pub use stream::{Stops, TextStream};
pub use tokenizer::{Roles, Tokenizer};
pub use trie::{Tries, trie_nodes};
pub use utf8::Utf8Decoder;
pub use vocabulary::Vocabulary;

/// English prose. Its start calibrates the quantised precisions, and `check` evaluates them on the rest.
pub static SAMPLE_TEXT: LazyLock<String> = LazyLock::new(|| {
    // A checkout's line ends must not change a model's numbers.
    include_str!("sample.txt").replace("\r\n", "\n")
});
