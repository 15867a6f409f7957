//! A sequence classifier's head, which reads the last hidden state of a text.

use std::sync::Arc;

use super::embedding::{Embeddings, FLOAT_TEXT_BYTES, Texts};
use super::{Fingerprint, Framing, Pooling, Prompt, Result, ServedModel, ServiceError, Ticket, digest};
use crate::checkpoint::{CLASSIFIER_HEAD, Checkpoint, CheckpointError, ScoreFunction};
use crate::engine::Task;

/// A result's usual length in JSON, apart from its scores.
const RESULT_TEXT_BYTES: usize = 128;
/// What a label's name costs in memory, with a margin.
const LABEL_BYTES: usize = 128;

pub struct Classifier {
    pub labels: Vec<String>,
    /// `[labels, width]`
    head: Vec<f32>,
    /// The function that transformers' pipeline applies to the logits.
    pub function: ScoreFunction,
    pad_token: Option<u32>,
}

impl Classifier {
    pub fn bytes(checkpoint: &Checkpoint) -> usize {
        checkpoint.labels().unwrap_or(0) * (checkpoint.architecture.width * size_of::<f32>() + LABEL_BYTES)
    }

    /// `None` for a model that has no such head.
    pub fn read(checkpoint: &mut Checkpoint) -> std::result::Result<Option<Self>, CheckpointError> {
        let Some(count) = checkpoint.labels() else { return Ok(None) };
        let (head, config) = (checkpoint.read_all(CLASSIFIER_HEAD)?, &checkpoint.text.classifier);
        Ok(Some(Self {
            labels: config.labels(count),
            head,
            function: config.score_function(count),
            pad_token: config.pad_token,
        }))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let settings = format!("{} {}", self.function as u8, self.pad_token.map_or(-1, i64::from));
        let labels = self.labels.iter().map(String::as_bytes);
        digest([bytemuck::cast_slice(&self.head), settings.as_bytes()].into_iter().chain(labels))
    }

    pub fn logits(&self, hidden: &[f32]) -> Vec<f64> {
        let product = |(weight, value): (&f32, &f32)| f64::from(*weight) * f64::from(*value);
        self.head.chunks(hidden.len()).map(|row| row.iter().zip(hidden).map(product).sum()).collect()
    }
}

impl ServedModel {
    /// Returns the head, and the hidden state that it is to read for each input.
    pub async fn classify(
        &self,
        ticket: Ticket,
        field: &'static str,
        inputs: Vec<Prompt>,
        framing: Framing,
    ) -> Result<(&Arc<Classifier>, Embeddings)> {
        let no_head =
            || ServiceError::invalid("model", "is not a GPT2ForSequenceClassification, so it has no labels to give");
        let classifier = self.classifier.as_ref().ok_or_else(no_head)?;
        let mut tasks = self.pooling_tasks(field, inputs, framing, &ticket).await?;
        for task in &mut tasks {
            // No token sees those after it, so the padding that the head skips need not be run.
            let last = task.prompt.iter().rposition(|&id| Some(id) != classifier.pad_token).unwrap_or(0);
            *task = Task::new(task.prompt[..=last].into(), 0);
        }
        let labels = classifier.labels.len();
        ticket.memory.grow(labels * (size_of::<f64>() + size_of::<f32>()))?;
        ticket.memory.prepay(tasks.len() * (RESULT_TEXT_BYTES + labels * FLOAT_TEXT_BYTES))?;
        Ok((classifier, self.pool(tasks, Pooling::Last, ticket).await?))
    }
}

pub struct Classifying(pub Texts);

pub struct Classified {
    pub classifier: Arc<Classifier>,
    /// The hidden state that the head is to read for each text.
    pub states: Embeddings,
}

pub async fn classify(model: &ServedModel, ticket: Ticket, Classifying(texts): Classifying) -> Result<Classified> {
    let framing = texts.framing(model)?;
    let (classifier, states) = model.classify(ticket, texts.field, texts.prompts, framing).await?;
    Ok(Classified { classifier: Arc::clone(classifier), states })
}
