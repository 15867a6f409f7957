//! The OpenAPI document, made from the endpoints.

use serde_json::{Map, Value, json};

use super::endpoint::{Endpoint, Method};
use super::endpoints::ENDPOINTS;
use super::error_shapes::{ErrorShape, HuggingFaceError, OpenAiError};
use super::format::{ResponseFormat, StructuredOutputs};
use super::huggingface::Turns;
use super::messages::InputMessage;
use super::openai::StreamOptions;
use super::openai::responses::{InputItem, TextConfig};
use super::schemas::{Describe, Schemas, list, value_schema};
use crate::params::{Field, Route};

const REFUSED: &str = "The request is at fault, or the server is busy (429, with `Retry-After`). \
    On TGI's routes, a bad field is 422 and a failure of the model is 424.";
const FAILED: &str = "The server is starting, stopping or past `--queue-timeout` (503), or the model failed (500).";

/// `pages` are the endpoints that call no model.
pub fn document<H>(pages: &[Endpoint<H>]) -> Value {
    let (mut paths, mut schemas) = (json!({}), field_schemas());
    pages.iter().for_each(|page| add_operation(page, &mut paths, &mut schemas));
    ENDPOINTS.iter().for_each(|endpoint| add_operation(endpoint, &mut paths, &mut schemas));
    let info = json!({
        "title": env!("CARGO_PKG_NAME"),
        "description": env!("CARGO_PKG_DESCRIPTION"),
        "license": {"name": env!("CARGO_PKG_LICENSE")},
        "version": env!("CARGO_PKG_VERSION"),
    });
    json!({"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": schemas.0}})
}

fn add_operation<H>(endpoint: &Endpoint<H>, paths: &mut Value, schemas: &mut Schemas) {
    let errors = Vec::from_iter(endpoint.errors.iter().map(|shape| match shape {
        ErrorShape::OpenAi => schemas.of::<OpenAiError>(),
        ErrorShape::Tgi | ErrorShape::InferenceApi => schemas.of::<HuggingFaceError>(),
    }));
    let error = json!({"application/json": {"schema": {"anyOf": errors}}});
    let mut content =
        |(media_type, describe): (&str, Describe)| (media_type.to_owned(), json!({"schema": describe(schemas)}));
    let events = endpoint.events.map(|events| ("text/event-stream", events));
    let replies = Map::from_iter(endpoint.reply.into_iter().chain(events).map(&mut content));
    let mut operation = json!({"summary": endpoint.summary, "parameters": parameters(endpoint), "responses": {
        "200": {"description": "The reply.", "content": replies},
        "4XX": {"description": REFUSED, "content": error},
        "5XX": {"description": FAILED, "content": error},
    }});
    if let Some(body) = endpoint.body {
        operation["requestBody"] =
            json!({"required": true, "content": Map::from_iter([content(("application/json", body))])});
    }
    paths[endpoint.path][if endpoint.method == Method::Get { "get" } else { "post" }] = operation;
}

fn parameters<H>(endpoint: &Endpoint<H>) -> Value {
    let in_path = endpoint.path.split(['{', '}']).skip(1).step_by(2);
    let in_path =
        in_path.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
    let in_query = |field: &Field| {
        let schema = value_schema(field.kind()?);
        Some(json!({"name": field.name, "in": "query", "description": field.meaning, "schema": schema}))
    };
    in_path.chain((endpoint.query)().into_iter().filter_map(in_query)).collect()
}

/// The schemas that the table of fields refers to by name.
fn field_schemas() -> Schemas {
    let mut schemas = Schemas::default();
    schemas.of::<ResponseFormat>();
    schemas.of::<StreamOptions>();
    schemas.of::<StructuredOutputs>();
    schemas.of::<TextConfig>();
    schemas.body("HuggingFaceParameters", &[Route::HfClassification, Route::HfGeneration]);
    let (text, ids) = (json!({"type": "string"}), list(&json!({"type": "integer", "minimum": 0})));
    for (name, schema) in [
        ("Prompts", json!({"anyOf": [text, list(&text), ids, list(&ids)]})),
        ("Messages", list(&schemas.of::<InputMessage>())),
        ("InputItems", json!({"anyOf": [text, list(&schemas.of::<InputItem>())]})),
        ("Inputs", json!({"anyOf": [text, list(&text), schemas.of::<Turns>()]})),
    ] {
        schemas.add(name, schema);
    }
    schemas
}
