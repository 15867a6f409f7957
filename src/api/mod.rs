//! The endpoints. Each parses a body into a call to a model, and encodes the answer in its protocol.

pub mod endpoints;
pub mod openapi;

mod arrival;
mod clients;

mod gpt2_simple;
mod huggingface;
pub mod native;
pub mod openai;

mod endpoint;
mod exchange;
pub mod listing;
mod routing;

mod format;
mod messages;
mod prompts;
mod usage;

mod error;
mod error_shapes;
mod frame;
mod json;
mod schemas;

pub use arrival::{Arrival, MAX_BODY_BYTES, Outcome};
pub use endpoint::{Endpoint, Method, UrlNames};
pub use error::{ApiError, Result};
pub use exchange::{Answer, Replier};
pub use frame::FrameStream;
pub use json::Json;
pub use messages::MAX_MESSAGES;
pub use routing::ready_model;
pub use schemas::{Describe, Schemas};
