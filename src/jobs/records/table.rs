//! Reads the rows of CSV, TSV and sheets, as spreadsheets save them.

use std::sync::Arc;

use super::columns::{Places, WantedColumns, unnamed};
use super::header::Row;
use super::lines::{Line, Lines, MAX_RECORD_BYTES};
use super::record::{Cell, Doubt, InputError, MAX_COLUMNS, Record};
use super::splitter::{Cells, Splitter, filled};

pub struct Table {
    splitter: Splitter,
    /// It has no cells if the table has no header.
    header: Row,
    names: Arc<[String]>,
    places: Arc<Places>,
    /// Whether the header has a space after each delimiter, as a person types a list.
    spaced: bool,
    /// Whether the rows are a workbook's, whose cells cannot be misread.
    is_sheet: bool,
    /// Whether a quoted cell with several lines is unusual, as it is in TSV and among a text's words.
    pub expects_single_lines: bool,
}

impl Table {
    /// `header` is the first row if the table has none.
    pub fn new(
        mut header: Row,
        quoting: bool,
        wanted: &WantedColumns,
        sheet_width: Option<usize>,
    ) -> Result<Self, String> {
        let width = sheet_width.unwrap_or(if wanted.by_number { header.width } else { header.cells.len() });
        if width > MAX_COLUMNS {
            return Err(format!("more than {MAX_COLUMNS} columns"));
        }
        let spaced = header.cells.len() > 1 && header.cells[1..].iter().all(|name| name.starts_with(' '));
        if wanted.by_number {
            header.cells.clear();
        }
        let name = |column: usize| match header.cells.get(column).map_or("", |name| name.trim()) {
            "" => unnamed(column + 1),
            name => name.to_owned(),
        };
        let (names, is_sheet): (Arc<[String]>, _) = ((0..width).map(name).collect(), sheet_width.is_some());
        let (splitter, places) = (Splitter::new(header.delimiter, quoting), wanted.find(&names)?.into());
        Ok(Self { splitter, header, names, places, spaced, is_sheet, expects_single_lines: false })
    }

    pub fn describe(&self) -> String {
        let names = Vec::from_iter(self.places.texts.iter().map(|&column| format!("{:?}", self.names[column])));
        let header = match self.header.cells[..] {
            [] => format!("{} columns, no header", self.names.len()),
            _ => format!("its header on line {}", self.header.line),
        };
        format!("a table with {header} and texts under {}", names.join(" and "))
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
        if count > width || cells.len() < width && !self.is_sheet {
            return Err(self.miscount(if count > width { count } else { cells.len() }));
        }
        cells.resize(width, String::new());
        let is_quoted_late = |column: usize| cells[column].starts_with(" \"") && cells[column].ends_with('"');
        if self.splitter.quoting && !self.is_sheet && self.places.read().any(is_quoted_late) {
            return Err("a space stands before a quoted cell; remove it, or add --no-quoting".to_owned());
        }
        for cell in cells.iter_mut().skip(1).filter(|cell| self.spaced && cell.starts_with(' ')) {
            cell.remove(0);
        }
        Ok(Some(cells))
    }

    fn record(&self, line: u64, cells: Vec<String>) -> Record {
        let swallows_rows = !self.is_sheet && cells.iter().enumerate().any(|(at, cell)| self.holds_rows(at, cell));
        let doubt = swallows_rows.then_some(Doubt::SwallowsRows);
        let cells = cells.into_iter().map(Cell::Text).collect();
        Record { line, names: Arc::clone(&self.names), cells, places: Arc::clone(&self.places), doubt }
    }

    /// Whether a cell's lines look like rows, as they do when two bare quotes in its column have been taken for a pair.
    fn holds_rows(&self, column: usize, cell: &str) -> bool {
        let (delimiter, last_column) = (char::from(self.splitter.delimiter), self.names.len() - 1);
        let (Some((first, _)), Some((earlier, last))) = (cell.split_once('\n'), cell.rsplit_once('\n')) else {
            return false;
        };
        let count = |line: &str| line.matches(delimiter).count();
        if last_column == 0 {
            return self.expects_single_lines;
        }
        if delimiter == '\t' {
            return cell.lines().any(|line| (1..=last_column).contains(&count(line)));
        }
        // Prose has commas too, so these must be just where the rows would have them, and not all before a space.
        let mut whole_rows = earlier.lines().skip(1).filter(|line| !line.is_empty());
        (count(first), count(last)) == (last_column - column, column)
            && whole_rows.all(|line| count(line) == last_column)
            && cell.split(delimiter).skip(1).any(|after| self.spaced || !after.starts_with([' ', '\n']))
    }

    fn miscount(&self, count: usize) -> String {
        let (width, delimiter) = (self.names.len(), char::from(self.splitter.delimiter));
        let row_names = if count == width + 1 { " (from R, write it with row.names = FALSE)" } else { "" };
        let first = if self.header.cells.is_empty() { "first row" } else { "header" };
        format!(
            "the {first} has {width} cells and this row {count}{row_names}; a cell that holds {delimiter:?} or a line \
             break needs double quotes right around it"
        )
    }
}
