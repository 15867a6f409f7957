//! Reads the input files as units of work: a record, or a run of a group's rows.

use std::sync::Arc;

use text::Vocabulary;

use super::options::Options;
use super::readings::Readings;
use crate::host::Host;
use crate::jobs::digests::short_digest;
use crate::jobs::records::{Cell, Input, InputError, MAX_RECORD_BYTES, Record, Source};
use crate::jobs::{Error, Item, Outcome, Recent};
use crate::service::{MAX_SEQUENCES, Scoring, Surprisals, TextScore};

/// A long group is scored in units of about this size, each with the group's earlier text as its context.
const GROUP_UNIT_BYTES: usize = 256 * 1024;

pub struct Row {
    /// The text's number in its file, from 1. A line that is skipped has a number too.
    pub number: usize,
    pub record: Record,
}

pub struct Unit {
    pub file: Arc<str>,
    /// One row, or several of a group, or why a line was skipped.
    pub rows: Result<Vec<Row>, InputError>,
    /// The text of the group's rows before these.
    earlier: String,
    options: Arc<Options>,
}

impl Unit {
    pub fn rows(&self) -> &[Row] {
        self.rows.as_deref().unwrap_or_default()
    }

    /// Each row, with the scores of its texts.
    pub fn scored_rows<'a>(
        &'a self,
        surprisals: &'a Surprisals,
        vocabulary: &'a Vocabulary,
    ) -> impl Iterator<Item = (&'a Row, Vec<TextScore>)> {
        let mut scores = surprisals.texts(vocabulary);
        self.rows().iter().map(move |row| (row, scores.by_ref().take(row.record.texts().count()).collect()))
    }

    /// How many of the input's records it stands for.
    pub fn count(&self) -> usize {
        self.rows().len().max(1)
    }

    /// The digest of the units before this one, extended by all of this one that reaches the results.
    pub fn digest(&self, before: u128) -> u128 {
        let (before, file) = (before.to_le_bytes(), if self.options.shows_files() { &*self.file } else { "" });
        let number = self.rows().first().map_or(0, |row| row.number as u64).to_le_bytes();
        let cells = self.rows().iter().flat_map(|row| row.record.names.iter().zip(&row.record.cells));
        let parts = cells.flat_map(|(name, cell)| match cell {
            Cell::Text(text) => [name, "text", text],
            Cell::Json(json) => [name, "json", json.get()],
        });
        short_digest([&before[..], file.as_bytes(), &number].into_iter().chain(parts.map(str::as_bytes)))
    }
}

impl Item for Unit {
    /// `None` for a line that was skipped.
    type Output = Option<Surprisals>;

    fn bytes(&self) -> usize {
        self.earlier.len() + self.rows().iter().map(|row| row.record.bytes()).sum::<usize>()
    }

    async fn run(&self, host: &Arc<Host>) -> Outcome<Self> {
        let Some(first) = self.rows().first() else { return Ok(None) };
        let texts = self.rows().iter().flat_map(|row| row.record.texts()).map(|(_, text)| text.to_owned()).collect();
        let contexts = vec![first.record.context().unwrap_or(&self.earlier).to_owned()];
        Ok(Some(host.run(Scoring { texts, contexts, ..self.options.scoring.clone() }, self.bytes()).await?))
    }
}

/// The units of one file.
pub struct Units {
    pub input: Input,
    name: Arc<str>,
    options: Arc<Options>,
    /// `None` if the run does not stop where a file has two readings.
    readings: Option<Readings>,
    /// Whether to log how the file is read.
    is_logged: bool,
    count: usize,
    has_records: bool,
    /// A row that has been read, and starts the next unit.
    held: Option<Row>,
    /// The group that is being read, and its text so far.
    group: Option<u128>,
    group_text: String,
    groups: Recent,
}

impl Iterator for Units {
    type Item = Result<Unit, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = match self.next_row().transpose()? {
            Ok(row) if self.options.is_grouped() => self.read_group(row).map(|(rows, earlier)| (Ok(rows), earlier)),
            Ok(row) => Ok((Ok(vec![row]), String::new())),
            Err(fault) if fault.can_skip && self.options.input.skip_bad_lines => Ok((Err(fault), String::new())),
            Err(fault) => Err(fault.into()),
        };
        let (file, options) = (Arc::clone(&self.name), Arc::clone(&self.options));
        Some(rows.map(|(rows, earlier)| Unit { file, rows, earlier, options }))
    }
}

