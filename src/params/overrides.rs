//! The settings of a generation. Each is declared once, as a row of the table and a member of [`Overrides`].

use serde::Deserialize;
use serde_json::value::RawValue;

use super::field::Kind::{self, Integer, Json, Number, OneOf, Switch, Texts, TokenIds};
use super::field::{Field, UNLIMITED, honoured};
use super::problem::{Problem, refuse};
use super::route::Route::{self, Chat, Completions, HfConversation, HfGeneration, Responses, Settings};
use super::sampler_order::SamplerOrder;
use super::values::{self, Count, LogitBias, Phrases};
use crate::engine::EarlyStopping;

pub(super) const MAX_BEAMS: usize = 32;
/// A longer reply's length to this power still fits in an f32.
const MAX_LENGTH_PENALTY: f64 = 8.0;

pub(super) const COUNT: Kind = Integer(0.0, UNLIMITED);
pub(super) const WHOLE: Kind = Integer(-UNLIMITED, UNLIMITED);
const CHOICES: Kind = Integer(1.0, 128.0);
const SHARE: Kind = Number(0.0, 1.0);
const GENERATING: &[Route] = &[Completions, Chat, Responses, HfGeneration, HfConversation, Settings];
const WITH_CHOICES: &[Route] = &[Completions, Chat, HfGeneration, Settings];

#[derive(Debug, Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum ContextOverflow {
    Stop,
    Slide,
}

#[derive(Debug, Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum PromptOverflow {
    Error,
    Window,
}

/// `name: Type as Parser = kind, "meaning" .more_of_its_row();`
macro_rules! settings {
    ($($name:ident: $type:ty $(as $parser:ty)? = $kind:expr, $meaning:literal $(.$more:ident $arguments:tt)*;)*) => {
        /// What one layer says: a request, the server's defaults or a model's. `None` leaves a setting to the next.
        #[derive(Debug, Clone, Default)]
        pub struct Overrides {
            $(pub $name: Option<$type>,)*
        }

        pub const SETTINGS: &[Field] =
            &[$(honoured(stringify!($name), $kind, $meaning).on(GENERATING)$(.$more $arguments)*,)*];

        impl Overrides {
            /// Passes over a name that is not a setting's.
            pub(super) fn set(&mut self, name: &str, json: &RawValue) -> serde_json::Result<()> {
                match name {
                    $(stringify!($name) => self.$name = Some(settings!(@parse json $($parser)?)),)*
                    _ => {}
                }
                Ok(())
            }

            /// Takes each setting that this layer lacks from `below`.
            pub(super) fn or(self, below: Self) -> Self {
                Self { $($name: self.$name.or(below.$name),)* }
            }
        }
    };
    (@parse $json:ident) => { Deserialize::deserialize($json)? };
    (@parse $json:ident $parser:ty) => { <$parser>::deserialize($json)?.0 };
}

