//! Checks a checkpoint of version 1.
//!
//! Its digest covers only the first row of each tensor, and not the model's config. So the first rows of the results
//! are also scored again, and must come out as they did.

use std::io::{self, Read};
use std::sync::Arc;

use super::measures::Measures;
use super::options::Options;
use super::pages::Page;
use crate::host::Host;
use crate::jobs::digests::{figures_agree, short_digest};
use crate::jobs::records::{Field, Written};
use crate::jobs::texts::{Row, Sheet};
use crate::jobs::{Item, ResultsFile};

/// The digest of the results covers this much of their end.
const END_BYTES: u64 = 4096;
const RESCORED_ROWS: usize = 64;

/// The digest of the model, the columns and the flags.
pub fn settings(options: &Options, sheet: &Sheet, host: &Host) -> u128 {
    let mut flags = options.describe(sheet, options.scoring.stride);
    flags["format"] = serde_json::json!(options.format);
    short_digest([&host.default_model().identity.stored_fingerprint[..], flags.to_string().as_bytes()])
}

pub fn result_end(results: &ResultsFile, length: u64) -> io::Result<u128> {
    let mut end = Vec::new();
    results.read(length.saturating_sub(END_BYTES)..length)?.read_to_end(&mut end)?;
    Ok(short_digest([&end[..]]))
}

pub struct Audit<'a> {
    measures: &'a Measures,
    host: &'a Arc<Host>,
    /// The digest of the units so far, as version 1 defined it.
    pub input: u128,
    stored: Vec<StoredRow>,
    /// Stored log-probabilities, each with the one that it has now.
    pairs: Vec<(f64, f64)>,
}

impl<'a> Audit<'a> {
    pub fn new(results: Written, options: &Options, measures: &'a Measures, host: &'a Arc<Host>) -> Self {
        let stored =
            results.rows().take(RESCORED_ROWS).filter_map(|row| StoredRow::new(&row, options, measures)).collect();
        Self { measures, host, input: 0, stored, pairs: Vec::new() }
    }

    /// Adds a finished unit to the digest, and scores it again if some of the first rows are its own.
    pub async fn add(&mut self, page: &Page) {
        let (unit, before) = (&page.unit, self.input.to_le_bytes());
        let cells = unit.rows().iter().flat_map(|row| row.record.names.iter().zip(&row.record.cells));
        let parts = cells.flat_map(|(name, cell)| [name.as_bytes(), cell.text().as_bytes()]);
        self.input = short_digest([&before[..]].into_iter().chain(parts));
        let stored_for = |row: &Row| {
            let own = self.stored.iter().filter(|stored| stored.is_of(&unit.file, row));
            Vec::from_iter(own.flat_map(|stored| stored.logprobs.iter().copied()))
        };
        if unit.rows().iter().all(|row| stored_for(row).is_empty()) {
            return;
        }
        let (outcome, vocabulary) = (page.run(self.host).await, &self.host.default_model().tokenizer.vocabulary);
        for (row, scores) in page.rows(&outcome, vocabulary) {
            // A text that no longer fits in the memory says nothing about the model.
            let Ok(scores) = scores else { continue };
            let fields = self.measures.rows(&scores, vocabulary).flat_map(|row| self.measures.names.iter().zip(row));
            let fresh = fields.filter_map(|(name, field)| match field {
                Field::Number(logprob) if name.ends_with("logprob") => logprob,
                _ => None,
            });
            self.pairs.extend(stored_for(row).into_iter().zip(fresh));
        }
    }

    pub fn rescored_alike(self) -> bool {
        figures_agree(self.pairs, self.host.default_model().identity.precision)
    }
}

/// A row of the stored results.
struct StoredRow {
    file: Option<String>,
    number: usize,
    logprobs: Vec<f64>,
}

impl StoredRow {
    fn new(cells: &[(String, String)], options: &Options, measures: &Measures) -> Option<Self> {
        let cell = |wanted: &str| cells.iter().find(|(name, _)| name == wanted).map(|(_, cell)| cell);
        let names = measures.names.iter().filter(|name| name.ends_with("logprob"));
        Some(Self {
            file: cell("file").filter(|_| options.selection.shows_files()).cloned(),
            number: cell("row")?.parse().ok()?,
            logprobs: names.filter_map(|name| cell(name)?.parse().ok()).collect(),
        })
    }

    fn is_of(&self, file: &str, row: &Row) -> bool {
        self.number == row.number && self.file.as_ref().is_none_or(|own| own == file)
    }
}
