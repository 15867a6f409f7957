//! Scores texts of any length, by token and by word.

mod layout;
mod words;

use std::f64::consts::LN_2;

use self::layout::{Layout, Passage};
pub use self::words::Piece;
use super::prompt::{check_text_count, texts_bytes};
use super::{Result, ServedModel, ServiceError, Ticket};
use crate::engine::{DecodeParams, LogprobParams, MailboxReader, Operation, Request, TokenRecord};
use crate::text::Vocabulary;

/// The cost of one token and its share of a word: as structs during serialisation, and as JSON.
const DETAIL_STRUCT_BYTES: usize = 288;
const DETAIL_JSON_BYTES: usize = 224;
/// What entropy and rank add to each of those.
const UNCERTAINTY_BYTES: usize = 96;
const SUMMARY_BYTES: usize = 56;
/// The cost of one byte of text during serialisation: two growing copies and a `Vec<char>`.
const DETAIL_TEXT_BYTES: usize = 10;

#[derive(Debug, Clone, Default)]
pub struct Scoring {
    pub texts: Vec<String>,
    /// Read before each text but not scored: none, one for all texts, or one for each.
    pub contexts: Vec<String>,
    /// Put between a context and its text. By default a space, unless white space is there already.
    pub separator: Option<String>,
    /// Whether each text continues the one before, as the words of a sentence do. The separator goes between them.
    pub continues: bool,
    pub start_token: bool,
    pub correct_word_boundaries: bool,
    /// How far each window of a long text moves. By default half the context.
    pub stride: Option<usize>,
    pub summary_only: bool,
    pub uncertainty: bool,
}

impl Scoring {
    /// Scores one text with the API's defaults.
    pub fn of(text: &str) -> Self {
        Self { texts: vec![text.to_owned()], start_token: true, ..Self::default() }
    }
}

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
    reader: MailboxReader,
    passages: Vec<Passage>,
    corrected: bool,
    summary_only: bool,
    uncertainty: bool,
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
                let (rank, entropy) = record(index)?.uncertainty()?;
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

pub async fn score(model: &ServedModel, ticket: Ticket, scoring: Scoring) -> Result<Surprisals> {
    model.score(ticket, scoring).await
}

impl ServedModel {
    pub async fn score(&self, ticket: Ticket, scoring: Scoring) -> Result<Surprisals> {
        check_text_count("input", scoring.texts.len())?;
        if scoring.contexts.len() > 1 && scoring.contexts.len() != scoring.texts.len() {
            return Err(ServiceError::invalid("context", "must be one text, or a list as long as `input`"));
        }
        let Scoring { correct_word_boundaries: corrected, summary_only, uncertainty, .. } = scoring;
        let vocabulary = &self.tokenizer.vocabulary;
        let word_starts = corrected.then(|| self.encoder.lexicon.starting_with(vocabulary, b" "));
        if word_starts.as_ref().is_some_and(|tokens| tokens.is_empty()) {
            return Err(ServiceError::invalid("bow_correction", "this model's tokens do not mark the start of a word"));
        }
        let separator_bytes = scoring.separator.as_ref().map_or(0, String::capacity);
        ticket.memory.set_parsed(texts_bytes(&scoring.texts) + texts_bytes(&scoring.contexts) + separator_bytes)?;
        let Layout { passages, tasks, prompt_tokens } = self.lay_out(&scoring, &ticket.memory).await?;
        if !summary_only {
            let texts = passages.iter().zip(&scoring.texts);
            let longest = texts.map(|(passage, text)| vocabulary.spelled_bytes(&passage.ids).max(text.len())).max();
            ticket.memory.grow(longest.unwrap_or(0) * DETAIL_TEXT_BYTES)?;
        }
        drop(scoring);
        ticket.memory.set_parsed(0)?;
        let lengths = passages.iter().map(|passage| passage.ids.len());
        let (longest, total) = (lengths.clone().max().unwrap_or(0), lengths.sum::<usize>());
        let extra = usize::from(uncertainty) * UNCERTAINTY_BYTES;
        ticket.memory.grow(longest * (extra + if summary_only { SUMMARY_BYTES } else { DETAIL_STRUCT_BYTES }))?;
        let detail_bytes = if summary_only { 0 } else { total * (DETAIL_JSON_BYTES + extra) };
        ticket.memory.prepay(256 * passages.len() + detail_bytes)?;
        let logprobs = LogprobParams { top: 0, set: word_starts, uncertainty };
        let operation = Operation::Decode(DecodeParams { logprobs: Some(logprobs), ..DecodeParams::default() });
        let reader = self.run_whole(Request { operation, tasks }, ticket).await?;
        Ok(Surprisals { reader, passages, corrected, summary_only, uncertainty, prompt_tokens })
    }
}
