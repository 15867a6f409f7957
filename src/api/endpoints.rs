//! Every endpoint that calls a model. The HTTP router, `batch` and the OpenAPI document all walk this list.

use serde_json::json;

use super::endpoint::{Endpoint, Method, Parser, UrlNames};
use super::error::Result;
use super::error_shapes::ErrorShape::{InferenceApi, OpenAi, Tgi};
use super::exchange::{Exchange, Request};
use super::huggingface::{self, Address, GeneratedText, TokenEvent};
use super::native::{classify, suggestions, surprisal, tokens};
use super::openai::chat::{self, Chat};
use super::openai::completions::Completions;
use super::openai::{self, embeddings, responses};
use super::schemas::{Describe, Schemas};
use super::{clients, gpt2_simple};
use crate::params::{Route, honoured_on};

/// Where a path fits several, the first applies.
pub static ENDPOINTS: &[Endpoint] = &[
    COMPLETIONS,
    CHAT,
    Endpoint {
        events: Some(Schemas::of::<responses::ResponseEvent>),
        ..post(
            "/v1/responses",
            "Write the next turn of a conversation, in the shape of the Responses API",
            responses::parse,
            |schemas| schemas.body("ResponseRequest", &[Route::Responses]),
            Schemas::of::<responses::ResponseObject>,
        )
    },
    post(
        "/v1/embeddings",
        "Hidden states at any layer, for each text, token or word",
        embeddings::parse,
        |schemas| schemas.body("EmbeddingRequest", &[Route::Embeddings]),
        Schemas::of::<embeddings::EmbeddingList>,
    ),
    post(
        "/v1/surprisal",
        "Log-probability and surprisal by token and by word",
        surprisal::parse,
        |schemas| schemas.body("SurprisalRequest", &[Route::Surprisal]),
        Schemas::of::<surprisal::SurprisalList>,
    ),
    post(
        "/v1/suggestions",
        "The likeliest next words of a text that is being typed",
        suggestions::parse,
        |schemas| schemas.body("SuggestionRequest", &[Route::Suggestions]),
        Schemas::of::<suggestions::SuggestionList>,
    ),
    Endpoint {
        may_classify: true,
        ..post(
            "/classify",
            "A sequence classifier's label and scores for each text",
            classify::parse,
            |schemas| schemas.body("ClassifyRequest", &[Route::Classify]),
            Schemas::of::<classify::ClassificationList>,
        )
    },
    post(
        "/tokenize",
        "Text to token ids",
        tokens::parse_tokenize,
        |schemas| schemas.body("TokenizeRequest", &[Route::Tokenize]),
        Schemas::of::<tokens::Tokenized>,
    ),
    post(
        "/detokenize",
        "Token ids to text",
        tokens::parse_detokenize,
        |schemas| schemas.body("DetokenizeRequest", &[Route::Detokenize]),
        Schemas::of::<tokens::Detokenized>,
    ),
    Endpoint { query: || honoured_on(Route::Gpt2Simple).collect(), ..GPT2_SIMPLE },
    Endpoint {
        summary: "Generate as TGI does if the body has `inputs`, and otherwise as gpt-2-cloud-run does",
        body: Some(|all| json!({"anyOf": [inference_body(all), all.body("GenerateRequest", &[Route::Gpt2Simple])]})),
        reply: Some((JSON, |all| json!({"anyOf": [all.of::<GeneratedText>(), all.of::<gpt2_simple::Generated>()]}))),
        errors: &[OpenAi, Tgi],
        handler: Parser {
            other: |body| huggingface::is_tgi_body(body).then_some(&TGI_GENERATE),
            ..GPT2_SIMPLE.handler
        },
        ..TGI_GENERATE
    },
    Endpoint {
        errors: &[Tgi],
        ..inference("/", "Generate as TGI does, whole or streamed; a classifier gives its labels", |request| {
            clients::infer(request, Address::Root)
        })
    },
    Endpoint {
        reply: None,
        errors: &[Tgi],
        ..inference("/generate_stream", "Generate as TGI does, with an event for each token", |request| {
            clients::infer(request, Address::GenerateStream)
        })
    },
    Endpoint { path: "/models/{model}/v1/completions", ..COMPLETIONS },
    Endpoint { path: "/models/{model}/v1/chat/completions", ..CHAT },
    Endpoint { path: "/models/{model}/pipeline/{task}", ..PIPELINE },
    Endpoint {
        path: "/models/{model}",
        summary: "Generate, converse or classify as Hugging Face's Inference API did",
        ..PIPELINE
    },
    PIPELINE,
];

