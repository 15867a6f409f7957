//! Checks a checkpoint of version 1. Nothing else in `score` knows that version.
//!
//! Its digest covers only the first row of each tensor, and not the model's config. So the first rows of the results
//! are also scored again, and must come out as they did.

use std::io::Read;
use std::sync::Arc;

use serde::Deserialize;

use super::Task;
use super::flags::{Flags, Method};
use super::resume::{EDITED, OTHER_INPUT, Position};
use super::units::Unit;
use crate::cli::Error;
use crate::cli::digests::figures_agree;
use crate::cli::files::ResultsFile;
use crate::cli::pipeline::Job;
use crate::cli::recent::short_digest;
use crate::cli::records::{Field, Written};
use crate::host::Host;

/// The digest of the results covers this much of their end.
const END_BYTES: u64 = 4096;
const RESCORED_ROWS: usize = 64;

#[derive(Deserialize)]
pub struct Checkpoint {
    /// The digest of the model, the flags that change the results, and the columns.
    settings: u128,
    pub result_bytes: u64,
    result_end: u128,
    pub position: Position,
}

/// A row of the stored results.
struct StoredRow {
    file: Option<String>,
    number: usize,
    logprobs: Vec<f64>,
}

impl Checkpoint {
    /// Skips the units that are done, and returns the position as the current version records it.
    pub async fn catch_up(
        self,
        task: &Task<'_>,
        host: &Arc<Host>,
        results: &ResultsFile,
        units: &mut impl Iterator<Item = Result<Unit, Error>>,
    ) -> Result<Position, Error> {
        let identity = Arc::clone(&host.default_model().identity);
        if self.settings != short_digest([&identity.stored_fingerprint[..], describe_flags(task).as_bytes()]) {
            return Err("it was begun with another model, precision, columns or flags".into());
        }
        let mut end = Vec::new();
        results.read(self.result_bytes.saturating_sub(END_BYTES)..self.result_bytes)?.read_to_end(&mut end)?;
        if short_digest([&end[..]]) != self.result_end {
            return Err(EDITED.into());
        }
        let (text, _) = Written::read(results.read(0..self.result_bytes)?);
        let stored = Vec::from_iter(text.rows().take(RESCORED_ROWS).filter_map(|row| StoredRow::new(&row, task)));
        let (mut old_digest, mut input, mut pairs) = (0_u128, 0, Vec::new());
        for unit in units.take(self.position.units as usize) {
            let (unit, before) = (unit?, old_digest.to_le_bytes());
            let cells = unit.rows().iter().flat_map(|row| row.record.names.iter().zip(&row.record.cells));
            let parts = cells.flat_map(|(name, cell)| [name.as_bytes(), cell.text().as_bytes()]);
            old_digest = short_digest([&before[..]].into_iter().chain(parts));
            input = unit.digest(input);
            pairs.extend(rescore(&unit, &stored, task, host).await);
        }
        if old_digest != self.position.input {
            return Err(OTHER_INPUT.into());
        }
        if !figures_agree(pairs, identity.precision) {
            return Err("it was begun with another model, since its first rows now get other figures".into());
        }
        Ok(Position { input, ..self.position })
    }
}

fn describe_flags(task: &Task) -> String {
    let Flags { input, filter, method: Method { add_bos, bow_correction, stride, separator, .. }, .. } = task.flags;
    let flags = serde_json::json!({
        "columns": Vec::from_iter(task.columns.header()),
        "input": [input.column, input.context_column, input.group_by, input.accuracy_by],
        "method": [add_bos, bow_correction, stride, separator],
        "filter": filter,
        "format": task.format,
    });
    flags.to_string()
}

impl StoredRow {
    fn new(cells: &[(String, String)], task: &Task) -> Option<Self> {
        let cell = |wanted: &str| cells.iter().find(|(name, _)| name == wanted).map(|(_, cell)| cell);
        let names = task.columns.measures.names.iter().filter(|name| name.ends_with("logprob"));
        Some(Self {
            file: cell("file").filter(|_| task.flags.files.len() > 1).cloned(),
            number: cell("row")?.parse().ok()?,
            logprobs: names.filter_map(|name| cell(name)?.parse().ok()).collect(),
        })
    }
}

/// Pairs each of the unit's stored log-probabilities with the one that it has now.
async fn rescore(unit: &Unit, stored: &[StoredRow], task: &Task<'_>, host: &Arc<Host>) -> Vec<(f64, f64)> {
    let stored_for = |number: usize| {
        let is_own = move |row: &&StoredRow| row.number == number && row.file.iter().all(|file| **file == *unit.file);
        stored.iter().filter(is_own).flat_map(|row| row.logprobs.iter().copied())
    };
    if unit.rows().iter().all(|row| stored_for(row.number).next().is_none()) {
        return Vec::new();
    }
    // A text that no longer fits in the memory says nothing about the model.
    let Ok(Some(surprisals)) = unit.run(host).await else { return Vec::new() };
    let (model, measures, mut pairs) = (host.default_model(), &task.columns.measures, Vec::new());
    let mut scores = surprisals.texts(&model.tokenizer.vocabulary);
    for row in unit.rows() {
        let (scores, mut earlier) =
            (Vec::from_iter(scores.by_ref().take(row.record.texts().count())), stored_for(row.number));
        let Ok(()) =
            measures.for_each_row::<std::convert::Infallible>(&scores, &model.tokenizer.vocabulary, |fields| {
                for (_, field) in measures.names.iter().zip(fields).filter(|(name, _)| name.ends_with("logprob")) {
                    if let Field::Number(Some(fresh)) = field {
                        pairs.extend(earlier.next().map(|stored| (stored, fresh)));
                    }
                }
                Ok(())
            });
    }
    pairs
}
