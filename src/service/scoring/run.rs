//! Tokenises a lone text or a group's texts after their context, and finds each text's tokens.

use std::ops::Range;
use std::sync::Arc;

use text::{Unread, Vocabulary};

use super::context::Context;
use super::joining::{Ending, Joined};
use super::placing::Placing;
use super::question::Scoring;
use super::words::{first_tokens, share_tokens, word_ranges};
use crate::memory::{HeapSize, Metered, Reservation, heap_bytes};
use crate::params::check_ids;
use crate::service::tail::Tail;
use crate::service::{Result, ServedModel};

/// What placing takes for a time: for a token its span, and for a byte of text its growing copies.
const SPAN_BYTES: usize = size_of::<Range<usize>>();
const PLACED_TEXT_BYTES: usize = 6;

/// A text that has results of its own, or a page of one.
pub struct Part {
    /// Indices among its run's tokens.
    pub tokens: Range<usize>,
    pub placing: Placing,
    /// Its length in UTF-8.
    pub bytes: usize,
    pub is_spaced: bool,
    /// For a page, how much of its text comes before it.
    pub skipped: Skipped,
}

/// What its placing holds was charged as it was made.
impl HeapSize for Part {}

#[derive(Clone, Copy, Default)]
pub struct Skipped {
    pub characters: usize,
    pub tokens: usize,
    pub words: usize,
}

/// The tokens that follow one context.
pub struct Run<'a> {
    model: &'a ServedModel,
    scoring: &'a Scoring,
    memory: &'a Arc<Reservation>,
    pub ids: Metered<Vec<u32>>,
    pub parts: Metered<Vec<Part>>,
    /// The number of words in a lone text, if a page is wanted.
    pub words: usize,
    /// With `context_words`, if tokens do not spell their text: each stretch's tokens, and which of them begin a word.
    pub own_words: Metered<Vec<(Range<usize>, Vec<usize>)>>,
}

impl<'a> Run<'a> {
    pub fn new(model: &'a ServedModel, scoring: &'a Scoring, memory: &'a Arc<Reservation>) -> Self {
        Self {
            model,
            scoring,
            memory,
            ids: Metered::new(memory),
            parts: Metered::new(memory),
            words: 0,
            own_words: Metered::new(memory),
        }
    }

