//! The readings that a user has chosen, and the stops that single rows can cause.

use std::fmt::Display;

use crate::service::ServiceError;

/// What R, pandas, databases and spreadsheets write for a value that is missing. "None" is too common a word.
const MISSING_MARKS: [&str; 21] = [
    "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "-nan", "NULL", "null", "\\N", "#NA", "#N/A", "#NAME?", "#REF!",
    "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!",
];
/// Whether texts are single words is judged by the first ones, if there are at least a few.
const SAMPLED_TEXTS: std::ops::RangeInclusive<usize> = 3..=100;
/// A longer text with no space is likelier to be a sentence in a script that has none.
const MAX_WORD_BYTES: usize = 24;
/// This stands between the cells that make up a group's key.
const KEY_SEPARATOR: char = '\u{1f}';

/// Why a table is not scored. The message begins with the row, and has each option as a request's field in backticks.
#[derive(Debug)]
pub struct Stop {
    /// The option that is likeliest to help.
    pub field: &'static str,
    pub message: String,
}

impl Stop {
    pub fn new(field: &'static str, row: impl Display, problem: impl Display) -> Self {
        Self { field, message: format!("{row}: {problem}") }
    }

    /// For a row whose group has been left already, in a table whose rows have no places.
    pub fn comes_again(row: impl Display) -> Self {
        let problem = "this row's group comes again after others; name the column that gives each word's place with \
                       `order_by`, or if several people read the group, add their column to `group_by`";
        Self::new("order_by", row, problem)
    }
}

impl From<Stop> for ServiceError {
    fn from(Stop { field, message }: Stop) -> Self {
        Self::invalid(field, message)
    }
}

/// A cell as a message quotes it.
pub fn quoted(cell: &str) -> String {
    format!("{:?}", &cell[..cell.floor_char_boundary(40)])
}

/// What a mark such as `NA` is.
#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Missing {
    Text,
    Empty,
}

#[derive(Clone, Copy, Default)]
pub struct Rules {
    /// Single words are a word list.
    pub isolated: bool,
    pub missing: Option<Missing>,
    pub allow_gaps: bool,
    pub allow_repeats: bool,
}

fn is_missing(cell: &str) -> bool {
    MISSING_MARKS.contains(&cell.trim())
}

impl Rules {
    /// Checks a cell that the model would read.
    pub fn check_cell(self, row: impl Display, cell: &str) -> Result<(), Stop> {
        if self.missing.is_some() || !is_missing(cell) {
            return Ok(());
        }
        let problem = format!(
            "{} may mark a missing value; set `missing` to \"empty\" if it does, or to \"text\" to score it",
            quoted(cell)
        );
        Err(Stop::new("missing", row, problem))
    }

    /// What the model reads of a cell.
    pub fn text(self, cell: &str) -> &str {
        if self.missing == Some(Missing::Empty) && is_missing(cell) { "" } else { cell }
    }

    /// One text that stands for the cells which name a row's group.
    pub fn group_key<'a>(self, row: impl Display, cells: impl Iterator<Item = &'a str>) -> Result<String, Stop> {
        let mut key = String::new();
        for cell in cells.flat_map(|cell| cell.split(KEY_SEPARATOR)).map(str::trim) {
            let advice = match cell {
                "" => "",
                _ if is_missing(cell) && self.missing != Some(Missing::Text) => {
                    ", or set `missing` to \"text\" if that mark is a group's name"
                }
                _ => {
                    // pandas writes 1 as 1.0 in a column that has a missing value.
                    key.push_str(cell.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(cell));
                    key.push(KEY_SEPARATOR);
                    continue;
                }
            };
            let problem = format!("this row lacks a value to group by; fill it in on every row{advice}");
            return Err(Stop::new("group_by", row, problem));
        }
        Ok(key)
    }
}

/// The first texts of a table whose rows are each scored alone.
#[derive(Default)]
pub struct WordSample {
    texts: usize,
    words: usize,
}

impl WordSample {
    /// Adds a text, and judges the sample once it is full. `table` names the table in a message.
    pub fn add(&mut self, table: impl Display, text: &str) -> Result<(), Stop> {
        let text = text.trim();
        let is_sentence = text.ends_with(['。', '！', '？']) && text.chars().count() > 3;
        let is_word = (1..=MAX_WORD_BYTES).contains(&text.len()) && !text.contains(char::is_whitespace) && !is_sentence;
        self.texts += usize::from(!text.is_empty());
        self.words += usize::from(is_word);
        if self.texts == *SAMPLED_TEXTS.end() { self.judge(table) } else { Ok(()) }
    }

    pub fn judge(&self, table: impl Display) -> Result<(), Stop> {
        if !SAMPLED_TEXTS.contains(&self.texts) || 5 * self.words < 4 * self.texts {
            return Ok(());
        }
        let problem = "nearly every text is a single word; if they are a word list, add `isolated`; to score each in \
                       its sentence, name the column that numbers the sentences with `group_by`, or add `one_text` if \
                       there is only one";
        Err(Stop::new("isolated", table, problem))
    }
}
