//! What a run of `score` is asked for.

use crate::jobs::records::{InputOptions, OutputFormat, Source};
use crate::service::{Scoring, TextScore};

pub struct Options {
    pub files: Vec<Source>,
    pub input: InputOptions,
    pub choices: Choices,
    /// The request for any of the texts, without them.
    pub scoring: Scoring,
    pub level: Level,
    pub filter: Filter,
    pub format: OutputFormat,
    pub bom: bool,
    pub provenance: bool,
    pub resume: bool,
}

impl Options {
    pub fn is_grouped(&self) -> bool {
        !self.input.columns.group_by.is_empty()
    }

    pub fn is_paired(&self) -> bool {
        self.input.columns.texts.len() > 1
    }

    /// Whether a text is scored after anything but the start token.
    pub fn has_context(&self) -> bool {
        self.is_grouped() || self.input.columns.context.is_some()
    }

    /// Whether the results have a column for each text's file.
    pub fn shows_files(&self) -> bool {
        self.files.len() > 1
    }
}

/// What a row of results stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Tokens,
    Words,
    Totals,
}

/// The readings that the user has chosen, where a table could have two.
pub struct Choices {
    /// Single words are a word list.
    pub isolated: bool,
    /// A mark such as `NA` is a text like any other.
    pub missing_is_text: bool,
    /// A quoted cell is one text, even if its lines look like rows.
    pub quoting: bool,
}

/// A checkpoint's digest covers the names of these fields.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Filter {
    pub min_perplexity: Option<f64>,
    pub max_perplexity: Option<f64>,
}

impl Filter {
    pub fn is_set(self) -> bool {
        self.min_perplexity.or(self.max_perplexity).is_some()
    }

    pub fn range(self) -> std::ops::RangeInclusive<f64> {
        self.min_perplexity.unwrap_or(0.0)..=self.max_perplexity.unwrap_or(f64::INFINITY)
    }

    /// A text with no perplexity is in no range.
    pub fn keeps(self, score: &TextScore) -> bool {
        !self.is_set() || score.perplexity().is_some_and(|perplexity| self.range().contains(&perplexity))
    }
}
