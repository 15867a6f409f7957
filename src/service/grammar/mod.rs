//! Constrained output. Token masks are computed in the sandbox, so a slow grammar never stalls the worker.

mod constraint;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use text::Encoder;
use tokio::runtime::Handle;

use self::constraint::check_length;
pub use self::constraint::{Constraint, MAX_GRAMMAR_BYTES};
use super::{Result, ServiceError};
use crate::engine::{Mailbox, Submission};
use crate::memory::{Budget, Reservation};
use crate::sandbox::{GrammarMemory, MaskCall, Sandbox, SandboxError, Sharing};

/// An ordinary mask takes about a millisecond.
const SLOW_CALL: Duration = Duration::from_millis(50);

/// The state that the grammars of all models share.
pub struct Grammars {
    sandbox: Arc<Sandbox>,
    budget: Arc<Budget>,
    next_id: AtomicU64,
    memory: Mutex<Weak<GrammarMemory>>,
    /// New and slow grammars wait for the sandbox one at a time, so that many of them cannot stall the quick ones.
    slow_lane: tokio::sync::Mutex<()>,
}

impl Grammars {
    pub fn new(sandbox: &Arc<Sandbox>, budget: Arc<Budget>) -> Arc<Self> {
        let (next_id, memory, slow_lane) = Default::default();
        Arc::new(Self { sandbox: Arc::clone(sandbox), budget, next_id, memory, slow_lane })
    }

    pub fn shared_bytes(&self) -> usize {
        GrammarMemory::bytes(&self.budget)
    }

    fn memory(&self) -> Result<Arc<GrammarMemory>> {
        let mut shared = self.memory.lock();
        let memory = shared.upgrade().map_or_else(|| GrammarMemory::reserve(&self.budget).map(Arc::new), Ok)?;
        *shared = Arc::downgrade(&memory);
        Ok(memory)
    }

    pub async fn compile(
        self: &Arc<Self>,
        mut constraint: Constraint,
        encoder: &Arc<Encoder>,
        submission: &Submission,
        memory: &Reservation,
    ) -> Result<Grammar> {
        check_length(constraint.field(), constraint.text().len())?;
        let (vocabulary, sequences) = (&encoder.tokenizer.vocabulary, submission.masked_count());
        // Charge for two copies of a mask, one sequence's tokens, and each sequence's entry in `feed_masks`.
        let longest = submission.inputs.iter().map(|input| input.max_tokens).max().unwrap_or(0);
        memory.grow(vocabulary.len() / 4 + longest * size_of::<u32>() + sequences * size_of::<OpenSequence>())?;
        let tools =
            if let Constraint::ToolCall(.., tools) = &mut constraint { std::mem::take(tools) } else { Vec::new() };
        match self.start(constraint, encoder, sequences).await {
            Err(ServiceError::Invalid { field, problem }) => {
                let own = self.blame_tool(field, tools, encoder).await;
                Err(ServiceError::invalid(field, own.unwrap_or(problem)))
            }
            started => started,
        }
    }

    /// The error of the first tool whose schema fails alone. A slow one ends the search, which bounds its time.
    async fn blame_tool(
        self: &Arc<Self>,
        field: &'static str,
        tools: Vec<(String, String)>,
        encoder: &Arc<Encoder>,
    ) -> Option<String> {
        for (name, schema) in tools {
            match self.start(Constraint::JsonSchema(field, schema), encoder, 1).await {
                Err(ServiceError::Invalid { problem, .. }) => {
                    return Some(format!("the parameters of `{name}`: {problem}"));
                }
                Ok(grammar) if !grammar.is_slow => {}
                _ => break,
            }
        }
        None
    }

    async fn start(
        self: &Arc<Self>,
        constraint: Constraint,
        encoder: &Arc<Encoder>,
        sequences: usize,
    ) -> Result<Grammar> {
        let vocabulary = &encoder.tokenizer.vocabulary;
        let mut grammar = Grammar {
            id: self.next_id.fetch_add(1, Relaxed),
            constraint,
            adds_space: false,
            sharing: if sequences > 1 { Sharing::Copied } else { Sharing::Moved },
            is_slow: true,
            first_mask: Vec::new(),
            memory: self.memory()?,
            shared: Arc::clone(self),
            encoder: Arc::clone(encoder),
            runtime: Handle::current(),
        };
        // Compute the first mask now, so that a grammar that allows nothing fails before the HTTP status is sent.
        let mut first_mask = grammar.mask(None, Vec::new()).await;
        // Where a space only marks the start of a word, a text that starts with none needs that mark all the same.
        let starts_word = |mask: &Vec<u32>| {
            (0..vocabulary.len()).any(|id| mask[id / 32] >> (id % 32) & 1 == 1 && vocabulary.starts_word(id as u32))
        };
        if vocabulary.marks_words() && !first_mask.as_ref().is_ok_and(starts_word) {
            self.sandbox.forget(grammar.id, None, &grammar.memory).await;
            grammar.adds_space = true;
            first_mask = grammar.mask(None, Vec::new()).await;
        }
        grammar.first_mask = first_mask?;
        Ok(grammar)
    }
}

