//! Pooled last hidden states.

use super::prompt::{Tail, check_text_count, prompts_bytes};
use super::{Prompt, Result, ServedModel, ServiceError, Ticket};
use crate::engine::{MailboxReader, Operation, Pooling, Request, Task};

/// A float's usual length in JSON.
const FLOAT_TEXT_BYTES: usize = 14;

pub struct Embeddings {
    reader: MailboxReader,
    pub prompt_tokens: usize,
}

impl Embeddings {
    pub fn vectors(&self) -> impl Iterator<Item = Vec<f32>> {
        self.reader.outputs.iter().map(|output| output.vector().collect())
    }
}

impl ServedModel {
    /// Embeds each input. `truncate` keeps only that many tokens from the end of each.
    pub async fn embed(
        &self,
        ticket: Ticket,
        inputs: Vec<Prompt>,
        pooling: Pooling,
        truncate: Option<usize>,
    ) -> Result<Embeddings> {
        check_text_count(inputs.len())?;
        ticket.memory.set_parsed(prompts_bytes(&inputs) + inputs.len() * size_of::<Task>())?;
        let (mut tasks, mut tail) = (Vec::with_capacity(inputs.len()), Tail::new(self.context()));
        for input in inputs {
            self.read_prompt(&mut tail, "input", input, &ticket.memory).await?;
            let length = tail.count.min(truncate.unwrap_or(usize::MAX));
            if length == 0 {
                return Err(ServiceError::invalid("input", "an empty text has no hidden states to pool"));
            }
            self.check_length("input", length, false)?;
            tasks.push(Task {
                prompt: tail.last(length, &ticket.memory)?,
                score_from: length,
                max_tokens: 0,
                choice: 0,
            });
        }
        ticket.memory.prepay(tasks.len() * self.width() * FLOAT_TEXT_BYTES)?;
        let prompt_tokens = tasks.iter().map(|task| task.prompt.len()).sum();
        let request = Request { operation: Operation::Embed(pooling), tasks };
        Ok(Embeddings { reader: self.run_whole(request, ticket).await?, prompt_tokens })
    }
}
