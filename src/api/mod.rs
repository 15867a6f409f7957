//! The wire format: JSON bodies to the service's requests, and its results back to JSON.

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

pub use envelope::{Dialect, Envelope};
pub use error::{ApiError, ErrorBody};
pub use json::Json;
use json::parse;

pub type Result<T> = std::result::Result<T, ApiError>;
