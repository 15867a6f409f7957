//! The reply of `/admin/reload`.

use serde::Serialize;
use utoipa::ToSchema;

use crate::api::error::ApiError;
use crate::api::error_shapes::OpenAiError;
use crate::host::Changes;

#[derive(Serialize, ToSchema)]
pub struct Reloaded<'a> {
    added: &'a [String],
    replaced: &'a [String],
    removed: &'a [String],
    /// Settings that have changed, but take effect only at the next start.
    needs_restart: &'a [String],
    /// Each thing that could not be reloaded, and why.
    errors: &'a [String],
    /// The first of those, in the shape of every other error.
    #[serde(flatten)]
    #[schema(ignore)]
    first_error: Option<OpenAiError<'a>>,
}

pub fn first_error(changes: &Changes) -> Option<ApiError> {
    changes.errors.first().map(|problem| ApiError::new(422, Some("reload_failed"), problem))
}

impl<'a> Reloaded<'a> {
    pub fn new(changes: &'a Changes, first_error: Option<&'a ApiError>) -> Self {
        let Changes { added, replaced, removed, needs_restart, errors } = changes;
        Self { added, replaced, removed, needs_restart, errors, first_error: first_error.map(OpenAiError::from) }
    }
}
