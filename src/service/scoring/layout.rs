//! Tokenises texts in their contexts, and divides them into the windows that score them.

use std::ops::Range;
use std::sync::Arc;

use text::{Unread, Vocabulary};

use super::Scoring;
use super::words::Placing;
use crate::engine::SequenceInput;
use crate::memory::{HeapSize, Metered, Reservation, heap_bytes};
use crate::params::check_range;
use crate::service::framing::start_token;
use crate::service::tail::Tail;
use crate::service::{MAX_SEQUENCES, Result, ServedModel, ServiceError};

/// The most white space at a context's end that is tokenised again with each text.
const MAX_GAP_BYTES: usize = 64;

/// One text's tokens, and where their scores are.
pub struct Passage {
    pub ids: Vec<u32>,
    pub placing: Placing,
    /// Whether nothing precedes the text, in which case its first token has no score.
    pub unprompted: bool,
    /// The bytes of the text, less those of a token that has no score.
    pub scored_bytes: usize,
    /// The sequences that score it, along with any texts that it continues or that continue it.
    pub windows: Range<usize>,
    /// How many of those sequences' records are for earlier texts.
    pub earlier_records: usize,
    /// The first token of the text that continues it.
    pub next: Option<u32>,
}

/// Its lists were charged as they grew.
impl HeapSize for Passage {}

pub struct Layout {
    pub passages: Metered<Vec<Passage>>,
    pub inputs: Metered<Vec<SequenceInput>>,
    /// With contexts.
    pub prompt_tokens: usize,
}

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

/// A context, cut before the white space that it ends with. How that is tokenised depends on what follows it.
#[derive(Clone, Copy)]
struct Context<'a> {
    head: &'a str,
    gap: &'a str,
    /// Its last space, if that stands for the default separator.
    space: &'a str,
}

impl<'a> Context<'a> {
    fn new(text: &'a str, separator: Option<&str>, vocabulary: &Vocabulary) -> Self {
        let (text, space) = text.split_at(text.len() - usize::from(separator.is_none() && text.ends_with(' ')));
        // Other tokenizers may have only the unknown token for a line break, which could not be told from a word.
        let head = if vocabulary.is_byte_level { text.trim_ascii_end() } else { text.trim_end_matches(' ') };
        let (head, gap) = text.split_at(if text.len() - head.len() > MAX_GAP_BYTES { text.len() } else { head.len() });
        Self { head, gap, space }
    }

