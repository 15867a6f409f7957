//! An error with its HTTP status, before a protocol gives it a shape.

use std::fmt::Display;

use crate::memory::BudgetError;
use crate::params::{Fault, FieldError, shortened};
use crate::service::ServiceError;

pub type Result<T> = std::result::Result<T, ApiError>;

const WORKER_GONE: &str = "worker_failed";

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub status: u16,
    pub(super) code: Option<&'static str>,
    pub(super) message: String,
    /// The field at fault, if one is.
    pub(super) field: Option<String>,
}

impl ApiError {
    pub fn new(status: u16, code: Option<&'static str>, message: impl Display) -> Self {
        Self { status, code, message: shortened(message), field: None }
    }

    pub(super) fn class(&self) -> &'static str {
        match self.status {
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        }
    }

    /// The error's label in the log. The message is never logged, because it can quote the request.
    pub fn code(&self) -> &'static str {
        self.code.unwrap_or(self.class())
    }

    /// Whether the request failed only because of other requests.
    pub fn is_overload(&self) -> bool {
        self.status == 429
    }

    pub fn is_worker_gone(&self) -> bool {
        self.code() == WORKER_GONE
    }

    pub fn about(mut self, field: &str) -> Self {
        self.field = Some(shortened(field));
        self
    }

    pub(super) fn with_remedy(self, remedy: &str) -> Self {
        Self { message: format!("{}; {remedy}", self.message), ..self }
    }

    pub fn invalid(field: &str, problem: impl Display) -> Self {
        Self::new(400, None, format_args!("{field}: {problem}")).about(field)
    }
}

impl From<BudgetError> for ApiError {
    fn from(error: BudgetError) -> Self {
        ServiceError::from(error).into()
    }
}

impl From<FieldError> for ApiError {
    fn from(error: FieldError) -> Self {
        let code = match error.fault {
            Fault::Malformed => Some("invalid_json"),
            Fault::Invalid => None,
            Fault::Unsupported => Some("unsupported_parameter"),
        };
        Self::new(400, code, &error).about(&error.field)
    }
}

impl From<ServiceError> for ApiError {
    fn from(error: ServiceError) -> Self {
        match &error {
            ServiceError::Invalid { field, .. } => Self::new(400, None, &error).about(field),
            ServiceError::ContextExceeded { field, .. } => {
                Self::new(400, Some("context_length_exceeded"), &error).about(field)
            }
            ServiceError::Unsatisfiable(_) => Self::new(400, Some("no_token_allowed"), error),
            ServiceError::Budget(BudgetError::TooLarge { .. }) => Self::new(413, Some("request_too_large"), error),
            ServiceError::QueueFull => Self::new(429, Some("queue_full"), error),
            ServiceError::Budget(BudgetError::Spent) => Self::new(429, Some("memory_budget_spent"), error),
            ServiceError::Unavailable(_) => Self::new(503, Some("model_unavailable"), error),
            ServiceError::WorkerGone => Self::new(500, Some(WORKER_GONE), error),
            ServiceError::Internal(_) => Self::new(500, None, error),
        }
    }
}
