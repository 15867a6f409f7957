//! One row of the table of fields.

use serde_json::Value;

use super::route::Route;

pub(super) const UNLIMITED: f64 = f64::INFINITY;
/// No value that turns a field off is longer, so a longer one need not be parsed.
const MAX_OFF_BYTES: usize = 64;
/// Among a field's off values, this stands for every negative number.
pub(super) const NEGATIVE: &str = "below 0";

/// What an honoured field holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Switch,
    /// With its least and its greatest value.
    Integer(f64, f64),
    Number(f64, f64),
    Text,
    /// A text, or a list of them.
    Texts,
    /// A token id, or a list of them.
    TokenIds,
    /// One of these JSON values.
    OneOf(&'static [&'static str]),
    /// A value with this JSON Schema.
    Json(&'static str),
    /// A value with the schema of this name in the OpenAPI document.
    Named(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Support {
    Honoured(Kind),
    /// No value of it changes what a GPT-2 answers.
    Harmless,
    /// It is refused unless it is off.
    Refused,
}

#[derive(Debug, Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    /// Its other spellings. If several are given, the first that is not empty wins, and `name` is first unless it is listed.
    pub aliases: &'static [&'static str],
    pub routes: &'static [Route],
    pub support: Support,
    /// The JSON values at which it does nothing, and so is accepted on any route. Null and empty values always count.
    pub off: &'static [&'static str],
    pub is_required: bool,
    /// If transformers' `GenerationConfig` has it, its default there. An older `config.json` may list all of those.
    pub transformers_default: Option<&'static [&'static str]>,
    /// Whether it is there only for the clients of another server.
    pub is_borrowed: bool,
    /// For a refused field, this is what to use in its place, if anything.
    pub meaning: &'static str,
}

pub(super) const fn honoured(name: &'static str, kind: Kind, meaning: &'static str) -> Field {
    let off: &[&str] = if matches!(kind, Kind::Switch) { &["false"] } else { &[] };
    Field { support: Support::Honoured(kind), meaning, ..refused(name, off) }
}

pub(super) const fn refused(name: &'static str, off: &'static [&'static str]) -> Field {
    let (routes, support) = (&Route::ALL, Support::Refused);
    Field {
        name,
        aliases: &[],
        routes,
        support,
        off,
        is_required: false,
        transformers_default: None,
        is_borrowed: false,
        meaning: "",
    }
}

pub(super) const fn harmless(name: &'static str) -> Field {
    Field { support: Support::Harmless, ..refused(name, &[]) }
}

impl Field {
    pub(super) const fn or(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub(super) const fn on(self, routes: &'static [Route]) -> Self {
        Self { routes, ..self }
    }

    pub(super) const fn off_at(self, off: &'static [&'static str]) -> Self {
        Self { off, ..self }
    }

    pub(super) const fn instead(self, meaning: &'static str) -> Self {
        Self { meaning, ..self }
    }

    pub(super) const fn in_transformers(self, default: &'static [&'static str]) -> Self {
        Self { transformers_default: Some(default), ..self }
    }

    pub(super) const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub(super) const fn borrowed(self) -> Self {
        Self { is_borrowed: true, ..self }
    }

    pub fn kind(&self) -> Option<Kind> {
        if let Support::Honoured(kind) = self.support { Some(kind) } else { None }
    }

    /// Every spelling, the one that wins first.
    pub fn spellings(&self) -> impl Iterator<Item = &'static str> {
        Some(self.name).filter(|name| !self.aliases.contains(name)).into_iter().chain(self.aliases.iter().copied())
    }

    pub(super) fn is_off(&self, json: &str) -> bool {
        short_value(json).is_some_and(|value| is_empty(&value) || is_among(&value, self.off))
    }
}

fn short_value(json: &str) -> Option<Value> {
    serde_json::from_str(Some(json).filter(|json| json.len() <= MAX_OFF_BYTES)?).ok()
}

pub(super) fn is_blank(json: &str) -> bool {
    short_value(json).is_some_and(|value| is_empty(&value))
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Whether the value is one of these JSON texts. `1` and `1.0` are the same.
pub(super) fn is_among(value: &Value, texts: &[&str]) -> bool {
    let mut others = texts.iter().filter_map(|text| serde_json::from_str::<Value>(text).ok());
    others.any(|other| other == *value || other.is_number() && other.as_f64() == value.as_f64())
        || texts.contains(&NEGATIVE) && value.as_f64().is_some_and(|number| number < 0.0)
}

impl Kind {
    /// Refuses a number that is out of range. A value of another type is left to its parser.
    pub(super) fn check_range(self, json: &str) -> Result<(), String> {
        let (Self::Integer(least, most) | Self::Number(least, most), Ok(value)) = (self, json.parse::<f64>()) else {
            return Ok(());
        };
        match most {
            _ if (least..=most).contains(&value) => Ok(()),
            UNLIMITED => Err(format!("must be {least} or more, not {value}")),
            _ => Err(format!("must be from {least} to {most}, not {value}")),
        }
    }
}
