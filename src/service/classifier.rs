//! A sequence classifier's head, which reads the last hidden state of a text.

use checkpoint::{CLASSIFIER_HEAD, Checkpoint, CheckpointError, ScoreFunction};

use super::{Fingerprint, digest};

/// What a label's name costs in memory, with a margin.
const LABEL_BYTES: usize = 128;

pub struct Classifier {
    pub labels: Vec<String>,
    /// `[labels, width]`
    head: Vec<f32>,
    /// The function that transformers' pipeline applies to the logits.
    pub function: ScoreFunction,
    pub(super) pad_token: Option<u32>,
}

impl Classifier {
    pub fn bytes(checkpoint: &Checkpoint) -> usize {
        checkpoint.labels().unwrap_or(0) * (checkpoint.architecture.width * size_of::<f32>() + LABEL_BYTES)
    }

    /// `None` for a model that has no such head.
    pub fn read(checkpoint: &mut Checkpoint) -> Result<Option<Self>, CheckpointError> {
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
