//! Why a request was refused or failed.

use std::fmt::Display;

use crate::engine::Failure;
use crate::memory::BudgetError;
use crate::params::Problem;
use crate::sampling::SamplingError;
use crate::sandbox::SandboxError;

#[derive(Debug, Clone, thiserror::Error)]
pub enum ServiceError {
    #[error("{field}: {problem}")]
    Invalid { field: &'static str, problem: String },
    #[error("{problem}")]
    ContextExceeded { field: &'static str, problem: String },
    #[error("{0}")]
    Unsatisfiable(SamplingError),
    #[error("the queue is full; try again shortly")]
    QueueFull,
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    Budget(#[from] BudgetError),
    #[error("{}", Failure::WorkerGone)]
    WorkerGone,
    #[error("{0}")]
    Internal(String),
}

pub type Result<T> = std::result::Result<T, ServiceError>;

impl ServiceError {
    pub fn invalid(field: &'static str, problem: impl Display) -> Self {
        Self::Invalid { field, problem: problem.to_string() }
    }

    /// Renames the field at fault from `name` to `own`, for a protocol that spells it differently.
    pub fn with_field_name(self, name: &str, own: &'static str) -> Self {
        match self {
            Self::Invalid { field, problem } if field == name => Self::Invalid { field: own, problem },
            other => other,
        }
    }

    /// Converts a sandbox error. A fault of the grammar or template is blamed on `field` and worded by `explain`.
    pub(super) fn of_sandbox(error: SandboxError, field: &'static str, explain: fn(SandboxError) -> String) -> Self {
        match error {
            SandboxError::Budget(error) => error.into(),
            SandboxError::Broken(_) => Self::Internal(error.to_string()),
            fault => Self::invalid(field, explain(fault)),
        }
    }
}

impl From<Failure> for ServiceError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Sampling(error @ SamplingError::NothingAllowed) => Self::Unsatisfiable(error),
            Failure::WorkerGone => Self::WorkerGone,
            Failure::PoolShrank => Self::Unavailable(failure.to_string()),
            other => Self::Internal(other.to_string()),
        }
    }
}

impl From<Problem> for ServiceError {
    fn from(Problem { field, problem }: Problem) -> Self {
        Self::Invalid { field, problem }
    }
}
