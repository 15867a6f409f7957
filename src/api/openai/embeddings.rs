//! `/v1/embeddings`

use std::borrow::Cow;

use base64::Engine;
use serde::{Deserialize, Serialize};
use text::Vocabulary;
use utoipa::ToSchema;

use crate::api::error::{ApiError, Result};
use crate::api::exchange::{ErrorWording, Exchange, Request, Source};
use crate::api::json::Lazy;
use crate::api::prompts::InputFields;
use crate::api::usage::InputUsage;
use crate::params::values::{Count, count_or};
use crate::params::{LayerChoice, Route};
use crate::service::{self, FLOAT_TEXT_BYTES, Part, Pooling, TextVectors, normalize};

/// Four bytes in base64, rounded up.
const FLOAT_BASE64_BYTES: usize = 6;

const WORDING: ErrorWording = ErrorWording {
    field_names: &[],
    overflow_remedy: Some(r#"`"truncate_prompt_tokens": -1` cuts it, and `"pooling": "tokens"` reads any length"#),
    size_remedy: Some("`first_vector` and `max_vectors` ask for only some of a text's tokens or words"),
};

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum EncodingFormat {
    Float,
    Base64,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum PoolingName {
    Mean,
    Last,
    Tokens,
    Words,
}

#[derive(Deserialize)]
struct EmbeddingRequest {
    encoding_format: Option<EncodingFormat>,
    layer: Option<LayerChoice>,
    pooling: Option<PoolingName>,
    add_bos: Option<bool>,
    stride: Option<Count>,
    first_vector: Option<Count>,
    max_vectors: Option<Count>,
    normalize: Option<bool>,
    dimensions: Option<Count>,
}

/// A vector, or a list by layer or by token or word. Where there are both, the layers are the outer list.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Vectors<'a> {
    Floats(Vec<f32>),
    Base64(String),
    #[schema(value_type = Vec<Value>)]
    List(Lazy<'a, Vectors<'a>>),
}

#[derive(Serialize, ToSchema)]
struct EmbeddedToken<'a> {
    token: Cow<'a, str>,
    id: u32,
    /// In characters (code points) of the text. Both are 0 for a token that the tokenizer adds.
    start: usize,
    end: usize,
}

#[derive(Serialize, ToSchema)]
struct EmbeddedWord<'a> {
    word: &'a str,
    /// In characters (code points) of the text.
    start: usize,
    end: usize,
}

#[derive(Serialize, ToSchema)]
struct Embedding<'a> {
    object: &'static str,
    index: usize,
    embedding: Vectors<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<EmbeddedToken>>)]
    tokens: Option<Lazy<'a, EmbeddedToken<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<EmbeddedWord>>)]
    words: Option<Lazy<'a, EmbeddedWord<'a>>>,
    /// How many tokens or words the whole text has, whatever `first_vector` and `max_vectors` are.
    #[serde(skip_serializing_if = "Option::is_none")]
    total_vectors: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum LayerNumbers<'a> {
    One(usize),
    Several(&'a [usize]),
}

#[derive(Serialize, ToSchema)]
pub struct EmbeddingList<'a> {
    object: &'static str,
    #[serde(flatten)]
    source: Source<'a>,
    /// As it was asked for, but never negative.
    layer: LayerNumbers<'a>,
    #[schema(value_type = Vec<Embedding>)]
    data: Lazy<'a, Embedding<'a>>,
    usage: InputUsage,
}

/// How the reply shows its vectors.
#[derive(Clone, Copy)]
struct Presentation {
    pooling: PoolingName,
    lists_layers: bool,
    normalizes: bool,
    is_base64: bool,
}

impl Presentation {
    fn has_parts(self) -> bool {
        matches!(self.pooling, PoolingName::Tokens | PoolingName::Words)
    }

