//! Why a request was refused or failed.

use std::fmt::Display;

use crate::engine::Failure;
use crate::memory::Mebibytes;
use crate::sampling::SamplingError;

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
    #[error("other requests hold all the memory set aside for requests; try again shortly")]
    BudgetSpent,
    #[error(
        "this request needs at least {} but one may use at most {}; ask for fewer prompts, choices, \
         tokens or log-probabilities at once, or raise --memory-limit",
        Mebibytes(*needed),
        Mebibytes(*budget)
    )]
    OverBudget { needed: usize, budget: usize },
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
}

impl From<Failure> for ServiceError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Sampling(error @ SamplingError::NothingAllowed) => Self::Unsatisfiable(error),
            Failure::WorkerGone => Self::WorkerGone,
            other => Self::Internal(other.to_string()),
        }
    }
}

/// Refuses a value outside `least..=most`, and NaN.
pub fn check_range<T: PartialOrd + Display>(field: &'static str, value: T, least: T, most: T) -> Result<()> {
    if value >= least && value <= most {
        Ok(())
    } else {
        Err(ServiceError::invalid(field, format!("must be from {least} to {most}, not {value}")))
    }
}
