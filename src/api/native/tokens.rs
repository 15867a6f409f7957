//! `/tokenize`, `/detokenize` and `/tokenizer_info`, as vLLM has them and lm-evaluation-harness expects.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::api::error::{ApiError, Result};
use crate::api::exchange::{Answer, Exchange, Replier, Request};
use crate::api::json::Lazy;
use crate::api::messages::ChatFields;
use crate::params::{Route, SpecialTokens};
use crate::service::{Detokenizing, Located, Locating, ServedModel, Stated, TokenSpan, Tokenizing};

#[derive(Deserialize)]
struct TokenizeRequest<'a> {
    prompt: Option<String>,
    inputs: Option<String>,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
    add_special_tokens: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct PlacedToken {
    id: u32,
    text: String,
    /// In characters.
    start: usize,
    stop: usize,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Tokenized<'a> {
    Ids {
        count: usize,
        max_model_len: usize,
        tokens: Vec<u32>,
    },
    #[schema(value_type = Vec<PlacedToken>)]
    Tgi(Lazy<'a, PlacedToken>),
}

pub fn parse_tokenize(request: &Request) -> Result<Exchange> {
    let given = request.fields(Route::Tokenize)?;
    let TokenizeRequest { prompt, inputs, parameters, add_special_tokens } = given.read()?;
    // TGI takes a generation's whole body here, of which only one setting would change the tokens.
    if let Some(json) = parameters
        && request.fields_of(json.get().as_bytes(), Route::HfGeneration)?.overrides()?.truncate_prompt_tokens.is_some()
    {
        return Err(ApiError::invalid("parameters", "`truncate` is not supported here; take the end of the list"));
    }
    let special_tokens = |default| SpecialTokens::stated_or(add_special_tokens, default);
    let call = match (prompt, inputs, given.read::<ChatFields>()?.conversation()?) {
        (Some(prompt), None, None) => Tokenizing::Text(prompt, special_tokens(SpecialTokens::None)),
        (None, None, Some(chat)) => Tokenizing::Chat(chat, special_tokens(SpecialTokens::None)),
        (None, Some(text), None) => {
            return Ok(Exchange::new(Locating(text, special_tokens(SpecialTokens::All)), places));
        }
        _ => {
            return Err(ApiError::invalid("prompt", "send one of this field, `messages`, or `inputs` for TGI's reply"));
        }
    };
    Ok(Exchange::new(call, |tokens, replier| {
        replier.whole(&Tokenized::Ids { count: tokens.len(), max_model_len: replier.identity.context, tokens })
    }))
}

fn places(Located { characters, spans }: Located, replier: Replier) -> Result<Answer> {
    let token = |(id, span): TokenSpan| PlacedToken {
        id,
        start: span.start,
        stop: span.end,
        text: characters[span].iter().collect(),
    };
    replier.whole(&Tokenized::Tgi(Lazy::new(spans.into_iter().map(token))))
}

#[derive(Deserialize)]
struct DetokenizeRequest {
    tokens: Vec<u32>,
    skip_special_tokens: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct Detokenized {
    prompt: String,
}

pub fn parse_detokenize(request: &Request) -> Result<Exchange> {
    let DetokenizeRequest { mut tokens, skip_special_tokens } = request.fields(Route::Detokenize)?.read()?;
    if skip_special_tokens == Some(true) {
        tokens.retain(|&id| !request.model.tokenizer.vocabulary.is_special(id));
    }
    Ok(Exchange::new(Detokenizing(tokens), |prompt, replier| replier.whole(&Detokenized { prompt })))
}

#[derive(Serialize, ToSchema)]
pub struct TokenizerInfo<'a> {
    bos_token: Option<String>,
    eos_token: Option<String>,
    bos_token_id: Option<u32>,
    eos_token_id: Option<u32>,
    vocab_size: usize,
    model_max_length: usize,
    chat_template: &'a str,
    /// The tokens at which a reply ends.
    end_token_ids: &'a [u32],
    stated: &'a Stated,
}

impl<'a> TokenizerInfo<'a> {
    pub fn new(model: &'a ServedModel) -> Self {
        let tokenizer = &model.tokenizer;
        let (bos_token_id, eos_token_id) = (tokenizer.start_token, tokenizer.end_token);
        let spell = |id| tokenizer.token_text(id);
        Self {
            bos_token: bos_token_id.map(spell),
            eos_token: eos_token_id.map(spell),
            bos_token_id,
            eos_token_id,
            vocab_size: tokenizer.vocabulary.len(),
            model_max_length: model.context(),
            chat_template: model.template.source(),
            end_token_ids: &tokenizer.end_tokens,
            stated: &model.identity.stated,
        }
    }
}
