//! Lays out a call: each text's tokens, and the records of the engine that will hold their scores.

use std::ops::Range;
use std::sync::Arc;

use text::{Unread, Vocabulary};

use super::context::Context;
use super::placing::Placing;
use super::question::Scoring;
use super::run::{Part, Run, Skipped};
use super::windows::Windows;
use super::words::{first_tokens, is_blank};
use crate::memory::{HeapSize, Metered, Reservation};
use crate::params::check_ids;
use crate::service::framing::start_token;
use crate::service::tail::Tail;
use crate::service::{Prompt, Result, ServedModel, ServiceError};

/// What finding the words among some tokens takes for each of them, and for each byte that they spell.
const WORD_TOKEN_BYTES: usize = 48;
const WORD_TEXT_BYTES: usize = 6;

/// One text's tokens, and where their scores are.
pub struct Passage {
    pub ids: Vec<u32>,
    pub placing: Placing,
    pub skipped: Skipped,
    /// Whether nothing precedes the text, in which case its first token has no score.
    pub unprompted: bool,
    /// The bytes of the text, less those of a token that has no score.
    pub scored_bytes: usize,
    /// The number of its first record, or `None` if it is outside the page.
    pub first_record: Option<usize>,
    /// Whether what follows it starts a word, or nothing follows.
    pub ends_word: bool,
    /// The index of the token from which on there is only white space, in this text and in those that continue it.
    pub blank_from: Option<usize>,
}

/// Its placing was charged as it was made.
impl HeapSize for Passage {
    fn heap_size(&self) -> usize {
        self.ids.heap_size()
    }
}

pub struct Layout {
    pub passages: Metered<Vec<Passage>>,
    pub windows: Windows,
    /// With contexts.
    pub prompt_tokens: usize,
    /// The most words in a lone text, or texts in a group, if a page is wanted.
    pub page_end: usize,
}

pub async fn lay_out(model: &ServedModel, scoring: &Scoring, memory: &Arc<Reservation>) -> Result<Layout> {
    let windows = Windows::new(model, scoring.stride, scoring.correct_word_boundaries, memory)?;
    let start = if scoring.start_token { Some(start_token(&model.tokenizer, "add_bos")?) } else { None };
    let passages = Metered::with_capacity(scoring.texts.len(), memory)?;
    let (mut layout, vocabulary) =
        (Layout { passages, windows, prompt_tokens: 0, page_end: 0 }, &model.tokenizer.vocabulary);
    let (mut before, mut context) = (Tail::new(model, "context", model.context(), memory), Context::default());
    for (index, texts) in scoring.runs().map(|run| &scoring.texts[run]).enumerate() {
        // A context that all texts share is tokenised once.
        if index == 0 || index < scoring.contexts.len() {
            before.clear();
            before.extend(start.as_slice())?;
            context = Context::default();
            match scoring.contexts.get(index) {
                Some(Prompt::Text(text)) => context = Context::new(text, scoring.separator.as_deref(), vocabulary),
                Some(Prompt::Ids(ids)) => {
                    check_ids("context", ids.iter().copied(), vocabulary.len())?;
                    before.extend(ids)?;
                }
                None => {}
            }
            before.encode(Unread::new(context.head)).await?;
        }
        let mut run = Run::new(model, scoring, memory);
        match texts {
            [Prompt::Ids(ids)] => run.read_ids(ids)?,
            [Prompt::Text(text)] if scoring.groups.is_empty() => run.read_lone(&context, text).await?,
            _ => {
                let mut rows = Metered::<Vec<_>>::with_capacity(texts.len(), memory)?;
                for text in texts {
                    rows.extend_from_slice(&[as_text(text)?])?;
                }
                run.read_group(context.clone(), &rows).await?;
            }
        }
        let page = scoring.page.clone().filter(|_| !scoring.groups.is_empty()).unwrap_or(0..usize::MAX);
        layout.page_end = layout.page_end.max(if scoring.groups.is_empty() { run.words } else { texts.len() });
        layout.prompt_tokens += before.count + run.ids.len();
        let (first_record, scored) = (layout.windows.records, scored_tokens(&run.parts, &page, before.count));
        let token = |position: usize| match position.checked_sub(before.count) {
            Some(index) => run.ids[index],
            None => before.ids[before.ids.len() - (before.count - position)],
        };
        let positions = before.count + scored.start..before.count + scored.end;
        match scoring.context_words {
            Some(words) => {
                let starts = word_starts(&before, start.is_some(), &run, vocabulary, memory)?;
                layout.windows.add_words(token, positions, &starts, start, words)?;
            }
            None => layout.windows.add_text(token, positions)?,
        }
        let runs_on = scoring.runs_on && index + 1 == scoring.groups.len();
        let blank_from =
            run.ids.iter().rposition(|&id| !is_blank(id, vocabulary)).filter(|_| !runs_on).map(|last| last + 1);
        for (index, part) in run.parts.as_mut_slice().iter_mut().enumerate() {
            let (Range { start, end }, ids) = (part.tokens.clone(), &run.ids[part.tokens.clone()]);
            let unprompted = before.count + start == 0 && !ids.is_empty();
            let unscored = if unprompted { vocabulary.bytes(ids[0]) } else { &[] };
            let unscored = if part.is_spaced { unscored } else { unscored.trim_ascii() };
            layout.passages.push(Passage {
                ids: ids.to_vec(),
                placing: std::mem::replace(&mut part.placing, Placing::Spelled { lead_characters: 0 }),
                skipped: part.skipped,
                unprompted,
                scored_bytes: part.bytes.saturating_sub(unscored.len()),
                first_record: page.contains(&index).then(|| first_record + start.saturating_sub(scored.start)),
                ends_word: run.ids.get(end).map_or(!runs_on, |&next| vocabulary.starts_word(next)),
                blank_from: blank_from.and_then(|from| from.checked_sub(start)),
            })?;
        }
    }
    Ok(layout)
}

