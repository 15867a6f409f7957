//! Scores texts of any length, by token and by word. Every door joins rows, finds words and reads tables by the rules here.

mod table;

mod surprisals;

mod layout;
mod run;
mod windows;

mod context;
mod joining;
mod placing;
mod question;
mod words;

pub use self::joining::Joined;
use self::layout::{Layout, Passage, lay_out};
pub(super) use self::placing::Placing;
pub use self::question::{MAX_ROWS, Scoring};
pub use self::surprisals::{Forecast, Piece, Surprisals, TextScore, bits};
pub use self::table::{Arrangement, Arranger, Columns, Missing, Repeats, Rules, Stop, WordSample};
pub(super) use self::windows::windows;
pub use self::words::{is_blank, word_ranges};
use super::submit::{check_text_count, run_whole};
use super::{Prompt, Result, ServedModel, ServiceError, Ticket};
use crate::engine::{Operation, ScoreParams, Submission};
use crate::memory::{HeapSize, Reservation};

/// The cost of one token and its share of a word: as structs during serialisation, and as JSON.
const DETAIL_STRUCT_BYTES: usize = 288;
const DETAIL_JSON_BYTES: usize = 224;
/// What entropy, variance and rank add to that JSON.
const UNCERTAINTY_BYTES: usize = 160;
/// What one alternative adds to each of the two.
const ALTERNATIVE_STRUCT_BYTES: usize = 32;
const ALTERNATIVE_JSON_BYTES: usize = 128;
const SUMMARY_BYTES: usize = 56;
/// The JSON of one text's totals.
const TOTALS_BYTES: usize = 256;
/// The cost of one byte of text during serialisation: two growing copies and a `Vec<char>`.
const DETAIL_TEXT_BYTES: usize = 10;

pub async fn score(model: &ServedModel, ticket: Ticket, mut scoring: Scoring) -> Result<Surprisals> {
    check(&scoring)?;
    let Scoring { correct_word_boundaries: corrected, summary_only, uncertainty, skips_empty, .. } = scoring;
    let layers = scoring.layers.as_ref().map(|choice| model.layers(choice)).transpose()?;
    let word_starts = corrected.then(|| model.encoder.lexicon.starting_with(&model.tokenizer.vocabulary, b" "));
    if word_starts.as_ref().is_some_and(|tokens| tokens.is_empty()) {
        return Err(ServiceError::invalid("bow_correction", "this model's tokens do not mark the start of a word"));
    }
    let texts = scoring.texts.heap_size() + scoring.contexts.heap_size() + scoring.separator.heap_size();
    ticket.memory.set_parsed(texts + scoring.groups.heap_size() + scoring.rows.heap_size())?;
    let Layout { passages, windows, prompt_tokens, page_end } = lay_out(model, &scoring, &ticket.memory).await?;
    let (rows, is_grouped) = (scoring.rows.take(), !scoring.groups.is_empty());
    (scoring.texts, scoring.contexts, scoring.groups, scoring.separator) = Default::default();
    ticket.memory.set_parsed(rows.heap_size())?;
    scoring.alternatives = scoring.alternatives.min(model.vocab());
    let shown = (0..rows.as_ref().map_or(passages.len(), Vec::len))
        .map(|row| &passages[rows.as_ref().map_or(row, |rows| rows[row])])
        .filter(|passage| passage.first_record.is_some());
    pay_for_reply(model, &scoring, layers.as_ref().map_or(1, |layers| layers.len()), shown, &ticket.memory)?;
    let params =
        ScoreParams { set: word_starts, uncertainty, alternatives: scoring.alternatives, layers: layers.clone() };
    let submission = Submission { operation: Operation::Score(params), inputs: windows.inputs.into_inner() };
    let (starts, passages) = (windows.starts.into_inner(), passages.into_inner());
    let reader = run_whole(model, submission, ticket).await?;
    Ok(Surprisals {
        reader,
        starts,
        passages,
        rows,
        layers,
        is_grouped,
        skips_empty,
        corrected,
        summary_only,
        prompt_tokens,
        page_end,
    })
}

impl Scoring {
    /// About what one scored token takes of the request budget, at so many layers.
    pub fn token_bytes(&self, layers: usize) -> usize {
        const RECORD_BYTES: usize = 32;
        const SEQUENCE_BYTES: usize = 768;
        const MOST_CONTEXT_WORDS: usize = 1024;
        let detail = DETAIL_JSON_BYTES + UNCERTAINTY_BYTES + self.alternatives * ALTERNATIVE_JSON_BYTES;
        let window = self.context_words.map_or(0, |words| SEQUENCE_BYTES + 16 * words.min(MOST_CONTEXT_WORDS));
        window + layers * (RECORD_BYTES + 8 * self.alternatives + detail)
    }
}

fn check(scoring: &Scoring) -> Result<()> {
    let Scoring { texts, contexts, separator, .. } = scoring;
    let runs = scoring.runs().count();
    check_text_count("input", runs)?;
    let is_ids = |prompt: &Prompt| matches!(prompt, Prompt::Ids(_));
    let pairs = texts.iter().zip(contexts.iter().cycle());
    let (field, problem) = if contexts.len() > 1 && contexts.len() != runs {
        ("context", "must be one text, or a list as long as `input`")
    } else if pairs.into_iter().any(|(text, context)| is_ids(text) != is_ids(context)) {
        ("context", "must be token ids where `input` is, and text where it is text")
    } else if separator.is_some() && texts.iter().any(is_ids) {
        ("separator", "goes between texts, and not between token ids")
    } else if scoring.context_words == Some(0) && !scoring.start_token {
        ("context_words", "0 leaves nothing before a word, unless `add_bos` is true")
    } else {
        return Ok(());
    };
    Err(ServiceError::invalid(field, problem))
}

/// Charges for writing out the longest passage, and prepays the JSON of all.
fn pay_for_reply<'a>(
    model: &ServedModel,
    scoring: &Scoring,
    layers: usize,
    passages: impl Iterator<Item = &'a Passage>,
    memory: &Reservation,
) -> Result<()> {
    let Scoring { summary_only, uncertainty, alternatives, .. } = *scoring;
    let forecast_json = usize::from(uncertainty) * UNCERTAINTY_BYTES + alternatives * ALTERNATIVE_JSON_BYTES;
    let (mut structs, mut json) = (0, 0_usize);
    for Passage { ids, placing, .. } in passages {
        let (own_structs, own_json) = if summary_only {
            (ids.len() * SUMMARY_BYTES, 0)
        } else {
            let text = placing.text_bytes(&model.tokenizer.vocabulary, ids) * DETAIL_TEXT_BYTES;
            let token = DETAIL_STRUCT_BYTES + alternatives * ALTERNATIVE_STRUCT_BYTES;
            (text + ids.len() * token, ids.len() * (DETAIL_JSON_BYTES + forecast_json))
        };
        (structs, json) = (own_structs.max(structs), json + TOTALS_BYTES + forecast_json / 2 + own_json);
    }
    memory.grow(structs)?;
    Ok(memory.prepay(json * layers)?)
}
