//! The API's sampling fields as flags.

use std::path::PathBuf;

use super::status::refusal;
use super::{Error, Status};
use crate::api::{Integer, LogitBias};
use crate::sampling::Sampling;
use crate::service::{Constraint, Generation, Input, params};
use crate::text_file;

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling", allow_negative_numbers = true)]
pub struct SamplingFlags {
    /// The most tokens to generate
    #[arg(long, value_name = "N", default_value = "128", alias = "max-completion-tokens")]
    max_tokens: u32,

    /// Generate at least this many tokens before any stop
    #[arg(long, value_name = "N")]
    min_tokens: Option<u32>,

    /// 0 picks the most likely token; more is wilder [default: 1]
    #[arg(long, value_name = "T", value_parser = finite)]
    temperature: Option<f32>,

    /// Draw from only this many of the most likely tokens
    #[arg(long, value_name = "K")]
    top_k: Option<i64>,

    /// Draw from only the most likely tokens that together have this probability
    #[arg(long, value_name = "P", value_parser = finite)]
    top_p: Option<f32>,

    /// Leave out tokens less likely than this share of the most likely
    #[arg(long, value_name = "P", value_parser = finite)]
    min_p: Option<f32>,

    /// Above 1, tokens of the prompt and the reply become less likely
    #[arg(long, value_name = "X", value_parser = finite)]
    repetition_penalty: Option<f32>,

    /// Subtracted from the logit of each token that is already in the reply
    #[arg(long, value_name = "X", value_parser = finite)]
    presence_penalty: Option<f32>,

    /// Subtracted from a token's logit for each time that it is in the reply
    #[arg(long, value_name = "X", value_parser = finite)]
    frequency_penalty: Option<f32>,

    /// Never repeat a run of this many tokens
    #[arg(long, value_name = "N")]
    no_repeat_ngram_size: Option<u32>,

    /// Numbers to add to tokens' logits, such as '{"198": -100}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<LogitBias>(text))]
    logit_bias: Option<LogitBias>,

    /// The same seed gives the same text
    #[arg(long, value_name = "N", value_parser = |text: &str| serde_json::from_str::<Integer>(text))]
    seed: Option<Integer>,

    /// End before this text; repeat the flag for several
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,

    /// End at any of these tokens, separated by commas
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    stop_token_ids: Vec<u32>,

    /// Go on past the end-of-text token
    #[arg(long)]
    ignore_eos: bool,

    /// Leave special tokens out of the text
    #[arg(long)]
    skip_special_tokens: bool,

    /// Keep this many tokens from the end of the prompt; -1 keeps as many as fit
    #[arg(long, value_name = "N")]
    truncate_prompt_tokens: Option<i64>,

    /// `slide` goes on past the context by dropping its older half [default: stop]
    #[arg(long, value_name = "WHAT", value_parser = ["stop", "slide"])]
    context_overflow: Option<String>,

    /// The text must match this regular expression
    #[arg(long, value_name = "REGEX", group = "constraint", allow_hyphen_values = true)]
    guided_regex: Option<String>,

    /// The text must be one of these; repeat the flag for each
    #[arg(long, value_name = "TEXT", group = "constraint", allow_hyphen_values = true)]
    guided_choice: Option<Vec<String>>,

    /// The text must be JSON that fits the schema in this file
    #[arg(long, value_name = "FILE", group = "constraint")]
    guided_json: Option<PathBuf>,
}

fn finite(text: &str) -> Result<f32, &'static str> {
    // The API reads a number as f64 too, so the two round alike.
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    number.map(|number| number as f32).ok_or("expected a number such as 0.8")
}

impl SamplingFlags {
    /// Reads any file that the flags name.
    pub fn constraint(&self) -> Result<Option<Constraint>, Error> {
        if let Some(path) = &self.guided_json {
            let unreadable = |problem| Status::Usage.error(format!("{}: {problem}", path.display()));
            return Ok(Some(Constraint::JsonSchema("guided_json", text_file::read(path).map_err(unreadable)?)));
        }
        let regex = self.guided_regex.clone().map(|pattern| Ok(Constraint::Regex("guided_regex", pattern)));
        let choices = self.guided_choice.as_ref().map(|choices| Constraint::one_of("guided_choice", choices));
        regex.or(choices).transpose().map_err(refusal)
    }

    /// A streamed request, with no input yet.
    pub fn generation(&self, constraint: Option<Constraint>, context: usize) -> Result<Generation, Error> {
        let (default, max_tokens) = (Sampling::default(), self.max_tokens as usize);
        let sampling = Sampling {
            temperature: self.temperature.unwrap_or(default.temperature),
            top_k: params::top_k(self.top_k.map(i128::from)).map_err(refusal)?,
            top_p: self.top_p.unwrap_or(default.top_p),
            min_p: self.min_p.unwrap_or(default.min_p),
            repetition_penalty: self.repetition_penalty.unwrap_or(default.repetition_penalty),
            presence_penalty: self.presence_penalty.unwrap_or(default.presence_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(default.frequency_penalty),
            no_repeat_ngram_size: self.no_repeat_ngram_size.unwrap_or(0) as usize,
            logit_bias: self.logit_bias.clone().unwrap_or_default().0,
            stop_tokens: self.stop_token_ids.clone(),
            min_tokens: self.min_tokens.unwrap_or(0) as usize,
            seed: 0,
        };
        let room = Generation::prompt_room(context, max_tokens);
        Ok(Generation {
            sampling,
            ignore_eos: self.ignore_eos,
            stops: self.stop.clone(),
            truncate_prompt: params::truncation(self.truncate_prompt_tokens.map(i128::from), room).map_err(refusal)?,
            slide: self.context_overflow.as_deref() == Some("slide"),
            skip_special_tokens: self.skip_special_tokens,
            constraint,
            streamed: true,
            ..Generation::new(Input::default(), max_tokens)
        })
    }

    /// A copy of `settings` for one input. Without `--seed`, each copy has a random seed of its own.
    pub fn request(&self, settings: &Generation, input: Input) -> Generation {
        let mut request = Generation { input, ..settings.clone() };
        request.sampling.seed = params::seed(self.seed.map(i128::from));
        request
    }
}
