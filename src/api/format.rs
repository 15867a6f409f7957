//! The fields that constrain output: OpenAI's `response_format`, and vLLM's spellings of the same.

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Unexpected};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::json::unquoted;
use crate::params::values::{List, visited};
use crate::service::{Constraint, MAX_GRAMMAR_BYTES};

type Choices = List<String, 1024>;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FormatType {
    Text,
    #[serde(alias = "json")]
    JsonObject,
    JsonSchema,
    Regex,
    Choice,
}

#[derive(Deserialize, ToSchema)]
struct NamedSchema {
    #[schema(value_type = Option<Object>)]
    schema: Option<Box<RawValue>>,
}

#[derive(Deserialize, ToSchema)]
pub struct ResponseFormat {
    r#type: FormatType,
    /// With type `json_schema`.
    json_schema: Option<NamedSchema>,
    /// With type `json_object`, as llama.cpp's clients send it.
    #[schema(value_type = Option<Object>)]
    schema: Option<Box<RawValue>>,
    /// The schema or the regular expression, as Hugging Face's clients send it.
    #[schema(value_type = Option<Value>)]
    value: Option<Box<RawValue>>,
    /// With type `regex`. It must match the whole reply.
    regex: Option<String>,
    /// With type `choice`.
    #[schema(value_type = Option<Vec<String>>)]
    choices: Option<Choices>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StructuredOutputs {
    #[schema(value_type = Option<Object>)]
    json: Option<Box<RawValue>>,
    json_object: Option<bool>,
    regex: Option<String>,
    #[schema(value_type = Option<Vec<String>>)]
    choice: Option<Choices>,
}

/// At most one of these may constrain a request.
#[derive(Deserialize)]
pub struct FormatFields {
    response_format: Option<ResponseFormat>,
    structured_outputs: Option<StructuredOutputs>,
    guided_json: Option<Box<RawValue>>,
    guided_regex: Option<String>,
    guided_choice: Option<Choices>,
    grammar: Option<Grammar>,
}

/// TGI's grammar is an object. llama.cpp's is a text, which its clients send empty when there is none.
struct Grammar(Option<ResponseFormat>);

visited!(Grammar, "an object with a `type` and a `value`, since a grammar in GBNF is not supported", {
    fn visit_str<E: Error>(self, text: &str) -> std::result::Result<Grammar, E> {
        if text.is_empty() { Ok(Grammar(None)) } else { Err(E::invalid_type(Unexpected::Other("text"), &self)) }
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> std::result::Result<Grammar, A::Error> {
        ResponseFormat::deserialize(MapAccessDeserializer::new(members)).map(|format| Grammar(Some(format)))
    }
});

fn any_object(field: &'static str) -> Constraint {
    Constraint::JsonSchema(field, r#"{"type": "object"}"#.to_owned())
}

fn json_schema(field: &'static str, schema: &RawValue) -> Result<Constraint> {
    if schema.get().len() > MAX_GRAMMAR_BYTES {
        return Err(ApiError::invalid(field, format!("a schema may be at most {MAX_GRAMMAR_BYTES} bytes long")));
    }
    Ok(Constraint::JsonSchema(field, unquoted(schema)))
}

impl ResponseFormat {
    pub fn constraint(self, field: &'static str) -> Result<Option<Constraint>> {
        let needs = |member: &str| ApiError::invalid(field, format!("this type needs `{member}`"));
        let pattern = |value: &RawValue| serde_json::from_str(value.get()).ok();
        let regex = self.regex.or_else(|| self.value.as_deref().and_then(pattern));
        // With this type, TGI's `value` holds the schema beside its name.
        let named = self.value.as_ref().filter(|_| matches!(self.r#type, FormatType::JsonSchema));
        let named = self.json_schema.or_else(|| serde_json::from_str(named?.get()).ok());
        let schema = named.and_then(|named| named.schema).or(self.schema).or(self.value);
        Ok(Some(match (self.r#type, schema) {
            (FormatType::Text, _) => return Ok(None),
            (FormatType::JsonObject | FormatType::JsonSchema, Some(schema)) => json_schema(field, &schema)?,
            (FormatType::JsonObject, None) => any_object(field),
            (FormatType::JsonSchema, None) => return Err(needs("json_schema.schema")),
            (FormatType::Regex, _) => Constraint::Regex(field, regex.ok_or_else(|| needs("regex"))?),
            (FormatType::Choice, _) => Constraint::one_of(field, &self.choices.ok_or_else(|| needs("choices"))?.0)?,
        }))
    }
}

impl FormatFields {
    pub fn constraint(self) -> Result<Option<Constraint>> {
        const STRUCTURED: &str = "structured_outputs";
        let structured = self.structured_outputs.unwrap_or_default();
        only_one([
            self.response_format.map(|format| format.constraint("response_format")).transpose()?.flatten(),
            structured.json.map(|schema| json_schema(STRUCTURED, &schema)).transpose()?,
            (structured.json_object == Some(true)).then(|| any_object(STRUCTURED)),
            structured.regex.map(|pattern| Constraint::Regex(STRUCTURED, pattern)),
            structured.choice.map(|choices| Constraint::one_of(STRUCTURED, &choices.0)).transpose()?,
            self.guided_json.map(|schema| json_schema("guided_json", &schema)).transpose()?,
            self.guided_regex.map(|pattern| Constraint::Regex("guided_regex", pattern)),
            self.guided_choice.map(|choices| Constraint::one_of("guided_choice", &choices.0)).transpose()?,
            self.grammar
                .and_then(|grammar| grammar.0)
                .map(|format| format.constraint("grammar"))
                .transpose()?
                .flatten(),
        ])
    }
}

pub fn only_one(given: impl IntoIterator<Item = Option<Constraint>>) -> Result<Option<Constraint>> {
    let mut given = given.into_iter().flatten();
    match (given.next(), given.next()) {
        (_, Some(second)) => Err(ApiError::invalid(second.field(), "a request may have only one constraint")),
        (constraint, None) => Ok(constraint),
    }
}
