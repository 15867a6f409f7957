//! Reads the rows of CSV and TSV, as spreadsheets save them.

use std::sync::Arc;

use super::columns::{Places, WantedColumns};
use super::header::Row;
use super::lines::{Line, Lines, MAX_RECORD_BYTES};
use super::record::{Cell, Doubt, InputError, MAX_COLUMNS, Record};
use super::splitter::{Cells, Splitter, filled};

const MISSING_MARKS: [&str; 6] = ["NA", "NaN", "#N/A", "#NAME?", "#REF!", "#VALUE!"];

pub struct Table {
    splitter: Splitter,
    header: Row,
    names: Arc<[String]>,
    places: Arc<Places>,
    /// Whether the header has a space after each delimiter, as a person types a list.
    spaced: bool,
}

impl Table {
    pub fn new(header: Row, quoting: bool, wanted: &WantedColumns) -> Result<Self, String> {
        if header.cells.len() > MAX_COLUMNS {
            return Err(format!("more than {MAX_COLUMNS} columns"));
        }
        let spaced = header.cells.len() > 1 && header.cells[1..].iter().all(|name| name.starts_with(' '));
        let name = |(name, number): (&String, usize)| match name.trim() {
            "" => format!("column_{number}"),
            name => name.to_owned(),
        };
        let names: Arc<[String]> = header.cells.iter().zip(1..).map(name).collect();
        Ok(Self {
            splitter: Splitter::new(header.delimiter, quoting),
            places: wanted.find(&names)?.into(),
            header,
            names,
            spaced,
        })
    }

    pub fn describe(&self) -> String {
        let names = Vec::from_iter(self.places.texts.iter().map(|&column| format!("{:?}", self.names[column])));
        format!("a table with its header on line {} and texts under {}", self.header.line, names.join(" and "))
    }

    /// A record with the table's columns and nothing in them.
    pub fn blank(&self) -> Record {
        self.record(self.header.line, vec![String::new(); self.names.len()])
    }

    pub fn next(&mut self, lines: &mut Lines) -> Result<Option<Record>, InputError> {
        let advice = "if quotation marks are part of the texts, add --no-quoting";
        while let Some(Line { number, text, .. }) = lines.next_text()? {
            let row = self.splitter.row(text, lines, 0..usize::MAX)?;
            let cells = match row.cells {
                Cells::Whole(cells) => self.check(cells),
                Cells::StrayQuote => Err(format!("text follows a cell's closing quote; {advice}")),
                Cells::Open => {
                    Err(format!("a quoted cell does not end within the file or {MAX_RECORD_BYTES} bytes; {advice}"))
                }
            };
            // A stray quote swallows the rows after it, so a bad row's further lines stay to be read again.
            let cells =
                cells.map_err(|problem| InputError { can_skip: row.is_held, ..lines.error_at(number, problem) })?;
            lines.skip(row.end);
            if let Some(cells) = cells {
                return Ok(Some(self.record(number, cells)));
            }
        }
        Ok(None)
    }

    /// Returns `None` for a row that holds no record.
    fn check(&self, mut cells: Vec<String>) -> Result<Option<Vec<String>>, String> {
        let (count, width) = (filled(&cells), self.names.len());
        // Concatenated files repeat their header.
        if count == 0 || width > 1 && cells[..count] == self.header.cells {
            return Ok(None);
        }
        if count > width || cells.len() < width {
            return Err(self.miscount(if count > width { count } else { cells.len() }));
        }
        cells.truncate(width);
        let is_quoted_late = |column: usize| cells[column].starts_with(" \"") && cells[column].ends_with('"');
        if self.splitter.quoting && self.places.read().any(is_quoted_late) {
            return Err("a space stands before a quoted cell; remove it, or add --no-quoting".to_owned());
        }
        for cell in cells.iter_mut().skip(1).filter(|cell| self.spaced && cell.starts_with(' ')) {
            cell.remove(0);
        }
        Ok(Some(cells))
    }

    fn record(&self, line: u64, cells: Vec<String>) -> Record {
        let delimiters = |line: &str| line.bytes().filter(|&byte| byte == self.splitter.delimiter).count();
        let mut later_lines = self.places.texts.iter().flat_map(|&column| cells[column].lines().skip(1));
        let swallows_rows = self.splitter.delimiter == b'\t'
            && later_lines.any(|line| (1..self.names.len()).contains(&delimiters(line)));
        let is_missing = self.places.texts.iter().any(|&column| MISSING_MARKS.contains(&cells[column].trim()));
        let doubt = swallows_rows.then_some(Doubt::SwallowsRows).or(is_missing.then_some(Doubt::Missing));
        let cells = cells.into_iter().map(Cell::Text).collect();
        Record { line, names: Arc::clone(&self.names), cells, places: Arc::clone(&self.places), doubt }
    }

    fn miscount(&self, count: usize) -> String {
        let (width, delimiter) = (self.names.len(), char::from(self.splitter.delimiter));
        let row_names = if count == width + 1 { " (from R, write it with row.names = FALSE)" } else { "" };
        format!(
            "the header has {width} cells and this row {count}{row_names}; a cell that holds {delimiter:?} or a line \
             break needs double quotes right around it"
        )
    }
}
