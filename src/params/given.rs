//! Screens a body's fields against the table, in one pass, so that none is passed over in silence.

use serde::de::value::MapDeserializer;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::{RawValue, to_raw_value};
use serde_path_to_error::Segment;

use super::field::{Field, Support, is_blank};
use super::overrides::Overrides;
use super::problem::{Fault, FieldError, shortened};
use super::route::Route;
use super::table::{counterpart, near_miss, rows_spelled};

/// More than the table has.
const MAX_FIELDS: usize = 512;

type Result<T> = std::result::Result<T, FieldError>;

/// An object's members, in order, with their values unparsed.
pub struct Entries<V>(pub Vec<(String, V)>);

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Entries<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, V: Deserialize<'de>> Visitor<'de> for Entries<V> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> std::result::Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            if self.0.len() == MAX_FIELDS {
                return Err(Error::custom(format!("there may be at most {MAX_FIELDS} fields")));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Decides what becomes of each name on one route.
pub struct Screen {
    route: Route,
    /// The names that are in no row, and near none.
    pub unknown: Vec<String>,
}

impl Screen {
    pub fn new(route: Route) -> Self {
        Self { route, unknown: Vec::new() }
    }

    /// Returns the row that honours the name, and the table's copy of that spelling. `None` means that it does nothing.
    pub fn admit(&mut self, name: &str, json: &str) -> Result<Option<(&'static Field, &'static str)>> {
        // A form's values are strings, whatever they stand for.
        let loose = (self.route == Route::Gpt2Simple).then(|| unquoted(json)).flatten();
        let json = loose.as_deref().unwrap_or(json);
        let Some((spelling, rows)) = rows_spelled(name) else {
            if let Some(known) = near_miss(name, self.route).filter(|_| !is_blank(json)) {
                return Err(FieldError::new(
                    Fault::Invalid,
                    name,
                    format_args!("is no field; did you mean `{known}`?"),
                ));
            }
            self.unknown.push(shortened(name));
            return Ok(None);
        };
        let own = rows.iter().find(|field| field.routes.contains(&self.route));
        let problem = match own.map(|&field| (field, field.support)) {
            Some((field, Support::Honoured(kind))) => {
                kind.check_range(json).map_err(|problem| FieldError::new(Fault::Invalid, name, problem))?;
                return Ok(Some((field, spelling)));
            }
            Some((_, Support::Harmless)) => return Ok(None),
            _ if self.is_misplaced(rows) && json != "null" => "belongs inside `parameters`".to_owned(),
            _ if rows.iter().any(|field| field.is_off(json)) => return Ok(None),
            None if self.route == Route::HfGeneration
                && rows.iter().any(|field| field.routes.contains(&Route::HfBody) && field.kind().is_some()) =>
            {
                "belongs beside `inputs`, and not inside `parameters`".to_owned()
            }
            Some((field, Support::Refused)) => {
                let separator = if field.meaning.is_empty() { "" } else { "; " };
                format!("is not supported, so {}{separator}{}", turning_off(field), field.meaning)
            }
            None => {
                let usual = rows
                    .iter()
                    .max_by_key(|field| (field.kind().is_some(), field.routes.len()))
                    .expect("a spelling has a row");
                let other = rows.iter().find_map(|field| counterpart(field, self.route));
                let remedy = other.map_or(turning_off(usual), |name| format!("here use `{name}`"));
                format!("is a field of {}, and not of {}; {remedy}", usual.routes[0].title(), self.route.title())
            }
        };
        Err(FieldError::new(Fault::Unsupported, name, problem))
    }

    /// Hugging Face passed over a setting that stood beside `inputs`, so its author never got what was meant.
    fn is_misplaced(&self, rows: &[&Field]) -> bool {
        let is_parameter = |route: &Route| matches!(route, Route::HfGeneration | Route::HfClassification);
        self.route == Route::HfBody
            && rows.iter().any(|field| field.kind().is_some() && field.routes.iter().any(is_parameter))
    }
}

fn turning_off(field: &Field) -> String {
    field.off.first().map_or("leave it out".to_owned(), |value| format!("leave it out or set it to {value}"))
}

/// The JSON value that a short string spells, such as `"True"` or `"0.7"`.
fn unquoted(json: &str) -> Option<String> {
    let text = Some(json).filter(|json| json.len() < 64)?.strip_prefix('"')?.strip_suffix('"')?.trim().to_lowercase();
    serde_json::from_str::<&RawValue>(&text).is_ok().then_some(text)
}

struct Value<'a> {
    field: &'static Field,
    spelling: &'static str,
    json: &'a RawValue,
}

