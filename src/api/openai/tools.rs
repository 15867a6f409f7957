//! A tool call that `tool_choice` forces. It is a reply that is constrained to the schema of the tool's parameters.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::error::{ApiError, Result};
use crate::api::format::only_one;
use crate::memory::Reservation;
use crate::params::Given;
use crate::params::values::List;
use crate::service::{Constraint, Generation, MAX_GRAMMAR_BYTES};

const MAX_TOOLS: usize = 128;
const MAX_NAME_BYTES: usize = 64;
/// The most heap for each byte of a schema that is parsed. The two bytes of `[]` can become room for four values.
const SCHEMA_EXPANSION: usize = 160;
/// Room for a reader in each of a request's choices.
const READERS_BYTES: usize = 32 * 1024;
/// What stands around the name when the model chooses the tool. A constraint lays all JSON out in this way.
const AROUND_NAME: [&str; 2] = [r#"{"name": ""#, r#"", "arguments": "#];
/// An object's schema that has one of these says something about members other than its `properties`.
const ABOUT_OTHER_MEMBERS: [&str; 7] =
    ["additionalProperties", "patternProperties", "minProperties", "allOf", "anyOf", "oneOf", "$ref"];

#[derive(Deserialize)]
pub struct ToolFields<'a> {
    #[serde(borrow)]
    pub tools: Option<&'a RawValue>,
    #[serde(borrow)]
    pub tool_choice: Option<&'a RawValue>,
}

/// A tool, or the choice of one. Chat puts the name and the parameters inside `function`, and responses beside `type`.
#[derive(Deserialize)]
struct Tool<'a> {
    r#type: Option<String>,
    #[serde(borrow)]
    function: Option<Function<'a>>,
    name: Option<String>,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Function<'a> {
    name: String,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
}

impl<'a> Tool<'a> {
    fn into_function(self) -> Option<Function<'a>> {
        let function = self.function.or(self.name.map(|name| Function { name, parameters: self.parameters }));
        function.filter(|_| self.r#type.is_none_or(|kind| kind == "function"))
    }
}

/// Constrains the generation if a call is forced, and then returns the reader of its text.
pub fn force_call(given: &Given, generation: &mut Generation, memory: &Arc<Reservation>) -> Result<Option<CallReader>> {
    let Some(functions) = callable(given)? else { return Ok(None) };
    let bytes: usize = functions.iter().flat_map(|function| function.parameters).map(|json| json.get().len()).sum();
    if bytes > MAX_GRAMMAR_BYTES {
        let problem =
            format_args!("the parameters of those that may be called can have at most {MAX_GRAMMAR_BYTES} bytes");
        return Err(ApiError::invalid("tools", problem));
    }
    memory.grow(READERS_BYTES)?;
    let _trees = memory.borrow(SCHEMA_EXPANSION * (bytes + functions.len() * MAX_NAME_BYTES))?;
    let (schema, name) = match &functions[..] {
        [only] => (only.arguments_schema()?.to_string(), Some(only.name.clone())),
        several => {
            let calls = several.iter().enumerate().map(Function::call_schema).collect::<Result<Value>>()?;
            (Value::from_iter([("anyOf", calls)]).to_string(), None)
        }
    };
    let own_schema = |function: &Function| Ok((function.name.clone(), function.arguments_schema()?.to_string()));
    let constraint = Constraint::ToolCall("tools", schema, functions.iter().map(own_schema).collect::<Result<_>>()?);
    // As at OpenAI, a format governs only a message's text, and a forced call has none.
    let other = generation.constraint.take().filter(|other| !["response_format", "text"].contains(&other.field()));
    generation.constraint = only_one([Some(constraint), other])?;
    Ok(Some(CallReader { is_wrapped: name.is_none(), name, held: String::new(), has_begun: false }))
}

/// The functions of which one must be called, or `None` if the reply is to be text.
fn callable<'a>(given: &Given<'a>) -> Result<Option<Vec<Function<'a>>>> {
    #[derive(Deserialize)]
    struct Offer<'a> {
        #[serde(borrow)]
        tools: Option<List<Tool<'a>, MAX_TOOLS>>,
    }
    let refuse = |problem: &str| ApiError::invalid("tool_choice", problem);
    let Some(choice) = given.read::<ToolFields>()?.tool_choice else { return Ok(None) };
    let chosen = match serde_json::from_str::<String>(choice.get()).as_deref() {
        Ok("none" | "auto" | "") => return Ok(None),
        Ok("required") => None,
        _ => {
            let function = serde_json::from_str(choice.get()).ok().and_then(Tool::into_function);
            Some(
                function
                    .ok_or_else(|| refuse(r#"must be "none", "auto", "required", or one function by its name"#))?
                    .name,
            )
        }
    };
    let offered = given.read::<Offer>()?.tools.into_iter().flat_map(|tools| tools.0).filter_map(Tool::into_function);
    let functions =
        Vec::from_iter(offered.filter(|function| chosen.as_ref().is_none_or(|name| *name == function.name)));
    match chosen {
        None if functions.is_empty() => Err(refuse("requires a call, but `tools` has no function")),
        Some(_) if functions.is_empty() => Err(refuse("names a function that is not in `tools`")),
        _ => check_names(&functions).map(|()| Some(functions)),
    }
}

fn check_names(functions: &[Function]) -> Result<()> {
    for (index, Function { name, .. }) in functions.iter().enumerate() {
        let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter));
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            let problem = format_args!(
                "a name must be 1 to {MAX_NAME_BYTES} letters, digits, `_`, `-` or `.`, and `{name}` is not"
            );
            return Err(ApiError::invalid("tools", problem));
        }
        if functions[..index].iter().any(|earlier| earlier.name == *name) {
            return Err(ApiError::invalid("tools", format_args!("two functions are named `{name}`")));
        }
    }
    Ok(())
}

