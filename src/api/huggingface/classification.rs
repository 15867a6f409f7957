//! A classifier's labels, as transformers' text-classification pipeline gives them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::request::InputTexts;
use crate::api::json::Lazy;
use crate::api::{Json, Result, fields};
use crate::checkpoint::ScoreFunction;
use crate::params::values::{Count, count_or};
use crate::params::{Route, SpecialTokens};
use crate::service::{Framing, ServedModel, Ticket};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FunctionName {
    Softmax,
    Sigmoid,
    None,
}

#[derive(Deserialize)]
struct Parameters {
    top_k: Option<Count>,
    function_to_apply: Option<FunctionName>,
    truncation: Option<bool>,
    max_length: Option<Count>,
}

#[derive(Serialize, ToSchema)]
pub struct LabelScore<'a> {
    label: &'a str,
    score: f32,
}

pub async fn answer(texts: InputTexts, parameters: &[u8], model: &ServedModel, ticket: Ticket) -> Result<Json> {
    let Parameters { top_k, function_to_apply, truncation, max_length } =
        fields(parameters, Route::HfClassification, &ticket)?.read()?;
    let length = count_or(max_length, model.context());
    let truncate = truncation.unwrap_or(max_length.is_some()).then_some(length as i128);
    let framing = Framing::new(SpecialTokens::All, truncate, model.context())?.keeping_start(true);
    let memory = Arc::clone(&ticket.memory);
    let (classifier, states) = model.classify(ticket, "inputs", texts.prompts, framing).await?;
    memory.grow(2 * classifier.labels.len() * size_of::<LabelScore>())?;
    let function = function_to_apply.map_or(classifier.function, |name| match name {
        FunctionName::Softmax => ScoreFunction::Softmax,
        FunctionName::Sigmoid => ScoreFunction::Sigmoid,
        FunctionName::None => ScoreFunction::Identity,
    });
    let ranked = states.vectors().map(|hidden| {
        let mut scores = classifier.logits(&hidden);
        function.apply(&mut scores);
        let labelled =
            classifier.labels.iter().zip(scores).map(|(label, score)| LabelScore { label, score: score as f32 });
        let mut ranked = Vec::from_iter(labelled);
        ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
        ranked.truncate(count_or(top_k, usize::MAX));
        ranked
    });
    Json::write(&Lazy::new(ranked), &memory)
}
