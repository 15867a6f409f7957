//! Reads one file as units of work.

use std::sync::Arc;

use super::excerpt::GroupText;
use super::packs::Packs;
use super::readings::Readings;
use super::selection::{Line, Selection};
use super::unit::{Row, Unit, Work};
use crate::jobs::digests::short_digest;
use crate::jobs::records::{InputError, Source};
use crate::jobs::{Error, Recent};
use crate::service::{Repeats, Stop};

/// A unit of packed rows has about this much, so that a row costs little beside being read and written.
const PACKED_UNIT_BYTES: usize = 64 * 1024;

pub struct Units {
    pub readings: Readings,
    name: Arc<str>,
    selection: Arc<Selection>,
    /// Whether to log how the file is read.
    is_logged: bool,
    count: usize,
    /// A row that has been read, and starts the next unit.
    held: Option<Row>,
    /// The group that is being read, with its first line.
    group: Option<(String, u64)>,
    group_text: GroupText,
    repeats: Repeats,
    groups: Recent,
    packs: Option<Arc<Packs>>,
    /// Whether a unit so far has a word of each pack.
    begun: Vec<bool>,
}

impl Iterator for Units {
    type Item = Result<Unit, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let alone = || Work::Own { earlier: String::new(), runs_on: false };
        let read = match self.next_row().transpose()? {
            Ok(row) if let Some(packs) = self.packs.clone() => {
                self.read_packed(row, packs).map(|(rows, work)| (Ok(rows), work))
            }
            Ok(row) if self.selection.is_grouped() => self.read_group(row).map(|(rows, work)| (Ok(rows), work)),
            Ok(row) => Ok((Ok(vec![row]), alone())),
            Err(fault) if fault.can_skip && self.selection.input.skip_bad_lines => Ok((Err(fault), alone())),
            Err(fault) => Err(fault),
        };
        let (file, selection) = (Arc::clone(&self.name), Arc::clone(&self.selection));
        Some(
            read.map(|(rows, work)| Unit { file, rows, work, selection, is_abandoned: false.into() })
                .map_err(Error::from),
        )
    }
}

impl Units {
    pub fn open(
        file: &Source,
        selection: &Arc<Selection>,
        packs: Option<&Arc<Packs>>,
        is_logged: bool,
    ) -> Result<Self, Error> {
        let (readings, selection) = (Readings::open(file, selection)?, Arc::clone(selection));
        if is_logged {
            tracing::info!("reading {} as {}", readings.input.name(), readings.input.description());
        }
        let (name, begun, packs) =
            (file.name().into(), vec![false; packs.map_or(0, |packs| packs.len())], packs.cloned());
        let (count, held, group, group_text, repeats, groups) = Default::default();
        Ok(Self { readings, name, selection, is_logged, count, held, group, group_text, repeats, groups, packs, begun })
    }

    fn next_row(&mut self) -> Result<Option<Row>, InputError> {
        if let Some(row) = self.held.take() {
            return Ok(Some(row));
        }
        self.count += 1;
        let record = self.readings.next_record()?;
        if record.is_none() && self.is_logged && self.count > 1 && !self.readings.has_records {
            tracing::warn!("{}: not one line could be read", self.name);
        }
        Ok(record.map(|record| Row { number: self.count, record }))
    }

    fn line(&self, row: &Row) -> Line<'_> {
        Line(&self.name, row.record.line)
    }

    fn key(&self, row: &Row) -> Result<String, Stop> {
        self.selection.rules.group_key(self.line(row), row.record.keys())
    }

    /// Reads on from `first` to the end of its group or of a piece.
    fn read_group(&mut self, first: Row) -> Result<(Vec<Row>, Work), InputError> {
        let key = self.key(&first)?;
        let first_line = match self.group.take() {
            Some((_, line)) => line,
            None if self.groups.insert(short_digest([key.as_bytes()])) => first.record.line,
            None => return Err(Stop::comes_again(self.line(&first)).into()),
        };
        let (earlier, mut rows, mut row) = (self.group_text.cut(), Vec::new(), first);
        loop {
            let text = self.selection.text(&row.record);
            let pushed = self.group_text.push(text, row.record.bytes(), &self.selection);
            pushed.map_err(|problem| InputError::new(format!("{}: {problem}", self.line(&row))))?;
            if !self.selection.rules.allow_repeats {
                self.repeats.add(text);
            }
            rows.push(row);
            match self.next_row()? {
                Some(next) if self.key(&next)? == key => row = next,
                next => {
                    (self.held, self.group_text) = (next, GroupText::default());
                    self.repeats.close(Line(&self.name, first_line))?;
                    return Ok((rows, Work::Own { earlier, runs_on: false }));
                }
            }
            let text = self.selection.text(&row.record);
            if self.group_text.is_full_before(text, &self.selection) {
                let runs_on = self.group_text.joined.ending.runs_into(text, self.selection.separator.as_deref());
                (self.held, self.group) = (Some(row), Some((key, first_line)));
                return Ok((rows, Work::Own { earlier, runs_on }));
            }
        }
    }

    /// Reads on from `first` up to a row that needs a new pack. So each pack has a unit that starts on it at once.
    fn read_packed(&mut self, first: Row, packs: Arc<Packs>) -> Result<(Vec<Row>, Work), InputError> {
        let (mut rows, mut words, mut bytes, mut next) = (Vec::new(), Vec::new(), 0, Some(first));
        while let Some(row) = next.take_if(|_| bytes < PACKED_UNIT_BYTES) {
            let found = packs.arrangement.find(&self.key(&row)?, row.record.place(), self.selection.text(&row.record));
            let word =
                found.ok_or_else(|| InputError::new(format!("{}: it changed during the run", self.line(&row))))?;
            if !std::mem::replace(&mut self.begun[packs.pack_of(word)], true) && !rows.is_empty() {
                next = Some(row);
                break;
            }
            bytes += row.record.bytes();
            rows.push(row);
            words.push(word);
            next = self.next_row()?;
        }
        self.held = next;
        Ok((rows, Work::Packed { packs, words }))
    }
}
