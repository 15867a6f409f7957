//! `/v1/embeddings`

use std::sync::Arc;

use base64::Engine;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::envelope::InputUsage;
use crate::api::json::Lazy;
use crate::api::prompts::Prompts;
use crate::api::{Json, Result, fields};
use crate::params::values::{Count, Integer};
use crate::params::{Route, SpecialTokens};
use crate::service::{Framing, Pooling, ServedModel, Ticket, normalize};

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum EncodingFormat {
    Float,
    Base64,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum PoolingName {
    Mean,
    Last,
}

#[derive(Deserialize)]
struct EmbeddingRequest {
    input: Prompts,
    encoding_format: Option<EncodingFormat>,
    pooling: Option<PoolingName>,
    normalize: Option<bool>,
    dimensions: Option<Count>,
    add_special_tokens: Option<bool>,
    truncate_prompt_tokens: Option<Integer>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Vector {
    Floats(Vec<f32>),
    Base64(String),
}

#[derive(Serialize, ToSchema)]
struct Embedding {
    object: &'static str,
    index: usize,
    embedding: Vector,
}

#[derive(Serialize, ToSchema)]
pub struct EmbeddingList<'a> {
    object: &'static str,
    model: &'a str,
    system_fingerprint: &'a str,
    #[schema(value_type = Vec<Embedding>)]
    data: Lazy<'a, Embedding>,
    usage: InputUsage,
}

pub async fn answer(model: &Arc<ServedModel>, ticket: Ticket, body: &[u8]) -> Result<Json> {
    let request: EmbeddingRequest = fields(body, Route::Embeddings, &ticket)?.read()?;
    model.check_dimensions(request.dimensions)?;
    let special_tokens = SpecialTokens::stated_or(request.add_special_tokens, SpecialTokens::All);
    let framing = Framing::new(special_tokens, request.truncate_prompt_tokens.map(|tokens| tokens.0), model.context())?;
    let pooling = if request.pooling == Some(PoolingName::Last) { Pooling::Last } else { Pooling::Mean };
    let memory = Arc::clone(&ticket.memory);
    let embeddings = model.embed(ticket, "input", request.input.0, pooling, framing).await?;
    let encode = |(index, values): (usize, Vec<f32>)| {
        let values = if request.normalize == Some(true) { normalize(values) } else { values };
        let embedding = if request.encoding_format == Some(EncodingFormat::Base64) {
            let bytes: Vec<u8> = values.into_iter().flat_map(f32::to_le_bytes).collect();
            Vector::Base64(base64::engine::general_purpose::STANDARD.encode(bytes))
        } else {
            Vector::Floats(values)
        };
        Embedding { object: "embedding", index, embedding }
    };
    let data = Lazy::new(embeddings.vectors().enumerate().map(encode));
    let usage = InputUsage::new(embeddings.prompt_tokens);
    Json::write(
        &EmbeddingList {
            object: "list",
            model: &model.identity.name,
            system_fingerprint: &model.identity.system_fingerprint,
            data,
            usage,
        },
        &memory,
    )
}
