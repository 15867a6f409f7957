//! Hands a call's sequences to the engine.

use std::sync::Arc;

use super::{Result, ServedModel, ServiceError, Ticket};
use crate::engine::{Failure, Finish, MailboxReader, SearchParams, SequenceInput, Submission};
use crate::memory::HeapSize;

/// The most sequences in one request: prompts times choices, or scoring windows.
pub const MAX_SEQUENCES: usize = 4096;

impl HeapSize for SequenceInput {
    fn heap_size(&self) -> usize {
        self.prompt.heap_size() + self.sets.heap_size() + self.spans.heap_size()
    }
}

pub fn check_text_count(field: &'static str, count: usize) -> Result<()> {
    if (1..=MAX_SEQUENCES).contains(&count) {
        Ok(())
    } else {
        Err(ServiceError::invalid(field, format!("must hold from 1 to {MAX_SEQUENCES} texts")))
    }
}

/// Refuses a search that could never be started. `field` sets its width, and `length_field` its length.
pub fn check_search_fits(
    model: &ServedModel,
    search: &SearchParams,
    inputs: &[SequenceInput],
    [field, length_field]: [&'static str; 2],
) -> Result<()> {
    let (engine, width) = (&model.shared.engine, search.width);
    let (config, kv_blocks) = (engine.config(), engine.stats.kv_blocks.get() as usize);
    let problem = match inputs.iter().map(|input| search.blocks(input)).max().unwrap_or(0) {
        _ if width > config.max_batch => {
            format!("each of {width} beams needs a place in the batch, and --max-batch is {}", config.max_batch)
        }
        blocks if blocks > kv_blocks => format!(
            "{width} beams of this length need {}% of the KV pool; lower `{field}` or `{length_field}`, or raise \
                 --memory-limit",
            (100 * blocks).div_ceil(kv_blocks)
        ),
        _ => return Ok(()),
    };
    Err(ServiceError::invalid(field, problem))
}

/// Queues the request's own work, which its log line and its queue timeout follow.
pub fn submit(model: &ServedModel, submission: Submission, ticket: Ticket) -> Result<MailboxReader> {
    let prompts = submission.inputs.iter().filter(|input| input.choice == 0);
    let prompt_tokens = prompts.map(|input| input.prompt.len()).sum();
    let progress = Arc::clone(&ticket.progress);
    let reader = enqueue(model, submission, ticket)?;
    progress.prompt_tokens.add(prompt_tokens);
    progress.mailbox.get_or_init(|| Arc::downgrade(&reader.share()));
    Ok(reader)
}

/// Runs work that is not read as it grows.
pub async fn run_whole(model: &ServedModel, submission: Submission, ticket: Ticket) -> Result<MailboxReader> {
    until_whole(submit(model, submission, ticket)?).await
}

/// Runs work that a request needs before its own.
pub async fn run_first(model: &ServedModel, submission: Submission, ticket: &Ticket) -> Result<MailboxReader> {
    let (memory, progress) = (Arc::clone(&ticket.memory), Arc::clone(&ticket.progress));
    let ticket = Ticket { slot: ticket.slot.another(), memory, progress, cache_scope: ticket.cache_scope };
    until_whole(enqueue(model, submission, ticket)?).await
}

fn enqueue(model: &ServedModel, submission: Submission, ticket: Ticket) -> Result<MailboxReader> {
    ticket.memory.grow(submission.bytes(&model.variant.model.config))?;
    Ok(model.shared.engine.submit(&model.variant, ticket.cache_scope, submission, ticket.slot, ticket.memory))
}

/// Waits for all of a request's sequences to finish.
async fn until_whole(reader: MailboxReader) -> Result<MailboxReader> {
    for output in &reader.outputs {
        loop {
            let changed = reader.changed();
            match output.finish() {
                None => changed.await,
                Some(Finish::Failed(failure)) => return Err(failure.into()),
                Some(Finish::Cancelled) => return Err(Failure::WorkerGone.into()),
                Some(Finish::Length | Finish::StopToken | Finish::Absent) => break,
            }
        }
    }
    Ok(reader)
}
