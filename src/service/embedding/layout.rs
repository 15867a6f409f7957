//! Lays texts out in the windows that the model reads. A token's state comes from the first window that holds it.

use std::ops::Range;
use std::sync::Arc;

use super::parts::{Divided, Part};
use crate::engine::SequenceInput;
use crate::memory::{HeapSize, Metered, Reservation};
use crate::service::scoring::windows;
use crate::service::{MAX_SEQUENCES, Result, ServiceError};

/// One window's mean over some of a part's tokens. A part has several only where a window ends inside it.
pub struct Share {
    /// The part's index in its text's page.
    pub part: usize,
    pub sequence: usize,
    /// Its index among that sequence's spans.
    pub span: usize,
    /// The fraction of the part's tokens that it has.
    pub weight: f32,
}

impl HeapSize for Share {}

pub struct LaidText {
    pub parts: Vec<Part>,
    pub total: usize,
    /// In the order of their parts.
    pub shares: Vec<Share>,
}

/// Its lists were charged as they grew.
impl HeapSize for LaidText {}

pub struct Layout<'a> {
    pub texts: Metered<Vec<LaidText>>,
    pub inputs: Metered<Vec<SequenceInput>>,
    /// Each text counts whole and once, whatever its page and its windows.
    pub prompt_tokens: usize,
    context: usize,
    stride: usize,
    memory: &'a Arc<Reservation>,
}

impl<'a> Layout<'a> {
    pub fn new(context: usize, stride: usize, memory: &'a Arc<Reservation>) -> Self {
        Self { texts: Metered::new(memory), inputs: Metered::new(memory), prompt_tokens: 0, context, stride, memory }
    }

    pub fn add(&mut self, Divided { ids, parts, total }: Divided) -> Result<()> {
        let mut shares = Metered::<Vec<Share>>::with_capacity(parts.len(), self.memory)?;
        let mut pending =
            parts.iter().map(|part| &part.tokens).enumerate().filter(|(_, tokens)| !tokens.is_empty()).peekable();
        let first = pending.peek().map_or(0, |(_, tokens)| tokens.start);
        let end = parts.iter().map(|part| part.tokens.end).max().unwrap_or(0);
        for (window, from) in windows(end, first, self.context, self.stride) {
            while pending.next_if(|(_, tokens)| tokens.end <= from).is_some() {}
            let mut spans = Vec::<Range<usize>>::new();
            for (part, tokens) in pending.clone().take_while(|(_, tokens)| tokens.start < window.end) {
                let span = tokens.start.max(from) - window.start..tokens.end.min(window.end) - window.start;
                let weight = span.len() as f32 / tokens.len() as f32;
                shares.push(Share { part, sequence: self.inputs.len(), span: spans.len(), weight })?;
                spans.push(span);
            }
            if !spans.is_empty() {
                self.add_input(SequenceInput::pooling(&ids[window.clone()], spans.into()))?;
            }
        }
        self.prompt_tokens += ids.len();
        shares.as_mut_slice().sort_unstable_by_key(|share| (share.part, share.sequence));
        Ok(self.texts.push(LaidText { parts: parts.into_inner(), total, shares: shares.into_inner() })?)
    }

    fn add_input(&mut self, input: SequenceInput) -> Result<()> {
        if self.inputs.len() == MAX_SEQUENCES {
            let problem = format!("needs more than {MAX_SEQUENCES} windows; send less at once or raise `stride`");
            return Err(ServiceError::invalid("input", problem));
        }
        Ok(self.inputs.push(input)?)
    }
}
