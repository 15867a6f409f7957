//! What loading a model takes from its tokenizer: its size, a sample of text, and a check of any draft model.

use backend::{self, Backend, BackendChoice, BackendError, Capacity, Precision, ThreadPool};
use checkpoint::{Checkpoint, CheckpointError};
use text::{SAMPLE_TEXT, Tokenizer, Tries};

use crate::engine::DraftModel;
use crate::memory;
use crate::service::Classifier;

const MIN_SAMPLE_TOKENS: usize = 256;
const MAX_USEFUL_DRAFT_RATIO: f32 = 0.5;

/// Fails on a file that cannot be parsed, without the memory that building the tokenizer would take.
pub(super) fn tokenizer_bytes(checkpoint: &Checkpoint) -> Result<usize, CheckpointError> {
    let vocab = checkpoint.architecture.vocab;
    Ok(memory::tokenizer_bytes(vocab, Tries::measure(checkpoint.tokenizer_files()?, vocab)?))
}

/// A file that cannot be parsed counts as a usual tokenizer, and is reported when that is built.
pub(super) fn likely_tokenizer_bytes(checkpoint: &Checkpoint) -> usize {
    tokenizer_bytes(checkpoint).unwrap_or(memory::tokenizer_bytes(checkpoint.architecture.vocab, Tries::default()))
}

/// What measuring a tokenizer takes for a moment.
pub(super) fn measuring_bytes(checkpoint: &Checkpoint) -> Result<usize, CheckpointError> {
    Ok(memory::tokenizer_measuring_bytes(checkpoint.architecture.vocab, checkpoint.tokenizer_files()?.text_bytes()))
}

/// What building a tokenizer takes for a moment, beyond what it keeps.
pub(super) fn parsing_bytes(checkpoint: &Checkpoint) -> Result<usize, CheckpointError> {
    Ok(memory::tokenizer_parsing_bytes(checkpoint.architecture.vocab, checkpoint.tokenizer_files()?.text_bytes()))
}

/// The memory that a model needs beyond what its shape implies.
pub fn extra_bytes(checkpoint: &Checkpoint) -> usize {
    likely_tokenizer_bytes(checkpoint) + Classifier::bytes(checkpoint) + checkpoint.merging_bytes()
}

/// A model that is loaded outside any host, once for each precision.
pub struct OpenCheckpoint {
    pub checkpoint: Checkpoint,
    pub tokenizer: Tokenizer,
}

impl OpenCheckpoint {
    pub fn new(checkpoint: Checkpoint) -> Result<Self, CheckpointError> {
        let tokenizer = Tokenizer::load(&checkpoint)?;
        // Parsing leaves more garbage than the tokenizer keeps, and the weights need that room.
        platform::release_freed_memory();
        Ok(Self { checkpoint, tokenizer })
    }

    pub fn load(
        &mut self,
        backend: BackendChoice,
        capacity: Capacity,
        kv_blocks: usize,
    ) -> Result<Box<dyn Backend>, BackendError> {
        let sample = sample_for(backend, &self.tokenizer);
        backend.load(&mut self.checkpoint, capacity, kv_blocks, &sample)
    }
}

/// Refuses a draft model whose token ids mean anything else than the served model's.
pub(super) fn check_draft(draft: &Checkpoint, served: &Tokenizer) -> Result<(), String> {
    let (theirs, ours) = (Tokenizer::load(draft).map_err(|error| error.to_string())?.vocabulary, &served.vocabulary);
    let problem = match (0..ours.len().min(theirs.len()) as u32).find(|&id| ours.bytes(id) != theirs.bytes(id)) {
        Some(id) => format!("its token {id} is {:?}, but the model's is {:?}", theirs.label(id), ours.label(id)),
        None if ours.len() == theirs.len() => return Ok(()),
        None => format!("it has {} tokens, but the model has {}", theirs.len(), ours.len()),
    };
    Err(format!("a draft model must have the model's tokenizer: {problem}"))
}

pub(super) fn load_draft(
    draft: &mut Checkpoint,
    served: &Checkpoint,
    tokenizer: &Tokenizer,
    pool: ThreadPool,
) -> Result<DraftModel, BackendError> {
    let (shape, capacity) = (draft.architecture, DraftModel::capacity(pool.threads()));
    let size_ratio = shape.parameters() as f32 / served.architecture.parameters() as f32;
    if size_ratio > MAX_USEFUL_DRAFT_RATIO {
        tracing::warn!(
            "the draft model is {:.0}% of the model's size, which is too large to gain much",
            100.0 * size_ratio
        );
    }
    Ok(DraftModel::new(backend::load_draft(pool, draft, capacity, &sample(tokenizer))?, shape.context, size_ratio))
}

pub(super) fn sample_for(backend: BackendChoice, tokenizer: &Tokenizer) -> Vec<u32> {
    let needs_none = matches!(backend, BackendChoice::Native(Precision::F32) | BackendChoice::Candle);
    if needs_none { Vec::new() } else { sample(tokenizer) }
}

/// Tokens of ordinary text. A model of another script, or of no language at all, gets its own tokens instead.
fn sample(tokenizer: &Tokenizer) -> Vec<u32> {
    let prose = tokenizer.encode(&tokenizer.known_part(&SAMPLE_TEXT)).unwrap_or_default();
    let own_tokens = (0..tokenizer.vocabulary.len() as u32).cycle().take(MIN_SAMPLE_TOKENS);
    let unknown = prose.iter().filter(|&&id| tokenizer.vocabulary.is_special(id)).count();
    if prose.len() < MIN_SAMPLE_TOKENS.max(2 * unknown) { own_tokens.collect() } else { prose }
}
