//! `/v1/models` and `/info`: what the server is running.

use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::error::Result;
use super::exchange::unix_time;
use super::routing::find;
use crate::host::{Catalogue, Entry, State};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, ToSchema)]
pub struct Info<'a> {
    version: &'static str,
    /// The default model is the first.
    models: Vec<NamedInfo<'a>>,
}

#[derive(Serialize, ToSchema)]
pub struct ModelList<'a> {
    object: &'static str,
    data: Vec<ModelCard<'a>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Model)]
pub struct ModelCard<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
    #[serde(flatten)]
    info: ModelInfo<'a>,
}

#[derive(Serialize, ToSchema)]
struct NamedInfo<'a> {
    id: &'a str,
    aliases: &'a [String],
    #[serde(flatten)]
    info: ModelInfo<'a>,
}

#[derive(Serialize, ToSchema)]
struct ModelInfo<'a> {
    /// The context, in tokens.
    max_model_len: usize,
    /// `ready`, `replacing` or `failed`.
    status: &'static str,
    /// The server's version.
    version: &'static str,
    /// The folder, file or hub id, as it was given.
    source: &'a str,
    /// The commit of a model from the hub.
    revision: Option<&'a str>,
    /// The model whose weights an adapter shares.
    parent: Option<&'a str>,
    precision: String,
    /// `cpu` or `gpu`.
    device: &'static str,
    /// The instruction set, or the GPU and its API.
    arithmetic: &'a str,
    tokenizer: TokenizerSummary<'a>,
    /// `built-in`, `model`, or the value of `--chat-template`.
    chat_template: &'a str,
    /// The defaults that were set, or taken from the model's files.
    #[schema(value_type = Object)]
    defaults: &'a Map<String, Value>,
    /// The `system_fingerprint` of its replies.
    fingerprint: &'a str,
    /// Covers the weights, tokenizer, precision and defaults. Unlike `fingerprint`, it does not depend on the CPU.
    digest: &'a str,
}

#[derive(Serialize, ToSchema)]
struct TokenizerSummary<'a> {
    kind: &'static str,
    tokens: usize,
    file: &'a str,
}

impl<'a> Info<'a> {
    pub fn new(catalogue: &'a Catalogue) -> Self {
        let named = |entry: &'a Entry| NamedInfo {
            id: &entry.names[0],
            aliases: &entry.names[1..],
            info: ModelInfo::new(entry),
        };
        Self { version: VERSION, models: catalogue.0.iter().map(|entry| named(entry)).collect() }
    }
}

impl<'a> ModelList<'a> {
    pub fn new(catalogue: &'a Catalogue) -> Self {
        Self { object: "list", data: catalogue.names().map(|(id, entry)| ModelCard::new(id, entry)).collect() }
    }
}

impl<'a> ModelCard<'a> {
    pub fn find(catalogue: &'a Catalogue, id: &'a str) -> Result<Self> {
        Ok(Self::new(id, find(catalogue, Some(id))?))
    }

    fn new(id: &'a str, entry: &'a Entry) -> Self {
        let (created, info) = (unix_time(entry.loaded_at), ModelInfo::new(entry));
        Self { id, object: "model", created, owned_by: "gpt2-server", info }
    }
}

impl<'a> ModelInfo<'a> {
    fn new(Entry { identity, state, .. }: &'a Entry) -> Self {
        let tokenizer = &identity.tokenizer;
        Self {
            max_model_len: identity.context,
            status: match state {
                State::Ready(_) => "ready",
                State::Replacing => "replacing",
                State::Failed => "failed",
            },
            version: VERSION,
            source: &identity.source,
            revision: identity.revision.as_deref(),
            parent: identity.base.as_deref(),
            precision: identity.precision.to_string(),
            device: identity.device,
            arithmetic: &identity.arithmetic,
            tokenizer: TokenizerSummary { kind: tokenizer.kind, tokens: tokenizer.tokens, file: &tokenizer.file },
            chat_template: &identity.template,
            defaults: &identity.defaults,
            fingerprint: &identity.system_fingerprint,
            digest: &identity.digest,
        }
    }
}
