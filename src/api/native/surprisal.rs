//! `/v1/surprisal`

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use text::Vocabulary;
use utoipa::ToSchema;

use super::table::read_input;
use crate::api::error::{ApiError, Result};
use crate::api::exchange::{Exchange, Request, Source};
use crate::api::json::Lazy;
use crate::api::prompts::Prompts;
use crate::api::usage::InputUsage;
use crate::params::values::{Count, count_or};
use crate::params::{LayerChoice, Route};
use crate::service::{Forecast, Piece, Scoring, TextScore, bits};

/// All but `input` and the fields of a table.
#[derive(Deserialize)]
struct SurprisalRequest {
    context: Option<Prompts>,
    separator: Option<String>,
    add_bos: Option<bool>,
    bow_correction: Option<bool>,
    stride: Option<Count>,
    context_words: Option<Count>,
    layer: Option<LayerChoice>,
    page: Option<[Count; 2]>,
    summary_only: Option<bool>,
    entropy: Option<bool>,
    variance: Option<bool>,
    alternatives: Option<Count>,
}

/// Which of a distribution's figures the reply shows.
#[derive(Clone, Copy, Default)]
struct Shown {
    entropy: bool,
    variance: bool,
    alternatives: bool,
}

#[derive(Serialize, ToSchema)]
struct Alternative<'a> {
    token: Cow<'a, str>,
    id: u32,
    logprob: f32,
}

/// The distribution that a token was drawn from, or for a word or a text its first token that is not white space.
#[derive(Default, Serialize, ToSchema)]
struct Distribution<'a> {
    /// In bits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>)]
    entropy: Option<Option<f64>>,
    /// The token's place in the distribution. The likeliest has 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<usize>)]
    rank: Option<Option<usize>>,
    /// Of the natural log-probability under the distribution.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>)]
    variance: Option<Option<f64>>,
    /// The likeliest tokens, best first.
    #[serde(skip_serializing_if = "Option::is_none")]
    alternatives: Option<Vec<Alternative<'a>>>,
}

impl<'a> Distribution<'a> {
    fn new(Forecast { uncertainty, alternatives }: Forecast, shown: Shown, vocabulary: &'a Vocabulary) -> Self {
        let alternative = |(id, logprob)| Alternative { token: vocabulary.label(id), id, logprob };
        Self {
            entropy: shown.entropy.then(|| Some(uncertainty?.entropy)),
            rank: shown.entropy.then(|| Some(uncertainty?.rank)),
            variance: shown.variance.then(|| Some(uncertainty?.variance)),
            alternatives: shown.alternatives.then(|| alternatives.into_iter().map(alternative).collect()),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct Measure<'a> {
    /// In characters (code points) of the text.
    start: usize,
    end: usize,
    /// Natural logarithm. Null if nothing comes before it.
    logprob: Option<f64>,
    /// In bits.
    surprisal: Option<f64>,
    #[serde(flatten)]
    distribution: Distribution<'a>,
}

#[derive(Serialize, ToSchema)]
struct TokenSurprisal<'a> {
    token: Cow<'a, str>,
    id: u32,
    #[serde(flatten)]
    measure: Measure<'a>,
}

#[derive(Serialize, ToSchema)]
struct WordSurprisal<'a> {
    word: String,
    #[serde(flatten)]
    measure: Measure<'a>,
}

#[derive(Default, Serialize, ToSchema)]
struct TextSurprisal<'a> {
    index: usize,
    /// The index in transformers' `hidden_states`, if the request has `layer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    layer: Option<usize>,
    scored_tokens: usize,
    /// The total over the scored tokens, as a natural logarithm. Null for a group's row that is not scored whole.
    logprob: Option<f64>,
    /// The total, in bits.
    surprisal: Option<f64>,
    /// Per-token perplexity. Null if no token was scored.
    perplexity: Option<f64>,
    /// The total over the scored text's length in UTF-8, which compares models with different tokenizers.
    bits_per_byte: Option<f64>,
    #[serde(flatten)]
    distribution: Distribution<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<TokenSurprisal>>)]
    tokens: Option<Lazy<'a, TokenSurprisal<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<WordSurprisal>>)]
    words: Option<Lazy<'a, WordSurprisal<'a>>>,
}

