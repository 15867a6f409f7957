//! `/v1/suggestions`

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::openai::Usage;
use crate::api::{Json, Result, fields};
use crate::params::Route;
use crate::params::values::{Count, count_or};
use crate::service::{self, ServedModel, Suggesting, Ticket};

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
    model: &'a str,
    system_fingerprint: &'a str,
    /// The likeliest is first.
    data: Vec<Suggestion>,
    usage: Usage,
}

pub async fn answer(model: &Arc<ServedModel>, ticket: Ticket, body: &[u8]) -> Result<Json> {
    let SuggestionRequest { prompt, n, words, token_healing } = fields(body, Route::Suggestions, &ticket)?.read()?;
    let (count, words, heals) = (count_or(n, USUAL_COUNT), count_or(words, 1), token_healing != Some(false));
    let memory = Arc::clone(&ticket.memory);
    let (found, usage) = model.suggest(ticket, Suggesting { text: prompt, count, words, heals }).await?;
    let encode = |(index, service::Suggestion { text, label, logprob })| {
        let logprob = f64::from(logprob);
        Suggestion { index, text, label, logprob, probability: logprob.exp() }
    };
    let list = SuggestionList {
        object: "list",
        model: &model.identity.name,
        system_fingerprint: &model.identity.system_fingerprint,
        data: found.into_iter().enumerate().map(encode).collect(),
        usage: usage.into(),
    };
    Json::write(&list, &memory)
}
