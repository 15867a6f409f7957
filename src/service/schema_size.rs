//! Measures a JSON schema or a pattern before it is compiled. The compiler follows references on the stack and multiplies out
//! alternatives, so a few kilobytes of schema could otherwise take any amount of either.

use serde_json::Value;

const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 20_000;
/// What a class of Unicode letters counts as. Each is spelled out as hundreds of ranges before any limit applies.
const WIDE_CLASS_NODES: usize = 160;

/// A schema with its references followed and its alternatives multiplied out.
#[derive(Clone, Copy)]
struct Size {
    alternatives: usize,
    nodes: usize,
}

impl Size {
    const LEAF: Self = Self { alternatives: 1, nodes: 1 };

    /// Both must hold, so each alternative of one is merged with each of the other.
    fn and(self, other: Self) -> Result<Self, String> {
        let nodes = self.nodes * other.alternatives + other.nodes * self.alternatives;
        Self { alternatives: self.alternatives * other.alternatives, nodes }.checked()
    }

    fn or(self, other: Self) -> Result<Self, String> {
        Self { alternatives: self.alternatives + other.alternatives, nodes: self.nodes + other.nodes }.checked()
    }

    /// `other` is a part of this one, such as a property.
    fn with_part(self, other: Self) -> Result<Self, String> {
        Self { alternatives: self.alternatives.max(other.alternatives), nodes: self.nodes + other.nodes }.checked()
    }

    fn checked(self) -> Result<Self, String> {
        if self.nodes <= MAX_NODES {
            Ok(self)
        } else {
            Err(format!("the schema expands to more than {MAX_NODES} parts"))
        }
    }
}

pub fn check(schema: &Value) -> Result<(), String> {
    measure(schema, schema, &mut Vec::new()).map(drop)
}

pub fn check_pattern(pattern: &str) -> Result<(), String> {
    pattern_size(pattern).map(drop)
}

/// Errs on the large side, and so needs no parser.
fn pattern_size(pattern: &str) -> Result<Size, String> {
    let (mut characters, mut nodes) = (pattern.chars(), 0);
    // Ignoring case spells a range out character by character.
    let mut after_dash = false;
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        nodes += match escaped {
            Some('w' | 'W' | 'p' | 'P') => WIDE_CLASS_NODES,
            Some('x' | 'u' | 'U') if after_dash => WIDE_CLASS_NODES,
            Some('d' | 'D' | 's' | 'S') => WIDE_CLASS_NODES / 10,
            _ if after_dash && !character.is_ascii() => WIDE_CLASS_NODES,
            _ => 0,
        };
        after_dash = character == '-' || after_dash && character.is_whitespace();
    }
    let most = MAX_NODES / WIDE_CLASS_NODES;
    let too_many =
        |_| format!("a pattern may have at most {most} classes such as \\w or \\pL; use a count, as in \\w{{9}}");
    Size { alternatives: 1, nodes }.checked().map_err(too_many)
}

fn measure<'a>(root: &'a Value, value: &'a Value, path: &mut Vec<&'a Value>) -> Result<Size, String> {
    // A recursive reference is compiled once.
    if path.iter().any(|&ancestor| std::ptr::eq(ancestor, value)) {
        return Ok(Size::LEAF);
    }
    if path.len() == MAX_DEPTH {
        return Err(format!("the schema is more than {MAX_DEPTH} levels deep, counting through references"));
    }
    path.push(value);
    let (mut own, mut combined) = (Size::LEAF, Size::LEAF);
    for item in value.as_array().into_iter().flatten() {
        own = own.with_part(measure(root, item, path)?)?;
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        match (key.as_str(), member) {
            ("$defs" | "definitions", _) if path.len() == 1 => {}
            ("$id" | "id", Value::String(_))
                if path.len() > 1 && (key == "$id" || root.get("$schema").is_some_and(is_draft_4)) =>
            {
                return Err(format!("`{key}` is supported only at the top of a schema"));
            }
            ("$ref", Value::String(reference)) => {
                let target = reference
                    .strip_prefix('#')
                    .filter(|pointer| !pointer.contains('%'))
                    .and_then(|pointer| root.pointer(pointer));
                let target = target
                    .ok_or_else(|| format!("`{reference}` is not a path within this schema, such as #/$defs/Name"))?;
                combined = combined.and(measure(root, target, path)?)?;
            }
            ("pattern", Value::String(pattern)) => own = own.with_part(pattern_size(pattern)?)?,
            ("patternProperties", Value::Object(members)) => {
                for (pattern, member) in members {
                    own = own.with_part(pattern_size(pattern)?)?.with_part(measure(root, member, path)?)?;
                }
            }
            ("allOf", Value::Array(parts)) => {
                for part in parts {
                    combined = combined.and(measure(root, part, path)?)?;
                }
            }
            ("anyOf" | "oneOf" | "enum", Value::Array(options)) if !options.is_empty() => {
                let mut either = Size { alternatives: 0, nodes: 0 };
                for option in options {
                    either = either.or(measure(root, option, path)?)?;
                }
                combined = combined.and(either)?;
            }
            _ => own = own.with_part(measure(root, member, path)?)?,
        }
    }
    path.pop();
    // With nothing to merge, alternatives inside the parts are not multiplied.
    if combined.nodes == 1 { Ok(own) } else { own.and(combined) }
}

/// The one draft in which `id` moves the base of references.
fn is_draft_4(dialect: &Value) -> bool {
    dialect.as_str().is_some_and(|uri| uri.contains("draft-04"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn definitions(count: usize, body: impl Fn(Value) -> Value) -> Value {
        let reference = |index: usize| json!({"$ref": format!("#/$defs/{index}")});
        let definition =
            |index: usize| (index.to_string(), if index == count { json!({}) } else { body(reference(index + 1)) });
        json!({"$defs": (0..=count).map(definition).collect::<serde_json::Map<_, _>>(), "$ref": "#/$defs/0"})
    }

    #[test]
    fn ordinary_and_recursive_schemas_pass() {
        let country = json!({"type": "string", "enum": (0..250).map(|code| code.to_string()).collect::<Vec<_>>()});
        let tree = json!({"properties": {"home": country, "children": {"anyOf": [{"items": {"$ref": "#"}}, {"type": "null"}]}}});
        assert_eq!(check(&tree), Ok(()));
        assert_eq!(check(&definitions(8, |next| json!({"properties": {"a": next, "b": {"type": "string"}}}))), Ok(()));
    }

    #[test]
    fn wide_classes_are_counted_wherever_they_stand() {
        assert_eq!(check_pattern(&r"\w".repeat(125)).and(check_pattern(&r"\\w[a-z]\-é".repeat(2000))), Ok(()));
        for class in [r"\w", r"\pL", r"[\x00-\x{10ffff}]", "[a-\u{ffff}]"] {
            let (whole, half) = (class.repeat(126), class.repeat(63));
            assert!(check_pattern(&whole).unwrap_err().contains("at most 125"));
            assert!(check(&json!({"items": {"pattern": half}, "patternProperties": {half.clone(): {}}})).is_err());
        }
    }

    #[test]
    fn chains_doublings_and_products_are_refused() {
        assert!(check(&definitions(100, |next| next)).unwrap_err().contains("deep"));
        assert!(check(&definitions(18, |next| json!({"anyOf": [next, next]}))).unwrap_err().contains("expands"));
        let either = json!({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]});
        assert!(check(&json!({"allOf": vec![either; 15]})).unwrap_err().contains("expands"));
    }
}
