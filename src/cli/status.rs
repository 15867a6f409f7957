//! How a command ends.

use std::io;

use crate::service::ServiceError;

pub type Error = Box<dyn std::error::Error + Send + Sync>;

pub const HELP: &str = "\
Exit codes:
  0  done, or the reader of standard output left    3    done, but some lines or rows failed
  1  failed                                         130  interrupted
  2  a mistake in the arguments";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    Failure = 1,
    /// As clap exits.
    Usage = 2,
    Partial = 3,
    /// As a shell reports Ctrl-C.
    Interrupted = 130,
}

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Exit(Status, String);

impl Status {
    pub fn error(self, message: impl ToString) -> Error {
        Box::new(Exit(self, message.to_string()))
    }

    pub fn of(error: &Error) -> Self {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Self::Success;
        }
        error.downcast_ref::<Exit>().map_or(Self::Failure, |exit| exit.0)
    }
}

pub fn flag_error(field: &str, problem: &str) -> Error {
    let dashes = if field.len() == 1 { "-" } else { "--" };
    Status::Usage.error(format_args!("{dashes}{}: {problem}", field.replace('_', "-")))
}

/// A refusal in the command line's words, where each of a request's fields, apart from its text, is a flag.
pub fn refusal(error: ServiceError) -> Error {
    match &error {
        ServiceError::Invalid { field, problem } if !["prompt", "messages", "input"].contains(field) => {
            flag_error(field, problem)
        }
        ServiceError::ContextExceeded { field: "prompt", problem } => {
            Status::Failure.error(format_args!("{problem}; --prompt-overflow window reads its end"))
        }
        _ => Status::Failure.error(error),
    }
}
