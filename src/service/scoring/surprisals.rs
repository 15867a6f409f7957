//! Reads each text's scores from the engine's records.

use std::f64::consts::LN_2;
use std::ops::Range;

use text::Vocabulary;

use super::layout::Passage;
use super::run::Skipped;
use super::words::{is_blank, share_tokens, word_ranges};
use crate::engine::{Layers, MailboxReader, TokenRecord};

/// How sure the model was at one token.
#[derive(Clone, Copy)]
pub struct Uncertainty {
    /// Of the distribution that the token was drawn from, in bits.
    pub entropy: f64,
    /// Of the natural log-probability under that distribution.
    pub variance: f64,
    /// The likeliest token's is 1.
    pub rank: usize,
}

/// What was asked for of the distribution at one token.
#[derive(Clone, Default)]
pub struct Forecast {
    pub uncertainty: Option<Uncertainty>,
    /// The likeliest tokens, with their natural log-probabilities.
    pub alternatives: Vec<(u32, f32)>,
}

/// A token or a word.
#[derive(Clone)]
pub struct Piece {
    /// Indices among the text's characters. Tokens that split a character all cover it.
    pub characters: Range<usize>,
    /// `None` if the piece includes the text's first token and nothing precedes that.
    pub logprob: Option<f64>,
    /// For a word, that of its first token that is not white space.
    pub forecast: Forecast,
}

impl Piece {
    pub fn text(&self, characters: &[char]) -> String {
        characters[self.characters.clone()].iter().collect()
    }
}

/// The scores of one text at one layer.
#[derive(Clone)]
pub struct TextScore {
    /// `None` unless layers were asked for.
    pub layer: Option<usize>,
    pub scored_tokens: usize,
    pub logprob: f64,
    scored_bytes: usize,
    /// Whether it is a table's cell that was not scored whole.
    is_partial: bool,
    /// At its first token that is not white space.
    pub forecast: Forecast,
    /// Empty with a summary.
    pub ids: Vec<u32>,
    /// The text, its tokens and its words.
    pub detail: Option<(String, Vec<Piece>, Vec<Piece>)>,
    pub skipped: Skipped,
}

impl TextScore {
    /// The log-probability, unless the text stands for a word that has none. A 0 would pass for one in a regression.
    pub fn total(&self) -> Option<f64> {
        (!self.is_partial).then_some(self.logprob)
    }

    pub fn perplexity(&self) -> Option<f64> {
        Some((-self.total().filter(|_| self.scored_tokens > 0)? / self.scored_tokens as f64).exp())
    }

    pub fn bits_per_byte(&self) -> Option<f64> {
        Some(bits(self.total().filter(|_| self.scored_tokens > 0 && self.scored_bytes > 0)?) / self.scored_bytes as f64)
    }

    /// Adds the totals of the text's next page.
    pub fn add_page(&mut self, page: &Self) {
        self.scored_tokens += page.scored_tokens;
        self.logprob += page.logprob;
        self.scored_bytes += page.scored_bytes;
    }
}

/// Converts a natural log-probability to surprisal in bits.
pub fn bits(logprob: f64) -> f64 {
    (0.0 - logprob) / LN_2
}

pub struct Surprisals {
    pub(super) reader: MailboxReader,
    /// The number of each output's first record.
    pub(super) starts: Vec<usize>,
    pub(super) passages: Vec<Passage>,
    pub(super) rows: Option<Vec<usize>>,
    pub(super) layers: Option<Layers>,
    pub(super) is_grouped: bool,
    pub(super) skips_empty: bool,
    pub(super) corrected: bool,
    pub(super) summary_only: bool,
    pub prompt_tokens: usize,
    /// The most words in a lone text, or texts in a group, if a page was asked for.
    pub page_end: usize,
}

impl Surprisals {
    /// Each row's index and its scores at each layer. A row outside the page is left out.
    pub fn rows<'a>(
        &'a self,
        vocabulary: &'a Vocabulary,
    ) -> impl Iterator<Item = (usize, impl Iterator<Item = TextScore> + 'a)> + 'a {
        (0..self.rows.as_ref().map_or(self.passages.len(), Vec::len)).filter_map(move |row| {
            let passage = &self.passages[self.rows.as_ref().map_or(row, |rows| rows[row])];
            let (first_record, slots) =
                (passage.first_record?, 0..self.layers.as_ref().map_or(1, |layers| layers.len()));
            Some((row, slots.map(move |slot| Reading { all: self, passage, first_record, slot, vocabulary }.score())))
        })
    }

    pub fn texts<'a>(&'a self, vocabulary: &'a Vocabulary) -> impl Iterator<Item = TextScore> + 'a {
        self.rows(vocabulary).flat_map(|(_, scores)| scores)
    }
}

