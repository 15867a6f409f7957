//! Feature extraction: for each text, the mean of its last hidden states.

use std::sync::Arc;

use serde::Deserialize;

use super::request::InputTexts;
use crate::api::json::Lazy;
use crate::api::{Json, Result, fields};
use crate::params::values::Count;
use crate::params::{Given, Route, SpecialTokens};
use crate::service::{Framing, Pooling, ServedModel, Ticket, normalize};

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum TruncationDirection {
    #[serde(alias = "Left")]
    Left,
    #[serde(alias = "Right")]
    Right,
}

#[derive(Deserialize)]
struct FeatureFields {
    normalize: Option<bool>,
    truncate: Option<bool>,
    truncation_direction: Option<TruncationDirection>,
    dimensions: Option<Count>,
}

/// The fields may stand beside `inputs`, or inside `parameters`.
pub async fn answer(
    texts: InputTexts,
    outer: &Given<'_>,
    parameters: &[u8],
    model: &ServedModel,
    ticket: Ticket,
) -> Result<Json> {
    let (outer, inner) =
        (outer.read::<FeatureFields>()?, fields(parameters, Route::HfFeatures, &ticket)?.read::<FeatureFields>()?);
    model.check_dimensions(outer.dimensions.or(inner.dimensions))?;
    let truncate = (outer.truncate.or(inner.truncate) == Some(true)).then_some(-1);
    let keeps_start = outer.truncation_direction.or(inner.truncation_direction) != Some(TruncationDirection::Left);
    let framing = Framing::new(SpecialTokens::All, truncate, model.context())?.keeping_start(keeps_start);
    let memory = Arc::clone(&ticket.memory);
    let embeddings = model.embed(ticket, "inputs", texts.prompts, Pooling::Mean, framing).await?;
    let scales = outer.normalize.or(inner.normalize) == Some(true);
    let mut vectors = embeddings.vectors().map(|vector| if scales { normalize(vector) } else { vector });
    if texts.is_list { Json::write(&Lazy::new(vectors), &memory) } else { Json::write(&vectors.next(), &memory) }
}
