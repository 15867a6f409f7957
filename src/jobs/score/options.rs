//! What a run of `score` is asked for.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::jobs::records::OutputFormat;
use crate::jobs::texts::{Selection, Sheet};
use crate::service::{Missing, Scoring, TextScore};

pub struct Options {
    pub selection: Arc<Selection>,
    /// The request for any of the texts, without them.
    pub scoring: Scoring,
    pub variance: bool,
    pub level: Level,
    pub filter: Filter,
    pub format: OutputFormat,
    pub bom: bool,
    pub provenance: bool,
    pub resume: bool,
}

impl Options {
    /// The columns, and the flags that change the results, for a checkpoint's digest. A flag that an earlier release
    /// lacked is there only if it is set, so that the digests of that release stay the same.
    pub fn describe(&self, sheet: &Sheet, stride: Option<usize>) -> Value {
        let Self { selection, scoring, filter, .. } = self;
        let columns = &selection.input.columns;
        let mut flags = json!({
            "columns": Vec::from_iter(sheet.header()),
            "input": [columns.texts, columns.contexts.first(), columns.group_by, columns.accuracy_by],
            "method": [scoring.start_token, scoring.correct_word_boundaries, stride, scoring.separator],
            "filter": filter,
        });
        let later = [
            ("contexts", json!((columns.contexts.len() > 1).then_some(&columns.contexts))),
            ("order_by", json!(columns.order_by)),
            ("one_text", json!(selection.one_text.then_some(true))),
            ("missing", json!((selection.rules.missing == Some(Missing::Empty)).then_some("empty"))),
            ("layer", json!(scoring.layers.as_ref().map(|layers| &layers.indices))),
            ("context_words", json!(scoring.context_words)),
        ];
        later.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(name, value)| flags[name] = value);
        flags
    }
}

/// What a row of results stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Tokens,
    Words,
    Totals,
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