fn group_of(row: &Row) -> u128 {
    short_digest(row.record.keys().map(str::as_bytes))
}

impl Units {
    pub fn open(file: &Source, options: &Arc<Options>, checks_readings: bool, is_logged: bool) -> Result<Self, Error> {
        let (input, options) = (Input::open(file, &options.input)?, Arc::clone(options));
        if is_logged {
            tracing::info!("reading {} as {}", input.name(), input.description());
        }
        let (name, readings) = (input.name().into(), checks_readings.then(Readings::default));
        let (count, has_records, held, group, group_text, groups) = Default::default();
        Ok(Self { input, name, options, readings, is_logged, count, has_records, held, group, group_text, groups })
    }

    fn next_row(&mut self) -> Result<Option<Row>, InputError> {
        if let Some(row) = self.held.take() {
            return Ok(Some(row));
        }
        self.count += 1;
        let Some(record) = self.input.next_record()? else {
            if self.is_logged && self.count > 1 && !self.has_records {
                tracing::warn!("{}: not one line could be read", self.name);
            }
            let judged = self.readings.iter().try_for_each(|readings| readings.judge_sample(&self.options));
            return judged.map(|()| None).map_err(|problem| InputError::new(format!("{}: {problem}", self.name)));
        };
        self.has_records = true;
        let checked = self.readings.iter_mut().try_for_each(|readings| readings.check(&record, &self.options));
        checked.map_err(|problem| self.error_at(&record, problem))?;
        Ok(Some(Row { number: self.count, record }))
    }

    fn error_at(&self, record: &Record, problem: impl std::fmt::Display) -> InputError {
        InputError::new(format!("{}, line {}: {problem}", self.name, record.line))
    }

    /// Reads on from `first` to the end of its group or of a unit. Also returns the group's text before `first`.
    fn read_group(&mut self, first: Row) -> Result<(Vec<Row>, String), Error> {
        let group = group_of(&first);
        if self.group.replace(group) != Some(group) {
            self.check_new_group(&first, group)?;
            self.group_text.clear();
        }
        let (earlier, mut rows, mut bytes, mut next) = (self.group_text.clone(), Vec::new(), 0, Some(first));
        while let Some(row) =
            next.take_if(|row| group_of(row) == group && bytes < GROUP_UNIT_BYTES && rows.len() < MAX_SEQUENCES)
        {
            self.extend_group_text(&row.record)?;
            bytes += row.record.bytes();
            rows.push(row);
            next = self.next_row()?;
        }
        self.held = next;
        Ok((rows, earlier))
    }

    fn check_new_group(&mut self, first: &Row, group: u128) -> Result<(), Error> {
        let problem = if first.record.keys().any(str::is_empty) {
            "this row lacks a value to group by; fill it in on every row".to_owned()
        } else if !self.groups.insert(group) {
            let keys = Vec::from_iter(first.record.keys().map(|key| format!("{:.40}", key.escape_debug().to_string())));
            format!(
                "the group `{}` comes again after others; sort the rows by group and then in reading order, or if \
                 several people read it, add their column to --group-by",
                keys.join(", ")
            )
        } else {
            return Ok(());
        };
        Err(self.error_at(&first.record, problem).into())
    }

    fn extend_group_text(&mut self, record: &Record) -> Result<(), InputError> {
        let (so_far, text) = (&mut self.group_text, record.text());
        if !so_far.is_empty() && !text.is_empty() {
            let is_spaced = so_far.ends_with(char::is_whitespace) || text.starts_with(char::is_whitespace);
            so_far.push_str(self.options.scoring.separator.as_deref().unwrap_or(if is_spaced { "" } else { " " }));
        }
        so_far.push_str(text);
        if so_far.len() > MAX_RECORD_BYTES {
            let problem = format!("this group has more than the {MAX_RECORD_BYTES} bytes of text allowed");
            return Err(self.error_at(record, problem));
        }
        Ok(())
    }
}
