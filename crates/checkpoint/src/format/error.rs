//! Errors for an unusable checkpoint. Each gives the file's name, the cause and the remedy.

use std::fmt::Display;
use std::path::Path;

const MAX_QUOTED_BYTES: usize = 120;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{subject}: {problem}")]
pub struct CheckpointError {
    subject: String,
    problem: String,
}

pub type Result<T> = std::result::Result<T, CheckpointError>;

impl CheckpointError {
    pub fn new(file: impl AsRef<Path>, problem: impl Display) -> Self {
        Self { subject: one_line(file.as_ref().display()), problem: one_line(problem) }
    }
}

/// Replaces control characters, so that text from a file cannot act on a terminal.
fn one_line(text: impl Display) -> String {
    text.to_string().chars().map(|character| if character.is_control() { '\u{fffd}' } else { character }).collect()
}

/// Quotes text from a file, truncated to suit a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)])
}

/// A parser's error. [`CheckpointError`] adds the file's name.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("cut off before its end; download or copy it again")]
    CutOff,
    #[error("damaged ({0}); download or copy it again")]
    Damaged(String),
    #[error("changed while it was being read; try again once it is completely written")]
    Changed,
    /// The message includes its own remedy.
    #[error("{0}")]
    Refused(String),
}

pub type Parsed<T> = std::result::Result<T, ParseError>;

pub fn damaged(cause: impl Display) -> ParseError {
    ParseError::Damaged(cause.to_string())
}

impl From<std::io::Error> for ParseError {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::UnexpectedEof => Self::CutOff,
            _ => Self::Refused(format!("cannot be read: {error}")),
        }
    }
}
