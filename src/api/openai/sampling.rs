//! The fields that completions and chat share.

use serde::Deserialize;
use utoipa::ToSchema;

use super::envelope::Presentation;
use super::format::FormatFields;
use crate::api::Result;
use crate::params::{Given, ProtocolDefaults};
use crate::service::{Generation, Input};

#[derive(Default, Deserialize, ToSchema)]
pub struct StreamOptions {
    /// End with a chunk that has no choices and the whole request's usage.
    include_usage: Option<bool>,
    /// Put the usage so far in every chunk.
    continuous_usage_stats: Option<bool>,
}

#[derive(Deserialize)]
struct ReplyFields {
    return_tokens_as_token_ids: Option<bool>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
}

pub fn generation(given: &Given, input: Input, usual_max_tokens: usize) -> Result<(Generation, Presentation)> {
    let (overrides, fields): (_, ReplyFields) = (given.overrides()?, given.read()?);
    let generation = Generation {
        constraint: given.read::<FormatFields>()?.constraint()?,
        streamed: fields.stream.unwrap_or(false),
        ..Generation::new(input, overrides, ProtocolDefaults::new(usual_max_tokens))
    };
    let options = fields.stream_options.unwrap_or_default();
    let presentation = Presentation {
        logprobs: false,
        ids_as_labels: fields.return_tokens_as_token_ids.unwrap_or(false),
        final_usage: options.include_usage.unwrap_or(false),
        continuous_usage: options.continuous_usage_stats.unwrap_or(false),
    };
    Ok((generation, presentation))
}
