//! The `parameters` of a generation: TGI's and the Inference API's own, and every setting of a generation.

use std::time::Duration;

use serde::Deserialize;

use super::address::Address;
use crate::api::error::{ApiError, Result};
use crate::api::exchange::ErrorWording;
use crate::api::format::FormatFields;
use crate::params::values::{Count, count_or};
use crate::params::{Given, Overrides, ProtocolDefaults};
use crate::service::{Delta, Generation, Input, Reply};

/// TGI is greedy and fills the context.
const TGI: ProtocolDefaults = ProtocolDefaults { samples: false, ..ProtocolDefaults::new(16_384) };
/// The Inference API ran transformers' pipeline, which samples from the 50 likeliest tokens.
const INFERENCE_API: ProtocolDefaults =
    ProtocolDefaults { top_k: 50, takes_model_choices: true, ..ProtocolDefaults::new(50) };

#[derive(Deserialize)]
struct OwnFields {
    return_full_text: Option<bool>,
    details: Option<bool>,
    decoder_input_details: Option<bool>,
    top_n_tokens: Option<Count>,
    max_time: Option<f32>,
}

/// The parameters that affect only how the reply is collected and encoded.
#[derive(Clone, Copy)]
pub struct Reporting {
    pub full_text: bool,
    pub details: bool,
    pub prefill: bool,
    pub top_tokens: bool,
    /// Whether the choices are candidates, of which the likeliest is returned.
    pub picks_best: bool,
    pub time_limit: Option<Duration>,
}

/// TGI samples when any setting would reshape the distribution, even with `do_sample: false`, which older clients
/// always send. A temperature of 1 is no such setting.
fn follow_tgi_sampling(overrides: &mut Overrides) {
    if overrides.do_sample != Some(true) && overrides.beams() == 1 {
        let temperature = overrides.temperature.filter(|&temperature| temperature != 1.0);
        let warps = temperature.map_or(overrides.has_filter(), |temperature| temperature > 0.0);
        if warps || overrides.temperature.is_some() {
            overrides.do_sample = Some(warps);
        }
    }
}

pub fn read(given: &Given, address: Address, input: Input) -> Result<(Generation, Reporting)> {
    let (own, mut overrides, is_tgi): (OwnFields, _, _) =
        (given.read()?, given.overrides()?, address != Address::Model);
    if is_tgi {
        follow_tgi_sampling(&mut overrides);
    }
    let candidates = overrides.best_of.take_if(|_| overrides.use_beam_search != Some(true)).filter(|&count| count != 1);
    if candidates.is_some() {
        let samples = overrides.asks_to_sample() || !is_tgi && overrides.do_sample.is_none();
        if !samples || overrides.choices() > 1 {
            return Err(ApiError::invalid("best_of", "needs sampling, and only one returned sequence"));
        }
        overrides.n = candidates;
    }
    if overrides.stop.is_some() && matches!(input, Input::Prompts(..)) {
        overrides.include_stop_str_in_output.get_or_insert(true);
    }
    let (top, prefill) = (count_or(own.top_n_tokens, 0), own.decoder_input_details == Some(true));
    let reporting = Reporting {
        full_text: own.return_full_text.unwrap_or(!address.is_bare()),
        details: own.details == Some(true) || prefill,
        prefill,
        top_tokens: top > 0,
        picks_best: candidates.is_some(),
        time_limit: own.max_time.map(Duration::from_secs_f32),
    };
    let generation = Generation {
        echo: prefill,
        // Only a reply that is read as it grows can be cut short.
        streamed: reporting.time_limit.is_some(),
        top_logprobs: (reporting.details || reporting.top_tokens || reporting.picks_best).then_some(top),
        constraint: given.read::<FormatFields>()?.constraint()?,
        ..Generation::new(input, overrides, if is_tgi { TGI } else { INFERENCE_API })
    };
    Ok((generation, reporting))
}

impl Reporting {
    pub fn wording(self) -> ErrorWording {
        const NAMES: &[(&str, &str)] = &[("truncate_prompt_tokens", "truncate"), ("n", "best_of")];
        ErrorWording { field_names: if self.picks_best { NAMES } else { &NAMES[..1] }, ..ErrorWording::PLAIN }
    }

    /// Waits for the whole reply, or for as much as `max_time` allows. Waiting in the queue does not count.
    pub async fn collect(self, reply: &mut Reply) -> Result<Vec<Delta>> {
        let Some(limit) = self.time_limit else { return Ok(reply.collect().await?) };
        if reply.is_search() {
            return Err(ApiError::invalid("max_time", "a beam search has no result until it has ended"));
        }
        reply.until_started().await;
        Ok(reply.collect_until(tokio::time::sleep(limit)).await?)
    }
}
