//! Scores texts of any length, by token and by word.

mod layout;
mod question;
mod surprisals;
mod words;

pub(super) use self::layout::windows;
use self::layout::{Layout, lay_out};
pub use self::question::Scoring;
pub use self::surprisals::{Surprisals, TextScore, Uncertainty, bits};
pub use self::words::Piece;
pub(super) use self::words::{Placing, word_ranges};
use super::submit::{check_text_count, run_whole};
use super::{Result, ServedModel, ServiceError, Ticket};
use crate::engine::{Operation, ScoreParams, Submission};
use crate::memory::HeapSize;

/// The cost of one token and its share of a word: as structs during serialisation, and as JSON.
const DETAIL_STRUCT_BYTES: usize = 288;
const DETAIL_JSON_BYTES: usize = 224;
/// What entropy and rank add to each of those.
const UNCERTAINTY_BYTES: usize = 96;
const SUMMARY_BYTES: usize = 56;
/// The cost of one byte of text during serialisation: two growing copies and a `Vec<char>`.
const DETAIL_TEXT_BYTES: usize = 10;

pub async fn score(model: &ServedModel, ticket: Ticket, scoring: Scoring) -> Result<Surprisals> {
    check_text_count("input", scoring.texts.len())?;
    if scoring.contexts.len() > 1 && scoring.contexts.len() != scoring.texts.len() {
        return Err(ServiceError::invalid("context", "must be one text, or a list as long as `input`"));
    }
    let Scoring { correct_word_boundaries: corrected, summary_only, uncertainty, .. } = scoring;
    let vocabulary = &model.tokenizer.vocabulary;
    let word_starts = corrected.then(|| model.encoder.lexicon.starting_with(vocabulary, b" "));
    if word_starts.as_ref().is_some_and(|tokens| tokens.is_empty()) {
        return Err(ServiceError::invalid("bow_correction", "this model's tokens do not mark the start of a word"));
    }
    ticket
        .memory
        .set_parsed(scoring.texts.heap_size() + scoring.contexts.heap_size() + scoring.separator.heap_size())?;
    let Layout { passages, inputs, prompt_tokens } = lay_out(model, &scoring, &ticket.memory).await?;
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
    let operation = Operation::Score(ScoreParams { set: word_starts, uncertainty, ..ScoreParams::default() });
    let reader = run_whole(model, Submission { operation, inputs: inputs.into_inner() }, ticket).await?;
    Ok(Surprisals { reader, passages: passages.into_inner(), corrected, summary_only, uncertainty, prompt_tokens })
}
