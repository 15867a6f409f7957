//! Reads each text's scores from the engine's records.

use std::f64::consts::LN_2;

use text::Vocabulary;

use super::layout::Passage;
use super::words::{self, Piece};
use crate::engine::{MailboxReader, TokenRecord};

/// How sure the model was at one token.
#[derive(Clone, Copy)]
pub struct Uncertainty {
    /// Of the distribution that the token was drawn from, in bits.
    pub entropy: f64,
    /// The likeliest token's is 1.
    pub rank: usize,
}

pub struct TextScore {
    pub ids: Vec<u32>,
    pub scored_tokens: usize,
    pub logprob: f64,
    scored_bytes: usize,
    /// For each token, if it was asked for.
    pub uncertainties: Vec<Option<Uncertainty>>,
    /// The text, its tokens and its words.
    pub detail: Option<(String, Vec<Piece>, Vec<Piece>)>,
}

impl TextScore {
    pub fn perplexity(&self) -> Option<f64> {
        (self.scored_tokens > 0).then(|| (-self.logprob / self.scored_tokens as f64).exp())
    }

    pub fn bits_per_byte(&self) -> Option<f64> {
        (self.scored_tokens > 0 && self.scored_bytes > 0).then(|| bits(self.logprob) / self.scored_bytes as f64)
    }
}

/// Converts a natural log-probability to surprisal in bits.
pub fn bits(logprob: f64) -> f64 {
    (0.0 - logprob) / LN_2
}

pub struct Surprisals {
    pub(super) reader: MailboxReader,
    pub(super) passages: Vec<Passage>,
    pub(super) corrected: bool,
    pub(super) summary_only: bool,
    pub(super) uncertainty: bool,
    pub prompt_tokens: usize,
}

impl Surprisals {
    pub fn texts<'a>(&'a self, vocabulary: &'a Vocabulary) -> impl Iterator<Item = TextScore> + 'a {
        self.passages.iter().map(|passage| {
            let records = self.records(passage);
            let record = |index: usize| Some(records[index.checked_sub(passage.unprompted.into())?]);
            let logprob = |index| self.logprob(passage, index, record, vocabulary);
            let logprobs = Vec::from_iter((0..passage.ids.len()).map(logprob));
            let uncertainty = |index| {
                let crate::sampling::Uncertainty { rank, entropy, .. } = record(index)?.uncertainty()?;
                Some(Uncertainty { entropy: f64::from(entropy) / LN_2, rank: rank as usize })
            };
            let detail = (!self.summary_only).then(|| {
                let (text, tokens) = passage.placing.place(vocabulary, &passage.ids, &logprobs);
                let words = words::group_words(&text, &tokens);
                (text, tokens, words)
            });
            let scored = || logprobs.iter().flatten();
            TextScore {
                ids: passage.ids.clone(),
                scored_tokens: scored().count(),
                logprob: 0.0 + scored().sum::<f64>(),
                scored_bytes: passage.scored_bytes,
                uncertainties: (0..if self.uncertainty { passage.ids.len() } else { 0 }).map(uncertainty).collect(),
                detail,
            }
        })
    }

    /// Those of the passage's scored tokens, and the one after them if there is one.
    fn records(&self, passage: &Passage) -> Vec<TokenRecord<'_>> {
        let (mut records, mut earlier) = (Vec::with_capacity(passage.ids.len() + 1), passage.earlier_records);
        for output in &self.reader.outputs[passage.windows.clone()] {
            let wanted = passage.ids.len() + 1 - records.len();
            records.extend((earlier..output.len()).take(wanted).map(|index| output.record(index)));
            earlier = earlier.saturating_sub(output.len());
        }
        records
    }

    /// A token's log-probability, with the word-boundary correction if requested (Pimentel and Meister 2024, "How to
    /// Compute the Probability of a Word"). GPT-2 puts the space at the start of the next word, so the correction moves
    /// the probability that a word has ended back to that word.
    fn logprob<'a>(
        &self,
        passage: &Passage,
        index: usize,
        record: impl Fn(usize) -> Option<TokenRecord<'a>>,
        vocabulary: &Vocabulary,
    ) -> Option<f64> {
        let mut logprob = f64::from(record(index)?.logprob()?);
        let next = passage.ids.get(index + 1).copied().or(passage.next);
        if self.corrected && next.is_none_or(|next| vocabulary.starts_word(next)) {
            logprob += f64::from(record(index + 1)?.set_logprob()?);
        }
        if self.corrected && vocabulary.starts_word(passage.ids[index]) {
            logprob -= f64::from(record(index)?.set_logprob()?);
        }
        Some(logprob)
    }
}
