//! Stamps that tell whether a model's files have changed, or equal another's. They hold only within one process.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use twox_hash::XxHash3_64;

use super::format::{LowRank, Update};
use super::{Checkpoint, Result, TokenizerFormat};

pub type Stamp = u64;

pub fn stamp(value: impl Hash) -> Stamp {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Checkpoint {
    /// Covers the architecture and the versions of the files that hold the weights. It reads nothing.
    pub fn weights_stamp(&self) -> Stamp {
        let of_update = |update: &Update| match update {
            Update::Bias { values, scale } => stamp((values, scale.to_bits())),
            Update::LowRank(product) => {
                let LowRank { a, b, scale, magnitudes, .. } = &**product;
                stamp((a, b, scale.to_bits(), magnitudes))
            }
        };
        let updates = BTreeMap::from_iter(self.merger.updates.iter().map(|(name, update)| (name, of_update(update))));
        stamp((format!("{:?}", self.architecture), BTreeMap::from_iter(&self.tensors), updates))
    }

    /// Covers all that a tokenizer is built from, by content, so that copies in several folders have one stamp.
    pub fn tokenizer_stamp(&self) -> Result<Stamp> {
        let (files, text, mut contents) = (self.tokenizer_files()?, &self.text, XxHash3_64::new());
        match &files.format {
            // This file holds the weights too.
            TokenizerFormat::Gguf => files.file.hash(&mut contents),
            TokenizerFormat::Bpe(merges) => {
                [&files.file, merges].iter().try_for_each(|file| file.hash_contents(&mut contents))?;
            }
            _ => files.file.hash_contents(&mut contents)?,
        }
        let settings =
            (std::mem::discriminant(&files.format), &files.settings, format!("{:?}", files.added), &files.class);
        let bounds = (text.start_token, &text.end_tokens, text.spelled_end);
        Ok(stamp((contents.finish(), settings, bounds, self.architecture.vocab)))
    }

    /// Covers the model's own chat template, and its settings for generating and classifying.
    pub fn settings_stamp(&self) -> Stamp {
        let template = self.tokenizer_files().ok().map(|files| &files.chat_template);
        stamp((template, format!("{:?}", (&self.text.generation, &self.text.classifier))))
    }

    /// A hash of all the weights that were read since the last call. It is the same in every process.
    pub fn take_digest(&mut self) -> u64 {
        std::mem::take(&mut self.digest).finish()
    }
}
