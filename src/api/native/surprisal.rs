//! `/v1/surprisal`

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use text::Vocabulary;
use utoipa::ToSchema;

use crate::api::error::Result;
use crate::api::exchange::{Exchange, Request, Source};
use crate::api::json::Lazy;
use crate::api::usage::InputUsage;
use crate::params::Route;
use crate::params::values::{Count, Texts};
use crate::service::{Piece, Scoring, TextScore, Uncertainty, bits};

#[derive(Deserialize)]
struct SurprisalRequest {
    input: Texts,
    context: Option<Texts>,
    separator: Option<String>,
    add_bos: Option<bool>,
    bow_correction: Option<bool>,
    stride: Option<Count>,
    summary_only: Option<bool>,
    entropy: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Measure {
    /// In characters (code points) of the text.
    start: usize,
    end: usize,
    /// Natural logarithm. Null if nothing comes before it.
    logprob: Option<f64>,
    /// In bits.
    surprisal: Option<f64>,
    /// In bits, of the distribution that the token, or the word's first token, was drawn from.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>)]
    entropy: Option<Option<f64>>,
    /// That token's place in the distribution. The likeliest has 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<usize>)]
    rank: Option<Option<usize>>,
}

impl Measure {
    /// `uncertainties` is empty unless they were asked for.
    fn new(piece: &Piece, uncertainties: &[Option<Uncertainty>]) -> Self {
        let Piece { characters, logprob, .. } = piece;
        let first = (!uncertainties.is_empty()).then(|| piece.first_of(uncertainties));
        Self {
            start: characters.start,
            end: characters.end,
            logprob: *logprob,
            surprisal: logprob.map(bits),
            entropy: first.map(|first| Some(first?.entropy)),
            rank: first.map(|first| Some(first?.rank)),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct TokenSurprisal<'a> {
    token: Cow<'a, str>,
    id: u32,
    #[serde(flatten)]
    measure: Measure,
}

#[derive(Serialize, ToSchema)]
struct WordSurprisal {
    word: String,
    #[serde(flatten)]
    measure: Measure,
}

#[derive(Default, Serialize, ToSchema)]
struct TextSurprisal<'a> {
    index: usize,
    scored_tokens: usize,
    /// The total over the scored tokens, as a natural logarithm.
    logprob: f64,
    /// The total, in bits.
    surprisal: f64,
    /// Per-token perplexity. Null if no token was scored.
    perplexity: Option<f64>,
    /// The total over the scored text's length in UTF-8, which compares models with different tokenizers.
    bits_per_byte: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<TokenSurprisal>>)]
    tokens: Option<Lazy<'a, TokenSurprisal<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<WordSurprisal>>)]
    words: Option<Lazy<'a, WordSurprisal>>,
}

impl<'a> TextSurprisal<'a> {
    fn new(index: usize, score: TextScore, vocabulary: &'a Vocabulary) -> Self {
        let (perplexity, bits_per_byte) = (score.perplexity(), score.bits_per_byte());
        let TextScore { ids, scored_tokens, logprob, detail, uncertainties, .. } = score;
        let surprisal = bits(logprob);
        let mut result =
            Self { index, scored_tokens, logprob, surprisal, perplexity, bits_per_byte, ..Self::default() };
        if let Some((text, tokens, words)) = detail {
            let (characters, of_tokens) = (Vec::from_iter(text.chars()), uncertainties.clone());
            let token = move |(id, piece)| TokenSurprisal {
                token: vocabulary.label(id),
                id,
                measure: Measure::new(&piece, &of_tokens),
            };
            let word = move |piece: Piece| WordSurprisal {
                measure: Measure::new(&piece, &uncertainties),
                word: piece.text(&characters),
            };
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
    usage: InputUsage,
}

pub fn parse(request: &Request) -> Result<Exchange> {
    let request: SurprisalRequest = request.fields(Route::Surprisal)?.read()?;
    let scoring = Scoring {
        texts: request.input.0,
        contexts: request.context.unwrap_or_default().0,
        separator: request.separator,
        start_token: request.add_bos.unwrap_or(true),
        correct_word_boundaries: request.bow_correction.unwrap_or(false),
        stride: request.stride.map(|stride| stride.0),
        summary_only: request.summary_only.unwrap_or(false),
        uncertainty: request.entropy.unwrap_or(false),
        continues: false,
    };
    let (add_bos, bow_correction) = (scoring.start_token, scoring.correct_word_boundaries);
    Ok(Exchange::new(scoring, move |scores, replier| {
        let vocabulary = &replier.tokenizer.vocabulary;
        let texts = scores.texts(vocabulary).enumerate();
        replier.whole(&SurprisalList {
            object: "list",
            source: replier.source(),
            precision: replier.identity.precision.to_string(),
            add_bos,
            bow_correction,
            data: Lazy::new(texts.map(|(index, score)| TextSurprisal::new(index, score, vocabulary))),
            usage: InputUsage::new(scores.prompt_tokens),
        })
    }))
}