/// One request's grammar. Dropping it frees its parsers.
pub struct Grammar {
    id: u64,
    constraint: Constraint,
    adds_space: bool,
    sharing: Sharing,
    is_slow: bool,
    first_mask: Vec<u32>,
    memory: Arc<GrammarMemory>,
    shared: Arc<Grammars>,
    encoder: Arc<Encoder>,
    runtime: Handle,
}

/// What a reply needs to know of its grammar.
pub struct GrammarStatus {
    /// Whether a reply may start with a space that is no part of the constraint.
    pub adds_space: bool,
    /// Why the grammar cancelled the sequences, if it did.
    pub failure: OnceLock<ServiceError>,
}

struct OpenSequence {
    index: usize,
    /// How many tokens the sequence had generated when its latest mask was computed.
    consumed: usize,
}

impl Grammar {
    /// Spawns a task that feeds masks to the sequences until they end, so that a stalled client cannot leave them
    /// holding KV blocks.
    pub fn drive(mut self, mailbox: Arc<Mailbox>) -> Arc<GrammarStatus> {
        let status = Arc::new(GrammarStatus { adds_space: self.adds_space, failure: OnceLock::new() });
        let result = Arc::clone(&status);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = mailbox.until_finished() => {}
                Err(error) = self.feed_masks(&mailbox) => {
                    status.failure.get_or_init(|| error);
                    mailbox.cancel_all();
                }
            }
        });
        result
    }

    async fn feed_masks(&mut self, mailbox: &Mailbox) -> Result<()> {
        let first_mask = std::mem::take(&mut self.first_mask);
        let masked = 0..mailbox.masked().len();
        masked.clone().for_each(|index| mailbox.allow(index, &first_mask));
        drop(first_mask);
        let mut open: Vec<OpenSequence> = masked.map(|index| OpenSequence { index, consumed: 0 }).collect();
        while !open.is_empty() {
            let changed = mailbox.changed();
            for sequence in &mut open {
                self.advance(sequence, mailbox).await?;
            }
            let ended = open.extract_if(.., |open| mailbox.masked()[open.index].finish().is_some());
            for sequence in ended.filter(|sequence| sequence.consumed > 0) {
                self.shared.sandbox.forget(self.id, Some(sequence.index), &self.memory).await;
            }
            changed.await;
        }
        Ok(())
    }

    /// Gives the sequence its next mask, if it has sampled a token since the previous one.
    async fn advance(&mut self, sequence: &mut OpenSequence, mailbox: &Mailbox) -> Result<()> {
        let output = &mailbox.masked()[sequence.index];
        let goes_on = |last| output.finish().is_none() && !mailbox.operation.stop_tokens().contains(&last);
        if output.reply().len() > sequence.consumed && output.reply().next_back().is_some_and(goes_on) {
            let tokens = Vec::from_iter(output.reply());
            sequence.consumed = tokens.len();
            mailbox.allow(sequence.index, &self.mask(Some(sequence.index), tokens).await?);
        }
        Ok(())
    }

    async fn mask(&mut self, sequence: Option<usize>, tokens: Vec<u32>) -> Result<Vec<u32>> {
        let call = MaskCall {
            vocabulary: self.encoder.id,
            grammar: self.id,
            source: self.constraint.source(),
            adds_space: self.adds_space,
            sequence,
            tokens,
            sharing: self.sharing,
        };
        let turn = if self.is_slow { Some(self.shared.slow_lane.lock().await) } else { None };
        let mask = self.shared.sandbox.mask(call, &self.memory, &self.encoder).await;
        let mask = mask.map_err(|error| ServiceError::of_sandbox(error, self.constraint.field(), explain))?;
        if mask.needed_restart {
            self.sharing = Sharing::Alone;
        }
        self.is_slow = mask.time > SLOW_CALL;
        if self.is_slow && turn.is_some() {
            // Quick calls have the sandbox to themselves meanwhile, which gives them a fifth of its time.
            tokio::time::sleep(mask.time / 4).await;
        }
        Ok(mask.words)
    }
}

/// Two of llguidance's messages are in the terms of its parser, so they are replaced.
fn explain(error: SandboxError) -> String {
    let limit = match error {
        SandboxError::Refused(problem) if problem.starts_with("NoExtensionBias") => {
            return "no text that this model can write satisfies this constraint".to_owned();
        }
        SandboxError::Refused(problem) if problem.contains("Too many items") => "it has too many states".to_owned(),
        SandboxError::Refused(problem) => return problem.trim_end_matches("<non-verbose/>").trim_end().to_owned(),
        limit => limit.to_string(),
    };
    format!("this constraint is too complex: {limit}; use fewer or smaller repeats, choices or properties")
}

impl Drop for Grammar {
    fn drop(&mut self) {
        let (id, sandbox, memory) = (self.id, Arc::clone(&self.shared.sandbox), Arc::clone(&self.memory));
        self.runtime.spawn(async move { sandbox.forget(id, None, &memory).await });
    }
}
