//! `/classify`, in vLLM's shape.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::json::Lazy;
use crate::api::openai::unix_time;
use crate::api::prompts::Prompts;
use crate::api::{Json, Result, fields};
use crate::params::values::Integer;
use crate::params::{Route, SpecialTokens};
use crate::service::{Framing, ServedModel, Ticket};

#[derive(Deserialize)]
struct ClassifyRequest {
    input: Prompts,
    use_activation: Option<bool>,
    add_special_tokens: Option<bool>,
    truncate_prompt_tokens: Option<Integer>,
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
    model: &'a str,
    system_fingerprint: &'a str,
    /// The labels that `probs` belong to.
    labels: &'a [String],
    #[schema(value_type = Vec<Classification>)]
    data: Lazy<'a, Classification<'a>>,
    usage: ClassifyUsage,
}

pub async fn answer(model: &Arc<ServedModel>, ticket: Ticket, body: &[u8]) -> Result<Json> {
    let request: ClassifyRequest = fields(body, Route::Classify, &ticket)?.read()?;
    let special_tokens = SpecialTokens::stated_or(request.add_special_tokens, SpecialTokens::All);
    let framing = Framing::new(special_tokens, request.truncate_prompt_tokens.map(|tokens| tokens.0), model.context())?;
    let memory = Arc::clone(&ticket.memory);
    let (classifier, states) = model.classify(ticket, "input", request.input.0, framing).await?;
    let classify = |(index, hidden): (usize, Vec<f32>)| {
        let mut scores = classifier.logits(&hidden);
        let best = (0..scores.len()).fold(0, |best, label| if scores[label] > scores[best] { label } else { best });
        if request.use_activation != Some(false) {
            classifier.function.apply(&mut scores);
        }
        let probs = scores.iter().map(|&score| score as f32).collect();
        Classification { index, label: &classifier.labels[best], probs, num_classes: scores.len() }
    };
    let list = ClassificationList {
        id: format!("classify-{:032x}", rand::random::<u128>()),
        object: "list",
        created: unix_time(SystemTime::now()),
        model: &model.identity.name,
        system_fingerprint: &model.identity.system_fingerprint,
        labels: &classifier.labels,
        data: Lazy::new(states.vectors().enumerate().map(classify)),
        usage: ClassifyUsage {
            prompt_tokens: states.prompt_tokens,
            completion_tokens: 0,
            total_tokens: states.prompt_tokens,
        },
    };
    Json::write(&list, &memory)
}
