//! Errors in OpenAI's shape.

use serde::Serialize;
use utoipa::ToSchema;

use crate::api::ApiError;

#[derive(Serialize, ToSchema)]
pub struct ErrorBody<'a> {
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

impl<'a> From<&'a ApiError> for ErrorBody<'a> {
    fn from(error: &'a ApiError) -> Self {
        let ApiError { message, field, code, .. } = error;
        Self { error: ErrorDetail { message, r#type: error.class(), param: field.as_deref(), code: *code } }
    }
}
