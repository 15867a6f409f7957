//! Maps a text's tokens to character ranges of the text.

use std::ops::Range;
use std::sync::Arc;

use text::{Encoder, Unread, Utf8Decoder, Vocabulary};

use crate::memory::{Reservation, heap_bytes};
use crate::service::{Result, ServiceError};

/// The data needed to map a text's tokens back to its characters.
pub enum Placing {
    /// The tokens spell the text, after a separator or a space that the tokenizer adds.
    Spelled { lead_characters: usize },
    /// The tokenizer changed the text's case, spacing or Unicode form, or the text is a part of what was tokenised.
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

    /// A bound on the length of the text.
    pub fn text_bytes(&self, vocabulary: &Vocabulary, ids: &[u32]) -> usize {
        if let Self::Kept { text, .. } = self { text.len() } else { vocabulary.spelled_bytes(ids) }
    }

    /// Returns the text and each token's character range in it. Tokens that split a character all cover it.
    pub fn place(&self, vocabulary: &Vocabulary, ids: &[u32]) -> (String, Vec<Range<usize>>) {
        let skipped = match self {
            Self::Spelled { lead_characters } => *lead_characters,
            Self::Kept { text, spans } => return (text.clone(), spans.clone()),
        };
        let (mut decoder, mut text) = (Utf8Decoder::default(), String::new());
        let span = |&id: &u32| {
            let start = decoder.push(vocabulary.bytes(id), &mut text);
            start.saturating_sub(skipped)..decoder.characters_begun().saturating_sub(skipped)
        };
        let spans = ids.iter().map(span).collect();
        decoder.finish(&mut text);
        (text.chars().skip(skipped).collect(), spans)
    }
}
