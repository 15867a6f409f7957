//! OpenAI's API, with the fields that vLLM adds to it.

pub mod chat;
pub mod completions;
pub mod embeddings;
pub mod models;
pub mod responses;

mod envelope;
mod error;
mod format;
mod logprobs;
mod messages;
mod sampling;
mod stream;

pub use envelope::{Dialect, Envelope, InputUsage, Presentation, Usage, answer, start, unix_time};
pub use error::ErrorBody;
pub(super) use format::{FormatFields, ResponseFormat, StructuredOutputs};
pub(super) use sampling::StreamOptions;
pub use stream::respond;
