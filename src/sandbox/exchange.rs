//! Runs one sandbox call: starts the child if needed, exchanges messages, and diagnoses the child's death.

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use text::{Encoder, Unread, Vocabulary, trie_nodes};

use super::limits::{GrammarMemory, Result, SandboxError};
use super::process::Process;
use super::protocol::{Command, ReplyHeader};
use crate::memory::{Loan, Reservation, SANDBOX_FREE_BYTES, sandbox_trie_bytes};

/// This ends a child that uses no CPU time, such as one that was suspended.
const WALL_TIME_LIMIT: Duration = Duration::from_secs(60);

/// The kind of call, with the memory that stays reserved until the child has finished it.
#[expect(dead_code, reason = "the reservations are held for their drop")]
pub enum Purpose {
    Mask(Arc<GrammarMemory>, Arc<Encoder>),
    Forget(Arc<GrammarMemory>),
    /// The request's reservation, which the rendered text is also charged to, and the loan for the call.
    Render(Arc<Reservation>, Loan),
}

pub struct Exchange {
    payload: Vec<u8>,
    allowance: usize,
    purpose: Purpose,
}

pub struct Outcome {
    pub bytes: Vec<u8>,
    pub loan: Option<Loan>,
    pub needed_restart: bool,
}

pub async fn stop(process: &mut Option<Process>) -> Option<ExitStatus> {
    process.take()?.stop().await.ok()
}

impl Exchange {
    pub fn new(call: &Command, allowance: usize, purpose: Purpose) -> io::Result<Self> {
        Ok(Self { payload: call.encode()?, allowance, purpose })
    }

    /// Runs the call. A used child may fail because of cached parsers or fragmentation, so a fresh one gets a retry.
    pub async fn run(&self, process: &mut Option<Process>) -> Result<Outcome> {
        let may_restart = process.is_some() && !matches!(self.purpose, Purpose::Forget(_));
        match self.attempt(process).await {
            Err(SandboxError::OutOfMemory(_) | SandboxError::Broken(_)) if may_restart => {
                Ok(Outcome { needed_restart: true, ..self.attempt(process).await? })
            }
            result => result,
        }
    }

    async fn attempt(&self, slot: &mut Option<Process>) -> Result<Outcome> {
        let result = tokio::time::timeout(WALL_TIME_LIMIT, async {
            let process = match slot {
                Some(process) => process,
                None => slot.insert(Process::start().await?),
            };
            self.converse(process).await
        });
        let error = match result.await.unwrap_or(Err(SandboxError::OutOfTime)) {
            result @ (Ok(_) | Err(SandboxError::Refused(_) | SandboxError::Budget(_))) => return result,
            Err(error) => error,
        };
        Err(match stop(slot).await {
            Some(status) if platform::ran_out_of_cpu_time(status) => SandboxError::OutOfTime,
            // The child exits by itself only when it is refused memory or stack.
            Some(status) if status.code().is_some() && matches!(error, SandboxError::Broken(_)) => {
                SandboxError::OutOfMemory(self.allowance + SANDBOX_FREE_BYTES)
            }
            _ => error,
        })
    }

    async fn converse(&self, process: &mut Process) -> Result<Outcome> {
        if let Purpose::Mask(_, encoder) = &self.purpose
            && !process.vocabularies.contains(&encoder.id)
        {
            // The child drops its parsers first, so both processes can use the grammars' allowance to build the trie.
            let allowance = trie_bytes(&encoder.tokenizer.vocabulary) + self.allowance / 2;
            process.send_call(&vocabulary_call(encoder)?, allowance).await?;
            self.read_answer(process).await?;
            process.vocabularies.push(encoder.id);
        }
        process.send_call(&self.payload, self.allowance).await?;
        self.read_answer(process).await
    }

    async fn read_answer(&self, process: &mut Process) -> Result<Outcome> {
        loop {
            let header = process.read_header().await?;
            let loan = match &self.purpose {
                Purpose::Render(memory, _) => Some(memory.borrow(header.length)).transpose(),
                _ => Ok(None),
            };
            if loan.is_err() {
                process.skip_payload(header).await?;
            }
            let (loan, bytes) = (loan?, process.read_payload(header).await?);
            match (header.kind, &self.purpose) {
                (ReplyHeader::ANSWER, _) => return Ok(Outcome { bytes, loan, needed_restart: false }),
                (ReplyHeader::TOKENIZE, Purpose::Mask(_, encoder)) => {
                    process.send_ids(&ordinary_ids(encoder, &bytes).await.unwrap_or_default()).await?;
                }
                _ => return Err(SandboxError::Refused(String::from_utf8_lossy(&bytes).into_owned())),
            }
        }
    }
}

fn trie_bytes(vocabulary: &Vocabulary) -> usize {
    let mut words = Vec::from_iter((0..vocabulary.len() as u32).map(|id| vocabulary.bytes(id)));
    let nodes = trie_nodes(&mut words, |word| word.iter());
    sandbox_trie_bytes(words.len(), nodes)
}

fn vocabulary_call(encoder: &Encoder) -> Result<Vec<u8>> {
    let (vocabulary, end_tokens) = (&encoder.tokenizer.vocabulary, encoder.tokenizer.closing_tokens());
    let no_end = || SandboxError::Refused("this model has no end token, so its output cannot be constrained".into());
    let call = Command::LoadVocabulary {
        id: encoder.id,
        words: (0..vocabulary.len() as u32).map(|id| vocabulary.bytes(id)).collect(),
        special: vocabulary
            .special()
            .iter()
            .chain(end_tokens)
            .copied()
            .filter(|&id| (id as usize) < vocabulary.len())
            .collect(),
        end_token: *end_tokens.first().ok_or_else(no_end)?,
        is_exact: vocabulary.is_byte_level || vocabulary.keeps_text(),
    };
    Ok(call.encode()?)
}

/// Returns the tokenizer's ids if they spell exactly these bytes without special tokens, which grammars never match.
async fn ordinary_ids(encoder: &Encoder, bytes: &[u8]) -> Option<Vec<u32>> {
    let (vocabulary, mut text) = (&encoder.tokenizer.vocabulary, Unread::new(std::str::from_utf8(bytes).ok()?));
    let mut ids = Vec::new();
    while !text.is_empty() {
        ids.extend(encoder.next_ids(&mut text).await.ok()?);
    }
    let is_exact = ids.iter().flat_map(|&id| vocabulary.bytes(id)).eq(bytes);
    (is_exact && !ids.iter().any(|&id| vocabulary.is_special(id) || id as usize >= vocabulary.len())).then_some(ids)
}
