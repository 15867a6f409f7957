//! The fields that completions and chat share. Null always means the default.

use serde::Deserialize;
use utoipa::ToSchema;

use super::envelope::Presentation;
use super::format::FormatFields;
use crate::api::fields::{Count, Integer, List, LogitBias, Texts, TextsSchema, count_or};
use crate::api::{Result, parse};
use crate::sampling::Sampling;
use crate::service::{Generation, Input, params};

#[derive(Default, Deserialize, ToSchema)]
struct StreamOptions {
    /// End with a chunk that has no choices and the whole request's usage.
    include_usage: Option<bool>,
    /// Put the usage so far in every chunk.
    continuous_usage_stats: Option<bool>,
}

#[derive(Deserialize, ToSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ContextOverflow {
    Stop,
    Slide,
}

#[derive(Deserialize, ToSchema)]
pub struct SamplingFields {
    /// Default 16 for completions and 256 for chat. It is clamped to the room left in the context.
    #[schema(value_type = Option<u32>)]
    max_tokens: Option<Count>,
    /// The same as `max_tokens`, and used if both are given.
    #[schema(value_type = Option<u32>)]
    max_completion_tokens: Option<Count>,
    /// No stop token or stop string ends the reply before this many tokens.
    #[schema(value_type = Option<u32>)]
    min_tokens: Option<Count>,
    /// Choices for each prompt.
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 128)]
    n: Option<Count>,
    /// Default 1. 0 picks the most likely token.
    #[schema(minimum = 0, maximum = 100)]
    temperature: Option<f32>,
    /// 0 and -1 are off.
    #[schema(value_type = Option<i64>, minimum = -1)]
    top_k: Option<Integer>,
    #[schema(minimum = 0, maximum = 1)]
    top_p: Option<f32>,
    #[schema(minimum = 0, maximum = 1)]
    min_p: Option<f32>,
    /// As in transformers, over the prompt and the reply. 1 is off.
    #[schema(minimum = 0.01, maximum = 100)]
    repetition_penalty: Option<f32>,
    #[schema(minimum = -2, maximum = 2)]
    presence_penalty: Option<f32>,
    #[schema(minimum = -2, maximum = 2)]
    frequency_penalty: Option<f32>,
    #[schema(value_type = Option<u32>)]
    no_repeat_ngram_size: Option<Count>,
    /// From token ids to numbers from -100 to 100.
    #[schema(value_type = Option<HashMap<String, f32>>)]
    logit_bias: Option<LogitBias>,
    /// The same seed gives the same reply. -1 asks for a random one.
    #[schema(value_type = Option<i64>)]
    seed: Option<Integer>,
    /// Up to 16 strings that end the reply and are left out of it.
    #[schema(value_type = Option<TextsSchema>)]
    stop: Option<Texts>,
    #[schema(value_type = Option<Vec<u32>>)]
    stop_token_ids: Option<List<u32, 1024>>,
    ignore_eos: Option<bool>,
    /// Leave special tokens out of the reply's text. End tokens always are.
    skip_special_tokens: Option<bool>,
    /// Keep this many tokens from the end of each prompt. -1 keeps as many as fit.
    #[schema(value_type = Option<i64>, minimum = -1)]
    truncate_prompt_tokens: Option<Integer>,
    /// `slide` goes on past the context by dropping its older half, for up to 16,384 tokens.
    context_overflow: Option<ContextOverflow>,
    /// Show tokens in log-probabilities as `token_id:N`.
    return_tokens_as_token_ids: Option<bool>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
}

pub fn generation(
    body: &[u8],
    input: Input,
    default_max_tokens: usize,
    context: usize,
) -> Result<(Generation, Presentation)> {
    let fields: SamplingFields = parse(body)?;
    let max_tokens = count_or(fields.max_completion_tokens.or(fields.max_tokens), default_max_tokens);
    let default = Sampling::default();
    let sampling = Sampling {
        temperature: fields.temperature.unwrap_or(default.temperature),
        top_k: params::top_k(fields.top_k.map(i128::from))?,
        top_p: fields.top_p.unwrap_or(default.top_p),
        min_p: fields.min_p.unwrap_or(default.min_p),
        repetition_penalty: fields.repetition_penalty.unwrap_or(default.repetition_penalty),
        presence_penalty: fields.presence_penalty.unwrap_or(default.presence_penalty),
        frequency_penalty: fields.frequency_penalty.unwrap_or(default.frequency_penalty),
        no_repeat_ngram_size: count_or(fields.no_repeat_ngram_size, default.no_repeat_ngram_size),
        logit_bias: fields.logit_bias.unwrap_or_default().0,
        stop_tokens: fields.stop_token_ids.map_or(Vec::new(), |ids| ids.0),
        min_tokens: count_or(fields.min_tokens, default.min_tokens),
        seed: params::seed(fields.seed.map(i128::from)),
    };
    let generation = Generation {
        choices: count_or(fields.n, 1),
        sampling,
        ignore_eos: fields.ignore_eos.unwrap_or(false),
        stops: fields.stop.unwrap_or_default().0,
        truncate_prompt: params::truncation(
            fields.truncate_prompt_tokens.map(i128::from),
            Generation::prompt_room(context, max_tokens),
        )?,
        slide: fields.context_overflow == Some(ContextOverflow::Slide),
        skip_special_tokens: fields.skip_special_tokens.unwrap_or(false),
        constraint: parse::<FormatFields>(body)?.constraint()?,
        streamed: fields.stream.unwrap_or(false),
        ..Generation::new(input, max_tokens)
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
