//! Feature extraction: for each text, the mean of its last hidden states.

use serde::Deserialize;

use super::body::InputTexts;
use crate::api::error::Result;
use crate::api::exchange::Exchange;
use crate::api::json::Lazy;
use crate::params::Given;
use crate::params::values::Count;
use crate::service::{Embedding, FLOAT_TEXT_BYTES, Pooling, normalize};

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
pub fn parse(texts: InputTexts, outer: &Given, parameters: &Given) -> Result<Exchange> {
    let (outer, inner): (FeatureFields, FeatureFields) = (outer.read()?, parameters.read()?);
    let truncation = (outer.truncate.or(inner.truncate) == Some(true)).then_some(-1);
    let keeps_start = outer.truncation_direction.or(inner.truncation_direction) != Some(TruncationDirection::Left);
    let (scales, is_list) = (outer.normalize.or(inner.normalize) == Some(true), texts.is_list);
    let (texts, dimensions) = (texts.read_whole(truncation, keeps_start), outer.dimensions.or(inner.dimensions));
    let call =
        Embedding { dimensions, reply_bytes_per_float: FLOAT_TEXT_BYTES, ..Embedding::new(texts, Pooling::Mean) };
    Ok(Exchange::new(call, move |embeddings, replier| {
        let mut vectors = embeddings.vectors().map(|vector| if scales { normalize(vector) } else { vector });
        if is_list { replier.whole(&Lazy::new(vectors)) } else { replier.whole(&vectors.next()) }
    }))
}
