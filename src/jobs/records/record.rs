//! A record is one text to score, with the other cells of its row.

use std::sync::Arc;

use super::columns::Places;

pub const MAX_COLUMNS: usize = 4096;

/// An error in an input file, with the file's name and any line number.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct InputError {
    pub(super) message: String,
    /// Whether it is the fault of one record, after which reading can go on.
    pub can_skip: bool,
}

impl InputError {
    pub fn new(message: String) -> Self {
        Self { message, can_skip: false }
    }

    pub(super) fn fatal(self) -> Self {
        Self::new(self.message)
    }
}

pub enum Cell {
    Text(String),
    /// Any other JSON value, as it was written. Python also writes `NaN` and `Infinity`.
    Json(String),
}

impl Cell {
    /// The cell as a table shows it. JSON's `null` is empty.
    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Json(json) if json == "null" => "",
            Self::Json(json) => json,
        }
    }
}

pub struct Record {
    pub line: u64,
    pub names: Arc<[String]>,
    pub cells: Vec<Cell>,
    pub(super) places: Arc<Places>,
    pub doubt: Option<Doubt>,
}

/// A sign, seen by the reader, that a record may not be what its writer meant.
#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    /// A line of what was taken for plain text looks like a table's row.
    LikeARow,
    /// Such a row names the text's column.
    LikeAHeader,
    /// A quoted cell holds lines that look like rows.
    SwallowsRows,
    /// A JSON text has white space around it.
    Padded,
}

impl Record {
    pub fn is_text(&self, column: usize) -> bool {
        self.places.texts.contains(&column)
    }

    /// The text, or the first of several.
    pub fn text(&self) -> &str {
        self.cells[self.places.texts[0]].text()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.places.texts.iter().map(|&column| self.cells[column].text())
    }

    /// None, one for all texts, or one for each.
    pub fn contexts(&self) -> impl Iterator<Item = &str> {
        self.places.contexts.iter().map(|&column| self.cells[column].text())
    }

    /// The cell that gives its place in its group.
    pub fn place(&self) -> &str {
        self.places.order.map_or("", |column| self.cells[column].text())
    }

    /// The cells that say which group it belongs to.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.places.keys.iter().map(|&column| self.cells[column].text().trim())
    }

    pub(super) fn trim(&mut self) {
        self.doubt.take_if(|doubt| *doubt == Doubt::Padded);
        for column in self.places.read() {
            if let Cell::Text(text) = &mut self.cells[column] {
                *text = text.trim().to_owned();
            }
        }
    }

    /// Describes anything in the text that counts in its scores, but is hard to see.
    pub fn remark(&self) -> Option<&'static str> {
        let hidden = |character| match character {
            '\u{a0}' | '\u{202f}' => Some("a no-break space is scored as it stands"),
            '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}' | '\u{feff}' => {
                Some("an invisible character is scored as it stands")
            }
            '\u{300}'..='\u{36f}' => Some("an accent that is stored apart from its letter is scored as it stands"),
            '\u{fffd}' => Some("a character was lost in decoding"),
            _ => None,
        };
        (self.doubt == Some(Doubt::Padded))
            .then_some("white space around a text is scored as it stands")
            .or_else(|| self.places.read().flat_map(|column| self.cells[column].text().chars()).find_map(hidden))
    }

    pub fn bytes(&self) -> usize {
        // Each string also has a header and an allocation of its own.
        self.names.iter().zip(&self.cells).map(|(name, cell)| name.len() + cell.text().len() + 96).sum()
    }
}
