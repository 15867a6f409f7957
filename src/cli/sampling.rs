//! The API's sampling fields as flags. They become a request's body, so the API's own rules apply.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Error, Status};
use crate::text_file;

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Sampling", allow_negative_numbers = true)]
pub struct SamplingFlags {
    /// The most tokens to write
    #[arg(long, value_name = "N", default_value = "128", alias = "max-completion-tokens")]
    max_tokens: u32,

    /// No stop ends the text before this many tokens
    #[arg(long, value_name = "N")]
    min_tokens: Option<u32>,

    /// 0 picks the most likely token; more is wilder [default: 1]
    #[arg(long, value_name = "T", value_parser = finite)]
    temperature: Option<f64>,

    /// Draw from only this many of the most likely tokens
    #[arg(long, value_name = "K")]
    top_k: Option<i64>,

    /// Draw from only the most likely tokens that together have this probability
    #[arg(long, value_name = "P", value_parser = finite)]
    top_p: Option<f64>,

    /// Leave out tokens less likely than this share of the most likely
    #[arg(long, value_name = "P", value_parser = finite)]
    min_p: Option<f64>,

    /// Above 1, tokens of the prompt and the reply become less likely
    #[arg(long, value_name = "X", value_parser = finite)]
    repetition_penalty: Option<f64>,

    /// Taken from the logit of each token that the reply has
    #[arg(long, value_name = "X", value_parser = finite)]
    presence_penalty: Option<f64>,

    /// The same, for each time that it has it
    #[arg(long, value_name = "X", value_parser = finite)]
    frequency_penalty: Option<f64>,

    /// Never repeat a run of this many tokens
    #[arg(long, value_name = "N")]
    no_repeat_ngram_size: Option<u32>,

    /// Numbers to add to tokens' logits, such as '{"198": -100}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    logit_bias: Option<Value>,

    /// The same seed gives the same text
    #[arg(long, value_name = "N", value_parser = |text: &str| text.parse::<serde_json::Number>())]
    seed: Option<serde_json::Number>,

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
    #[serde(skip)]
    guided_json: Option<PathBuf>,
}

/// JSON would turn any other number into null, which means the default.
fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number such as 0.8")
}

impl SamplingFlags {
    pub fn body(&self) -> Result<Value, Error> {
        let mut body = serde_json::to_value(self)?;
        if let Some(path) = &self.guided_json {
            let unreadable = |problem| Status::Usage.error(format!("{}: {problem}", path.display()));
            body["guided_json"] = json!(text_file::read(path).map_err(unreadable)?);
        }
        Ok(body)
    }
}
