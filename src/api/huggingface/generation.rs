//! Continues texts.

use serde::Serialize;
use text::Vocabulary;
use utoipa::ToSchema;

use super::address::Address;
use super::body::InputTexts;
use super::details::{FinishName, FullText, Spelled, Token, copy_prompts};
use super::parameters::{self, Reporting};
use super::stream::TokenStream;
use crate::api::error::{ApiError, Result};
use crate::api::exchange::{Answer, Exchange, Request};
use crate::api::json::Lazy;
use crate::params::Given;
use crate::service::{Delta, Generation, Input, Reply};

#[derive(Serialize, ToSchema)]
struct SequenceDetails<'a> {
    finish_reason: Option<FinishName>,
    generated_tokens: usize,
    /// Null unless the reply was sampled.
    seed: Option<u64>,
    #[schema(value_type = Vec<Token>)]
    prefill: Lazy<'a, Token<'a>>,
    #[schema(value_type = Vec<Token>)]
    tokens: Lazy<'a, Token<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Vec<Token>>>)]
    top_tokens: Option<Lazy<'a, Vec<Token<'a>>>>,
}

#[derive(Serialize, ToSchema)]
struct Candidate<'a> {
    #[schema(value_type = String)]
    generated_text: FullText<'a>,
    #[serde(flatten)]
    details: SequenceDetails<'a>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = TgiDetails)]
struct Details<'a> {
    #[serde(flatten)]
    sequence: SequenceDetails<'a>,
    /// With `best_of`, the candidates that lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Candidate>>)]
    best_of_sequences: Option<Lazy<'a, Candidate<'a>>>,
}

#[derive(Serialize, ToSchema)]
pub struct GeneratedText<'a> {
    #[schema(value_type = String)]
    generated_text: FullText<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Details<'a>>,
}

/// Encodes the choices of a finished reply.
#[derive(Clone, Copy)]
struct Encoder<'a> {
    reply: &'a Reply,
    vocabulary: &'a Vocabulary,
    reporting: Reporting,
    /// The prompts as they were sent, or none unless the full text was asked for.
    prompts: &'a [String],
}

impl<'a> Encoder<'a> {
    fn split(self, choice: &'a Delta) -> [Spelled<'a>; 2] {
        Spelled::split(choice, if self.reporting.prefill { self.reply.prompt_tokens(choice.index) } else { 0 })
    }

    fn candidate(self, choice: &'a Delta) -> Candidate<'a> {
        let ([prompt, reply], vocabulary) = (self.split(choice), self.vocabulary);
        let alternatives = reply.tokens.iter().map(move |token| Token::alternatives(token, vocabulary));
        let sent = self.prompts.get(self.reply.prompt_of(choice.index)).map_or("", String::as_str);
        let details = SequenceDetails {
            finish_reason: choice.finish.map(FinishName::from),
            generated_tokens: reply.tokens.len(),
            seed: self.reply.seed(),
            prefill: Lazy::new(prompt.pieces(vocabulary)),
            tokens: Lazy::new(reply.pieces(vocabulary)),
            top_tokens: self.reporting.top_tokens.then(|| Lazy::new(alternatives)),
        };
        Candidate { generated_text: FullText(sent, reply.text), details }
    }

    /// The texts to return for one prompt's choices.
    fn texts(self, choices: &'a [Delta]) -> impl Iterator<Item = GeneratedText<'a>> {
        let candidates = choices.iter().filter(|_| self.reporting.picks_best);
        let best = candidates.min_by(|a, b| self.reply.by_likelihood(a.index, b.index));
        best.map_or(choices, std::slice::from_ref).iter().map(move |choice| {
            let Candidate { generated_text, details: sequence } = self.candidate(choice);
            let others = choices.iter().filter(move |other| other.index != choice.index);
            let best_of_sequences = best.map(|_| Lazy::new(others.map(move |other| self.candidate(other))));
            GeneratedText {
                generated_text,
                details: self.reporting.details.then_some(Details { sequence, best_of_sequences }),
            }
        })
    }
}

/// Refuses what cannot be put in a reply that holds one text.
fn limit_to_one(generation: &mut Generation, reporting: Reporting, is_list: bool, streamed: bool) -> Result<()> {
    const WHERE: &str = "in a stream or at /generate; post it whole to /";
    let overrides = &mut generation.overrides;
    if is_list {
        return Err(ApiError::invalid("inputs", format_args!("cannot be a list {WHERE}")));
    }
    if !reporting.picks_best && overrides.choices() != 1 {
        return Err(ApiError::invalid("num_return_sequences", format_args!("must be 1 {WHERE}")));
    }
    overrides.n.get_or_insert(1);
    let unstreamable = [
        ("best_of", reporting.picks_best),
        ("decoder_input_details", reporting.prefill),
        ("max_time", reporting.time_limit.is_some()),
    ];
    match unstreamable.into_iter().find(|&(_, is_set)| is_set && streamed) {
        Some((field, _)) => Err(ApiError::invalid(field, "is not supported in a stream")),
        None => Ok(()),
    }
}

pub fn parse(
    request: &Request,
    address: Address,
    streamed: bool,
    texts: InputTexts,
    given: &Given,
) -> Result<Exchange> {
    let InputTexts { prompts, is_list } = texts;
    let (mut generation, reporting) = parameters::read(given, address, Input::Prompts("inputs", prompts))?;
    generation.streamed |= streamed;
    if streamed || address.is_bare() {
        limit_to_one(&mut generation, reporting, is_list, streamed)?;
    }
    if streamed {
        generation.top_logprobs.get_or_insert(0);
    }
    let mut sent = copy_prompts(&generation.input, reporting.full_text, &request.ticket.memory)?;
    Ok(Exchange::growing(generation, reporting.wording(), streamed, async move |mut reply, replier| {
        if streamed {
            let stream = TokenStream::start(reply, replier, sent.pop().unwrap_or_default(), reporting.details).await;
            return Ok(Answer::Stream(Box::new(stream)));
        }
        let choices = reporting.collect(&mut reply).await?;
        let encoder = Encoder { reply: &reply, vocabulary: &replier.tokenizer.vocabulary, reporting, prompts: &sent };
        let by_prompt = choices.chunk_by(|a, b| reply.prompt_of(a.index) == reply.prompt_of(b.index));
        if is_list {
            replier.whole(&Lazy::new(by_prompt.map(|choices| Lazy::new(encoder.texts(choices)))))
        } else if address.is_bare() {
            replier.whole(&encoder.texts(&choices).next())
        } else {
            replier.whole(&Lazy::new(encoder.texts(&choices)))
        }
    }))
}