    fn vocabulary(&self) -> &'a Vocabulary {
        &self.model.tokenizer.vocabulary
    }

    pub fn read_ids(&mut self, ids: &[u32]) -> Result<()> {
        check_ids("input", ids.iter().copied(), self.vocabulary().len())?;
        self.ids.extend_from_slice(ids)?;
        let (placing, bytes) = (Placing::Spelled { lead_characters: 0 }, self.vocabulary().spelled_bytes(ids));
        self.add_lone(Part { tokens: 0..ids.len(), placing, bytes, is_spaced: true, skipped: Skipped::default() })
    }

    pub async fn read_lone(&mut self, context: &Context<'_>, text: &str) -> Result<()> {
        let (whole, _) = self.read_stretch(context, &[text]).await?;
        self.add_lone(whole)
    }

    /// By default a group has the tokens of its whole text, in which "do" and "n't" are " don" and "'t". With a chosen
    /// separator each text is tokenised after the one before, so that even a morpheme has tokens of its own.
    pub async fn read_group<'t>(&mut self, mut context: Context<'t>, texts: &[&'t str]) -> Result<()> {
        if self.scoring.separator.is_none() {
            let (whole, ranges) = self.read_stretch(&context, texts).await?;
            return self.divide(&whole, ranges.iter().cloned().zip(texts.iter().copied()));
        }
        for &text in texts {
            let (part, _) = self.read_stretch(&context, &[text]).await?;
            self.parts.push(part)?;
            context = match text {
                "" => Context { gap: "", ..context },
                _ => Context { head: text, ending: Ending::of(text), ..Context::default() },
            };
        }
        Ok(())
    }

    /// Appends the tokens of the context's gap and of the joined texts. Returns those as one part, and each text's
    /// characters in it.
    async fn read_stretch(
        &mut self,
        context: &Context<'_>,
        texts: &[&str],
    ) -> Result<(Part, Metered<Vec<Range<usize>>>)> {
        let Self { model, memory, scoring, .. } = *self;
        let (vocabulary, separator) = (self.vocabulary(), scoring.separator.as_deref());
        let first = texts.iter().find(|text| !text.is_empty()).map_or("", |first| first);
        let lead = context.ending.separator(first, separator);
        // The separator is tokenised again for each text. Keeping this charge bounds the time that takes.
        memory.grow(heap_bytes(context.gap.len() + context.space.len() + lead.len()))?;
        let _joined_loan = memory.borrow(3 * (lead.len() + texts.iter().map(|text| text.len() + 1).sum::<usize>()))?;
        let (mut joined, mut ranges) = (Joined::after(context.ending.clone()), Metered::<Vec<_>>::new(memory));
        let lead_characters = lead.chars().count();
        let in_text = |at: usize| at.saturating_sub(lead_characters);
        ranges.extend(
            texts.iter().map(|text| joined.push(text, separator)).map(|at| in_text(at.start)..in_text(at.end)),
        )?;
        let text = &joined.text[lead.len()..];
        let spelled = [context.gap, if text.is_empty() { "" } else { context.space }, &joined.text].concat();
        let (unread, mut tail) = (Unread::after(context.head, &spelled), Tail::new(model, "input", usize::MAX, memory));
        tail.encode(unread).await?;
        let gap_tokens = if text.is_empty() { tail.ids.len() } else { context.gap_tokens(&tail.ids, vocabulary) };
        let placing = Placing::new(&model.encoder, unread, text, gap_tokens, &tail.ids[gap_tokens..], memory).await?;
        let start = self.ids.len() + gap_tokens;
        self.ids.extend_from_slice(&tail.ids)?;
        let (is_spaced, skipped) = (text.starts_with(char::is_whitespace), Skipped::default());
        let whole = Part { tokens: start..self.ids.len(), placing, bytes: text.len(), is_spaced, skipped };
        if scoring.context_words.is_some() && !vocabulary.keeps_text() && !whole.tokens.is_empty() {
            let starts = self.with_spans(&whole, |text, spans| Ok(first_tokens(text, spans).collect()))?;
            self.own_words.push((whole.tokens.clone(), starts))?;
        }
        Ok((whole, ranges))
    }

    /// Calls `visit` with a part's text and each of its tokens' characters.
    pub fn with_spans<T>(&self, part: &Part, visit: impl FnOnce(&str, &[Range<usize>]) -> Result<T>) -> Result<T> {
        let _loan = self.memory.borrow(part.bytes * PLACED_TEXT_BYTES + part.tokens.len() * SPAN_BYTES)?;
        let (text, spans) = part.placing.place(self.vocabulary(), &self.ids[part.tokens.clone()]);
        visit(&text, &spans)
    }

    fn divide<'t>(&mut self, whole: &Part, texts: impl Iterator<Item = (Range<usize>, &'t str)> + Clone) -> Result<()> {
        let mut parts = Metered::<Vec<_>>::new(self.memory);
        self.with_spans(whole, |text, spans| {
            let shares = share_tokens(text, spans, texts.clone().map(|(characters, _)| characters));
            for ((characters, share), (_, text)) in shares.zip(texts) {
                parts.push(self.cut(whole, spans, share.tokens, characters, text)?)?;
            }
            Ok(())
        })?;
        self.parts = parts;
        Ok(())
    }

    /// Adds a lone text, or the page of it that is wanted. A page ends with its last word, or else with the text.
    fn add_lone(&mut self, whole: Part) -> Result<()> {
        let Some(page) = &self.scoring.page else { return Ok(self.parts.push(whole)?) };
        let (part, words) = self.with_spans(&whole, |text, spans| {
            let (words, length) = (word_ranges(text).count(), text.chars().count());
            let [(start, first_token), (end, end_token)] = [page.start, page.end].map(|word| match word {
                0 => (0, 0),
                _ => share_tokens(text, spans, word_ranges(text))
                    .nth(word - 1)
                    .filter(|_| word < words)
                    .map_or((length, spans.len()), |(characters, share)| (characters.end, share.tokens.end)),
            });
            let shown = String::from_iter(text.chars().take(end).skip(start));
            let skipped = Skipped { characters: start, tokens: first_token, words: page.start.min(words) };
            Ok((Part { skipped, ..self.cut(&whole, spans, first_token..end_token, start..end, &shown)? }, words))
        })?;
        self.words = words;
        Ok(self.parts.push(part)?)
    }

    /// The part of `whole` that has these of its tokens and characters, which spell `text`.
    fn cut(
        &self,
        whole: &Part,
        spans: &[Range<usize>],
        tokens: Range<usize>,
        characters: Range<usize>,
        text: &str,
    ) -> Result<Part> {
        self.memory.grow(heap_bytes(text.len()) + heap_bytes(tokens.len() * SPAN_BYTES))?;
        let within = |at: usize| at.clamp(characters.start, characters.end) - characters.start;
        let spans = spans[tokens.clone()].iter().map(|span| within(span.start)..within(span.end)).collect();
        Ok(Part {
            tokens: whole.tokens.start + tokens.start..whole.tokens.start + tokens.end,
            placing: Placing::Kept { text: text.to_owned(), spans },
            bytes: text.len(),
            is_spaced: text.starts_with(char::is_whitespace),
            skipped: Skipped::default(),
        })
    }
}