impl Function<'_> {
    fn arguments_schema(&self) -> Result<Value> {
        let text = self.parameters.map_or("{}", RawValue::get);
        let Ok(Value::Object(mut schema)) = serde_json::from_str(text) else {
            return Err(ApiError::invalid(
                "tools",
                format_args!("the parameters of `{}` must be a JSON schema", self.name),
            ));
        };
        if schema.is_empty() {
            schema.insert("properties".to_owned(), json!({}));
        }
        schema.entry("type").or_insert(json!("object"));
        let mut schema = Value::Object(schema);
        if !combines_parts(&schema) {
            close_objects(&mut schema);
        }
        Ok(schema)
    }

    /// The schema of a call that names its function.
    fn call_schema((index, function): (usize, &Self)) -> Result<Value> {
        let mut arguments = function.arguments_schema()?;
        // With an id, a schema is the root of its own references.
        arguments["$id"] = json!(format!("json-schema:///tool{index}"));
        let properties = json!({"name": {"const": function.name}});
        let mut call = json!({"type": "object", "properties": properties, "required": ["name", "arguments"], "additionalProperties": false});
        // `json!` would copy the tree, which is charged for only once.
        call["properties"]["arguments"] = arguments;
        Ok(call)
    }
}

/// Whether several schemas describe one object together anywhere, so that none of them may be closed alone.
fn combines_parts(schema: &Value) -> bool {
    let borrowed = schema["allOf"].as_array().map_or(0, Vec::len) + usize::from(schema["$ref"].is_string());
    borrowed + usize::from(schema["properties"].is_object()) > 1
        || schema.as_object().is_some_and(|keywords| keywords.values().any(combines_parts))
        || schema.as_array().is_some_and(|items| items.iter().any(combines_parts))
}

/// Allows an object only the members that its schema lists. Left free, GPT-2 invents more until it runs out of tokens.
fn close_objects(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    if let Some(Value::Object(properties)) = keywords.get("properties") {
        let mut required = keywords.get("required").and_then(Value::as_array).into_iter().flatten();
        let lists_all = required.all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)));
        if lists_all && !ABOUT_OTHER_MEMBERS.iter().any(|&keyword| keywords.contains_key(keyword)) {
            keywords.insert("additionalProperties".to_owned(), json!(false));
        }
    }
    // Beside `properties`, each alternative describes only a part of the object.
    let has_properties = keywords.contains_key("properties");
    for (keyword, value) in keywords {
        match &**keyword {
            "items" => close_objects(value),
            "properties" | "$defs" | "definitions" => close_each(value),
            "anyOf" if !has_properties => close_each(value),
            _ => {}
        }
    }
}

fn close_each(schemas: &mut Value) {
    match schemas {
        Value::Object(named) => named.values_mut().for_each(close_objects),
        Value::Array(listed) => listed.iter_mut().for_each(close_objects),
        _ => {}
    }
}

/// Finds a call's name and arguments in one choice's text, as that arrives.
#[derive(Clone)]
pub struct CallReader {
    /// Whether the model writes the name too, in an object around the arguments.
    is_wrapped: bool,
    /// It is `None` until the model has chosen.
    pub name: Option<String>,
    /// The text that may yet turn out to be the wrapper's.
    held: String,
    has_begun: bool,
}

impl CallReader {
    /// Leaves only the arguments in the next piece of text. Returns the name with the call's first piece.
    pub fn read(&mut self, text: &mut String) -> Option<&str> {
        text.insert_str(0, &std::mem::take(&mut self.held));
        if self.name.is_none() {
            let Some((start, arguments)) = text.split_once(AROUND_NAME[1]) else {
                self.held = std::mem::take(text);
                return None;
            };
            self.name = Some(start.trim_start().trim_start_matches(AROUND_NAME[0]).to_owned());
            text.drain(..text.len() - arguments.len());
        }
        if self.is_wrapped && text.ends_with('}') {
            self.held.extend(text.pop());
        }
        self.name.as_deref().filter(|_| !std::mem::replace(&mut self.has_begun, true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_are_closed_unless_several_parts_describe_one() {
        let part = json!({"$ref": "#/$defs/Part"});
        for (member, is_closed) in [
            (json!({"allOf": [part], "description": "a"}), true),
            (json!({"allOf": [part, {"properties": {"b": {}}}]}), false),
            (json!({"$ref": "#/$defs/Part", "properties": {"b": {}}}), false),
        ] {
            let schema = json!({"properties": {"a": member}, "$defs": {"Part": {"properties": {"c": {}}}}});
            let parameters = serde_json::value::to_raw_value(&schema).unwrap();
            let schema = Function { name: "f".to_owned(), parameters: Some(&parameters) }.arguments_schema().unwrap();
            assert_eq!(schema["$defs"]["Part"]["additionalProperties"] == false, is_closed, "{member}");
        }
    }

    #[test]
    fn a_call_reads_the_same_wherever_its_text_is_split() {
        let arguments = r#"{"a": {"name": "}", "arguments": {}}}"#;
        let text = format!(r#"{{"name": "f", "arguments": {arguments}}}"#);
        for size in 1..=text.len() {
            let mut reader = CallReader { is_wrapped: true, name: None, held: String::new(), has_begun: false };
            let (mut names, mut read) = (String::new(), String::new());
            for piece in text.as_bytes().chunks(size) {
                let mut piece = String::from_utf8(piece.to_vec()).unwrap();
                names.extend(reader.read(&mut piece));
                read += &piece;
            }
            assert_eq!((&*names, &*read), ("f", arguments));
        }
    }
}
