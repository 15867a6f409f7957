//! Reads each text's vectors from the engine's outputs.

use super::layout::LaidText;
use super::parts::Part;
use crate::engine::{Layers, MailboxReader};

pub struct Embeddings {
    pub(super) reader: MailboxReader,
    pub(super) texts: Vec<LaidText>,
    /// Those that were asked for, in that order, and counted from the embeddings.
    pub layers: Layers,
    pub width: usize,
    pub prompt_tokens: usize,
}

impl Embeddings {
    pub fn texts(&self) -> impl Iterator<Item = TextVectors<'_>> {
        self.texts.iter().map(|text| TextVectors { embeddings: self, text, total: text.total })
    }

    /// For a call that pools each text whole, at one layer.
    pub fn vectors(&self) -> impl Iterator<Item = Vec<f32>> {
        self.texts().map(|text| text.vector(0, 0))
    }
}

/// The vectors in one text's page.
#[derive(Clone, Copy)]
pub struct TextVectors<'a> {
    embeddings: &'a Embeddings,
    text: &'a LaidText,
    /// How many the whole text has.
    pub total: usize,
}

impl<'a> TextVectors<'a> {
    pub fn len(self) -> usize {
        self.text.parts.len()
    }

    pub fn parts(self) -> impl Iterator<Item = &'a Part> {
        self.text.parts.iter()
    }

    /// `part` counts from the page's start, and `slot` is a place in the list of layers.
    pub fn vector(self, part: usize, slot: usize) -> Vec<f32> {
        let (Embeddings { reader, width, .. }, shares) = (self.embeddings, &self.text.shares);
        let own = &shares
            [shares.partition_point(|share| share.part < part)..shares.partition_point(|share| share.part <= part)];
        let mut vector = vec![if own.is_empty() { f32::NAN } else { 0.0 }; *width];
        for share in own {
            let means = reader.outputs[share.sequence].vector(share.span, slot);
            vector.iter_mut().zip(means).for_each(|(sum, mean)| *sum += share.weight * mean);
        }
        vector
    }
}

/// Scales a vector to length 1.
pub fn normalize(mut vector: Vec<f32>) -> Vec<f32> {
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.iter_mut().for_each(|value| *value /= length);
    vector
}
