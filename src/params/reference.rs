//! Writes the reference page and Python's types from the table, and checks that the files in the tree are those.
//! `UPDATE_REFERENCE=1 cargo test --lib reference` rewrites them.

use std::path::Path;

use super::field::{Field, Kind, Support};
use super::overrides::SETTINGS;
use super::route::Route;
use super::route_fields::{LAYERS, ROUTE_FIELDS};
use super::scoring_fields::SCORING_FIELDS;
use super::table::{FIELDS, honoured_on};

const PAGE_START: &str = "\
# Request fields

```sh
curl localhost:8000/v1/completions -d '{\"prompt\": \"Once\", \"max_tokens\": 40, \"temperature\": 0.8, \"top_p\": 0.9}'
```

No field is passed over in silence. Null always means the default.

| A field that is | Gets |
|---|---|
| Listed below for its route | What the table says. Of several spellings, the first listed that is not empty wins. |
| Another route's, or [not implemented](#refused-fields) | 400, with the name to use if there is one; but 200 if it is empty or off, as a front end's unused sliders are |
| A near miss of a known name, such as `temprature` | 400, with the right name, unless it is empty |
| Anything else | 200, and its name in the reply's `X-Unknown-Fields` header, which holds up to 16, percent-encoded |

This page is made from the server's own table, in [src/params](../src/params).
";

fn code(names: impl IntoIterator<Item = &'static str>) -> String {
    Vec::from_iter(names.into_iter().map(|name| format!("`{name}`"))).join(", ")
}

fn values(kind: Kind) -> String {
    let range = |noun: &str, least: f64, most: f64| match (least.is_finite(), most.is_finite()) {
        (true, true) => format!("{least} to {most}"),
        (true, false) => format!("{least} or more"),
        _ => noun.to_owned(),
    };
    match kind {
        Kind::Switch => "true, false".to_owned(),
        Kind::Integer(least, most) => range("a whole number", least, most),
        Kind::Number(least, most) => range("a number", least, most),
        Kind::Text => "a text".to_owned(),
        Kind::Texts => "a text or a list".to_owned(),
        Kind::TokenIds => "token ids".to_owned(),
        Kind::OneOf(values) => code(values.iter().map(|value| value.trim_matches('"'))),
        _ if kind == LAYERS => "a whole number, a list, `all`".to_owned(),
        Kind::Json(_) | Kind::Named(_) => "JSON".to_owned(),
    }
}

fn table<'a>(title: &str, lead: &str, fields: impl Iterator<Item = &'a Field>) -> String {
    let row = |field: &Field| {
        Some(format!("| {} | {} | {} |\n", code(field.spellings()), values(field.kind()?), field.meaning))
    };
    let lead = if lead.is_empty() { String::new() } else { format!("{lead}\n\n") };
    format!(
        "\n## {title}\n\n{lead}| Field | Values | Meaning |\n|---|---|---|\n{}",
        String::from_iter(fields.filter_map(row))
    )
}

/// One row for each value of `key`, in the order in which they first come.
fn grouped(support: Support, key: impl Fn(&Field) -> String) -> String {
    let mut groups = Vec::<(String, Vec<&str>)>::new();
    for field in FIELDS.iter().filter(|field| field.support == support) {
        match groups.iter_mut().find(|(other, _)| *other == key(field)) {
            Some((_, names)) => names.extend(field.spellings()),
            None => groups.push((key(field), field.spellings().collect())),
        }
    }
    groups.into_iter().map(|(key, names)| format!("| {} | {key} |\n", code(names))).collect()
}

