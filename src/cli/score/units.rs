//! Reads the input files as units of work: a record, or a run of a group's rows.

use std::collections::VecDeque;
use std::sync::Arc;

use super::flags::Flags;
use super::readings::Readings;
use crate::api::ApiError;
use crate::cli::Error;
use crate::cli::pipeline::Job;
use crate::cli::recent::{Recent, short_digest};
use crate::cli::records::{Cell, Input, InputError, InputOptions, MAX_RECORD_BYTES, Record, Source};
use crate::host::Host;
use crate::service::{MAX_SEQUENCES, Scoring, Surprisals};

/// A long group is scored in units of about this size, each with the group's earlier text as its context.
const GROUP_UNIT_BYTES: usize = 256 * 1024;

pub struct Row {
    /// The text's number in its file, from 1. A line that is skipped has a number too.
    pub number: usize,
    pub record: Record,
}

pub struct Unit {
    pub file: Arc<str>,
    /// Whether the results have a column for the file's name.
    shows_file: bool,
    /// One row, or several of a group, or why a line was skipped.
    pub rows: Result<Vec<Row>, InputError>,
    /// The text of the group's rows before these.
    earlier: String,
    scoring: Arc<Scoring>,
}

impl Unit {
    pub fn rows(&self) -> &[Row] {
        self.rows.as_deref().unwrap_or_default()
    }

    /// How many of the input's records it stands for.
    pub fn count(&self) -> usize {
        self.rows().len().max(1)
    }

    /// The digest of the units before this one, extended by all of this one that reaches the results.
    pub fn digest(&self, before: u128) -> u128 {
        let (before, file) = (before.to_le_bytes(), if self.shows_file { &*self.file } else { "" });
        let number = self.rows().first().map_or(0, |row| row.number as u64).to_le_bytes();
        let cells = self.rows().iter().flat_map(|row| row.record.names.iter().zip(&row.record.cells));
        let parts = cells.flat_map(|(name, cell)| match cell {
            Cell::Text(text) => [name, "text", text],
            Cell::Json(json) => [name, "json", json.get()],
        });
        short_digest([&before[..], file.as_bytes(), &number].into_iter().chain(parts.map(str::as_bytes)))
    }
}

impl Job for Unit {
    /// `None` for a line that was skipped.
    type Output = Option<Surprisals>;

    fn bytes(&self) -> usize {
        self.earlier.len() + self.rows().iter().map(|row| row.record.bytes()).sum::<usize>()
    }

    async fn run(&self, host: &Arc<Host>) -> Result<Self::Output, ApiError> {
        let Some(first) = self.rows().first() else { return Ok(None) };
        let ticket = host.admit_text(self.bytes())?;
        let texts = self.rows().iter().flat_map(|row| row.record.texts()).map(|(_, text)| text.to_owned()).collect();
        let contexts = vec![first.record.context().unwrap_or(&self.earlier).to_owned()];
        Ok(Some(host.default_model().score(ticket, Scoring { texts, contexts, ..(*self.scoring).clone() }).await?))
    }
}

/// One file, and the group that is being read in it.
struct OpenFile {
    input: Input,
    name: Arc<str>,
    count: usize,
    has_records: bool,
    /// A row that has been read, and starts the next unit.
    held: Option<Row>,
    group: Option<u128>,
    group_text: String,
    groups: Recent,
    readings: Readings,
}

pub struct Units {
    waiting: VecDeque<Source>,
    source: Option<OpenFile>,
    options: InputOptions,
    readings: Readings,
    scoring: Arc<Scoring>,
    /// Whether to log how each file is read.
    is_spoken: bool,
    shows_files: bool,
}

impl Units {
    pub fn new(files: &[Source], flags: &Flags, readings: &Readings, is_spoken: bool) -> Self {
        let (options, scoring) = (flags.input.clone(), Arc::new(flags.scoring()));
        Self {
            waiting: files.iter().cloned().collect(),
            source: None,
            options,
            readings: readings.clone(),
            scoring,
            is_spoken,
            shows_files: flags.files.len() > 1,
        }
    }

