//! The forms that an error takes in each protocol.

use serde::Serialize;
use utoipa::ToSchema;

use super::error::ApiError;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ErrorShape {
    #[default]
    OpenAi,
    /// Hugging Face's body, with the statuses of Text Generation Inference.
    Tgi,
    /// Hugging Face's body, with the usual statuses.
    InferenceApi,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum ErrorBody<'a> {
    OpenAi(OpenAiError<'a>),
    HuggingFace(HuggingFaceError<'a>),
}

impl ErrorShape {
    pub fn status(self, error: &ApiError) -> u16 {
        match (self, error.status) {
            (Self::Tgi, 400) => 422,
            (Self::Tgi, 500) => 424,
            (_, status) => status,
        }
    }

    pub fn body(self, error: &ApiError) -> ErrorBody<'_> {
        match self {
            Self::OpenAi => ErrorBody::OpenAi(error.into()),
            Self::Tgi | Self::InferenceApi => ErrorBody::HuggingFace(error.into()),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct OpenAiError<'a> {
    error: ErrorDetail<'a>,
}

#[derive(Serialize, ToSchema)]
struct ErrorDetail<'a> {
    message: &'a str,
    r#type: &'static str,
    /// The field at fault, if one is.
    param: Option<&'a str>,
    code: Option<&'static str>,
}

impl<'a> From<&'a ApiError> for OpenAiError<'a> {
    fn from(error: &'a ApiError) -> Self {
        let ApiError { message, field, code, .. } = error;
        Self { error: ErrorDetail { message, r#type: error.class(), param: field.as_deref(), code: *code } }
    }
}

#[derive(Serialize, ToSchema)]
pub struct HuggingFaceError<'a> {
    error: &'a str,
    /// `validation`, `overloaded` or `generation`.
    error_type: &'static str,
    /// With a 503, the seconds to wait before trying again.
    #[serde(skip_serializing_if = "Option::is_none")]
    estimated_time: Option<f32>,
}

impl<'a> From<&'a ApiError> for HuggingFaceError<'a> {
    fn from(error: &'a ApiError) -> Self {
        let error_type = match error.status {
            429 | 503 => "overloaded",
            500.. => "generation",
            _ => "validation",
        };
        Self { error: &error.message, error_type, estimated_time: (error.status == 503).then_some(1.0) }
    }
}