settings! {
    max_tokens: i128 as values::Integer = Integer(-1.0, UNLIMITED),
        "The most tokens to generate, within the room left in the context. 0 generates nothing, and -1 as many as fit."
        .or(&["max_output_tokens", "max_completion_tokens", "max_tokens", "max_new_tokens"]).in_transformers(&[]);
    max_length: usize as Count = COUNT,
        "The most tokens in the prompt and the reply together, if `max_tokens` is not given.".in_transformers(&["20"]);
    min_tokens: usize as Count = COUNT,
        "No stop token or stop string ends the reply before this many tokens."
        .or(&["minimum_message_content_tokens"]).off_at(&["0"]);
    min_new_tokens: usize as Count = COUNT, "As `min_tokens`, but a stop string may still end the reply."
        .off_at(&["0"]).in_transformers(&[]);
    min_length: usize as Count = COUNT, "As `min_new_tokens`, counting the prompt.".off_at(&["0"])
        .in_transformers(&["0"]);
    n: usize as Count = CHOICES, "Choices for each prompt; with beams, the best this many. Default 1."
        .or(&["num_return_sequences", "n_cmpl"]).off_at(&["1"]).on(WITH_CHOICES).in_transformers(&["1"]);

    temperature: f32 = Number(0.0, 100.0), "0 picks the most likely token, and more is wilder. Default 1."
        .off_at(&["1"]).in_transformers(&["1"]);
    do_sample: bool = Switch, "False picks the most likely token, whatever the temperature.".off_at(&["true"])
        .in_transformers(&["false"]);
    top_k: i128 as values::Integer = Integer(-1.0, UNLIMITED),
        "Draw from only this many of the most likely tokens. 0 and -1 are off.".off_at(&["0", "-1"])
        .in_transformers(&["50"]);
    top_p: f32 = SHARE, "Draw from only the most likely tokens that together have this probability. 1 is off."
        .off_at(&["1"]).in_transformers(&["1"]);
    min_p: f32 = SHARE, "Leave out tokens below this share of the most likely one's probability.".off_at(&["0"])
        .in_transformers(&[]);
    typical_p: f32 = SHARE,
        "Draw from only the tokens whose surprisal is nearest the entropy, up to this probability. 1 is off."
        .or(&["typical"]).off_at(&["1"]).in_transformers(&["1"]);
    temperature_last: bool = Switch, "Apply the temperature after the filters, in place of before them.";
    seed: i128 as values::Integer = WHOLE, "The same seed gives the same reply. -1, the default, is a random one."
        .or(&["sampler_seed"]).off_at(&["-1"]);

    num_beams: usize as Count = Integer(1.0, MAX_BEAMS as f64),
        "Above 1, search for the likeliest replies in place of drawing them.".off_at(&["1"]).in_transformers(&["1"]);
    length_penalty: f32 = Number(-MAX_LENGTH_PENALTY, MAX_LENGTH_PENALTY),
        "A beam's score is its log-probability over its length to this power. Default 1.".off_at(&["1"])
        .in_transformers(&["1"]);
    early_stopping: EarlyStopping = OneOf(&["false", "true", "\"never\""]),
        "When a beam search ends, as in transformers. Default false.".off_at(&["false"]).in_transformers(&["false"]);

    repetition_penalty: f32 = Number(0.01, 100.0),
        "Above 1, tokens of the prompt and the reply become less likely, as in transformers."
        .or(&["repeat_penalty", "rep_pen"]).off_at(&["1"]).in_transformers(&["1"]);
    repetition_penalty_range: i128 as values::Integer = Integer(-1.0, UNLIMITED),
        "That penalty looks back over only this many tokens. 0 and -1 mean all."
        .or(&["rep_pen_range"]).off_at(&["0", "-1"]);
    presence_penalty: f32 = Number(-2.0, 2.0), "Subtracted from the logit of each token that is already in the reply."
        .off_at(&["0"]);
    frequency_penalty: f32 = Number(-2.0, 2.0),
        "Subtracted from a token's logit for each time that it is in the reply.".off_at(&["0"]);
    no_repeat_ngram_size: usize as Count = COUNT, "Never repeat a run of this many tokens. 0 is off.".off_at(&["0"])
        .in_transformers(&["0"]);
    logit_bias: Vec<(u32, f32)> as LogitBias = Json(r#"{"type": "object", "additionalProperties": {"type": "number"}}"#),
        "Numbers from -100 to 100 to add to the logits of token ids, such as `{\"198\": -100}`.";
    bad_words: Vec<String> as values::Texts = Texts,
        "Texts that are never written with their usual tokens, after a space or not. Other spellings are not banned.";
    bad_words_ids: Vec<Vec<u32>> as Phrases =
        Json(r#"{"type": "array", "items": {"type": "array", "items": {"type": "integer"}}}"#),
        "Lists of token ids that are never completed.".in_transformers(&[]);
    suppress_tokens: Vec<u32> as values::TokenIds = TokenIds, "Token ids that are never written.".in_transformers(&[]);
    begin_suppress_tokens: Vec<u32> as values::TokenIds = TokenIds, "Token ids that never start the reply."
        .in_transformers(&[]);
    allowed_token_ids: Vec<u32> as values::TokenIds = TokenIds, "The only token ids that are written.";

    stop: Vec<String> as values::Texts = Texts, "The reply ends before the first of these texts. Empty ones are ignored."
        .or(&["stop_sequences", "stopping_strings"]);
    stop_strings: Vec<String> as values::Texts = Texts, "As `stop`, but the text stays in the reply, as in transformers."
        .in_transformers(&[]);
    include_stop_str_in_output: bool = Switch, "Keep the stop string or stop token in the text.";
    stop_token_ids: Vec<u32> as values::TokenIds = TokenIds, "Tokens that end the reply, beside the model's own.";
    eos_token_id: Vec<u32> as values::TokenIds = TokenIds, "Tokens that end the reply, in place of the model's own.";
    bos_token_id: u32 = COUNT, "The token that stands in for an empty prompt, in place of the model's own.";
    ignore_eos: bool = Switch, "Go on past the model's end tokens.";

    add_special_tokens: bool = Switch,
        "True puts all the tokens around a text that its tokenizer adds, and false none. By default it gets those before it."
        .off_at(&[]);
    skip_special_tokens: bool = Switch, "Leave special tokens out of the text. The model's end tokens always are.";
    truncate_prompt_tokens: i128 as values::Integer = Integer(-1.0, UNLIMITED),
        "Keep this many tokens from the end of the prompt. -1 leaves room for `max_tokens`, up to half the context."
        .or(&["truncate"]);
    prompt_overflow: PromptOverflow = OneOf(&["\"error\"", "\"window\""]),
        "`window` reads the end of a long prompt, and keeps the prefix cache hitting as it grows. Default `error`."
        .off_at(&["\"error\""]);
    token_healing: bool = Switch, "Continue a prompt that ends in mid-word or with a space as a writer would."
        .in_transformers(&["false"]);
    context_overflow: ContextOverflow = OneOf(&["\"stop\"", "\"slide\""]),
        "`slide` drops the older half of a full context and goes on, for up to 16,384 tokens. Default `stop`."
        .off_at(&["\"stop\""]);

    n_predict: i128 as values::Integer = WHOLE, "As `max_tokens`, where any negative number means as many as fit."
        .or(&["num_predict"]).borrowed();
    use_beam_search: bool = Switch, "Search with `best_of` beams, or else `n`.".borrowed();
    best_of: usize as Count = CHOICES,
        "Generate this many and return the `n` likeliest per token, unstreamed. With `use_beam_search`, the beams."
        .off_at(&["1"]).on(&[Completions, Chat, Responses, HfGeneration, Settings]);
    penalty_alpha: f32 = Number(-UNLIMITED, UNLIMITED),
        "Contrastive search is refused, so this must be 0 unless `do_sample` is true, where it does nothing."
        .off_at(&["0"]).borrowed().in_transformers(&[]);
    repeat_last_n: i128 as values::Integer = Integer(-1.0, UNLIMITED),
        "As `repetition_penalty_range`, but 0 turns the penalty off.".off_at(&["0", "-1"]).borrowed();
    add_bos_token: bool = Switch, "False leaves out the start tokens that the tokenizer adds."
        .off_at(&["true"]).borrowed();
    truncation_length: usize as Count = COUNT,
        "Cut the prompt's start until it and `max_tokens` fit in this many tokens, and in the context. 0 is off."
        .or(&["num_ctx"]).off_at(&["0"]).borrowed();
    samplers: SamplerOrder = Json(r#"{"type": "array", "items": {"type": ["string", "integer"]}}"#),
        "An order of samplers. Those that are on must be in this server's order, with the temperature first or last."
        .or(&["sampler_priority", "sampler_order"]).borrowed();
}

impl Overrides {
    /// Whether a setting narrows the tokens that are drawn from.
    pub fn has_filter(&self) -> bool {
        [self.top_p, self.typical_p].into_iter().flatten().any(|mass| mass < 1.0)
            || self.min_p.is_some_and(|share| share > 0.0)
            || self.top_k.is_some_and(|top_k| top_k > 0)
    }

    pub(super) fn check_filters(&self) -> Result<(), Problem> {
        if self.typical_p == Some(0.0) { refuse("typical_p", "must be above 0; 1 is off") } else { Ok(()) }
    }
}
