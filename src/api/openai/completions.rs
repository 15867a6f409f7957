//! `/v1/completions`

use std::borrow::Cow;

use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use super::envelope::{Dialect, FinishName};
use super::generation::{self, Presentation};
use super::logprobs::View;
use crate::api::error::Result;
use crate::api::exchange::Request;
use crate::api::prompts::Prompts;
use crate::params::Route;
use crate::params::values::{Count, Integer};
use crate::service::{Delta, Generation, Input, Prompt, ScoredToken};

const DEFAULT_MAX_TOKENS: usize = 16;

#[derive(Deserialize)]
struct CompletionFields {
    prompt: Option<Prompts>,
    echo: Option<bool>,
    logprobs: Option<Integer>,
    n_probs: Option<Count>,
}

#[derive(Serialize, ToSchema)]
struct CompletionLogprobs<'a> {
    tokens: Vec<Cow<'a, str>>,
    /// Null for an echoed prompt's first token.
    token_logprobs: Vec<Option<f32>>,
    /// The most likely tokens, and the actual one if it is not among them.
    #[schema(value_type = Vec<Option<HashMap<String, f32>>>)]
    top_logprobs: Vec<Option<Alternatives<'a>>>,
    /// In characters, from the start of the prompt.
    text_offset: Vec<usize>,
}

struct Alternatives<'a>(View<'a>, ScoredToken);

impl Serialize for Alternatives<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let Self(view, ScoredToken { id, logprob, top, .. }) = self;
        let actual = logprob.filter(|_| top.iter().all(|(other, _)| other != id)).map(|logprob| (*id, logprob));
        serializer.collect_map(top.iter().copied().chain(actual).map(|(id, logprob)| (view.label(id), logprob)))
    }
}

#[derive(Serialize, ToSchema)]
pub struct CompletionChoice<'a> {
    /// The prompt's index times `n`, plus the choice's.
    index: usize,
    text: String,
    logprobs: Option<CompletionLogprobs<'a>>,
    finish_reason: Option<FinishName>,
    /// What a beam search ranked the choice by.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f32>,
}

pub(in crate::api) fn read(request: &Request) -> Result<(Generation, Presentation)> {
    let given = request.fields(Route::Completions)?;
    let CompletionFields { prompt, echo, logprobs, n_probs } = given.read()?;
    let prompts = prompt.map_or(vec![Prompt::Ids(Vec::new())], |prompts| prompts.0);
    let (generation, presentation) = generation::read(&given, Input::Prompts("prompt", prompts), DEFAULT_MAX_TOKENS)?;
    // The only negative count that the table admits is -1, which means all.
    let logprobs = logprobs.map(|count| usize::try_from(count.0).unwrap_or(usize::MAX));
    let logprobs = logprobs.or(n_probs.map(|count| count.0).filter(|&count| count > 0));
    Ok((
        Generation { echo: echo.unwrap_or(false), top_logprobs: logprobs, ..generation },
        Presentation { logprobs: logprobs.is_some(), ..presentation },
    ))
}

pub struct Completions;

impl Dialect for Completions {
    const ID_PREFIX: &'static str = "cmpl-";
    const OBJECT: &'static str = "text_completion";
    const CHUNK_OBJECT: &'static str = Self::OBJECT;
    type Choice<'a> = CompletionChoice<'a>;

    fn choice<'a>(&mut self, view: View<'a>, delta: Delta, _is_chunk: bool) -> CompletionChoice<'a> {
        let Delta { index, text, tokens, finish, score } = delta;
        let logprobs = view.presentation.logprobs.then(|| CompletionLogprobs {
            tokens: tokens.iter().map(|token| view.label(token.id)).collect(),
            token_logprobs: tokens.iter().map(|token| token.logprob).collect(),
            text_offset: tokens.iter().map(|token| token.offset).collect(),
            top_logprobs: tokens.into_iter().map(|token| token.logprob.map(|_| Alternatives(view, token))).collect(),
        });
        CompletionChoice { index, text, logprobs, finish_reason: finish.map(FinishName::from), score }
    }
}
