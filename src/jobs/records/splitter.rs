//! Splits a row of CSV or TSV into cells, and checks its quoting.
//!
//! The `csv` crate does the parsing. It and `csv-core` accept any quoting by design, so the check is ours.

use std::io::Cursor;
use std::ops::Range;

use super::lines::{Line, Lines, MAX_RECORD_BYTES};
use super::record::{InputError, MAX_COLUMNS};

/// The most lines of one row that stay in `Lines`, to be read again if the row is bad.
const MAX_LINES_HELD: usize = 4096;

pub enum Cells {
    Whole(Vec<String>),
    /// A quoted cell goes on in the next line.
    Open,
    /// Something follows a cell's closing quote.
    StrayQuote,
}

pub struct SplitRow {
    pub cells: Cells,
    /// The index, among the lines ahead, of the line after the row.
    pub end: usize,
    /// Whether all its further lines can still be read again.
    pub is_held: bool,
}

pub struct Splitter {
    pub delimiter: u8,
    pub quoting: bool,
    reader: csv::Reader<Cursor<Vec<u8>>>,
}

impl Splitter {
    pub fn new(delimiter: u8, quoting: bool) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).quoting(quoting).has_headers(false).flexible(true);
        Self { delimiter, quoting, reader: builder.from_reader(Cursor::default()) }
    }

    /// Splits the row whose first line is `text`. A quoted cell goes on in the lines ahead that `further` allows.
    pub fn row(&mut self, mut text: String, lines: &mut Lines, further: Range<usize>) -> Result<SplitRow, InputError> {
        let mut row = SplitRow { cells: self.split(&text), end: further.start, is_held: true };
        let fits = |text: &str, line: &Line| line.problem.is_none() && text.len() + line.text.len() < MAX_RECORD_BYTES;
        while matches!(row.cells, Cells::Open)
            && row.end < further.end
            && let Some(line) = lines.peek(row.end)?.filter(|line| fits(&text, line))
        {
            text.extend(["\n", &line.text]);
            row.end += 1;
            // Each line is split alone, as the rest of a quoted cell. Splitting the whole row would be quadratic.
            if !matches!(self.split(&format!("\"{}", line.text)), Cells::Open) {
                row.cells = self.split(&text);
            } else if row.end > MAX_LINES_HELD {
                lines.skip(std::mem::take(&mut row.end));
                row.is_held = false;
            }
        }
        Ok(row)
    }

    pub fn split(&mut self, row: &str) -> Cells {
        *self.reader.get_mut() = Cursor::new(row.into());
        let mut record = csv::StringRecord::new();
        let rewound = self.reader.seek_raw(std::io::SeekFrom::Start(0), csv::Position::new());
        rewound.and_then(|()| self.reader.read_record(&mut record)).expect("the row is UTF-8, and in memory");
        // Unchecked, `"Yes," she said` would lose its quotes, and an unclosed quote would swallow the next rows.
        let mut rest = row;
        for cell in record.iter().filter(|_| self.quoting) {
            rest = match rest.strip_prefix('"').map(|inside| inside.strip_prefix(&cell.replace('"', "\"\""))) {
                None => rest.get(cell.len()..).unwrap_or_default(),
                Some(Some("")) => return Cells::Open,
                Some(Some(after)) if after.starts_with('"') => &after[1..],
                Some(_) => return Cells::StrayQuote,
            };
            rest = rest.get(1..).unwrap_or_default();
        }
        Cells::Whole(record.iter().take(MAX_COLUMNS + 1).map(str::to_owned).collect())
    }
}

/// Counts the cells up to the last non-empty one.
pub fn filled(cells: &[String]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}