/// The honoured fields of one body, each under its own name. Null counts as left out.
pub struct Given<'a> {
    values: Vec<Value<'a>>,
    pub unknown: Vec<String>,
}

impl<'a> Given<'a> {
    pub fn new(route: Route, entries: impl IntoIterator<Item = (impl AsRef<str>, &'a RawValue)>) -> Result<Self> {
        let (mut screen, mut values) = (Screen::new(route), Vec::<Value>::new());
        for (name, json) in entries {
            let Some((field, spelling)) = screen.admit(name.as_ref(), json.get())? else { continue };
            if values.iter().any(|earlier| earlier.spelling == spelling) {
                return Err(FieldError::new(Fault::Invalid, spelling, "is a duplicate field"));
            }
            values.push(Value { field, spelling, json });
        }
        values.retain(|value| value.json.get() != "null");
        let rank = |value: &Value| value.field.spellings().position(|spelling| spelling == value.spelling);
        values.sort_by_key(|value| (value.field.name, is_blank(value.json.get()), rank(value)));
        values.dedup_by_key(|value| value.field.name);
        Ok(Self { values, unknown: screen.unknown })
    }

    /// Parses the fields that a struct has members for.
    pub fn read<T: Deserialize<'a>>(&self) -> Result<T> {
        serde_path_to_error::deserialize(Members(&self.values)).map_err(|error| {
            let Some(Segment::Map { key }) = error.path().iter().next() else {
                // serde reports a missing field against the whole object, with the name in backticks.
                let message = error.inner().to_string();
                return FieldError::new(
                    Fault::Invalid,
                    message.split('`').nth(1).unwrap_or("body"),
                    "is a missing field",
                );
            };
            let spelling =
                self.values.iter().find(|value| value.field.name == key).map_or(&**key, |value| value.spelling);
            FieldError { within: shortened(error.path()).split_off(key.len()), ..unparsed(spelling, error.inner()) }
        })
    }

    pub fn overrides(&self) -> Result<Overrides> {
        let mut overrides = Overrides::default();
        for Value { field, spelling, json } in &self.values {
            overrides.set(field.name, json).map_err(|error| unparsed(spelling, &error))?;
        }
        Ok(overrides)
    }
}

impl Overrides {
    /// Reads settings that a person wrote down, where no reply could name an unknown one.
    pub fn from_values<'v>(values: impl IntoIterator<Item = (impl AsRef<str>, &'v serde_json::Value)>) -> Result<Self> {
        let raw = |(name, value)| (name, to_raw_value(value).expect("a value has only string keys"));
        let entries = Vec::from_iter(values.into_iter().map(raw));
        let given = Given::new(Route::Settings, entries.iter().map(|(name, json)| (name, &**json)))?;
        match given.unknown.first() {
            Some(name) => Err(FieldError::new(Fault::Invalid, name, "is not one of the generation settings")),
            None => given.overrides(),
        }
    }
}

fn unparsed(spelling: &str, error: &serde_json::Error) -> FieldError {
    let message = shortened(error);
    let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
    FieldError::new(if error.is_data() { Fault::Invalid } else { Fault::Malformed }, spelling, problem)
}

/// Shows a struct only its own members, so that no other value is scanned again.
struct Members<'b, 'a>(&'b [Value<'a>]);

impl<'a> Deserializer<'a> for Members<'_, 'a> {
    type Error = serde_json::Error;

    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, members: &[&str], visitor: V) -> serde_json::Result<V::Value> {
        let own = self.0.iter().filter(|value| members.contains(&value.field.name));
        visitor.visit_map(MapDeserializer::new(own.map(|value| (value.field.name, value.json))))
    }

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> serde_json::Result<V::Value> {
        self.deserialize_struct("", &[], visitor)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
