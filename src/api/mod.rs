//! The protocols. Each parses bodies into the service's requests, and encodes its results, streams and errors.

pub mod gpt2_simple;
pub mod huggingface;
pub mod native;
pub mod openai;

pub mod schemas;

mod body;
mod error;
mod frame;
mod json;
mod prompts;

pub use body::{MAX_BODY_BYTES, admit};
pub use error::ApiError;
pub use frame::{Answer, Frame, FrameStream};
pub use json::Json;
use json::{fields, parse};

pub type Result<T> = std::result::Result<T, ApiError>;
