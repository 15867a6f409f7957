//! What can be wrong with a field.

use std::fmt::{self, Display, Write};

/// Messages are truncated to this length, because they may quote the request.
const MAX_MESSAGE_BYTES: usize = 600;

/// Formats only the start of `text`. Errors are outside the memory budget, so the rest is never allocated.
pub fn shortened(text: impl Display) -> String {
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The value is not JSON.
    Malformed,
    /// The value has the wrong type or range, or the name is misspelled.
    Invalid,
    /// The field would change the answer, but is not implemented on this route.
    Unsupported,
}

/// A fault that was found while reading fields. `field` is spelled as it was given.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{field}{within}: {problem}")]
pub struct FieldError {
    pub fault: Fault,
    pub field: String,
    /// The path to the fault inside the field's value, such as `[2].role`.
    pub(super) within: String,
    pub problem: String,
}

impl FieldError {
    pub(super) fn new(fault: Fault, field: &str, problem: impl Display) -> Self {
        Self { fault, field: shortened(field), within: String::new(), problem: shortened(problem) }
    }
}

/// A value that does not suit the model, or the other settings.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Problem {
    pub field: &'static str,
    pub problem: String,
}

pub(super) fn refuse<T>(field: &'static str, problem: impl Display) -> Result<T, Problem> {
    Err(Problem { field, problem: problem.to_string() })
}

/// Refuses a value outside `least..=most`, and NaN.
pub fn check_range<T: PartialOrd + Display>(field: &'static str, value: T, least: T, most: T) -> Result<(), Problem> {
    if value >= least && value <= most {
        Ok(())
    } else {
        refuse(field, format!("must be from {least} to {most}, not {value}"))
    }
}

pub fn check_ids(field: &'static str, ids: impl IntoIterator<Item = u32>, tokens: usize) -> Result<(), Problem> {
    match ids.into_iter().find(|&id| id as usize >= tokens) {
        Some(id) => refuse(field, format!("{id} is not a token id; ids run from 0 to {}", tokens - 1)),
        None => Ok(()),
    }
}