const JSON: &str = "application/json";

const COMPLETIONS: Endpoint = Endpoint {
    events: Some(openai::schema::<Completions>),
    ..post(
        "/v1/completions",
        "Continue or score prompts",
        clients::complete,
        |schemas| schemas.body("CompletionRequest", &[Route::Completions]),
        openai::schema::<Completions>,
    )
};

const CHAT: Endpoint = Endpoint {
    events: Some(openai::schema::<Chat>),
    ..post(
        "/v1/chat/completions",
        "Write the next turn of a conversation",
        chat::parse,
        |schemas| schemas.body("ChatRequest", &[Route::Chat]),
        openai::schema::<Chat>,
    )
};

const GPT2_SIMPLE: Endpoint = Endpoint::get(
    "/generate",
    "Generate as gpt-2-cloud-run does, from a query string",
    Schemas::of::<gpt2_simple::Generated>,
    Parser { model: gpt2_simple::model, ..Parser::new(gpt2_simple::parse) },
);

const TGI_GENERATE: Endpoint = Endpoint {
    errors: &[Tgi],
    ..inference("/generate", "Generate as TGI does", |request| clients::infer(request, Address::Generate))
};

const PIPELINE: Endpoint = inference(
    "/pipeline/{task}/{model}",
    "Run `text-generation`, `text-classification` or `feature-extraction`",
    |request| clients::infer(request, Address::Model),
);

type Parse = fn(&Request) -> Result<Exchange>;

const fn post(path: &'static str, summary: &'static str, parse: Parse, body: Describe, reply: Describe) -> Endpoint {
    Endpoint { method: Method::Post, body: Some(body), ..Endpoint::get(path, summary, reply, Parser::new(parse)) }
}

/// An endpoint that takes Hugging Face's `inputs` and `parameters`.
const fn inference(path: &'static str, summary: &'static str, parse: Parse) -> Endpoint {
    Endpoint {
        events: Some(Schemas::of::<TokenEvent>),
        errors: &[InferenceApi],
        may_classify: true,
        handler: Parser { model: huggingface::model, ..Parser::new(parse) },
        ..post(path, summary, parse, inference_body, huggingface::reply_schema)
    }
}

fn inference_body(schemas: &mut Schemas) -> serde_json::Value {
    schemas.body("InferenceRequest", &[Route::HfFeatures, Route::HfBody])
}

/// `path` must have had its percent signs decoded.
pub fn find(method: Method, path: &str) -> Option<(&'static Endpoint, UrlNames)> {
    let mut candidates = ENDPOINTS.iter().filter(|endpoint| endpoint.method == method);
    candidates.find_map(|endpoint| Some((endpoint, endpoint.names_in(path)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_models_name_may_hold_slashes_in_any_path() {
        for (path, template, model, task) in [
            ("/models/a/b/", "/models/{model}", "a/b", None),
            ("/models/a/v1/v1/completions", "/models/{model}/v1/completions", "a/v1", None),
            ("/models/a/pipeline/b/pipeline/c", "/models/{model}/pipeline/{task}", "a/pipeline/b", Some("c")),
            ("/pipeline/c/a/b", "/pipeline/{task}/{model}", "a/b", Some("c")),
        ] {
            let (endpoint, names) = find(Method::Post, path).unwrap();
            assert_eq!((endpoint.path, names.model.as_deref(), names.task.as_deref()), (template, Some(model), task));
        }
        assert!(["/models/", "/pipeline/c", "/tokenize/"].iter().all(|path| find(Method::Post, path).is_none()));
    }
}
