//! `/v1/suggestions`

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::error::Result;
use crate::api::exchange::{Exchange, Request, Source};
use crate::api::usage::Usage;
use crate::params::Route;
use crate::params::values::{Count, count_or};
use crate::service::{self, Suggesting, Suggestions};

const USUAL_COUNT: usize = 3;

#[derive(Deserialize)]
struct SuggestionRequest {
    prompt: String,
    n: Option<Count>,
    words: Option<Count>,
    token_healing: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Suggestion {
    index: usize,
    /// What to append to the prompt.
    text: String,
    /// For a menu: the text with the part of its first word that is typed already.
    label: String,
    /// Natural logarithm.
    logprob: f64,
    probability: f64,
}

#[derive(Serialize, ToSchema)]
pub struct SuggestionList<'a> {
    object: &'static str,
    #[serde(flatten)]
    source: Source<'a>,
    /// The likeliest is first.
    data: Vec<Suggestion>,
    usage: Usage,
}

pub fn parse(request: &Request) -> Result<Exchange> {
    let SuggestionRequest { prompt, n, words, token_healing } = request.fields(Route::Suggestions)?.read()?;
    let (count, words, heals) = (count_or(n, USUAL_COUNT), count_or(words, 1), token_healing != Some(false));
    let encode = |(index, service::Suggestion { text, label, logprob })| {
        let logprob = f64::from(logprob);
        Suggestion { index, text, label, logprob, probability: logprob.exp() }
    };
    Ok(Exchange::new(Suggesting { text: prompt, count, words, heals }, move |Suggestions { found, usage }, replier| {
        let data = found.into_iter().enumerate().map(encode).collect();
        replier.whole(&SuggestionList { object: "list", source: replier.source(), data, usage: usage.into() })
    }))
}
