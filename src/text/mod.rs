//! Between text and tokens.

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

/// Ordinary prose. Rounded precisions learn the model's range from its first tokens, and `check` reads the rest.
pub const SAMPLE_TEXT: &str = include_str!("sample.txt");