    fn vector<'a>(self, values: Vec<f32>) -> Vectors<'a> {
        let values = if self.normalizes { normalize(values) } else { values };
        if !self.is_base64 {
            return Vectors::Floats(values);
        }
        let bytes: Vec<u8> = values.into_iter().flat_map(f32::to_le_bytes).collect();
        Vectors::Base64(base64::engine::general_purpose::STANDARD.encode(bytes))
    }

    fn layer(self, text: TextVectors, slot: usize) -> Vectors {
        let vector = move |part| self.vector(text.vector(part, slot));
        if self.has_parts() { Vectors::List(Lazy::new((0..text.len()).map(vector))) } else { vector(0) }
    }

    fn text<'a>(self, index: usize, text: TextVectors<'a>, layers: usize, vocabulary: &'a Vocabulary) -> Embedding<'a> {
        let layer = move |slot| self.layer(text, slot);
        let token = |&Part { id, ref characters, .. }| EmbeddedToken {
            token: vocabulary.label(id),
            id,
            start: characters.start,
            end: characters.end,
        };
        let word = |Part { text, characters, .. }: &'a Part| EmbeddedWord {
            word: text,
            start: characters.start,
            end: characters.end,
        };
        Embedding {
            object: "embedding",
            index,
            embedding: if self.lists_layers { Vectors::List(Lazy::new((0..layers).map(layer))) } else { layer(0) },
            tokens: (self.pooling == PoolingName::Tokens).then(|| Lazy::new(text.parts().map(token))),
            words: (self.pooling == PoolingName::Words).then(|| Lazy::new(text.parts().map(word))),
            total_vectors: self.has_parts().then_some(text.total),
        }
    }
}

fn read(request: &Request) -> Result<(service::Embedding, Presentation)> {
    let given = request.fields(Route::Embeddings)?;
    let (texts, request) = (given.read::<InputFields>()?.into(), given.read::<EmbeddingRequest>()?);
    let layers = request.layer.unwrap_or_default();
    let presentation = Presentation {
        pooling: request.pooling.unwrap_or(PoolingName::Mean),
        lists_layers: layers.is_list,
        normalizes: request.normalize == Some(true),
        is_base64: request.encoding_format == Some(EncodingFormat::Base64),
    };
    let for_parts =
        [("stride", request.stride), ("first_vector", request.first_vector), ("max_vectors", request.max_vectors)];
    if let Some((field, _)) = for_parts.iter().find(|(_, value)| value.is_some() && !presentation.has_parts()) {
        return Err(ApiError::invalid(field, "needs `pooling` to be `tokens` or `words`"));
    }
    let pooling = match presentation.pooling {
        PoolingName::Mean => Pooling::Mean,
        PoolingName::Last => Pooling::Last,
        PoolingName::Tokens => Pooling::Tokens,
        PoolingName::Words => Pooling::Words,
    };
    let first = count_or(request.first_vector, 0);
    let call = service::Embedding {
        texts,
        pooling,
        within: None,
        layers,
        start_token: request.add_bos.unwrap_or(false),
        stride: request.stride.map(|stride| stride.0),
        page: first..first.saturating_add(count_or(request.max_vectors, usize::MAX)),
        dimensions: request.dimensions,
        reply_bytes_per_float: if presentation.is_base64 { FLOAT_BASE64_BYTES } else { FLOAT_TEXT_BYTES },
    };
    Ok((call, presentation))
}

pub fn parse(request: &Request) -> Result<Exchange> {
    let (call, presentation) = read(request)?;
    Ok(Exchange::worded(call, WORDING, move |embeddings, replier| {
        let (layers, vocabulary) = (&*embeddings.layers, &replier.tokenizer.vocabulary);
        let texts = embeddings
            .texts()
            .enumerate()
            .map(|(index, text)| presentation.text(index, text, layers.len(), vocabulary));
        replier.whole(&EmbeddingList {
            object: "list",
            source: replier.source(),
            layer: if presentation.lists_layers { LayerNumbers::Several(layers) } else { LayerNumbers::One(layers[0]) },
            data: Lazy::new(texts),
            usage: InputUsage::new(embeddings.prompt_tokens),
        })
    }))
}
