//! A classifier's labels, as transformers' text-classification pipeline gives them.

use checkpoint::ScoreFunction;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::body::InputTexts;
use crate::api::error::Result;
use crate::api::exchange::{Exchange, Request};
use crate::api::json::Lazy;
use crate::params::Given;
use crate::params::values::{Count, count_or};
use crate::service::{Classified, Classifying};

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

pub fn parse(request: &Request, texts: InputTexts, parameters: &Given) -> Result<Exchange> {
    let Parameters { top_k, function_to_apply, truncation, max_length } = parameters.read()?;
    let length = count_or(max_length, request.model.context());
    let call =
        Classifying(texts.read_whole(truncation.unwrap_or(max_length.is_some()).then_some(length as i128), true));
    Ok(Exchange::new(call, move |Classified { classifier, states }, replier| {
        replier.memory.grow(2 * classifier.labels.len() * size_of::<LabelScore>())?;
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
        replier.whole(&Lazy::new(ranked))
    }))
}
