//! What a run of `embed` is asked for.

use std::sync::Arc;

use crate::jobs::records::OutputFormat;
use crate::jobs::texts::Selection;
use crate::params::LayerChoice;
use crate::service::{Embedding, Pooling, Prompt, Texts};

pub struct Options {
    pub selection: Arc<Selection>,
    pub pooling: Pooling,
    pub layers: LayerChoice,
    pub start_token: bool,
    pub stride: Option<usize>,
    /// The most tokens to keep of a text, where -1 means as many as fit, and whether those are its first.
    pub truncation: Option<i128>,
    pub keeps_start: bool,
    pub normalize: bool,
    /// That of the table.
    pub format: OutputFormat,
    pub bom: bool,
}

impl Options {
    pub fn embedding(&self, texts: Vec<String>) -> Embedding {
        let Self { start_token, stride, truncation, keeps_start, .. } = *self;
        let texts =
            Texts { truncation, keeps_start, ..Texts::new("input", texts.into_iter().map(Prompt::Text).collect()) };
        Embedding { layers: self.layers.clone(), start_token, stride, ..Embedding::new(texts, self.pooling.clone()) }
    }

    /// The columns that say which part of its text a vector is for. There are none if a text has one vector.
    pub fn part_columns(&self) -> &'static [&'static str] {
        match self.pooling {
            Pooling::Words => &["position", "word", "start", "end"],
            Pooling::Tokens => &["position", "token", "token_id", "start", "end"],
            _ => &[],
        }
    }
}
