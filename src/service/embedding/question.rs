//! The texts whose hidden states are wanted, and how those are pooled.

use std::ops::Range;

use crate::params::values::Count;
use crate::params::{LayerChoice, SpecialTokens};
use crate::service::Prompt;

/// Texts that are read for their hidden states.
pub struct Texts {
    /// The name of the request field, for errors.
    pub field: &'static str,
    pub prompts: Vec<Prompt>,
    pub special_tokens: SpecialTokens,
    /// The most tokens to keep of a text, where -1 means as many as fit. `None` keeps all.
    pub truncation: Option<i128>,
    /// Whether truncation keeps the first tokens, as transformers' tokenizers do, or the last.
    pub keeps_start: bool,
}

impl Texts {
    /// Whole, and with the tokens that their tokenizer adds.
    pub fn new(field: &'static str, prompts: Vec<Prompt>) -> Self {
        Self { field, prompts, special_tokens: SpecialTokens::All, truncation: None, keeps_start: false }
    }
}

/// Which tokens' states are averaged into each vector.
#[derive(Debug, Clone, PartialEq)]
pub enum Pooling {
    /// One vector for a text, which must fit the context.
    Mean,
    Last,
    /// A vector for each part of a text of any length.
    Tokens,
    Words,
}

pub struct Embedding {
    pub texts: Texts,
    pub pooling: Pooling,
    /// For each text, ranges of its characters that ascend and do not overlap. Each is pooled as a text of any length
    /// would be, and the rest is only context. With `Mean` or `Last`, a range that touches no token is all NaN.
    pub within: Option<Vec<Vec<Range<usize>>>>,
    pub layers: LayerChoice,
    /// Whether the document-start token is read first. It has no vector and is in no mean.
    pub start_token: bool,
    /// How far each window of a long text moves. By default half the context.
    pub stride: Option<usize>,
    /// Which of each text's vectors to compute. A vector is the same in any page.
    pub page: Range<usize>,
    /// The length that the client expects of each vector.
    pub dimensions: Option<Count>,
    /// What the caller's reply takes for each number. It is set aside before the model runs.
    pub reply_bytes_per_float: usize,
}

impl Embedding {
    pub fn new(texts: Texts, pooling: Pooling) -> Self {
        let (layers, page) = (LayerChoice::default(), 0..usize::MAX);
        Self {
            texts,
            pooling,
            within: None,
            layers,
            start_token: false,
            stride: None,
            page,
            dimensions: None,
            reply_bytes_per_float: 0,
        }
    }
}
