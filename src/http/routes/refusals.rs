//! Every route's errors, for the OpenAPI document.

use serde::Serialize;
use utoipa::{IntoResponses, ToSchema};

use crate::api::huggingface::ErrorReply;
use crate::api::openai::ErrorBody;

#[derive(IntoResponses)]
#[expect(dead_code, reason = "describes errors in the OpenAPI document")]
pub enum Refusals {
    /// The request is at fault (400, 401, 403, 404, 408, 413), or the server is busy (429, with `Retry-After`).
    #[response(status = "4XX")]
    Refused(ErrorBody<'static>),
    /// The server is starting, stopping or past `--queue-timeout` (503), or the model failed (500).
    #[response(status = "5XX")]
    Failed(ErrorBody<'static>),
}

#[derive(IntoResponses)]
#[expect(dead_code, reason = "describes errors in the OpenAPI document")]
pub enum HuggingFaceRefusals {
    /// The request is at fault (400 or 422, 401, 403, 404, 408, 413), the model failed (424), or the server is busy (429).
    #[response(status = "4XX")]
    Refused(ErrorReply<'static>),
    /// The server is starting, stopping or past `--queue-timeout` (503), or the model failed (500).
    #[response(status = "5XX")]
    Failed(ErrorReply<'static>),
}

/// Hugging Face's shape once the body is known to be TGI's, and otherwise OpenAI's.
#[derive(ToSchema, Serialize)]
#[serde(untagged)]
#[expect(dead_code, reason = "describes errors in the OpenAPI document")]
pub enum EitherError<'a> {
    OpenAi(ErrorBody<'a>),
    HuggingFace(ErrorReply<'a>),
}