    /// Moves to the next file, if there is one.
    pub fn open_next(&mut self) -> Result<Option<&Input>, InputError> {
        self.source = None;
        let Some(file) = self.waiting.pop_front() else { return Ok(None) };
        let input = Input::open(&file, &self.options)?;
        if self.is_spoken {
            tracing::info!("reading {} as {}", input.name(), input.description());
        }
        let (name, (held, group, group_text, groups)) = (input.name().into(), Default::default());
        let readings = self.readings.clone();
        let file = OpenFile { input, name, count: 0, has_records: false, held, group, group_text, groups, readings };
        Ok(Some(&self.source.insert(file).input))
    }

    fn read(&mut self) -> Result<Option<Unit>, Error> {
        while let Some(source) = &mut self.source {
            let (rows, earlier) = match source.next_row() {
                Ok(Some(row)) if self.scoring.continues => {
                    let (rows, earlier) = source.read_group(row, self.scoring.separator.as_deref())?;
                    (Ok(rows), earlier)
                }
                Ok(Some(row)) => (Ok(vec![row]), String::new()),
                Err(fault) if fault.can_skip && self.options.skip_bad_lines => (Err(fault), String::new()),
                Err(fault) => return Err(fault.into()),
                Ok(None) => {
                    if self.is_spoken && source.count > 1 && !source.has_records {
                        tracing::warn!("{}: not one line could be read", source.name);
                    }
                    self.open_next()?;
                    continue;
                }
            };
            return Ok(Some(Unit {
                file: Arc::clone(&source.name),
                shows_file: self.shows_files,
                rows,
                earlier,
                scoring: Arc::clone(&self.scoring),
            }));
        }
        Ok(None)
    }
}

/// It starts from the file that `open_next` has opened.
impl Iterator for Units {
    type Item = Result<Unit, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

fn group_of(row: &Row) -> u128 {
    short_digest(row.record.keys().map(str::as_bytes))
}

impl OpenFile {
    fn next_row(&mut self) -> Result<Option<Row>, InputError> {
        if let Some(row) = self.held.take() {
            return Ok(Some(row));
        }
        self.count += 1;
        let record = self.input.next_record()?;
        self.has_records |= record.is_some();
        match &record {
            Some(record) => {
                self.readings.check(record).map_err(|problem| format!("{}, line {}: {problem}", self.name, record.line))
            }
            None => self.readings.judge_sample().map_err(|problem| format!("{}: {problem}", self.name)),
        }
        .map_err(InputError::new)?;
        Ok(record.map(|record| Row { number: self.count, record }))
    }

    /// Reads on from `first` to the end of its group or of a unit. Also returns the group's text before `first`.
    fn read_group(&mut self, first: Row, separator: Option<&str>) -> Result<(Vec<Row>, String), Error> {
        let group = group_of(&first);
        if self.group.replace(group) != Some(group) {
            self.check_new_group(&first, group)?;
            self.group_text.clear();
        }
        let (earlier, mut rows, mut bytes, mut next) = (self.group_text.clone(), Vec::new(), 0, Some(first));
        while let Some(row) =
            next.take_if(|row| group_of(row) == group && bytes < GROUP_UNIT_BYTES && rows.len() < MAX_SEQUENCES)
        {
            self.extend_group_text(&row, separator)?;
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
        Err(format!("{}, line {}: {problem}", self.name, first.record.line).into())
    }

    fn extend_group_text(&mut self, row: &Row, separator: Option<&str>) -> Result<(), Error> {
        let (so_far, text) = (&mut self.group_text, row.record.text());
        if !so_far.is_empty() && !text.is_empty() {
            let is_spaced = so_far.ends_with(char::is_whitespace) || text.starts_with(char::is_whitespace);
            so_far.push_str(separator.unwrap_or(if is_spaced { "" } else { " " }));
        }
        so_far.push_str(text);
        if so_far.len() > MAX_RECORD_BYTES {
            let (name, line) = (&self.name, row.record.line);
            return Err(format!(
                "{name}, line {line}: this group has more than the {MAX_RECORD_BYTES} bytes of text allowed"
            )
            .into());
        }
        Ok(())
    }
}
