//! The fields that completions, chat and responses share.

use serde::Deserialize;
use utoipa::ToSchema;

use crate::api::error::Result;
use crate::api::format::FormatFields;
use crate::params::{Given, ProtocolDefaults};
use crate::service::{Generation, Input};

/// The request options that affect only how the reply is encoded.
#[derive(Debug, Clone, Copy, Default)]
pub struct Presentation {
    pub logprobs: bool,
    pub ids_as_labels: bool,
    pub final_usage: bool,
    pub continuous_usage: bool,
}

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

pub fn read(given: &Given, input: Input, usual_max_tokens: usize) -> Result<(Generation, Presentation)> {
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
