//! Which of a prompt's tokens the model reads, and which are put around them.

use std::ops::Range;
use std::sync::Arc;

use text::{CacheScope, Fork, Tokenizer};

use super::{Result, ServiceError};
use crate::engine::SequenceInput;
use crate::memory::{HeapSize, heap_bytes};
use crate::params::SpecialTokens;

/// A window's step is this fraction of the context.
const WINDOW_STEPS: usize = 4;

/// How a prompt's tokens become the model's input.
#[derive(Debug, Clone, Copy)]
pub struct Framing {
    /// What is put around a text. Token ids get nothing.
    pub special_tokens: SpecialTokens,
    /// The most tokens to keep. They are the last ones, and any that were added.
    pub truncate: usize,
    /// Keep the first tokens instead, as transformers' tokenizers do.
    pub keeps_start: bool,
    /// Whether a new token must fit after it.
    pub needs_room: bool,
    /// Set if tokens are dropped from the start in large steps. The text's pieces are then cached within this scope.
    pub window: Option<CacheScope>,
    /// Whether the reply goes on from within the text's last tokens, so that no token may be put after them.
    pub heals: bool,
}

impl Framing {
    /// `truncate` is `truncate_prompt_tokens`, where -1 means `fitting`.
    pub fn new(special_tokens: SpecialTokens, truncate: Option<i128>, fitting: usize) -> Result<Self> {
        let truncate = match truncate {
            None => usize::MAX,
            Some(-1) => fitting,
            Some(tokens @ 1..) => tokens.min(u32::MAX.into()) as usize,
            Some(_) => {
                return Err(ServiceError::invalid(
                    "truncate_prompt_tokens",
                    "must be 1 or more, or -1 for as many as fit",
                ));
            }
        };
        Ok(Self { special_tokens, truncate, keeps_start: false, needs_room: false, window: None, heals: false })
    }

    /// Reads a window of at most `fitting` tokens.
    pub fn windowed(self, fitting: usize, scope: CacheScope) -> Self {
        Self { window: Some(scope), truncate: self.truncate.min(fitting), ..self }
    }

    /// How many of a text's `count` tokens are kept, beside `added` special ones. A window starts at a multiple of its
    /// step, so a growing text keeps its start, and its KV blocks, until the window is full.
    pub fn kept(self, count: usize, added: usize, context: usize) -> usize {
        let step = if self.window.is_some() { (context / WINDOW_STEPS).min(self.truncate / 2).max(1) } else { 1 };
        let excess = count.saturating_sub(self.truncate.saturating_sub(added));
        count.saturating_sub(excess.next_multiple_of(step))
    }
}

/// The tokens to put before and after a text.
pub fn frame(tokenizer: &Tokenizer, special_tokens: SpecialTokens) -> [&[u32]; 2] {
    let frame = &tokenizer.frame;
    match special_tokens {
        SpecialTokens::None => [&[], &[]],
        SpecialTokens::Leading => [&frame.before, &[]],
        SpecialTokens::All => [&frame.before, &frame.after],
    }
}

pub fn start_token(tokenizer: &Tokenizer, field: &'static str) -> Result<u32> {
    let problem = "this model has no document-start token to begin from";
    tokenizer.start_token.ok_or_else(|| ServiceError::invalid(field, problem))
}

pub struct FramedPrompt {
    pub ids: Arc<[u32]>,
    /// Which of the ids were sent. The others were added, and are never echoed.
    pub text: Range<usize>,
    pub healing: Option<Box<Healing>>,
    /// How many of a conversation's oldest messages were left out to make it fit.
    pub dropped_messages: usize,
}

/// The places at which a healed prompt's replies may leave its tokens.
#[derive(Default)]
pub struct Healing {
    /// Earliest first.
    pub forks: Vec<Fork>,
    /// Whether the prompt's tokens spell all of it, so that a reply may also just follow them.
    pub is_spelled: bool,
    /// For each choice, the index of its fork. One past the last stands for the prompt as it is.
    pub chosen: Vec<u8>,
    /// How much of the prompt the prefix cache had before the forks were scored, if they were.
    pub cached_tokens: Option<usize>,
}

impl FramedPrompt {
    pub fn fork(&self, choice: usize) -> Option<&Fork> {
        let healing = self.healing.as_ref()?;
        healing.forks.get(healing.chosen.get(choice).map_or(0, |&index| index.into()))
    }

    /// Puts the document-start token first, unless a special token is there already.
    pub fn begin_with(&mut self, start: u32) {
        if self.text.start == 0 && self.ids.first() != Some(&start) {
            self.ids = [start].iter().chain(&*self.ids).copied().collect();
            self.text = 1..self.text.end + 1;
            self.healing.iter_mut().flat_map(|healing| &mut healing.forks).for_each(|fork| fork.kept += 1);
        }
    }

    /// The sequence that continues it, for one choice.
    pub fn input(&self, choice: usize, max_tokens: usize) -> SequenceInput {
        let (prompt, sets) = match self.fork(choice) {
            Some(Fork { kept, tokens, .. }) => (self.ids[..*kept].into(), Some([(*kept, tokens.clone())].into())),
            None => (Arc::clone(&self.ids), None),
        };
        SequenceInput { choice, sets, ..SequenceInput::new(prompt, max_tokens) }
    }
}

impl HeapSize for Fork {
    fn heap_size(&self) -> usize {
        self.respelled.heap_size()
    }
}

impl HeapSize for FramedPrompt {
    fn heap_size(&self) -> usize {
        let healing = self.healing.as_ref().map(|healing| heap_bytes(size_of::<Healing>()) + healing.forks.heap_size());
        self.ids.heap_size() + healing.unwrap_or(0)
    }
}
