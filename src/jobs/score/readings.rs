//! Stops where a file has two readings and no flag has chosen one.

use super::options::Options;
use crate::jobs::records::{Doubt, MAX_HEADER_ROWS, Record};

/// Whether texts are single words is judged by the first ones, if there are at least a few.
const SAMPLED_TEXTS: std::ops::RangeInclusive<usize> = 3..=100;
/// A longer text with no space is likelier to be a sentence in a script that has none.
const MAX_WORD_BYTES: usize = 24;

/// What one file has shown so far.
#[derive(Default)]
pub struct Readings {
    texts: usize,
    single_words: usize,
    follows_a_row: bool,
}

impl Readings {
    pub fn check(&mut self, record: &Record, options: &Options) -> Result<(), &'static str> {
        let adds_spaces = options.is_grouped() && options.scoring.separator.is_none();
        let follows_a_row = std::mem::replace(&mut self.follows_a_row, record.doubt == Some(Doubt::LikeARow));
        match record.doubt {
            Some(Doubt::LikeARow) if follows_a_row && self.texts <= MAX_HEADER_ROWS => {
                Err("this and the line before look like a table's rows; name the text's column with --column, or add \
                 --format text to score whole lines")
            }
            Some(Doubt::SwallowsRows) if !options.choices.quoting => Err(
                "a quoted text holds what looks like more rows; add --no-quoting if they are, or --quoting if it is \
                 one text",
            ),
            Some(Doubt::Missing) if !options.choices.missing_is_text => Err(
                "the text is a mark for a missing value; empty the cell if it is one, or add --missing text to score it",
            ),
            _ if adds_spaces && matches!(record.text(), "." | "," | ";" | ":" | "!" | "?" | "'s" | "n't") => Err(
                "this punctuation would be scored after a space; join it to the word before it, or add --separator ' ' \
                 if the space is meant",
            ),
            _ => self.sample(record, options),
        }
    }

    fn sample(&mut self, record: &Record, options: &Options) -> Result<(), &'static str> {
        let text = record.text().trim();
        let is_word = (1..=MAX_WORD_BYTES).contains(&text.len()) && !text.contains(char::is_whitespace);
        self.texts += usize::from(!text.is_empty());
        // With no other column, nothing could group the words.
        self.single_words += usize::from(is_word && record.names.len() > 1);
        if self.texts == *SAMPLED_TEXTS.end() { self.judge_sample(options) } else { Ok(()) }
    }

    pub fn judge_sample(&self, options: &Options) -> Result<(), &'static str> {
        let is_open = !options.has_context() && !options.is_paired() && !options.choices.isolated;
        if is_open && SAMPLED_TEXTS.contains(&self.texts) && 5 * self.single_words >= 4 * self.texts {
            return Err("nearly every text is a single word; to score each in its sentence, name the column that \
                        numbers the sentences with --group-by, or add --isolated to score each alone");
        }
        Ok(())
    }
}
