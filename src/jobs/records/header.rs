//! Finds a table's header below any titles, and its delimiter.

use super::columns::WantedColumns;
use super::lines::{Lines, MAX_RECORD_BYTES};
use super::record::InputError;
use super::splitter::{Cells, Splitter, filled};

pub const DELIMITERS: &[u8] = b"|;,\t";
/// The header must be among this many rows.
pub const MAX_HEADER_ROWS: usize = 32;
/// A row may span this many lines, because a header's cells may hold line breaks.
const MAX_LINES_IN_ROW: usize = 16;

pub struct Row {
    pub line: u64,
    /// A one-column row gets a tab, because a spreadsheet may leave the commas in a single column unquoted.
    pub delimiter: u8,
    /// The cells, without trailing empty ones.
    pub cells: Vec<String>,
    /// The number of cells with those.
    pub width: usize,
    /// The index, among the lines ahead, of the line after it.
    end: usize,
}

impl Row {
    /// Whether the row has several columns. A space after the first delimiter suggests prose instead.
    fn has_columns(&self) -> bool {
        self.cells.len() > 1 && (self.delimiter == b'\t' || !self.cells[1].starts_with(' '))
    }

    /// The rows of one table share a style, which tells them from a title that holds a comma.
    fn style(&self) -> (u8, bool) {
        (self.delimiter, self.has_columns())
    }
}

/// Whether the line has a cell that names the text's column, under any delimiter.
pub fn names_the_text(line: &str, wanted: &WantedColumns) -> bool {
    let mut splits = DELIMITERS.iter().map(|&delimiter| Splitter::new(delimiter, true).split(line));
    splits.any(|cells| matches!(cells, Cells::Whole(names) if wanted.is_among(&names)))
}

/// The header, or else the cells of the likeliest row.
type SearchResult = Result<Row, Vec<String>>;

pub struct Search<'a> {
    lines: &'a mut Lines,
    splitters: Vec<Splitter>,
    wanted: &'a WantedColumns,
}

impl<'a> Search<'a> {
    pub fn new(lines: &'a mut Lines, delimiters: &[u8], quoting: bool, wanted: &'a WantedColumns) -> Self {
        let splitters = delimiters.iter().map(|&delimiter| Splitter::new(delimiter, quoting)).collect();
        Self { lines, splitters, wanted }
    }

    pub fn at_line(mut self, number: u64) -> Result<SearchResult, InputError> {
        while self.lines.peek(0)?.is_some_and(|line| line.number < number) {
            self.lines.skip(1);
        }
        Ok(self.row_at(0)?.map_or(Err(Vec::new()), |row| self.take(row)))
    }

    /// The first row of a table that has no header. It stays to be read.
    pub fn first_row(mut self) -> Result<Option<Row>, InputError> {
        self.lines.skip_blank()?;
        self.row_at(0)
    }

    /// Finds the first of `most_rows` rows that names the text's column. If the file `may_be_prose`, the row must also
    /// have several columns. If there is none, no line is consumed.
    pub fn among(mut self, most_rows: usize, may_be_prose: bool) -> Result<SearchResult, InputError> {
        let mut above: Vec<Row> = Vec::new();
        while above.len() < most_rows
            && let Some(row) = self.row_at(above.last().map_or(0, |row| row.end))?
        {
            if self.wanted.is_among(&row.cells) && (row.has_columns() || !may_be_prose) && self.confirm(&row, &above)? {
                return Ok(self.take(row));
            }
            above.push(row);
        }
        Ok(Err(above.into_iter().rev().map(|row| row.cells).max_by_key(Vec::len).unwrap_or_default()))
    }

    fn take(self, header: Row) -> SearchResult {
        self.lines.skip(header.end);
        Ok(header)
    }

    /// Checks a candidate, since a title or a data row can also hold the column's name. An ambiguity is an error.
    fn confirm(&mut self, row: &Row, above: &[Row]) -> Result<bool, InputError> {
        if self.wanted.names_several() {
            return Ok(self.wanted.find(&row.cells).is_ok());
        }
        let is_rival = |other: &&Row| match row.cells.len() {
            // A first line of several words is a title, and no column's name.
            1 if above.len() == 1 && matches!(&other.cells[..], [title] if title.split_whitespace().count() > 2) => {
                false
            }
            1 => other.cells.len() > 1 || other.cells.len() == 1 && other.line + 1 == row.line,
            width => other.cells.len() >= width && other.style() == row.style(),
        };
        if let Some(rival) = above.iter().find(is_rival) {
            let missing = self.wanted.find(&rival.cells).err().unwrap_or_default();
            let problem = format!("{missing}; or if the header is line {0}, add --header-line {0}", row.line);
            return Err(self.lines.error_at(rival.line, problem));
        }
        match self.row_at(row.end)?.filter(|next| next.has_columns() && self.wanted.is_among(&next.cells)) {
            Some(_) if row.cells.len() == 1 => Ok(false),
            Some(next) if next.cells != row.cells => Err(self
                .lines
                .error_at(row.line, "this line or the next could be the header; say which with --header-line")),
            _ => Ok(true),
        }
    }

    /// The row that starts `index` lines ahead, split at the delimiter that suits it best.
    fn row_at(&mut self, index: usize) -> Result<Option<Row>, InputError> {
        let has_room = index == 0 || self.lines.bytes_ahead() < MAX_RECORD_BYTES;
        let Some(first) = has_room.then(|| self.lines.peek(index)).transpose()?.flatten() else { return Ok(None) };
        let (line, text, mut rows) = (first.number, first.text.clone(), Vec::new());
        let has_markers = text.contains("<|") && text.contains("|>");
        for splitter in self.splitters.iter_mut().filter(|splitter| splitter.delimiter != b'|' || !has_markers) {
            let row = splitter.row(text.clone(), self.lines, index + 1..index + MAX_LINES_IN_ROW)?;
            let (mut cells, end) =
                if let Cells::Whole(cells) = row.cells { (cells, row.end) } else { (Vec::new(), index + 1) };
            let delimiter = if cells.len() > 1 { splitter.delimiter } else { b'\t' };
            let width = cells.len();
            cells.truncate(filled(&cells));
            rows.push(Row { line, delimiter, cells, width, end });
        }
        // Splitting at tabs ranks first, because a column's name may hold a comma but hardly a tab.
        let merit = |row: &Row| {
            (
                row.delimiter == b'\t' && if self.wanted.by_number { row.width } else { row.cells.len() } > 1,
                if self.wanted.by_number { row.has_columns() } else { self.wanted.is_among(&row.cells) },
                row.cells.len(),
                row.delimiter != b'\t',
            )
        };
        Ok(rows.into_iter().max_by_key(merit))
    }
}
