//! The Jinja environment that transformers gives a chat template.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Value};
use minijinja::{Environment, Error, ErrorKind};
use serde_json_fmt::JsonFormat;

/// The most template instructions that one rendering may execute.
const FUEL: u64 = 2_000_000;

pub fn new() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_debug(false);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(failure(message)));
    environment.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(failure)
    });
    environment.add_filter("tojson", to_json);
    Ok(environment)
}

pub fn failure(problem: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem.to_string())
}

/// transformers' `generation` tag marks the text to train on, and renders as its contents.
pub fn without_generation_tags(source: &str) -> String {
    let rewrite = |tag: &str| match tag.split_once("%}").map(|(inside, _)| inside.trim_matches(['-', '+']).trim()) {
        Some("generation") => tag.replacen("generation", "if true", 1),
        Some("endgeneration") => tag.replacen("endgeneration", "endif", 1),
        _ => tag.to_owned(),
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

/// Python's `json.dumps`, which transformers puts in the place of Jinja's filter for HTML.
fn to_json(value: Value, ensure_ascii: Option<bool>, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<Value>>("indent")?.filter(|indent| !indent.is_none());
    let indent = indent.map(|indent| indent.as_usize().map_or_else(|| indent.to_string(), |width| " ".repeat(width)));
    let usual = [if indent.is_some() { "," } else { ", " }, ": "].map(str::to_owned);
    let separators = options.get::<Option<Vec<String>>>("separators")?.map_or(Ok(usual), TryFrom::try_from);
    let [comma, colon] = separators.map_err(|_| failure("tojson needs two separators"))?;
    let only_ascii = options.get::<Option<bool>>("ensure_ascii")?.or(ensure_ascii).unwrap_or(false);
    let mut json = serde_json::to_value(&value).map_err(failure)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        json.sort_all_objects();
    }
    options.assert_all_used()?;
    let format = JsonFormat::new().comma(comma).and_then(|format| format.colon(colon)?.indent(indent));
    let format = format.map_err(|error| failure(format!("tojson's separators and indent must be JSON's: {error}")))?;
    let text = format.ascii(only_ascii).format_to_string(&json).map_err(failure)?;
    // Python escapes DEL along with all that is not ASCII.
    Ok(if only_ascii { text.replace('\x7f', "\\u007f") } else { text })
}
