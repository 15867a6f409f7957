//! The wire format: JSON bodies to the service's requests, and its results back to JSON.

mod body;
pub mod chat;
pub mod completions;
pub mod embeddings;
mod envelope;
mod error;
mod fields;
mod format;
pub mod generate;
mod json;
pub mod models;
mod sampling;
pub mod surprisal;
pub mod tokens;
mod unsupported;

pub use body::{MAX_BODY_BYTES, check_depth};
pub use envelope::{Dialect, Envelope, answer};
pub use error::{ApiError, ErrorBody};
pub use json::Json;
use json::parse;

pub type Result<T> = std::result::Result<T, ApiError>;
