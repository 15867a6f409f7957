//! Stops where a file has two readings and no flag has chosen one.

use super::flags::Flags;
use crate::cli::records::{Doubt, MAX_HEADER_ROWS, Record};

/// Whether texts are single words is judged by the first ones, if there are at least a few.
const SAMPLED_TEXTS: std::ops::RangeInclusive<usize> = 3..=100;
/// A longer text with no space is likelier to be a sentence in a script that has none.
const MAX_WORD_BYTES: usize = 24;

/// The questions that the flags leave open, and what one file has shown so far. By default, none is open.
#[derive(Clone, Default)]
pub struct Readings {
    asks_if_isolated: bool,
    asks_if_spaced: bool,
    asks_if_missing: bool,
    asks_if_quoted: bool,
    asks_if_table: bool,
    texts: usize,
    single_words: usize,
    follows_a_row: bool,
}

impl Readings {
    pub fn new(flags: &Flags) -> Self {
        Self {
            asks_if_isolated: !flags.has_context() && !flags.is_paired() && !flags.choices.isolated,
            asks_if_spaced: flags.is_grouped() && flags.method.separator.is_none(),
            asks_if_missing: flags.choices.missing.is_none(),
            asks_if_quoted: !flags.choices.quoting,
            asks_if_table: true,
            ..Self::default()
        }
    }

    pub fn check(&mut self, record: &Record) -> Result<(), &'static str> {
        let follows_a_row = std::mem::replace(&mut self.follows_a_row, record.doubt == Some(Doubt::LikeARow));
        match record.doubt {
            Some(Doubt::LikeARow) if self.asks_if_table && follows_a_row && self.texts <= MAX_HEADER_ROWS => {
                Err("this and the line before look like a table's rows; name the text's column with --column, or add \
                 --format text to score whole lines")
            }
            Some(Doubt::SwallowsRows) if self.asks_if_quoted => Err(
                "a quoted text holds what looks like more rows; add --no-quoting if they are, or --quoting if it is \
                 one text",
            ),
            Some(Doubt::Missing) if self.asks_if_missing => Err(
                "the text is a mark for a missing value; empty the cell if it is one, or add --missing text to score it",
            ),
            _ if self.asks_if_spaced && matches!(record.text(), "." | "," | ";" | ":" | "!" | "?" | "'s" | "n't") => {
                Err(
                    "this punctuation would be scored after a space; join it to the word before it, or add --separator ' ' \
                 if the space is meant",
                )
            }
            _ => self.sample(record),
        }
    }

    fn sample(&mut self, record: &Record) -> Result<(), &'static str> {
        let text = record.text().trim();
        let is_word = (1..=MAX_WORD_BYTES).contains(&text.len()) && !text.contains(char::is_whitespace);
        self.texts += usize::from(!text.is_empty());
        // With no other column, nothing could group the words.
        self.single_words += usize::from(is_word && record.names.len() > 1);
        if self.texts == *SAMPLED_TEXTS.end() { self.judge_sample() } else { Ok(()) }
    }

    pub fn judge_sample(&self) -> Result<(), &'static str> {
        if self.asks_if_isolated && SAMPLED_TEXTS.contains(&self.texts) && 5 * self.single_words >= 4 * self.texts {
            return Err("nearly every text is a single word; to score each in its sentence, name the column that \
                        numbers the sentences with --group-by, or add --isolated to score each alone");
        }
        Ok(())
    }
}
