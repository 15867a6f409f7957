//! Divides tokens into the sequences that score them.

use std::ops::Range;
use std::sync::Arc;

use crate::engine::SequenceInput;
use crate::memory::{Metered, Reservation};
use crate::params::check_range;
use crate::service::{MAX_SEQUENCES, Result, ServedModel, ServiceError};

/// Splits a text into windows of at most `context` tokens, `stride` apart, that score each token from `first` once.
/// Each item is a window's token range and the first token that it scores.
pub fn windows(
    tokens: usize,
    first: usize,
    context: usize,
    stride: usize,
) -> impl Iterator<Item = (Range<usize>, usize)> {
    let mut next = first;
    std::iter::from_fn(move || {
        let start = (next + 1).saturating_sub(context).next_multiple_of(stride);
        let window = start..tokens.min(start + context);
        (next < tokens).then(|| (window.clone(), std::mem::replace(&mut next, window.end)))
    })
}

/// A call's sequences. Their records of real tokens are numbered in one series.
pub struct Windows {
    pub inputs: Metered<Vec<SequenceInput>>,
    /// The number of each sequence's first record.
    pub starts: Metered<Vec<usize>>,
    pub records: usize,
    context: usize,
    stride: usize,
    /// Whether the word-boundary correction needs the distribution after the last token.
    looks_ahead: bool,
}

impl Windows {
    pub fn new(
        model: &ServedModel,
        stride: Option<usize>,
        looks_ahead: bool,
        memory: &Arc<Reservation>,
    ) -> Result<Self> {
        let (context, stride) = (model.context(), stride.unwrap_or(model.context() / 2));
        check_range("stride", stride, 1, context - 1)?;
        Ok(Self {
            inputs: Metered::new(memory),
            starts: Metered::new(memory),
            records: 0,
            context,
            stride,
            looks_ahead,
        })
    }

    /// Scores some tokens of a text, each after all that the context holds. `token` gives the id at a position.
    pub fn add_text(&mut self, token: impl Fn(usize) -> u32, scored: Range<usize>) -> Result<()> {
        for (window, first) in windows(scored.end, scored.start, self.context, self.stride) {
            if self.inputs.len() == MAX_SEQUENCES {
                let problem = format!("needs more than {MAX_SEQUENCES} windows; send less at once or raise `stride`");
                return Err(ServiceError::invalid("input", problem));
            }
            self.add(&token, window, first, scored.end)?;
        }
        Ok(())
    }

    /// Scores some tokens of a text, each word's after only `start_token` and `context_words` words. Only the memory
    /// budget limits the number of these short sequences.
    pub fn add_words(
        &mut self,
        token: impl Fn(usize) -> u32,
        scored: Range<usize>,
        word_starts: &[usize],
        start_token: Option<u32>,
        context_words: usize,
    ) -> Result<()> {
        for (word, &start) in word_starts.iter().enumerate() {
            let end = word_starts.get(word + 1).map_or(scored.end, |&next| next.min(scored.end));
            let (start, from) = (start.max(scored.start), word_starts[word.saturating_sub(context_words)]);
            if start < end {
                let lead = start_token.as_slice();
                let afresh = |at: usize| lead.get(at).copied().unwrap_or_else(|| token(from + at - lead.len()));
                let [first, length] = [start, end].map(|position| lead.len() + position - from);
                for (window, first) in windows(length, first, self.context, self.stride) {
                    self.add(afresh, window, first, length)?;
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, token: impl Fn(usize) -> u32, window: Range<usize>, first: usize, length: usize) -> Result<()> {
        // The logits after the last token are recorded for a dummy token, which is never run.
        let dummy = (self.looks_ahead && window.end == length).then_some(0);
        let prompt = window.clone().map(token).chain(dummy).collect();
        self.inputs.push(SequenceInput { score_from: first - window.start, ..SequenceInput::new(prompt, 0) })?;
        self.starts.push(self.records)?;
        self.records += window.end - first;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn windows_score_each_token_once_with_enough_before_it(tokens in 0..60usize, first in 1..30usize, context in 2..12usize, stride in 1..12usize) {
            let stride = stride.min(context - 1);
            let mut scored = Vec::new();
            for (window, from) in windows(tokens, first, context, stride) {
                prop_assert!(window.len() <= context && window.start % stride == 0 && from > window.start);
                prop_assert!(window.start == 0 || from - window.start >= context - stride);
                scored.extend(from..window.end);
            }
            prop_assert_eq!(scored, (first..tokens).collect::<Vec<_>>());
        }
    }
}