pub fn as_text(prompt: &Prompt) -> Result<&str> {
    match prompt {
        Prompt::Text(text) => Ok(text),
        Prompt::Ids(_) => Err(ServiceError::invalid("input", "a table holds texts, and not token ids")),
    }
}

/// The tokens of the parts in the page, except one that nothing precedes. `before` other tokens precede the run.
fn scored_tokens(parts: &[Part], page: &Range<usize>, before: usize) -> Range<usize> {
    let parts = &parts[page.start.min(parts.len())..page.end.min(parts.len())];
    let Some((first, last)) = parts.first().zip(parts.last()) else { return 0..0 };
    first.tokens.start.max(usize::from(before == 0))..last.tokens.end
}

/// The position of the first token of each word that has one, in the context's end and in the run.
fn word_starts(
    before: &Tail,
    has_start_token: bool,
    run: &Run,
    vocabulary: &Vocabulary,
    memory: &Arc<Reservation>,
) -> Result<Metered<Vec<usize>>> {
    let first = (before.count - before.ids.len()).max(has_start_token.into());
    let context = &before.ids[before.ids.len() - (before.count - first)..];
    let spelled = vocabulary.spelled_bytes(context) + vocabulary.spelled_bytes(&run.ids);
    let _loan = memory.borrow((context.len() + run.ids.len()) * WORD_TOKEN_BYTES + spelled * WORD_TEXT_BYTES)?;
    let (text, spans) = Placing::Spelled { lead_characters: 0 }.place(vocabulary, &[context, &run.ids].concat());
    let mut starts = std::collections::BTreeSet::from_iter(first_tokens(&text, &spans).map(|token| first + token));
    starts.insert(first);
    // Some tokenizers add spaces around punctuation, so within a text its own words count, and not its tokens' spelling.
    for (tokens, own) in &*run.own_words {
        let first = before.count + tokens.start;
        starts.extract_if(first + 1..first + tokens.len(), |_| true).for_each(drop);
        starts.extend(own.iter().skip(1).map(|token| first + token));
    }
    let mut kept = Metered::<Vec<_>>::new(memory);
    Ok(kept.extend(starts).map(|()| kept)?)
}
