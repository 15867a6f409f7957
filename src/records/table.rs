//! CSV and TSV, as spreadsheets save them.

use std::io::Cursor;
use std::sync::Arc;

use super::lines::{Line, Lines, MAX_RECORD_BYTES};
use super::record::{Cell, Fault, MAX_COLUMNS, Record, Wanted};

pub const DELIMITERS: [u8; 4] = *b",;\t|";
/// For a table of one column, whose commas a spreadsheet may not have quoted. No line holds it.
const NO_DELIMITER: u8 = 0;
/// The header must be among this many lines.
const HEADER_LINES: usize = 32;

enum Cells {
    Whole(Vec<String>),
    /// A quoted cell goes on in the next line.
    Open,
    /// Something follows a cell's closing quote.
    StrayQuote,
}

struct Splitter {
    delimiter: u8,
    quoting: bool,
    reader: csv::Reader<Cursor<Vec<u8>>>,
}

impl Splitter {
    fn new(delimiter: u8, quoting: bool) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).quoting(quoting).has_headers(false).flexible(true);
        Self { delimiter, quoting, reader: builder.from_reader(Cursor::default()) }
    }

    fn split(&mut self, row: &str) -> Cells {
        *self.reader.get_mut() = Cursor::new(row.into());
        let mut record = csv::StringRecord::new();
        let rewound = self.reader.seek_raw(std::io::SeekFrom::Start(0), csv::Position::new());
        rewound.and_then(|()| self.reader.read_record(&mut record)).expect("the row is UTF-8, and in memory");
        // The parser forgives any quoting, and would drop the marks of `"Yes," she said` or swallow the next rows.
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

    /// One line's cells, less the empty ones at its end.
    fn filled_cells(&mut self, line: &Line) -> Vec<String> {
        let Cells::Whole(mut cells) = self.split(&line.text) else { return Vec::new() };
        cells.truncate(cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1));
        cells
    }
}

pub struct Table {
    splitter: Splitter,
    names: Arc<[String]>,
    columns: (usize, Option<usize>),
    /// Whether the header has a space after each delimiter, as a person types a list.
    spaced: bool,
    pub header_line: u64,
}

impl Table {
    /// Takes the lines up to the header: the first that names the text's column. Otherwise it takes none, and gives the
    /// best guess at the columns' names. A `guess` is content only with a header of several columns.
    pub fn find(
        lines: &mut Lines,
        delimiters: &[u8],
        quoting: bool,
        wanted: &Wanted,
        guess: bool,
    ) -> Result<Result<Self, Vec<String>>, Fault> {
        let mut splitters: Vec<Splitter> =
            delimiters.iter().map(|&delimiter| Splitter::new(delimiter, quoting)).collect();
        let mut read = |line: &Line| {
            let readings = splitters.iter_mut().rev().map(|splitter| (splitter.delimiter, splitter.filled_cells(line)));
            readings.max_by_key(|(_, names)| (wanted.is_among(names), names.len())).unwrap_or_default()
        };
        let (mut seen, mut seen_bytes, mut widest) = (Vec::new(), 0, Vec::new());
        while seen.len() < HEADER_LINES
            && seen_bytes < MAX_RECORD_BYTES
            && let Some(line) = lines.next_text()?
        {
            let (delimiter, names) = read(&line);
            // Neither prose nor a title that is just the column's name may pass for the header.
            let has_columns =
                |names: &[String]| wanted.is_among(names) && names.len() > 1 && !names[1].starts_with(' ');
            let mut is_title = || {
                let next = lines.next_filled()?;
                let found = next.as_ref().is_some_and(|next| has_columns(&read(next).1));
                lines.unread(next.into_iter());
                Ok::<_, Fault>(found)
            };
            if has_columns(&names) || wanted.is_among(&names) && !guess && (names.len() > 1 || !is_title()?) {
                let delimiter = if line.text.contains(char::from(delimiter)) { delimiter } else { NO_DELIMITER };
                let table = Self::new(Splitter::new(delimiter, quoting), names, line.number, wanted);
                return table.map(Ok).map_err(|problem| lines.fault(line.number, problem));
            }
            widest = if names.len() > widest.len() { names } else { widest };
            seen_bytes += line.text.len();
            seen.push(line);
        }
        lines.unread(seen.into_iter());
        Ok(Err(widest))
    }

    fn new(splitter: Splitter, names: Vec<String>, header_line: u64, wanted: &Wanted) -> Result<Self, String> {
        if names.len() > MAX_COLUMNS {
            return Err(format!("more than {MAX_COLUMNS} columns"));
        }
        let spaced = names.len() > 1 && names[1..].iter().all(|name| name.starts_with(' '));
        let name = |(name, number): (&String, usize)| match name.trim() {
            "" => format!("column_{number}"),
            name => name.to_owned(),
        };
        let names: Arc<[String]> = names.iter().zip(1..).map(name).collect();
        Ok(Self { splitter, columns: wanted.find(&names)?, names, spaced, header_line })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn text_column(&self) -> usize {
        self.columns.0
    }

    pub fn next(&mut self, lines: &mut Lines) -> Result<Option<Record>, Fault> {
        while let Some(first) = lines.next_text()? {
            let line = first.number;
            let mut cells = self.read_row(first, lines)?;
            let filled = cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1);
            if filled == 0 {
                continue;
            }
            let width = self.names.len();
            if filled > width || cells.len() < width {
                let delimiter = char::from(self.splitter.delimiter);
                let problem = format!(
                    "{} cells, but the header names {width}; a cell that holds {delimiter:?} or a line break needs double \
                     quotes right around it",
                    if filled > width { filled } else { cells.len() },
                );
                return Err(lines.fault(line, problem));
            }
            cells.truncate(width);
            for cell in cells.iter_mut().skip(1).filter(|cell| self.spaced && cell.starts_with(' ')) {
                cell.remove(0);
                if self.splitter.quoting && cell.starts_with('"') {
                    return Err(lines.fault(line, "a space stands between a delimiter and a quoted cell; remove it"));
                }
            }
            let (cells, (text_column, context_column)) = (cells.into_iter().map(Cell::Text).collect(), self.columns);
            return Ok(Some(Record { line, names: Arc::clone(&self.names), cells, text_column, context_column }));
        }
        Ok(None)
    }

    fn read_row(&mut self, Line { number, text: mut row, .. }: Line, lines: &mut Lines) -> Result<Vec<String>, Fault> {
        let advice = "if quotation marks are part of the texts, add --no-quoting";
        loop {
            match self.splitter.split(&row) {
                Cells::Whole(cells) => return Ok(cells),
                Cells::StrayQuote => {
                    return Err(lines.fault(number, format!("text follows a cell's closing quote; {advice}")));
                }
                Cells::Open => {}
            }
            // A quote within a cell is doubled, so only a line with a lone one can close the cell.
            loop {
                let Some(line) = lines.next_text()?.filter(|line| row.len() + line.text.len() < MAX_RECORD_BYTES)
                else {
                    let problem =
                        format!("a quoted cell does not end within the file or {MAX_RECORD_BYTES} bytes; {advice}");
                    return Err(lines.fault(number, problem));
                };
                row.extend(["\n", &line.text]);
                if line.text.replace("\"\"", "").contains('"') {
                    break;
                }
            }
        }
    }
}
