//! A record is one text to score, with the other cells of its row.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

pub const MAX_COLUMNS: usize = 4096;

/// An error in an input file, with the file's name and any line number.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InputError(pub(super) String);

#[derive(Serialize)]
#[serde(untagged)]
pub enum Cell {
    Text(String),
    /// Any other JSON value, as it was written.
    Json(Box<RawValue>),
}

impl Cell {
    /// The cell as a table shows it. JSON's `null` is empty.
    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Json(json) if json.get() == "null" => "",
            Self::Json(json) => json.get(),
        }
    }
}

pub struct Record {
    pub line: u64,
    pub names: Arc<[String]>,
    pub cells: Vec<Cell>,
    pub text_column: usize,
    pub(super) context_column: Option<usize>,
    /// A warning from the reader that the record may have been misread.
    pub(super) doubt: Option<&'static str>,
}

impl Record {
    pub fn text(&self) -> &str {
        self.cells[self.text_column].text()
    }

    pub fn context(&self) -> Option<&str> {
        self.context_column.map(|column| self.cells[column].text())
    }

    pub(super) fn trim(&mut self) {
        for column in self.context_column.into_iter().chain([self.text_column]) {
            if let Cell::Text(text) = &mut self.cells[column] {
                *text = text.trim().to_owned();
            }
        }
    }

    /// Describes anything in the record that could change its scores without the user noticing.
    pub fn warning(&self) -> Option<&'static str> {
        let is_placeholder = matches!(self.text(), "NA" | "NaN" | "#N/A" | "#NAME?" | "#REF!" | "#VALUE!");
        let hidden = |character| match character {
            '\u{a0}' | '\u{202f}' => Some("a no-break space is scored as it stands"),
            '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}' | '\u{feff}' => {
                Some("an invisible character is scored as it stands")
            }
            '\u{300}'..='\u{36f}' => Some("an accent that is stored apart from its letter is scored as it stands"),
            '\u{fffd}' => Some("a character was lost in decoding"),
            _ => None,
        };
        self.doubt
            .or(is_placeholder.then_some("a mark for a missing value is scored as a text"))
            .or_else(|| self.text().chars().chain(self.context().unwrap_or_default().chars()).find_map(hidden))
    }

    pub fn bytes(&self) -> usize {
        // Each string also has a header and an allocation of its own.
        self.names.iter().zip(&self.cells).map(|(name, cell)| name.len() + cell.text().len() + 96).sum()
    }
}

/// The values of `--column` and `--context-column`.
#[derive(Clone)]
pub struct WantedColumns {
    pub text: Option<String>,
    pub context: Option<String>,
}

impl WantedColumns {
    /// The names that the text's column may have, in order of preference.
    fn text_names(&self) -> Vec<&str> {
        self.text.as_deref().map_or(vec!["text", "sentence"], |name| vec![name])
    }

    pub fn is_among(&self, names: &[String]) -> bool {
        self.text_names().iter().any(|wanted| names.iter().any(|name| alike(name, wanted)))
    }

    /// Finds the column indices of the text and of its context.
    pub fn find(&self, names: &[String]) -> Result<(usize, Option<usize>), String> {
        let context = self.context.as_deref().map(|name| find(names, &[name], "--context-column"));
        match (find(names, &self.text_names(), "--column")?, context.transpose()?) {
            (text, Some(context)) if text == context => Err("--context-column names the text's own column".to_owned()),
            columns => Ok(columns),
        }
    }
}

fn alike(name: &str, wanted: &str) -> bool {
    name.trim().to_lowercase() == wanted.trim().to_lowercase()
}

fn find(names: &[String], choices: &[&str], flag: &str) -> Result<usize, String> {
    for wanted in choices {
        for same in [|name: &str, wanted: &str| name == wanted, alike] {
            match (0..names.len()).filter(|&index| same(&names[index], wanted)).collect::<Vec<_>>()[..] {
                [] => {}
                [index] => return Ok(index),
                _ => return Err(format!("more than one column is named `{wanted}`; rename one")),
            }
        }
    }
    let shown: Vec<String> =
        names.iter().take(12).map(|name| format!("`{:.40}`", name.escape_debug().to_string())).collect();
    Err(format!("no column is named `{}`; name one with {flag} (found {})", choices.join("` or `"), shown.join(", ")))
}
