//! Pooled last hidden states, as embeddings or for a classifier's head.

use std::sync::Arc;

use super::framing::Framing;
use super::prompt::PromptReader;
use super::submit::{check_text_count, run_whole};
use super::{Classifier, Prompt, Result, ServedModel, ServiceError, Ticket};
use crate::engine::{MailboxReader, Operation, Pooling, SequenceInput, Submission};
use crate::memory::{HeapSize, Metered, Reservation};
use crate::params::SpecialTokens;
use crate::params::values::{Count, count_or};

/// A float's usual length in JSON.
const FLOAT_TEXT_BYTES: usize = 14;
/// A classification's usual length in JSON, apart from its scores.
const RESULT_TEXT_BYTES: usize = 128;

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

pub struct Embedding {
    pub texts: Texts,
    pub pooling: Pooling,
    /// The length that the client expects of each vector.
    pub dimensions: Option<Count>,
}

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

pub struct Classifying(pub Texts);

pub struct Classified {
    pub classifier: Arc<Classifier>,
    /// The hidden state that the head is to read for each text.
    pub states: Embeddings,
}

pub async fn embed(model: &ServedModel, ticket: Ticket, embedding: Embedding) -> Result<Embeddings> {
    let (Embedding { texts, pooling, dimensions }, width) = (embedding, model.width());
    if count_or(dimensions, width) != width {
        return Err(ServiceError::invalid("dimensions", format!("this model's embeddings always have {width}")));
    }
    let inputs = read(model, texts, &ticket.memory).await?;
    ticket.memory.prepay(inputs.len() * width * FLOAT_TEXT_BYTES)?;
    pool(model, inputs, pooling, ticket).await
}

pub async fn classify(model: &ServedModel, ticket: Ticket, Classifying(texts): Classifying) -> Result<Classified> {
    let no_head = "is not a GPT2ForSequenceClassification, so it has no labels to give";
    let classifier = model.classifier.clone().ok_or_else(|| ServiceError::invalid("model", no_head))?;
    let mut inputs = read(model, texts, &ticket.memory).await?;
    for input in &mut inputs {
        // No token sees those after it, so the padding that the head skips need not be run.
        let last = input.prompt.iter().rposition(|&id| Some(id) != classifier.pad_token).unwrap_or(0);
        *input = SequenceInput::new(input.prompt[..=last].into(), 0);
    }
    let labels = classifier.labels.len();
    ticket.memory.grow(labels * (size_of::<f64>() + size_of::<f32>()))?;
    ticket.memory.prepay(inputs.len() * (RESULT_TEXT_BYTES + labels * FLOAT_TEXT_BYTES))?;
    Ok(Classified { classifier, states: pool(model, inputs, Pooling::Last, ticket).await? })
}

async fn read(model: &ServedModel, texts: Texts, memory: &Arc<Reservation>) -> Result<Vec<SequenceInput>> {
    let Texts { field, prompts, special_tokens, truncation, keeps_start } = texts;
    let framing = Framing { keeps_start, ..Framing::new(special_tokens, truncation, model.context())? };
    check_text_count(field, prompts.len())?;
    memory.set_parsed(prompts.heap_size())?;
    let mut reader = PromptReader::new(model, field, framing, memory);
    let mut inputs = Metered::with_capacity(prompts.len(), memory)?;
    for prompt in prompts {
        let ids = reader.read(prompt).await?.ids;
        if ids.is_empty() {
            return Err(ServiceError::invalid(field, "an empty text has no hidden states to pool"));
        }
        inputs.push(SequenceInput::new(ids, 0))?;
    }
    Ok(inputs.into_inner())
}

async fn pool(model: &ServedModel, inputs: Vec<SequenceInput>, pooling: Pooling, ticket: Ticket) -> Result<Embeddings> {
    let prompt_tokens = inputs.iter().map(|input| input.prompt.len()).sum();
    let submission = Submission { operation: Operation::Embed(pooling), inputs };
    Ok(Embeddings { reader: run_whole(model, submission, ticket).await?, prompt_tokens })
}
