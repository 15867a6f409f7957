//! Reads the rows of CSV and TSV, as spreadsheets save them.

use std::sync::Arc;

use super::header::Row;
use super::lines::{Line, Lines, MAX_RECORD_BYTES};
use super::record::{Cell, InputError, MAX_COLUMNS, Record, WantedColumns};
use super::splitter::{Cells, Splitter, filled};

pub struct Table {
    splitter: Splitter,
    header: Row,
    names: Arc<[String]>,
    columns: (usize, Option<usize>),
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
            columns: wanted.find(&names)?,
            header,
            names,
            spaced,
        })
    }

    pub fn describe(&self) -> String {
        format!("a table with its header on line {} and texts under {:?}", self.header.line, self.names[self.columns.0])
    }

    /// A record with the table's columns and nothing in them.
    pub fn blank(&self) -> Record {
        self.record(self.header.line, vec![String::new(); self.names.len()])
    }

    pub fn next(&mut self, lines: &mut Lines) -> Result<Option<Record>, InputError> {
        while let Some(first) = lines.next_text()? {
            let (line, width) = (first.number, self.names.len());
            let mut cells = self.read_row(first, lines)?;
            let count = filled(&cells);
            // Concatenated files repeat their header.
            if count == 0 || width > 1 && cells[..count] == self.header.cells {
                continue;
            }
            if count > width || cells.len() < width {
                return Err(lines.error_at(line, self.miscount(if count > width { count } else { cells.len() })));
            }
            cells.truncate(width);
            let (text_column, context_column) = self.columns;
            let is_quoted_late = |column: usize| cells[column].starts_with(" \"") && cells[column].ends_with('"');
            if self.splitter.quoting && context_column.into_iter().chain([text_column]).any(is_quoted_late) {
                return Err(lines.error_at(line, "a space stands before a quoted cell; remove it, or add --no-quoting"));
            }
            for cell in cells.iter_mut().skip(1).filter(|cell| self.spaced && cell.starts_with(' ')) {
                cell.remove(0);
            }
            return Ok(Some(self.record(line, cells)));
        }
        Ok(None)
    }

    fn record(&self, line: u64, cells: Vec<String>) -> Record {
        let (text_column, context_column) = self.columns;
        let delimiters = |line: &str| line.bytes().filter(|&byte| byte == self.splitter.delimiter).count();
        let swallows_rows = self.splitter.delimiter == b'\t'
            && cells[text_column].lines().skip(1).any(|line| (1..self.names.len()).contains(&delimiters(line)));
        let doubt =
            swallows_rows.then_some("a quoted text holds what looks like more rows; if they are, add --no-quoting");
        let cells = cells.into_iter().map(Cell::Text).collect();
        Record { line, names: Arc::clone(&self.names), cells, text_column, context_column, doubt }
    }

    fn miscount(&self, count: usize) -> String {
        let (width, delimiter) = (self.names.len(), char::from(self.splitter.delimiter));
        let row_names = if count == width + 1 { " (from R, write it with row.names = FALSE)" } else { "" };
        format!(
            "the header has {width} cells and this row {count}{row_names}; a cell that holds {delimiter:?} or a line \
             break needs double quotes right around it"
        )
    }

    fn read_row(
        &mut self,
        Line { number, text: mut row, .. }: Line,
        lines: &mut Lines,
    ) -> Result<Vec<String>, InputError> {
        let advice = "if quotation marks are part of the texts, add --no-quoting";
        loop {
            match self.splitter.split(&row) {
                Cells::Whole(cells) => return Ok(cells),
                Cells::StrayQuote => {
                    return Err(lines.error_at(number, format!("text follows a cell's closing quote; {advice}")));
                }
                Cells::Open => {}
            }
            // Each further line is split alone, as the rest of a quoted cell, until one ends the row. Splitting the
            // whole row each time would be quadratic in its cells.
            loop {
                let Some(line) = lines.next_text()?.filter(|line| row.len() + line.text.len() < MAX_RECORD_BYTES)
                else {
                    let problem =
                        format!("a quoted cell does not end within the file or {MAX_RECORD_BYTES} bytes; {advice}");
                    return Err(lines.error_at(number, problem));
                };
                row.extend(["\n", &line.text]);
                if !matches!(self.splitter.split(&format!("\"{}", line.text)), Cells::Open) {
                    break;
                }
            }
        }
    }
}
