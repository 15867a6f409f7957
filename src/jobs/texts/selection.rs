//! Which texts a run reads, and how their rows go together.

use std::fmt;

use crate::jobs::records::{InputError, InputOptions, Record, Source};
use crate::service::{Rules, Stop};

pub struct Selection {
    pub files: Vec<Source>,
    pub input: InputOptions,
    pub rules: Rules,
    /// A quoted cell is one text, even if its lines look like rows.
    pub quoting: bool,
    /// A file's rows are one group.
    pub one_text: bool,
    pub separator: Option<String>,
}

impl Selection {
    pub fn is_grouped(&self) -> bool {
        self.one_text || self.input.columns.groups_rows()
    }

    pub fn is_ordered(&self) -> bool {
        self.input.columns.order_by.is_some()
    }

    pub fn is_paired(&self) -> bool {
        self.input.columns.texts.len() > 1
    }

    /// Whether a text is read after anything but the start token.
    pub fn has_context(&self) -> bool {
        self.is_grouped() || !self.input.columns.contexts.is_empty()
    }

    /// Whether the results have a column for each text's file.
    pub fn shows_files(&self) -> bool {
        self.files.len() > 1
    }

    /// What the model reads of a record that has one text.
    pub fn text<'a>(&self, record: &'a Record) -> &'a str {
        self.rules.text(record.text())
    }
}

/// Names a row in a message.
#[derive(Clone, Copy)]
pub struct Line<'a>(pub &'a str, pub u64);

impl fmt::Display for Line<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}, line {}", self.0, self.1)
    }
}

impl From<Stop> for InputError {
    /// Spells each option as its flag.
    fn from(stop: Stop) -> Self {
        let fields = ["isolated", "one_text", "group_by", "order_by", "allow_gaps", "allow_repeats", "missing"];
        let as_flag = |message: String, field: &str| {
            message.replace(&format!("`{field}`"), &format!("--{}", field.replace('_', "-")))
        };
        Self::new(fields.into_iter().fold(stop.message, as_flag))
    }
}