/// One passage at one layer.
struct Reading<'a> {
    all: &'a Surprisals,
    passage: &'a Passage,
    first_record: usize,
    slot: usize,
    vocabulary: &'a Vocabulary,
}

impl Reading<'_> {
    fn score(&self) -> TextScore {
        let Self { all, passage, vocabulary, .. } = *self;
        let logprobs = Vec::from_iter((0..passage.ids.len()).map(|index| self.logprob(index)));
        let scored_tokens = logprobs.iter().flatten().count();
        TextScore {
            layer: all.layers.as_ref().map(|layers| layers[self.slot]),
            scored_tokens,
            logprob: 0.0 + logprobs.iter().flatten().sum::<f64>(),
            scored_bytes: passage.scored_bytes,
            is_partial: (all.is_grouped || all.skips_empty && passage.ids.is_empty())
                && scored_tokens < passage.ids.len().max(1),
            forecast: self.forecast(passage.ids.iter().position(|&id| !is_blank(id, vocabulary))),
            ids: if all.summary_only { Vec::new() } else { passage.ids.clone() },
            detail: (!all.summary_only).then(|| self.detail(&logprobs)),
            skipped: passage.skipped,
        }
    }

    fn detail(&self, logprobs: &[Option<f64>]) -> (String, Vec<Piece>, Vec<Piece>) {
        let (text, spans) = self.passage.placing.place(self.vocabulary, &self.passage.ids);
        let words = share_tokens(&text, &spans, word_ranges(&text)).map(|(characters, share)| {
            // A word in which no token starts has 0, unless the token that it is within has no score.
            let within = share.tokens.start.checked_sub(1).filter(|_| share.tokens.is_empty());
            let sum: Option<f64> = logprobs[share.tokens].iter().copied().sum();
            let logprob = sum.filter(|_| within.is_none_or(|token| logprobs[token].is_some())).map(|sum| 0.0 + sum);
            Piece { characters, logprob, forecast: self.forecast(share.first_shown) }
        });
        let words = words.collect();
        let tokens = spans.into_iter().zip(logprobs).enumerate();
        let token =
            |(index, (characters, &logprob))| Piece { characters, logprob, forecast: self.forecast(Some(index)) };
        (text, tokens.map(token).collect(), words)
    }

    /// A token's record, or with `ahead` of 1 the record of the position after it.
    fn record(&self, index: usize, ahead: usize) -> Option<TokenRecord<'_>> {
        let number = self.first_record + index.checked_sub(self.passage.unprompted.into())?;
        let window = self.all.starts.partition_point(|&start| start <= number) - 1;
        let (outputs, place) = (&self.all.reader.outputs[window..], number - self.all.starts[window] + ahead);
        // Only a text's last window looks ahead. After any other comes the first record of the next.
        Some(if place < outputs[0].len() {
            outputs[0].record_at(place, self.slot)
        } else {
            outputs[1].record_at(0, self.slot)
        })
    }

    fn forecast(&self, token: Option<usize>) -> Forecast {
        let Some(record) = token.and_then(|index| self.record(index, 0)) else { return Forecast::default() };
        let uncertainty = record.uncertainty().map(|known| Uncertainty {
            entropy: f64::from(known.entropy) / LN_2,
            variance: known.variance.into(),
            rank: known.rank as usize,
        });
        Forecast { uncertainty, alternatives: record.top().collect() }
    }

    /// A token's log-probability, with the word-boundary correction if requested (Pimentel and Meister 2024, "How to
    /// Compute the Probability of a Word"). GPT-2 puts the space at the start of the next word, so the correction moves
    /// the probability that a word has ended back to that word.
    fn logprob(&self, index: usize) -> Option<f64> {
        let Passage { ids, ends_word, blank_from, .. } = self.passage;
        let follows_a_word = |index: usize| {
            *blank_from == Some(index) || ids.get(index).map_or(*ends_word, |&id| self.vocabulary.starts_word(id))
        };
        let mut logprob = f64::from(self.record(index, 0)?.logprob()?);
        if self.all.corrected && follows_a_word(index + 1) {
            logprob += f64::from(self.record(index, 1)?.set_logprob()?);
        }
        if self.all.corrected && follows_a_word(index) {
            logprob -= f64::from(self.record(index, 0)?.set_logprob()?);
        }
        Some(logprob)
    }
}
