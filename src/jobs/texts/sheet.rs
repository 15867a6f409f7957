//! Lays out a table of results. Each row has its text's file and number, the input's own columns, and the measures.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::sync::Arc;

use super::selection::Selection;
use super::unit::Row;
use crate::jobs::Error;
use crate::jobs::records::{Field, MAX_COLUMNS, OutputFormat, Record};

/// The limit on the total length of the input's column names.
const MAX_NAME_BYTES: usize = 256 * 1024;

pub struct SheetOptions {
    pub format: OutputFormat,
    pub bom: bool,
    /// The names of the columns that the job adds.
    pub measures: Vec<String>,
    /// Whether a text has several rows. They leave out the text, which would make the output quadratic in its length.
    pub divides_texts: bool,
}

/// The results' columns. Those of the input are the union of all records', which in JSON Lines may differ by line.
pub struct Sheet {
    pub selection: Arc<Selection>,
    pub options: SheetOptions,
    /// `row`, after `file` if there are several.
    leading: &'static [&'static str],
    names: Vec<String>,
    places: HashMap<String, usize>,
    bytes: usize,
    /// The latest record's column names, and [`Self::kept`] for them. A table's records all have the same.
    latest: (Arc<[String]>, Vec<(usize, String)>),
}

impl Sheet {
    pub fn new(selection: Arc<Selection>, options: SheetOptions) -> Self {
        let leading = &["file", "row"][usize::from(!selection.shows_files())..];
        let (names, places, latest) = Default::default();
        Self { selection, options, leading, names, places, bytes: 0, latest }
    }

    /// The index and a unique output name for each input column that the results keep.
    fn kept(&self, record: &Record) -> Vec<(usize, String)> {
        let mut taken: HashSet<String> =
            self.leading.iter().map(|&name| name.to_owned()).chain(self.options.measures.clone()).collect();
        // Numbering a repeated name resumes from its last number, which keeps this linear.
        let (mut kept, mut last_numbers) = (Vec::new(), HashMap::new());
        for (column, name) in record.names.iter().enumerate() {
            if !self.options.divides_texts || !record.is_text(column) {
                let prefixed = std::iter::once_with(|| format!("input_{name}"));
                let numbered = std::iter::repeat_with(|| {
                    let number = last_numbers.entry(name).or_insert(column);
                    *number = column.max(*number) + 1;
                    format!("input_{name}_{number}")
                });
                let mut names = [name.clone()].into_iter().chain(prefixed).chain(numbered);
                kept.extend(names.find(|name| taken.insert(name.clone())).map(|name| (column, name)));
            }
        }
        kept
    }

    fn visit(&mut self, record: &Record) {
        if self.latest.0 != record.names {
            self.latest = (Arc::clone(&record.names), self.kept(record));
        }
    }

    /// Gives a table a column for each of the record's cells.
    pub fn add(&mut self, record: &Record) -> Result<(), Error> {
        if !self.options.format.is_table() || Arc::ptr_eq(&self.latest.0, &record.names) {
            return Ok(());
        }
        self.visit(record);
        for (_, name) in &self.latest.1 {
            if !self.places.contains_key(name) {
                self.bytes += name.len();
                self.places.insert(name.clone(), self.names.len());
                self.names.push(name.clone());
            }
        }
        if self.names.len() > MAX_COLUMNS || self.bytes > MAX_NAME_BYTES {
            return Err(format!("line {}: too many columns for a table; use --to jsonl", record.line).into());
        }
        Ok(())
    }

    pub fn header(&self) -> impl Iterator<Item = &str> {
        self.leading.iter().copied().chain(self.names.iter().chain(&self.options.measures).map(String::as_str))
    }

    pub fn write_header(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(if self.options.bom { "\u{feff}" } else { "" }.as_bytes())?;
        let (format, names) = (self.options.format, self.header().map(|name| (name, Field::Text(name.into()))));
        if format.is_table() { format.write_row(out, names) } else { Ok(()) }
    }

    /// Writes a row of the results for each list of the measures' values.
    pub fn write<'a>(
        &mut self,
        out: &mut impl Write,
        file: &str,
        Row { number, record }: &Row,
        rows: impl Iterator<Item = Vec<Field<'a>>>,
    ) -> Result<(), Error> {
        self.visit(record);
        let Self { options, leading, names, places, latest: (_, kept), .. } = &*self;
        let mut kept: Vec<_> = kept.iter().map(|(at, name)| (&**name, Field::Kept(&record.cells[*at]))).collect();
        if options.format.is_table() {
            let mut placed: Vec<_> = names.iter().map(|name| (&**name, Field::Number(None))).collect();
            for (name, field) in kept {
                let late = || {
                    format!("line {}: the first line has no {name:?}; use --to jsonl, or a file for input", record.line)
                };
                placed[*places.get(name).ok_or_else(late)?].1 = field;
            }
            kept = placed;
        }
        let place = [Field::Text(file.into()), Field::Count(*number)];
        let place = leading.iter().copied().zip(place[place.len() - leading.len()..].iter().cloned());
        for values in rows {
            let values: Vec<Field> = values;
            let values = options.measures.iter().map(String::as_str).zip(values);
            options.format.write_row(out, place.clone().chain(kept.iter().cloned()).chain(values))?;
        }
        Ok(())
    }
}