impl<'a> TextSurprisal<'a> {
    /// `shown` is for the text, and for its tokens and words.
    fn new(index: usize, score: TextScore, [of_text, shown]: [Shown; 2], vocabulary: &'a Vocabulary) -> Self {
        let (logprob, perplexity, bits_per_byte) = (score.total(), score.perplexity(), score.bits_per_byte());
        let TextScore { layer, ids, scored_tokens, detail, forecast, skipped, .. } = score;
        let (surprisal, distribution) = (logprob.map(bits), Distribution::new(forecast, of_text, vocabulary));
        let totals = Self { scored_tokens, logprob, surprisal, perplexity, bits_per_byte, ..Self::default() };
        let mut result = Self { index, layer, distribution, ..totals };
        if let Some((text, tokens, words)) = detail {
            let measure = move |Piece { characters, logprob, forecast }| Measure {
                start: skipped.characters + characters.start,
                end: skipped.characters + characters.end,
                logprob,
                surprisal: logprob.map(bits),
                distribution: Distribution::new(forecast, shown, vocabulary),
            };
            let characters = Vec::from_iter(text.chars());
            let token = move |(id, piece)| TokenSurprisal { token: vocabulary.label(id), id, measure: measure(piece) };
            let word = move |piece: Piece| WordSurprisal { word: piece.text(&characters), measure: measure(piece) };
            result.tokens = Some(Lazy::new(ids.into_iter().zip(tokens).map(token)));
            result.words = Some(Lazy::new(words.into_iter().map(word)));
            result.text = Some(text);
        }
        result
    }
}

#[derive(Serialize, ToSchema)]
pub struct SurprisalList<'a> {
    object: &'static str,
    #[serde(flatten)]
    source: Source<'a>,
    /// These say how the figures were made.
    precision: String,
    add_bos: bool,
    bow_correction: bool,
    #[schema(value_type = Vec<TextSurprisal>)]
    data: Lazy<'a, TextSurprisal<'a>>,
    /// With `page`, the most words of any text, or rows of any group.
    #[serde(skip_serializing_if = "Option::is_none")]
    page_end: Option<usize>,
    usage: InputUsage,
}

pub fn parse(request: &Request) -> Result<Exchange> {
    let given = request.fields(Route::Surprisal)?;
    let fields: SurprisalRequest = given.read()?;
    let (variance, alternatives) = (fields.variance.unwrap_or(false), count_or(fields.alternatives, 0));
    let shown =
        Shown { entropy: variance || fields.entropy.unwrap_or(false), variance, alternatives: alternatives > 0 };
    let mut scoring = Scoring {
        contexts: fields.context.map(|context| context.0).unwrap_or_default(),
        separator: fields.separator,
        page: fields.page.map(|[from, to]| from.0..to.0),
        start_token: fields.add_bos.unwrap_or(true),
        correct_word_boundaries: fields.bow_correction.unwrap_or(false),
        stride: fields.stride.map(|stride| stride.0),
        context_words: fields.context_words.map(|words| words.0),
        layers: fields.layer,
        summary_only: fields.summary_only.unwrap_or(false),
        uncertainty: shown.entropy,
        alternatives,
        ..Scoring::default()
    };
    if scoring.page.as_ref().is_some_and(|page| page.is_empty()) {
        return Err(ApiError::invalid("page", "must end after it begins"));
    }
    read_input(request, &given, &mut scoring)?;
    let (add_bos, bow_correction, is_paged) =
        (scoring.start_token, scoring.correct_word_boundaries, scoring.page.is_some());
    // With no context, every text's first token is drawn from the same distribution.
    let shown =
        [if scoring.contexts.is_empty() && scoring.groups.is_empty() { Shown::default() } else { shown }, shown];
    Ok(Exchange::new(scoring, move |scores, replier| {
        let vocabulary = &replier.tokenizer.vocabulary;
        let texts = scores
            .rows(vocabulary)
            .flat_map(|(index, layers)| layers.map(move |score| TextSurprisal::new(index, score, shown, vocabulary)));
        replier.whole(&SurprisalList {
            object: "list",
            source: replier.source(),
            precision: replier.identity.precision.to_string(),
            add_bos,
            bow_correction,
            data: Lazy::new(texts),
            page_end: is_paged.then_some(scores.page_end),
            usage: InputUsage::new(scores.prompt_tokens),
        })
    }))
}
