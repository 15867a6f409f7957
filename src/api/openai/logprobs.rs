//! A token's log-probabilities, as chat and responses report them.

use std::borrow::Cow;

use serde::Serialize;
use text::Vocabulary;
use utoipa::ToSchema;

use super::generation::Presentation;
use crate::service::ScoredToken;

/// How a reply shows its tokens.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub vocabulary: &'a Vocabulary,
    pub presentation: Presentation,
}

impl<'a> View<'a> {
    pub fn label(self, id: u32) -> Cow<'a, str> {
        if self.presentation.ids_as_labels { Vocabulary::id_label(id).into() } else { self.vocabulary.label(id) }
    }
}

#[derive(Serialize, ToSchema)]
struct TokenLogprob<'a> {
    token: Cow<'a, str>,
    logprob: f32,
    #[schema(value_type = Vec<u32>)]
    bytes: &'a [u8],
}

#[derive(Serialize, ToSchema)]
pub struct ChatTokenLogprobs<'a> {
    #[serde(flatten)]
    actual: TokenLogprob<'a>,
    top_logprobs: Vec<TokenLogprob<'a>>,
}

impl<'a> ChatTokenLogprobs<'a> {
    pub fn new(view: View<'a>, token: &ScoredToken) -> Self {
        let entry = |(id, logprob)| TokenLogprob { token: view.label(id), logprob, bytes: view.vocabulary.bytes(id) };
        Self {
            actual: entry((token.id, token.logprob.unwrap_or_default())),
            top_logprobs: token.top.iter().copied().map(entry).collect(),
        }
    }
}
