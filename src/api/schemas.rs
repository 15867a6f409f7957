//! The JSON Schemas in the OpenAPI document: a reply's is derived from its type, and a body's from the table of fields.

use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::params::{Field, Kind, Route, honoured_on};

/// Returns a schema, and adds those that it refers to by name.
pub type Describe = fn(&mut Schemas) -> Value;

/// The document's named schemas.
#[derive(Default)]
pub struct Schemas(pub(super) Map<String, Value>);

impl Schemas {
    /// Adds a schema, and returns a reference to it.
    pub fn add(&mut self, name: &str, schema: Value) -> Value {
        self.0.insert(name.to_owned(), schema);
        named(name)
    }

    pub fn of<T: ToSchema>(&mut self) -> Value {
        let mut parts = Vec::new();
        T::schemas(&mut parts);
        self.0.extend(parts.into_iter().map(|(name, schema)| (name, json!(schema))));
        self.add(&T::name(), json!(T::schema()))
    }

    /// An object with the fields of each route. It needs those that the first requires.
    pub fn body(&mut self, name: &str, routes: &[Route]) -> Value {
        let property = |field: &Field| {
            let value = value_schema(field.kind()?);
            let forms = if field.is_required { json!([value]) } else { json!([value, {"type": "null"}]) };
            Some((field.name.to_owned(), json!({"anyOf": forms, "description": field.meaning})))
        };
        let properties = Map::from_iter(routes.iter().flat_map(|&route| honoured_on(route)).filter_map(property));
        let required = honoured_on(routes[0]).filter(|field| field.is_required).map(|field| field.name);
        self.add(name, json!({"type": "object", "properties": properties, "required": Vec::from_iter(required)}))
    }
}

pub fn named(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

pub fn list(items: &Value) -> Value {
    json!({"type": "array", "items": items})
}

pub fn value_schema(kind: Kind) -> Value {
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
