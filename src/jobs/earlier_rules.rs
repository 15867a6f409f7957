//! Finds the texts to which an earlier release gave other figures than they get now. A run that has any cannot go on.

use text::Tokenizer;

use crate::service::{Joined, Scoring, is_blank, word_ranges};

/// What a run's results show.
pub struct Shown<'a> {
    pub scoring: &'a Scoring,
    pub is_grouped: bool,
    /// Whether they have each word's figures.
    pub words: bool,
    /// Whether they have the rank and the entropy of each word, or else of each text.
    pub ranks: bool,
}

impl Shown<'_> {
    /// Of the texts that follow one context, the index of the first whose figures would change, and why.
    pub fn first_change(&self, context: &str, texts: &[String], tokenizer: &Tokenizer) -> Option<(usize, String)> {
        let (separator, mut joined) = (self.scoring.separator.as_deref(), Joined::default());
        let moves_white_space = self.words || self.is_grouped && separator.is_none();
        joined.push(context, None);
        for (index, text) in texts.iter().enumerate().filter(|(_, text)| !text.is_empty()) {
            let neighbours = [joined.text.chars().next_back(), text.chars().next()];
            let had_space_added = neighbours.iter().all(|each| each.is_some_and(|each| !each.is_whitespace()));
            // A context's last space is scored with the text after it.
            let start = joined.text.len() - usize::from(separator.is_none() && joined.text.ends_with(' '));
            joined.push(text, separator);
            let (own, ending) = (&joined.text[start..], &text[text.trim_end().len()..]);
            let has_blank_start = || {
                let ids = tokenizer.encode(own).unwrap_or_default();
                ids.iter().take(if self.words { ids.len() } else { 1 }).any(|&id| is_blank(id, &tokenizer.vocabulary))
            };
            let corrects_ending = self.scoring.correct_word_boundaries && !ending.starts_with(' ');
            let change = if separator.is_none() && had_space_added && own == text {
                "put a space before a text that now follows with none"
            } else if !ending.is_empty() && (moves_white_space || corrects_ending) {
                "charged white space to the word before it"
            } else if self.words && word_ranges(text).count() != text.split_whitespace().count() {
                "took a run of Chinese or Japanese for one word"
            } else if self.ranks && has_blank_start() {
                "gave a word the rank and the entropy of the white space before it"
            } else {
                continue;
            };
            return Some((index, format!("the release that began it {change}")));
        }
        None
    }
}
