//! Tokenization, detokenization, stop strings and chat templates.

mod assemble;
mod chat;
mod encoder;
mod stream;
mod tokenizer;
mod utf8;
mod vocabulary;

pub use assemble::END_OF_TEXT;
pub use chat::{ChatTemplate, Message, Rendering, Turn, defuse_special_tokens};
pub use encoder::Encoder;
pub use stream::TextStream;
pub use tokenizer::{EncodeError, Tokenizer};
pub use utf8::Utf8Decoder;
pub use vocabulary::Vocabulary;

/// English prose. Its start calibrates the quantised precisions, and `check` evaluates them on the rest.
pub const SAMPLE_TEXT: &str = include_str!("sample.txt");
