//! OpenAI's API, with the fields that vLLM adds to it.

pub mod chat;
pub mod completions;
pub mod embeddings;
pub mod responses;

mod stream;

mod envelope;
mod generation;
mod logprobs;
mod tools;

pub use envelope::Envelope;
pub(super) use envelope::schema;
pub use generation::Presentation;
pub(super) use generation::StreamOptions;
pub(super) use stream::{WORDING, exchange};
