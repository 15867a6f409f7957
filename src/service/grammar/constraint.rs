//! A request's constraint on its output, before it is compiled.

use crate::memory::HeapSize;
use crate::sandbox::Source;
use crate::service::{Result, ServiceError};

/// The most text in a schema, a pattern or a list of choices.
pub const MAX_GRAMMAR_BYTES: usize = 32 * 1024;

/// Each variant holds the name of its request field, for errors.
#[derive(Debug, Clone)]
pub enum Constraint {
    /// The schema stays as text, because its parsed tree can be many times larger.
    JsonSchema(&'static str, String),
    Regex(&'static str, String),
    /// The schema of a forced call, and then each tool's name and own schema, by which an error can name its tool.
    ToolCall(&'static str, String, Vec<(String, String)>),
}

impl Constraint {
    pub fn one_of(field: &'static str, choices: &[String]) -> Result<Self> {
        if choices.is_empty() {
            return Err(ServiceError::invalid(field, "needs at least one choice"));
        }
        check_length(field, choices.iter().map(String::len).sum())?;
        Ok(Self::Regex(field, choices.iter().map(|choice| regex_syntax::escape(choice)).collect::<Vec<_>>().join("|")))
    }

    pub fn field(&self) -> &'static str {
        let (Self::JsonSchema(field, _) | Self::Regex(field, _) | Self::ToolCall(field, ..)) = self;
        field
    }

    pub(super) fn text(&self) -> &String {
        let (Self::JsonSchema(_, text) | Self::Regex(_, text) | Self::ToolCall(_, text, _)) = self;
        text
    }

    pub(super) fn source(&self) -> Source<'_> {
        match self {
            Self::JsonSchema(_, text) | Self::ToolCall(_, text, _) => Source::JsonSchema(text),
            Self::Regex(_, text) => Source::Regex(text),
        }
    }
}

impl HeapSize for Constraint {
    fn heap_size(&self) -> usize {
        self.text().heap_size() + if let Self::ToolCall(.., tools) = self { tools.heap_size() } else { 0 }
    }
}

pub(super) fn check_length(field: &'static str, bytes: usize) -> Result<()> {
    if bytes > MAX_GRAMMAR_BYTES {
        return Err(ServiceError::invalid(field, format!("may be at most {MAX_GRAMMAR_BYTES} bytes long")));
    }
    Ok(())
}
