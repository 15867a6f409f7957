//! The texts to score, and how.

use std::ops::Range;

use crate::params::LayerChoice;
use crate::service::Prompt;

/// The most texts in a call that has groups.
pub const MAX_ROWS: usize = 1 << 17;

#[derive(Debug, Clone, Default)]
pub struct Scoring {
    pub texts: Vec<Prompt>,
    /// How many texts each group has. A group's texts continue each other, as the words of a sentence do. With no
    /// groups, each text stands alone.
    pub groups: Vec<usize>,
    /// Read first but not scored: none, one for all, or one for each group or lone text.
    pub contexts: Vec<Prompt>,
    /// Put after a context and between a group's texts. By default a space, where a writer would put one.
    pub separator: Option<String>,
    /// Whether the last group is cut from one that goes on with no space, so that its last word has not ended.
    pub runs_on: bool,
    /// The index of the text that each result is for. By default each text has one, in order.
    pub rows: Option<Vec<usize>>,
    /// Score only these words of each lone text, or these texts of each group.
    pub page: Option<Range<usize>>,
    /// Whether an empty lone text has no total, as an empty text of a group has none.
    pub skips_empty: bool,
    pub start_token: bool,
    pub correct_word_boundaries: bool,
    /// How far each window of a long text moves. By default half the context.
    pub stride: Option<usize>,
    /// Score each word after only this many words.
    pub context_words: Option<usize>,
    /// The layers whose states go through the final norm and the head. By default the last.
    pub layers: Option<LayerChoice>,
    pub summary_only: bool,
    /// Report each token's rank, and the entropy and the variance of its distribution.
    pub uncertainty: bool,
    /// Report this many of the likeliest tokens at each position.
    pub alternatives: usize,
}

impl Scoring {
    /// Scores one text with the API's defaults.
    pub fn of(text: &str) -> Self {
        Self { texts: vec![Prompt::Text(text.to_owned())], start_token: true, ..Self::default() }
    }

    /// Removes the white space around each text and context.
    pub fn trim(&mut self) {
        for prompt in self.texts.iter_mut().chain(&mut self.contexts) {
            if let Prompt::Text(text) = prompt {
                *text = text.trim().to_owned();
            }
        }
    }

    /// Each group's range of texts, or each lone text's.
    pub(super) fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let lone = std::iter::repeat_n(1, if self.groups.is_empty() { self.texts.len() } else { 0 });
        let lengths = self.groups.iter().copied().chain(lone);
        lengths.scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end))
    }
}
