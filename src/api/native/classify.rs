//! `/classify`, in vLLM's shape.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::error::Result;
use crate::api::exchange::{Answer, Exchange, Replier, Request, Source, random_id, unix_time};
use crate::api::json::Lazy;
use crate::api::prompts::InputFields;
use crate::params::Route;
use crate::service::{Classified, Classifying};

#[derive(Deserialize)]
struct ClassifyRequest {
    use_activation: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Classification<'a> {
    index: usize,
    /// The label with the highest score.
    label: &'a str,
    /// Each label's score, in the order of their ids.
    probs: Vec<f32>,
    num_classes: usize,
}

#[derive(Serialize, ToSchema)]
struct ClassifyUsage {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
}

#[derive(Serialize, ToSchema)]
pub struct ClassificationList<'a> {
    id: String,
    object: &'static str,
    created: u64,
    #[serde(flatten)]
    source: Source<'a>,
    /// The labels that `probs` belong to.
    labels: &'a [String],
    #[schema(value_type = Vec<Classification>)]
    data: Lazy<'a, Classification<'a>>,
    usage: ClassifyUsage,
}

pub fn parse(request: &Request) -> Result<Exchange> {
    let given = request.fields(Route::Classify)?;
    let activates = given.read::<ClassifyRequest>()?.use_activation != Some(false);
    let call = Classifying(given.read::<InputFields>()?.into());
    Ok(Exchange::new(call, move |classified, replier| encode(classified, activates, &replier)))
}

fn encode(Classified { classifier, states }: Classified, activates: bool, replier: &Replier) -> Result<Answer> {
    let classify = |(index, hidden): (usize, Vec<f32>)| {
        let mut scores = classifier.logits(&hidden);
        let best = (0..scores.len()).fold(0, |best, label| if scores[label] > scores[best] { label } else { best });
        if activates {
            classifier.function.apply(&mut scores);
        }
        let probs = scores.iter().map(|&score| score as f32).collect();
        Classification { index, label: &classifier.labels[best], probs, num_classes: scores.len() }
    };
    let list = ClassificationList {
        id: random_id("classify-"),
        object: "list",
        created: unix_time(SystemTime::now()),
        source: replier.source(),
        labels: &classifier.labels,
        data: Lazy::new(states.vectors().enumerate().map(classify)),
        usage: ClassifyUsage {
            prompt_tokens: states.prompt_tokens,
            completion_tokens: 0,
            total_tokens: states.prompt_tokens,
        },
    };
    replier.whole(&list)
}