    /// What goes before the text, and is scored with it. In GPT-2's tokens a space belongs to the word after it.
    fn lead(self, text: &str, separator: Option<&'a str>) -> &'a str {
        let is_spaced = !self.gap.is_empty() || self.head.ends_with(char::is_whitespace);
        match separator {
            _ if text.is_empty() || [self.head, self.gap, self.space] == [""; 3] => "",
            Some(separator) => separator,
            None if is_spaced || !self.space.is_empty() || text.starts_with(char::is_whitespace) => self.space,
            None => " ",
        }
    }

    /// How many of the first tokens spell nothing but the gap.
    fn gap_tokens(self, ids: &[u32], vocabulary: &Vocabulary) -> usize {
        let mut left = self.gap.len();
        let is_within = |bytes: &&[u8]| {
            let rest = left.checked_sub(bytes.len().max(1)).filter(|_| bytes.trim_ascii().is_empty());
            rest.inspect(|&rest| left = rest).is_some()
        };
        ids.iter().map(|&id| vocabulary.bytes(id)).take_while(is_within).count()
    }
}

pub async fn lay_out(model: &ServedModel, scoring: &Scoring, memory: &Arc<Reservation>) -> Result<Layout> {
    let stride = scoring.stride.unwrap_or(model.context() / 2);
    check_range("stride", stride, 1, model.context() - 1)?;
    let start = if scoring.start_token { Some(start_token(&model.tokenizer, "add_bos")?) } else { None };
    let passages = Metered::with_capacity(scoring.texts.len(), memory)?;
    let mut layout = Layout { passages, inputs: Metered::new(memory), prompt_tokens: 0 };
    let (mut before, mut run) = (Tail::new(model, "context", model.context(), memory), Metered::<Vec<_>>::new(memory));
    let separator = scoring.separator.as_deref();
    for (index, texts) in scoring.texts.chunks(if scoring.continues { usize::MAX } else { 1 }).enumerate() {
        let context = scoring.contexts.get(index).or(scoring.contexts.first()).map_or("", String::as_str);
        let mut context = Context::new(context, separator, &model.tokenizer.vocabulary);
        // A context that all texts share is tokenised once.
        if index == 0 || index < scoring.contexts.len() {
            before.clear();
            before.extend(start.as_slice())?;
            before.encode(Unread::new(context.head)).await?;
        }
        run.remove(..);
        let (first_passage, mut records) = (layout.passages.len(), 0);
        for text in texts {
            let mut passage = read_passage(model, context, text, separator, &mut run, before.count, memory).await?;
            passage.earlier_records = records;
            records += passage.ids.len().saturating_sub(passage.unprompted.into());
            layout.passages.push(passage)?;
            context = Context { head: if text.is_empty() { context.head } else { text }, gap: "", space: "" };
        }
        let first_window = layout.inputs.len();
        layout.add_windows(&before, &run, records, [model.context(), stride], scoring.correct_word_boundaries)?;
        let mut next = None;
        for passage in layout.passages.as_mut_slice()[first_passage..].iter_mut().rev() {
            (passage.windows, passage.next) = (first_window..layout.inputs.len(), next);
            next = passage.ids.first().copied().or(next);
        }
    }
    Ok(layout)
}

/// Appends the tokens of the context's gap and of the text to `run`, which follows `before` other tokens.
async fn read_passage(
    model: &ServedModel,
    context: Context<'_>,
    text: &str,
    separator: Option<&str>,
    run: &mut Metered<Vec<u32>>,
    before: usize,
    memory: &Arc<Reservation>,
) -> Result<Passage> {
    let (vocabulary, lead) = (&model.tokenizer.vocabulary, context.lead(text, separator));
    // The separator is tokenised again for each text. Keeping this charge bounds the time that takes.
    memory.grow(heap_bytes(context.gap.len() + lead.len()))?;
    let _joined_loan = memory.borrow(text.len())?;
    let joined = [context.gap, lead, text].concat();
    let (joined, mut whole) = (Unread::after(context.head, &joined), Tail::new(model, "input", usize::MAX, memory));
    whole.encode(joined).await?;
    let mut ids = whole.ids.into_inner();
    let gap_tokens = if text.is_empty() { ids.len() } else { context.gap_tokens(&ids, vocabulary) };
    let unprompted = before + run.len() + gap_tokens == 0;
    run.extend_from_slice(&ids)?;
    ids.drain(..gap_tokens);
    let placing = Placing::new(&model.encoder, joined, text, gap_tokens, &ids, memory).await?;
    let unscored = ids.first().filter(|_| unprompted).map_or(&[][..], |&first| vocabulary.bytes(first));
    let unscored = if text.starts_with(char::is_whitespace) { unscored } else { unscored.trim_ascii() };
    let scored_bytes = text.len().saturating_sub(unscored.len());
    Ok(Passage { ids, placing, unprompted, scored_bytes, windows: 0..0, earlier_records: 0, next: None })
}

impl Layout {
    /// Adds the sequences that score the last `scored` tokens of `run`.
    fn add_windows(
        &mut self,
        before: &Tail,
        run: &[u32],
        scored: usize,
        [context, stride]: [usize; 2],
        corrected: bool,
    ) -> Result<()> {
        let total = before.count + run.len();
        let token = |position: usize| match position.checked_sub(before.count) {
            Some(index) => run[index],
            None => before.ids[before.ids.len() - (before.count - position)],
        };
        for (window, score_from) in windows(total, total - scored, context, stride) {
            if self.inputs.len() == MAX_SEQUENCES {
                let problem = format!("needs more than {MAX_SEQUENCES} windows; send less at once or raise `stride`");
                return Err(ServiceError::invalid("input", problem));
            }
            // The correction needs the logits after the last token, so append a dummy token that is never run.
            let extra = (corrected && window.end == total).then_some(0);
            let prompt = window.clone().map(token).chain(extra).collect();
            self.inputs
                .push(SequenceInput { score_from: score_from - window.start, ..SequenceInput::new(prompt, 0) })?;
        }
        self.prompt_tokens += total;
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
