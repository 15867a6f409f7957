//! What the engine can do with a sequence. The service has already checked each setting against the model.

use std::ops::Range;
use std::sync::Arc;

use backend::{BLOCK_TOKENS, Layers};
use text::TokenSet;

use super::output::TokenRecord;
use super::{Goal, ModelConfig};
use crate::sampling::{Extras, Sampling};

/// What all of a submission's sequences do.
#[allow(clippy::large_enum_variant, reason = "a submission has only one")]
pub enum Operation {
    /// Draw a reply, one token at a time.
    Generate(GenerateParams),
    /// Record the log-probabilities of the prompt's own tokens.
    Score(ScoreParams),
    /// Search for the likeliest replies or phrases.
    Search(Arc<SearchParams>),
    /// Average the hidden states over each of the input's spans, at each of these layers.
    Embed(Layers),
}

#[derive(Debug, Clone, Default)]
pub struct GenerateParams {
    pub sampling: Sampling,
    /// How many alternatives to record with each token's log-probability; `None` records only the token.
    pub top_logprobs: Option<usize>,
    /// When the context is full, drop its older half and go on.
    pub slide: bool,
    /// Each token waits for a grammar's mask; see [`super::Mailbox::allow`].
    pub constrained: bool,
    /// Wake the reader at each token, not only when a sequence ends.
    pub incremental: bool,
}

#[derive(Default)]
pub struct ScoreParams {
    /// The tokens whose probability is summed at each position.
    pub set: Option<TokenSet>,
    /// Record the token's rank, the entropy and the variance.
    pub uncertainty: bool,
    /// How many of the likeliest tokens to record at each position. It is at most the number of logits.
    pub alternatives: usize,
    /// Record all of that for each of these layers, through the logit lens. `None` is the last layer.
    pub layers: Option<Layers>,
}

pub struct SearchParams {
    pub width: usize,
    /// How many of the best replies are returned, at most `width`.
    pub results: usize,
    pub goal: Goal,
}

/// The input of one sequence. A beam search is one sequence, however many beams and results it has.
#[derive(Debug, Clone)]
pub struct SequenceInput {
    /// It is never empty. It fits in the context, except for a last token that is only scored.
    pub prompt: Arc<[u32]>,
    /// The index of the first prompt token to score. It is at least 1, and the prompt's length scores none.
    pub score_from: usize,
    pub max_tokens: usize,
    /// Which of its prompt's `n` choices this is.
    pub choice: usize,
    /// Sets of tokens, each for the position that comes with it. A token that is drawn there comes from the set, and
    /// one that is scored there has the set's probability recorded.
    pub sets: Option<Arc<[(usize, TokenSet)]>>,
    /// The runs of the prompt's tokens that each become a vector. None is empty, and neither their starts nor their
    /// ends descend.
    pub spans: Option<Arc<[Range<usize>]>>,
}

impl Operation {
    pub fn stop_tokens(&self) -> &[u32] {
        match self {
            Self::Generate(params) => &params.sampling.stop_tokens,
            Self::Search(search) => search.goal.stop_tokens(),
            Self::Score(_) | Self::Embed(_) => &[],
        }
    }

    /// What is recorded beside each token's log-probability, or `None` if not even that is.
    pub(super) fn logprobs(&self) -> Option<Extras<'_>> {
        let top = match self {
            Self::Score(ScoreParams { set, uncertainty, alternatives, .. }) => {
                return Some(Extras { top: *alternatives, set: set.as_deref(), uncertainty: *uncertainty });
            }
            Self::Generate(params) => params.top_logprobs,
            Self::Search(search) => search.goal.top_logprobs(),
            Self::Embed(_) => None,
        };
        top.map(|top| Extras { top, ..Extras::default() })
    }

    /// The layers at which its rows are read. `None` is the last.
    pub(super) fn layers(&self) -> Option<&Layers> {
        match self {
            Self::Score(params) => params.layers.as_ref(),
            Self::Embed(layers) => Some(layers),
            Self::Generate(_) | Self::Search(_) => None,
        }
    }

    /// The places of a layer in the list that was asked for.
    pub(super) fn slots_of(&self, layer: usize) -> impl Iterator<Item = usize> {
        let layers = self.layers().map_or(&[][..], |layers| layers);
        (0..layers.len()).filter(move |&slot| layers[slot] == layer)
    }

    /// Whether its rows go through every layer, and so fill their KV blocks.
    pub(super) fn runs_all_layers(&self, config: &ModelConfig) -> bool {
        self.layers().is_none_or(|layers| layers.contains(&config.layers))
    }

    pub(super) fn slides(&self) -> bool {
        matches!(self, Self::Generate(GenerateParams { slide: true, .. }))
    }

    /// The length of one record of the output at one layer, which is a token with its log-probabilities, or a vector.
    pub(super) fn record_words(&self, config: &ModelConfig) -> usize {
        match self {
            Self::Embed(_) => config.width,
            _ => TokenRecord::words(self.logprobs().map(|extras| (extras.top, extras.uncertainty))),
        }
    }
}

impl SearchParams {
    /// The KV blocks that a search holds: the prompt's full blocks once, and the rest for each beam.
    pub fn blocks(&self, input: &SequenceInput) -> usize {
        let shared = input.prompt.len() / BLOCK_TOKENS;
        shared + self.width * ((input.length() - 1).div_ceil(BLOCK_TOKENS) - shared)
    }
}

impl SequenceInput {
    /// A first choice that scores nothing.
    pub fn new(prompt: Arc<[u32]>, max_tokens: usize) -> Self {
        Self { score_from: prompt.len(), prompt, max_tokens, choice: 0, sets: None, spans: None }
    }

    /// Pools these spans of the tokens. No token sees those after it, so the ones past the last span are left out.
    pub fn pooling(tokens: &[u32], spans: Arc<[Range<usize>]>) -> Self {
        let prompt = tokens[..spans.last().expect("there is a span to pool").end].into();
        Self { spans: Some(spans), ..Self::new(prompt, 0) }
    }

    pub(super) fn spans(&self) -> &[Range<usize>] {
        self.spans.as_deref().unwrap_or_default()
    }

    /// The most tokens in the prompt and the reply together.
    pub(super) fn length(&self) -> usize {
        self.prompt.len() + self.max_tokens
    }

    /// The prompt, with room for the whole reply.
    pub(super) fn token_buffer(&self) -> Vec<u32> {
        let mut tokens = Vec::with_capacity(self.length());
        tokens.extend_from_slice(&self.prompt);
        tokens
    }

    pub(super) fn set_at(&self, index: usize) -> Option<&[u32]> {
        self.sets.as_ref()?.iter().find(|(position, _)| *position == index).map(|(_, set)| &**set)
    }
}
