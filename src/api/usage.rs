//! The count of a request's tokens, in OpenAI's shape.

use serde::Serialize;
use utoipa::ToSchema;

use crate::service;

#[derive(Serialize, ToSchema)]
struct PromptTokensDetails {
    cached_tokens: usize,
}

#[derive(Serialize, ToSchema)]
pub struct Usage {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
    prompt_tokens_details: PromptTokensDetails,
}

impl From<service::Usage> for Usage {
    fn from(service::Usage { prompt_tokens, cached_tokens, completion_tokens, .. }: service::Usage) -> Self {
        let prompt_tokens_details = PromptTokensDetails { cached_tokens };
        Self {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            prompt_tokens_details,
        }
    }
}

/// The usage of a route that generates nothing.
#[derive(Serialize, ToSchema)]
pub struct InputUsage {
    prompt_tokens: usize,
    total_tokens: usize,
}

impl InputUsage {
    pub fn new(tokens: usize) -> Self {
        Self { prompt_tokens: tokens, total_tokens: tokens }
    }
}