fn page() -> String {
    let is_common = |field: &&Field| field.routes.len() + 1 == Route::ALL.len();
    let mut page = PAGE_START.to_owned() + &table("Every route", "", ROUTE_FIELDS.iter().filter(is_common));
    let lead = "Completions, chat, Responses and Hugging Face's `parameters` take these, and so do `--defaults`, the commands as\n\
        flags, Python and the library. What a request leaves out comes from [the defaults](fine-tunes.md#defaults).";
    page += &table("Settings of a generation", lead, SETTINGS.iter().filter(|field| !field.is_borrowed));
    page += &table("Other servers' settings", "These work too.", SETTINGS.iter().filter(|field| field.is_borrowed));
    for route in Route::ALL.into_iter().filter(|&route| route != Route::Settings) {
        let own = ROUTE_FIELDS
            .iter()
            .chain(SCORING_FIELDS)
            .filter(|field| field.routes.contains(&route) && !is_common(field));
        page += &table(route.title(), "", own);
    }
    page += "\n## Refused fields\n\nThese would change the answer, and are not implemented. Except on a route that lists it above, each gets a\n\
        400 with the code `unsupported_parameter`, unless it is null, empty or off.\n\n| Fields | Off at | In its place |\n|---|---|---|\n";
    page += &grouped(Support::Refused, |field| format!("{} | {}", code(field.off.iter().copied()), field.meaning));
    page += "\n## Harmless fields\n\nAny value of these is accepted, on a route that neither honours nor refuses it.\n\n| Fields | Why |\n|---|---|\n";
    page + &grouped(Support::Harmless, |field| field.meaning.to_owned())
}

fn python_type(field: &Field, kind: Kind) -> String {
    let literal = |value: &&str| value.replace("true", "True").replace("false", "False");
    match kind {
        Kind::Switch => "bool",
        Kind::Integer(..) => "int",
        Kind::Number(..) => "float",
        Kind::Text => "str",
        Kind::Texts => "str | Iterable[str]",
        Kind::Named("Prompts") => "str | Iterable[Any]",
        Kind::TokenIds => "int | Sequence[int]",
        Kind::OneOf(values) => return format!("Literal[{}]", Vec::from_iter(values.iter().map(literal)).join(", ")),
        _ if kind == LAYERS => r#"int | Sequence[int] | Literal["all"]"#,
        // These also take a pydantic class.
        _ if ["response_format", "guided_json"].contains(&field.name) => "Mapping[Any, Any] | type[Any]",
        Kind::Json(schema) if schema.starts_with(r#"{"type": "array""#) => "Sequence[Any]",
        Kind::Json(_) | Kind::Named(_) => "Mapping[Any, Any]",
    }
    .to_owned()
}

/// The package's methods fill these in themselves, or have no way to return what they ask for.
const NOT_IN_PYTHON: [&str; 26] = [
    "allow_gaps",
    "allow_repeats",
    "check_only",
    "encoding_format",
    "first_vector",
    "group_by",
    "input",
    "logprobs",
    "max_vectors",
    "messages",
    "missing",
    "model",
    "n_probs",
    "one_text",
    "order_by",
    "page",
    "prompt",
    "return_tokens_as_token_ids",
    "row_numbers",
    "stream",
    "stream_options",
    "summary_only",
    "table",
    "tool_choice",
    "tools",
    "top_logprobs",
];

fn python_class(name: &str, routes: &[Route]) -> String {
    let fields = FIELDS
        .iter()
        .filter(|field| routes.iter().any(|&route| honoured_on(route).any(|own| std::ptr::eq(own, *field))));
    let members = fields.filter(|field| !NOT_IN_PYTHON.contains(&field.name)).flat_map(|field| {
        field
            .spellings()
            .filter_map(|spelling| Some(format!("    {spelling}: {} | None\n", python_type(field, field.kind()?))))
    });
    format!("\n\nclass {name}(TypedDict, total=False):\n{}", String::from_iter(members))
}

fn python() -> String {
    let classes = [
        python_class("Options", &[Route::Completions, Route::Chat]),
        python_class("ScoringFields", &[Route::Surprisal]),
        python_class("EmbeddingFields", &[Route::Embeddings]),
        python_class("ClassifyingFields", &[Route::Classify]),
    ];
    let start = "\"\"\"Each route's fields, which docs/fields.md describes. src/params/reference.rs writes this file.\"\"\"\n\n\
        from collections.abc import Iterable, Mapping, Sequence\nfrom typing import Any, Literal, TypedDict\n";
    start.to_owned() + &classes.concat()
}

#[test]
fn the_files_in_the_tree_are_made_from_the_table() {
    for (name, text) in [("docs/fields.md", page()), ("python/gpt2_server/_fields.py", python())] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        if std::env::var_os("UPDATE_REFERENCE").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == text, "{name} is out of date; see the top of {}", file!());
    }
}
