//! A unit of work: a record, a piece of a group, or some rows of a table whose texts were arranged beforehand.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::excerpt::Excerpt;
use super::packs::Packs;
use super::selection::{Line, Selection};
use crate::jobs::Observer;
use crate::jobs::digests::short_digest;
use crate::jobs::records::{Cell, InputError, Record};

/// Later bad lines are only counted.
const MAX_SKIPS_SHOWN: u64 = 20;

pub struct Row {
    /// The text's number in its file, from 1. A line that is skipped has a number too.
    pub number: usize,
    pub record: Record,
}

pub enum Work {
    /// The rows hold their own texts. In a group, they follow this earlier text, and more may follow with no space.
    Own { earlier: String, runs_on: bool },
    /// Each row stands for one of the packs' words.
    Packed { packs: Arc<Packs>, words: Vec<usize> },
}

pub struct Unit {
    pub file: Arc<str>,
    /// Its rows, or why a line was skipped.
    pub rows: Result<Vec<Row>, InputError>,
    pub work: Work,
    pub(super) selection: Arc<Selection>,
    /// Set once one of its pages has been refused, so that the model is not asked for the others.
    pub(super) is_abandoned: AtomicBool,
}

impl Unit {
    pub fn rows(&self) -> &[Row] {
        self.rows.as_deref().unwrap_or_default()
    }

    /// How many of the input's records it stands for.
    pub fn count(&self) -> usize {
        self.rows().len().max(1)
    }

    pub fn bytes(&self) -> usize {
        let earlier = if let Work::Own { earlier, .. } = &self.work { earlier.len() } else { 0 };
        earlier + self.rows().iter().map(|row| row.record.bytes()).sum::<usize>()
    }

    /// Its own texts: a group's rows, or each text of its one row. It has none if it is packed or skipped.
    pub fn excerpt(&self) -> Option<Excerpt> {
        let (&Work::Own { ref earlier, runs_on }, [first, ..]) = (&self.work, self.rows()) else { return None };
        let read = |cell| self.selection.rules.text(cell).to_owned();
        let texts = Vec::from_iter(self.rows().iter().flat_map(|row| row.record.texts()).map(read));
        if self.selection.is_grouped() {
            return Some(Excerpt { groups: vec![texts.len()], texts, contexts: vec![earlier.clone()], runs_on });
        }
        let mut contexts = Vec::from_iter(first.record.contexts().map(read));
        contexts.resize(texts.len(), contexts.first().cloned().unwrap_or_default());
        Some(Excerpt { texts, contexts, ..Excerpt::default() })
    }

    /// The digest of the units before this one, extended by all of this one that reaches the results.
    pub fn digest(&self, before: u128) -> u128 {
        let (before, file) = (before.to_le_bytes(), if self.selection.shows_files() { &*self.file } else { "" });
        let number = self.rows().first().map_or(0, |row| row.number as u64).to_le_bytes();
        let cells = self.rows().iter().flat_map(|row| row.record.names.iter().zip(&row.record.cells));
        let parts = cells.flat_map(|(name, cell)| match cell {
            Cell::Text(text) => [name, "text", text],
            Cell::Json(json) => [name, "json", json],
        });
        // Rows further on can be part of a packed row's text.
        let texts = match &self.work {
            Work::Packed { packs, words } => Vec::from_iter(words.iter().map(|&word| packs.digest(word).to_le_bytes())),
            Work::Own { .. } => Vec::new(),
        };
        let own = parts.map(str::as_bytes).chain(texts.iter().map(|digest| &digest[..]));
        short_digest([&before[..], file.as_bytes(), &number].into_iter().chain(own))
    }

    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
    }

    pub fn leave_out(&self, row: &Row, reason: &dyn Display, observer: &dyn Observer) {
        observer.warn(&format!("{}: left out: {reason}", Line(&self.file, row.record.line)));
    }
}

/// What has been said of the input, so that each thing is said once.
#[derive(Default)]
pub struct Notices(HashSet<&'static str>);

impl Notices {
    /// Warns of what is hard to see in a unit's texts, or that it is a bad line, which `skipped` then counts.
    pub fn give(&mut self, unit: &Unit, skipped: &mut u64, observer: &dyn Observer) {
        for Row { record, .. } in unit.rows() {
            if let Some(remark) = record.remark().filter(|&remark| self.0.insert(remark)) {
                observer.warn(&format!("{}: {remark} (said only once)", Line(&unit.file, record.line)));
            }
        }
        if let Err(fault) = &unit.rows {
            *skipped += 1;
            match *skipped {
                ..MAX_SKIPS_SHOWN => observer.warn(&format!("skipped {fault}")),
                MAX_SKIPS_SHOWN => observer.warn(&format!("skipped {fault} (later ones are only counted)")),
                _ => {}
            }
        }
    }
}
