//! Maps scored tokens to character ranges of their text, and groups them into words.

use std::ops::Range;
use std::sync::Arc;

use text::{Encoder, Unread, Utf8Decoder, Vocabulary};

use crate::memory::{Reservation, heap_bytes};
use crate::service::{Result, ServiceError};

/// A token or a word.
#[derive(Debug, Clone, PartialEq)]
pub struct Piece {
    /// Indices among the text's tokens.
    pub tokens: Range<usize>,
    /// Indices among the text's characters. Tokens that split a character all cover it.
    pub characters: Range<usize>,
    /// `None` if the piece includes the text's first token and nothing precedes that.
    pub logprob: Option<f64>,
}

impl Piece {
    pub fn text(&self, characters: &[char]) -> String {
        characters[self.characters.clone()].iter().collect()
    }

    /// Its first token's value, from a list for the whole text.
    pub fn first_of<T: Copy>(&self, values: &[Option<T>]) -> Option<T> {
        *values.get(self.tokens.clone())?.first()?
    }
}

/// The data needed to map a text's tokens back to its characters.
pub enum Placing {
    /// The tokens spell the text, after a separator or a space that the tokenizer adds.
    Spelled { lead_characters: usize },
    /// The tokenizer changed the text's case, spacing or Unicode form, so the text and each token's span are kept.
    Kept { text: String, spans: Vec<Range<usize>> },
}

impl Placing {
    /// `joined` is a separator and then `text`, and `ids` are its tokens but for the first `context_tokens`.
    pub async fn new(
        encoder: &Encoder,
        joined: Unread<'_>,
        text: &str,
        context_tokens: usize,
        ids: &[u32],
        memory: &Arc<Reservation>,
    ) -> Result<Self> {
        let vocabulary = &encoder.tokenizer.vocabulary;
        if vocabulary.keeps_text() {
            let _loan = memory.borrow(vocabulary.decoding_bytes(ids))?;
            if let Some(added) = vocabulary.decode(ids).strip_suffix(text) {
                return Ok(Self::Spelled { lead_characters: added.chars().count() });
            }
        }
        let count = context_tokens + ids.len();
        memory.grow(heap_bytes(text.len()) + heap_bytes(count * size_of::<Range<usize>>()))?;
        let skipped = joined.text[..joined.text.len() - text.len()].chars().count();
        let (mut spans, mut rest, mut start) = (Vec::with_capacity(count), joined, 0);
        while !rest.is_empty() {
            let piece = encoder.next_spans(&mut rest).await;
            let (characters, piece_spans) = piece.map_err(|error| ServiceError::invalid("input", error))?;
            let in_text = |character: usize| (start + character).saturating_sub(skipped);
            spans.extend(piece_spans.into_iter().map(|span| in_text(span.start)..in_text(span.end)));
            start += characters;
        }
        spans.drain(..context_tokens);
        Ok(Self::Kept { text: text.to_owned(), spans })
    }

    /// Returns the text and each token's character range in it.
    pub fn place(&self, vocabulary: &Vocabulary, ids: &[u32], logprobs: &[Option<f64>]) -> (String, Vec<Piece>) {
        match self {
            Self::Spelled { lead_characters } => place_tokens(vocabulary, ids, logprobs, *lead_characters),
            Self::Kept { text, spans } => {
                let pieces = (0..).zip(spans).zip(logprobs).map(|((index, span), &logprob)| Piece {
                    tokens: index..index + 1,
                    characters: span.clone(),
                    logprob,
                });
                (text.clone(), pieces.collect())
            }
        }
    }
}

/// Decodes `ids`, drops the first `skipped` characters, and returns the text and each token's character range.
fn place_tokens(
    vocabulary: &Vocabulary,
    ids: &[u32],
    logprobs: &[Option<f64>],
    skipped: usize,
) -> (String, Vec<Piece>) {
    let (mut decoder, mut text) = (Utf8Decoder::default(), String::new());
    let place = |(index, (&id, &logprob)): (usize, (&u32, &Option<f64>))| {
        let start = decoder.push(vocabulary.bytes(id), &mut text);
        let characters = start.saturating_sub(skipped)..decoder.characters_begun().saturating_sub(skipped);
        Piece { tokens: index..index + 1, characters, logprob }
    };
    let tokens = ids.iter().zip(logprobs).enumerate().map(place).collect();
    decoder.finish(&mut text);
    (text.chars().skip(skipped).collect(), tokens)
}

/// Each word's characters. A word is a run of characters between white space, punctuation included.
pub fn word_ranges(text: &str) -> Vec<Range<usize>> {
    let mut words = Vec::<Range<usize>>::new();
    for (at, _) in text.chars().enumerate().filter(|(_, character)| !character.is_whitespace()) {
        match words.last_mut() {
            Some(word) if word.end == at => word.end += 1,
            _ => words.push(at..at + 1),
        }
    }
    words
}

/// A token counts toward the word in which it
/// starts to show: one of nothing but white space toward the next, or at the end toward the last. So the words'
/// log-probabilities add up to the text's, and a word in which no token starts has 0.
pub fn group_words(text: &str, tokens: &[Piece]) -> Vec<Piece> {
    let word = |characters| Piece { tokens: 0..0, characters, logprob: None };
    let mut words = Vec::from_iter(word_ranges(text).into_iter().map(word));
    let blank = Vec::from_iter(text.chars().map(char::is_whitespace));
    let first_shown = |token: &Piece| token.characters.clone().find(|&at| !blank[at]);
    let mut shown =
        tokens.iter().enumerate().filter_map(|(index, token)| Some((index, first_shown(token)?))).peekable();
    let (mut end, count) = (0, words.len());
    for (number, word) in (1..).zip(&mut words) {
        let start = end;
        while let Some((index, _)) = shown.next_if(|&(_, at)| at < word.characters.end) {
            end = index + 1;
        }
        word.tokens = start..if number == count { tokens.len() } else { end };
        // A word within a token that has no score has none either.
        let is_unscored = start == end && start.checked_sub(1).is_some_and(|last| tokens[last].logprob.is_none());
        let sum: Option<f64> = tokens[word.tokens.clone()].iter().map(|token| token.logprob).sum();
        word.logprob = sum.filter(|_| !is_unscored).map(|sum| 0.0 + sum);
    }
    words
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    proptest! {
        #![proptest_config(testing::seeded(300))]

        #[test]
        fn words_are_the_text_split_at_white_space(text in "( the|in|[ \n\t\u{a0}é日😀!a]){0,24}", skipped in 0..2usize) {
            let tokenizer = testing::tokenizer("plain");
            let ids = tokenizer.encode(&format!("{}{text}", " ".repeat(skipped))).unwrap();
            let (placed, tokens) = place_tokens(&tokenizer.vocabulary, &ids, &vec![Some(-1.0); ids.len()], skipped);
            prop_assert_eq!(&placed, &text);
            let words = group_words(&text, &tokens);
            let spell = |word: &Piece| text.chars().take(word.characters.end).skip(word.characters.start).collect::<String>();
            prop_assert_eq!(words.iter().map(spell).collect::<Vec<_>>(), text.split_whitespace().collect::<Vec<_>>());
            if !words.is_empty() {
                prop_assert_eq!(words.iter().map(|word| word.logprob.unwrap()).sum::<f64>(), -(ids.len() as f64));
            }
        }
    }
}
