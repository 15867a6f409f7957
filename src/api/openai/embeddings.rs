//! `/v1/embeddings`

use base64::Engine;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::error::Result;
use crate::api::exchange::{Exchange, Request, Source};
use crate::api::json::Lazy;
use crate::api::prompts::InputFields;
use crate::api::usage::InputUsage;
use crate::params::Route;
use crate::params::values::Count;
use crate::service::{self, Pooling, normalize};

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
    encoding_format: Option<EncodingFormat>,
    pooling: Option<PoolingName>,
    normalize: Option<bool>,
    dimensions: Option<Count>,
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
    #[serde(flatten)]
    source: Source<'a>,
    #[schema(value_type = Vec<Embedding>)]
    data: Lazy<'a, Embedding>,
    usage: InputUsage,
}

pub fn parse(request: &Request) -> Result<Exchange> {
    let given = request.fields(Route::Embeddings)?;
    let (texts, request) = (given.read::<InputFields>()?.into(), given.read::<EmbeddingRequest>()?);
    let pooling = if request.pooling == Some(PoolingName::Last) { Pooling::Last } else { Pooling::Mean };
    let call = service::Embedding { texts, pooling, dimensions: request.dimensions };
    let encode = move |(index, values): (usize, Vec<f32>)| {
        let values = if request.normalize == Some(true) { normalize(values) } else { values };
        let embedding = if request.encoding_format == Some(EncodingFormat::Base64) {
            let bytes: Vec<u8> = values.into_iter().flat_map(f32::to_le_bytes).collect();
            Vector::Base64(base64::engine::general_purpose::STANDARD.encode(bytes))
        } else {
            Vector::Floats(values)
        };
        Embedding { object: "embedding", index, embedding }
    };
    Ok(Exchange::new(call, |embeddings, replier| {
        let data = Lazy::new(embeddings.vectors().enumerate().map(encode));
        let usage = InputUsage::new(embeddings.prompt_tokens);
        replier.whole(&EmbeddingList { object: "list", source: replier.source(), data, usage })
    }))
}
