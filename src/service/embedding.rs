//! Pooled last hidden states.

use std::sync::Arc;

use super::prompt::check_text_count;
use super::{Prompt, Result, Service, ServiceError, Ticket};
use crate::engine::{Pooling, Reader, Request, Task, Work};

/// A float's usual length in JSON.
const FLOAT_TEXT_BYTES: usize = 14;

pub struct Embeddings {
    reader: Reader,
    pub prompt_tokens: usize,
}

impl Embeddings {
    pub fn vectors(&self) -> impl Iterator<Item = Vec<f32>> {
        self.reader.outputs.iter().map(|output| output.vector().collect())
    }
}

impl Service {
    /// `truncate` keeps only that many tokens from the end of each input.
    pub async fn embed(
        self: &Arc<Self>,
        ticket: Ticket,
        inputs: Vec<Prompt>,
        pooling: Pooling,
        truncate: Option<usize>,
    ) -> Result<Embeddings> {
        check_text_count(inputs.len())?;
        let (ticket, tasks) = self
            .compute(Prompt::text_bytes(&inputs), move |service| {
                let task = |input| {
                    let ids = service.prompt_ids("input", input)?;
                    let ids = &ids[ids.len().saturating_sub(truncate.unwrap_or(usize::MAX))..];
                    if ids.is_empty() {
                        return Err(ServiceError::invalid("input", "an empty text has no hidden states to pool"));
                    }
                    service.check_length("input", ids.len(), false)?;
                    Ok(Task { prompt: ids.into(), score_from: ids.len(), max_tokens: 0, choice: 0 })
                };
                Ok((ticket, inputs.into_iter().map(task).collect::<Result<Vec<Task>>>()?))
            })
            .await?;
        ticket.memory.prepay(tasks.len() * self.width() * FLOAT_TEXT_BYTES)?;
        let prompt_tokens = tasks.iter().map(|task| task.prompt.len()).sum();
        let request = Request { work: Work { pooling: Some(pooling), ..Work::default() }, tasks };
        Ok(Embeddings { reader: self.run_whole(request, ticket).await?, prompt_tokens })
    }
}
