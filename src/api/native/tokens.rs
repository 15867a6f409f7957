//! `/tokenize`, `/detokenize` and `/tokenizer_info`, as vLLM has them and lm-evaluation-harness expects.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::api::json::Lazy;
use crate::api::openai::chat::{Messages, conversation};
use crate::api::{ApiError, Json, Result, fields};
use crate::params::{Route, SpecialTokens};
use crate::service::{ServedModel, Stated, Ticket, TokenSpan};

#[derive(Deserialize)]
struct TokenizeRequest<'a> {
    prompt: Option<String>,
    inputs: Option<String>,
    messages: Option<Messages>,
    continue_final_message: Option<bool>,
    add_generation_prompt: Option<bool>,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
    add_special_tokens: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct TgiToken {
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
    #[schema(value_type = Vec<TgiToken>)]
    Tgi(Lazy<'a, TgiToken>),
}

pub async fn tokenize(model: &Arc<ServedModel>, ticket: Ticket, body: &[u8]) -> Result<Json> {
    let memory = Arc::clone(&ticket.memory);
    let TokenizeRequest {
        prompt,
        inputs,
        messages,
        continue_final_message,
        add_generation_prompt,
        parameters,
        add_special_tokens,
    } = fields(body, Route::Tokenize, &ticket)?.read()?;
    // TGI takes a generation's whole body here, of which only one setting would change the tokens.
    if let Some(json) = parameters
        && fields(json.get().as_bytes(), Route::HfGeneration, &ticket)?.overrides()?.truncate_prompt_tokens.is_some()
    {
        return Err(ApiError::invalid("parameters", "`truncate` is not supported here; take the end of the list"));
    }
    let special_tokens = |default| SpecialTokens::stated_or(add_special_tokens, default);
    if messages.is_none() && (continue_final_message == Some(true) || add_generation_prompt == Some(false)) {
        return Err(ApiError::invalid(
            "messages",
            "`continue_final_message` and `add_generation_prompt` need this field",
        ));
    }
    let reply = |tokens: Vec<u32>| {
        Json::write(&Tokenized::Ids { count: tokens.len(), max_model_len: model.context(), tokens }, &memory)
    };
    match (prompt, inputs, messages) {
        (Some(prompt), None, None) => reply(model.tokenize(ticket, prompt, special_tokens(SpecialTokens::None)).await?),
        (None, None, Some(messages)) if messages.0.is_empty() => {
            Err(ApiError::invalid("messages", "must not be empty"))
        }
        (None, None, Some(messages)) => {
            let chat = conversation(messages, continue_final_message, add_generation_prompt)?;
            reply(model.tokenize_chat(ticket, chat, special_tokens(SpecialTokens::None)).await?)
        }
        (None, Some(text), None) => {
            memory.set_parsed(text.capacity() + text.len() * size_of::<char>())?;
            let spans = model.token_spans(&ticket, &text, special_tokens(SpecialTokens::All)).await?;
            let mut characters = Vec::with_capacity(text.len());
            characters.extend(text.chars());
            let token = |(id, span): TokenSpan| TgiToken {
                id,
                start: span.start,
                stop: span.end,
                text: characters[span].iter().collect(),
            };
            Json::write(&Tokenized::Tgi(Lazy::new(spans.into_iter().map(token))), &memory)
        }
        _ => Err(ApiError::invalid("prompt", "send one of this field, `messages`, or `inputs` for TGI's reply")),
    }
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

pub async fn detokenize(model: &Arc<ServedModel>, ticket: Ticket, body: &[u8]) -> Result<Json> {
    let DetokenizeRequest { mut tokens, skip_special_tokens } = fields(body, Route::Detokenize, &ticket)?.read()?;
    if skip_special_tokens == Some(true) {
        tokens.retain(|&id| !model.tokenizer.vocabulary.is_special(id));
    }
    let prompt = model.detokenize(&ticket, tokens)?;
    Json::write(&Detokenized { prompt }, &ticket.memory)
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
