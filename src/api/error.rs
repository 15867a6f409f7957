//! Errors in OpenAI's shape.

use std::fmt::{self, Display, Write};

use serde::Serialize;
use utoipa::ToSchema;

use crate::memory::BudgetError;
use crate::service::ServiceError;

/// A message may quote the request, but not all of it.
const MAX_MESSAGE_BYTES: usize = 600;
const WORKER_GONE: &str = "worker_failed";

/// The start of a text, without ever holding the rest. Errors are outside the memory budget.
pub(super) fn shortened(text: impl Display) -> String {
    struct Start(String);
    impl Write for Start {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            let fits = piece.floor_char_boundary(MAX_MESSAGE_BYTES - self.0.len());
            self.0.push_str(&piece[..fits]);
            if fits == piece.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut start = Start(String::new());
    if write!(start, "{text}").is_ok() { start.0 } else { start.0 + "..." }
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct ErrorBody {
    error: ErrorDetail,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
struct ErrorDetail {
    message: String,
    r#type: &'static str,
    /// The field at fault, if one is.
    param: Option<String>,
    code: Option<&'static str>,
}

#[derive(Debug, Clone)]
pub struct ApiError {
    pub status: u16,
    pub body: ErrorBody,
}

impl ApiError {
    pub fn new(status: u16, code: Option<&'static str>, message: impl Display) -> Self {
        let r#type = match status {
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let message = shortened(message);
        Self { status, body: ErrorBody { error: ErrorDetail { message, r#type, param: None, code } } }
    }

    /// What a log may say of it, since the message can quote the request.
    pub fn code(&self) -> &'static str {
        self.body.error.code.unwrap_or(self.body.error.r#type)
    }

    pub fn message(&self) -> &str {
        &self.body.error.message
    }

    pub fn field(&self) -> Option<&str> {
        self.body.error.param.as_deref()
    }

    /// Whether it was only other requests that stood in the way.
    pub fn is_crowding(&self) -> bool {
        self.status == 429
    }

    pub fn is_worker_gone(&self) -> bool {
        self.code() == WORKER_GONE
    }

    pub fn about(mut self, field: &str) -> Self {
        self.body.error.param = Some(shortened(field));
        self
    }

    pub fn invalid(field: &str, problem: impl Display) -> Self {
        Self::new(400, None, format_args!("{field}: {problem}")).about(field)
    }

    /// For a route that has its own name for one of the service's fields.
    pub fn renaming(mut self, from: &str, to: &str) -> Self {
        let error = &mut self.body.error;
        if error.param.as_deref() == Some(from) {
            error.message = error.message.replacen(from, to, 1);
            error.param = Some(to.to_owned());
        }
        self
    }
}

impl From<BudgetError> for ApiError {
    fn from(error: BudgetError) -> Self {
        ServiceError::from(error).into()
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
            ServiceError::WorkerGone => Self::new(500, Some(WORKER_GONE), error),
            ServiceError::Internal(_) => Self::new(500, None, error),
        }
    }
}
