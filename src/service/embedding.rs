//! Pooled last hidden states.

use super::prompt::{Framing, Tail, check_text_count, prompts_bytes};
use super::{Prompt, Result, ServedModel, ServiceError, Ticket};
use crate::engine::{MailboxReader, Operation, Pooling, Request, Task};
use crate::params::SpecialTokens;
use crate::params::values::{Count, count_or};

/// A float's usual length in JSON.
pub(super) const FLOAT_TEXT_BYTES: usize = 14;

pub struct Embeddings {
    reader: MailboxReader,
    pub prompt_tokens: usize,
}

impl Embeddings {
    pub fn vectors(&self) -> impl Iterator<Item = Vec<f32>> {
        self.reader.outputs.iter().map(|output| output.vector().collect())
    }
}

/// Scales a vector to length 1.
pub fn normalize(mut vector: Vec<f32>) -> Vec<f32> {
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.iter_mut().for_each(|value| *value /= length);
    vector
}

impl ServedModel {
    pub fn check_dimensions(&self, wanted: Option<Count>) -> Result<()> {
        if count_or(wanted, self.width()) == self.width() {
            return Ok(());
        }
        Err(ServiceError::invalid("dimensions", format!("this model's embeddings always have {}", self.width())))
    }

    /// `field` is the name of the request field that holds the inputs, for errors.
    pub async fn embed(
        &self,
        ticket: Ticket,
        field: &'static str,
        inputs: Vec<Prompt>,
        pooling: Pooling,
        framing: Framing,
    ) -> Result<Embeddings> {
        let tasks = self.pooling_tasks(field, inputs, framing, &ticket).await?;
        ticket.memory.prepay(tasks.len() * self.width() * FLOAT_TEXT_BYTES)?;
        self.pool(tasks, pooling, ticket).await
    }

    pub(super) async fn pooling_tasks(
        &self,
        field: &'static str,
        inputs: Vec<Prompt>,
        framing: Framing,
        ticket: &Ticket,
    ) -> Result<Vec<Task>> {
        check_text_count(field, inputs.len())?;
        ticket.memory.set_parsed(prompts_bytes(&inputs) + inputs.len() * size_of::<Task>())?;
        let (mut tasks, mut tail) = (Vec::with_capacity(inputs.len()), Tail::new(self.context()));
        for input in inputs {
            let prompt = self.read_prompt(&mut tail, field, input, framing, &ticket.memory).await?.ids;
            if prompt.is_empty() {
                return Err(ServiceError::invalid(field, "an empty text has no hidden states to pool"));
            }
            tasks.push(Task::new(prompt, 0));
        }
        Ok(tasks)
    }

    pub(super) async fn pool(&self, tasks: Vec<Task>, pooling: Pooling, ticket: Ticket) -> Result<Embeddings> {
        let prompt_tokens = tasks.iter().map(|task| task.prompt.len()).sum();
        let request = Request { operation: Operation::Embed(pooling), tasks };
        Ok(Embeddings { reader: self.run_whole(request, ticket).await?, prompt_tokens })
    }
}

/// Texts that are each read whole, for their hidden states.
pub struct Texts {
    /// The name of the request field, for errors.
    pub field: &'static str,
    pub prompts: Vec<Prompt>,
    pub special_tokens: SpecialTokens,
    /// The most tokens to keep of a text, where -1 means as many as fit. `None` refuses one that is too long.
    pub truncation: Option<i128>,
    /// Whether truncation keeps the first tokens, as transformers' tokenizers do, or the last.
    pub keeps_start: bool,
}

impl Texts {
    pub(super) fn framing(&self, model: &ServedModel) -> Result<Framing> {
        Ok(Framing::new(self.special_tokens, self.truncation, model.context())?.keeping_start(self.keeps_start))
    }
}

pub struct Embedding {
    pub texts: Texts,
    pub pooling: Pooling,
    /// The length that the client expects of each vector.
    pub dimensions: Option<Count>,
}

pub async fn embed(model: &ServedModel, ticket: Ticket, embedding: Embedding) -> Result<Embeddings> {
    let Embedding { texts, pooling, dimensions } = embedding;
    model.check_dimensions(dimensions)?;
    let framing = texts.framing(model)?;
    model.embed(ticket, texts.field, texts.prompts, pooling, framing).await
}
