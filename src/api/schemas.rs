//! The schemas of request bodies in the OpenAPI document, made from the table of fields.

use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use utoipa::openapi::{RefOr, Schema};

use super::huggingface::Turns;
use super::openai::chat::InputMessage;
use super::openai::responses::{InputItem, TextConfig};
use super::openai::{ResponseFormat, StreamOptions, StructuredOutputs};
use crate::params::{Field, Kind, Route, honoured_on};

type Schemas = Vec<(String, RefOr<Schema>)>;

/// The names by which routes refer to their bodies. A body has the fields of each route that is listed for it.
const BODIES: [(&str, &[Route]); 12] = [
    ("CompletionRequest", &[Route::Completions]),
    ("ChatRequest", &[Route::Chat]),
    ("ResponseRequest", &[Route::Responses]),
    ("SuggestionRequest", &[Route::Suggestions]),
    ("SurprisalRequest", &[Route::Surprisal]),
    ("EmbeddingRequest", &[Route::Embeddings]),
    ("ClassifyRequest", &[Route::Classify]),
    ("TokenizeRequest", &[Route::Tokenize]),
    ("DetokenizeRequest", &[Route::Detokenize]),
    ("GenerateRequest", &[Route::Gpt2Simple]),
    ("InferenceRequest", &[Route::HfFeatures, Route::HfBody]),
    ("HuggingFaceParameters", &[Route::HfClassification, Route::HfGeneration]),
];

fn named(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn list(items: &Value) -> Value {
    json!({"type": "array", "items": items})
}

fn value_schema(kind: Kind) -> Value {
    let parsed = |json: &str| serde_json::from_str::<Value>(json).expect("the table holds JSON");
    let (text, id) = (json!({"type": "string"}), json!({"type": "integer", "minimum": 0}));
    match kind {
        Kind::Switch => json!({"type": "boolean"}),
        Kind::Integer(least, most) | Kind::Number(least, most) => {
            let mut schema = json!({"type": if matches!(kind, Kind::Integer(..)) { "integer" } else { "number" }});
            for (key, bound) in
                [("minimum", least), ("maximum", most)].into_iter().filter(|(_, bound)| bound.is_finite())
            {
                schema[key] = parsed(&bound.to_string());
            }
            schema
        }
        Kind::Text => text,
        Kind::Texts => json!({"oneOf": [list(&text), text]}),
        Kind::TokenIds => json!({"oneOf": [list(&id), id]}),
        Kind::OneOf(values) => {
            json!({"type": ["string", "boolean"], "enum": Vec::from_iter(values.iter().map(|json| parsed(json)))})
        }
        Kind::Json(schema) => parsed(schema),
        Kind::Named(name) => named(name),
    }
}

fn field_schema(field: &Field) -> Option<Value> {
    let value = value_schema(field.kind()?);
    let forms = if field.is_required { json!([value]) } else { json!([value, {"type": "null"}]) };
    Some(json!({"anyOf": forms, "description": field.meaning}))
}

fn body_schema(routes: &[Route]) -> Value {
    let fields = || routes.iter().flat_map(|&route| honoured_on(route));
    let properties = Map::from_iter(fields().filter_map(|field| Some((field.name.to_owned(), field_schema(field)?))));
    let required = honoured_on(routes[0]).filter(|field| field.is_required).map(|field| field.name);
    json!({"type": "object", "properties": properties, "required": Vec::from_iter(required)})
}

fn add_derived<T: ToSchema>(schemas: &mut Schemas) {
    schemas.push((T::name().into_owned(), T::schema()));
    T::schemas(schemas);
}

/// Each body, and each value that a row of the table names.
pub fn components() -> Map<String, Value> {
    let mut derived = Schemas::new();
    for add in [
        add_derived::<InputMessage>,
        add_derived::<InputItem>,
        add_derived::<ResponseFormat>,
        add_derived::<StreamOptions>,
        add_derived::<StructuredOutputs>,
        add_derived::<TextConfig>,
        add_derived::<Turns>,
    ] {
        add(&mut derived);
    }
    let (text, ids) = (json!({"type": "string"}), list(&json!({"type": "integer", "minimum": 0})));
    let values = [
        ("Prompts", json!({"anyOf": [text, list(&text), ids, list(&ids)]})),
        ("Messages", list(&named("InputMessage"))),
        ("InputItems", json!({"anyOf": [text, list(&named("InputItem"))]})),
        ("Inputs", json!({"anyOf": [text, list(&text), named("Turns")]})),
        ("EitherRequest", json!({"anyOf": [named("InferenceRequest"), named("GenerateRequest")]})),
    ];
    let written = values.into_iter().chain(BODIES.map(|(name, routes)| (name, body_schema(routes))));
    let derived = derived.into_iter().map(|(name, schema)| (name, json!(schema)));
    written.map(|(name, schema)| (name.to_owned(), schema)).chain(derived).collect()
}

/// The same route's fields, as a query string's parameters.
pub fn query_parameters(route: Route) -> Value {
    let parameter = |field: &Field| {
        Some(
            json!({"name": field.name, "in": "query", "description": field.meaning, "schema": value_schema(field.kind()?)}),
        )
    };
    honoured_on(route).filter_map(parameter).collect()
}
