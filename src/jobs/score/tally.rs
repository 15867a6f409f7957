//! Counts what became of the input's records.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::jobs::records::Record;

const MAX_CATEGORIES: usize = 1024;
const MAX_CATEGORY_BYTES: usize = 256;

#[derive(Default, Clone, Copy, Serialize, Deserialize)]
struct Accuracy {
    correct: u64,
    pairs: u64,
}

impl std::fmt::Display for Accuracy {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { correct, pairs } = *self;
        write!(formatter, "{:5.1}% ({correct} of {pairs})", 100.0 * correct as f64 / pairs as f64)
    }
}

/// A resumed run stores this, so its fields must keep their names.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub scored: u64,
    /// Of those scored, how many were outside the range of perplexity.
    pub filtered: u64,
    /// Those that the model refused.
    pub failed: u64,
    /// Those that could not be read.
    pub skipped: u64,
    overall: Accuracy,
    by_category: BTreeMap<String, Accuracy>,
}

impl Tally {
    pub fn records(&self) -> u64 {
        self.scored + self.failed + self.skipped
    }

    pub fn count_pair(&mut self, record: &Record, is_correct: bool) -> Result<(), String> {
        let category = record.keys().next();
        let is_one_too_many =
            |name: &str| self.by_category.len() == MAX_CATEGORIES && !self.by_category.contains_key(name);
        if category.is_some_and(|name| name.len() > MAX_CATEGORY_BYTES || is_one_too_many(name)) {
            return Err(format!(
                "--accuracy-by takes a column with at most {MAX_CATEGORIES} values of {MAX_CATEGORY_BYTES} bytes"
            ));
        }
        let own = category.map(|name| self.by_category.entry(name.to_owned()).or_default());
        for accuracy in own.into_iter().chain([&mut self.overall]) {
            accuracy.pairs += 1;
            accuracy.correct += u64::from(is_correct);
        }
        Ok(())
    }

    /// The lines that sum up a run.
    pub fn summary(&self, is_filtered: bool) -> Vec<String> {
        let Self { scored, filtered, skipped, overall, by_category, .. } = self;
        let mut lines = Vec::from_iter((overall.pairs > 0).then(|| format!("accuracy {overall}")));
        lines
            .extend(by_category.iter().map(|(name, accuracy)| format!("         {accuracy}  {}", name.escape_debug())));
        lines.extend(is_filtered.then(|| format!("kept {} of {scored} texts", scored - filtered)));
        lines.extend(
            (*skipped > 0).then(|| format!("skipped {skipped} bad line{}", if *skipped == 1 { "" } else { "s" })),
        );
        lines
    }
}
