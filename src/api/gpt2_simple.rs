//! `/generate`, for pages written against gpt-2-simple and gpt-2-cloud-run. Errors have OpenAI's shape.

use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::exchange::{ErrorWording, Exchange, Request};
use super::json;
use super::routing::Names;
use crate::host::Host;
use crate::params::values::visited;
use crate::params::{Entries, Overrides, ProtocolDefaults, Route, Screen};
use crate::service::{Generation, Input, Prompt};

const DEFAULTS: ProtocolDefaults = ProtocolDefaults { temperature: 0.7, ..ProtocolDefaults::new(1023) };
const WORDING: ErrorWording = ErrorWording {
    field_names: &[("n", "nsamples"), ("stop", "truncate"), ("max_tokens", "length")],
    ..ErrorWording::PLAIN
};
/// A form's value that is longer than this is neither a number nor off, so only its start is screened.
const SCREENED_BYTES: usize = 100;

/// Any JSON scalar, as text. gpt-2-cloud-run's pages send all form values as strings, even numbers.
struct Loose(String);

visited!(Loose, "a string, a number or a boolean", {
    fn visit_str<E>(self, value: &str) -> std::result::Result<Loose, E> {
        Ok(Loose(value.to_owned()))
    }

    fn visit_bool<E>(self, value: bool) -> std::result::Result<Loose, E> {
        Ok(Loose(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> std::result::Result<Loose, E> {
        Ok(Loose(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> std::result::Result<Loose, E> {
        Ok(Loose(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> std::result::Result<Loose, E> {
        Ok(Loose(value.to_string()))
    }
});

/// Parses an optional field. An empty string, which a form sends for an empty box, means the default.
fn read<T: FromStr>(field: &str, value: Option<Loose>, expected: &str) -> Result<Option<T>> {
    let Some(text) = value.map(|value| value.0.trim().to_lowercase()).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    // The screen has seen only short values, and only those that JSON could spell.
    Screen::new(Route::Gpt2Simple).admit(field, &text)?;
    text.parse().map(Some).map_err(|_| ApiError::invalid(field, format_args!("expected {expected}, not {text:?}")))
}

#[derive(Deserialize)]
struct GenerateRequest {
    prefix: Option<String>,
    prompt: Option<String>,
    length: Option<Loose>,
    temperature: Option<Loose>,
    top_k: Option<Loose>,
    top_p: Option<Loose>,
    truncate: Option<String>,
    include_prefix: Option<Loose>,
    nsamples: Option<Loose>,
    seed: Option<Loose>,
}

#[derive(Serialize, ToSchema)]
pub struct Generated<'a> {
    /// The first sample.
    text: &'a str,
    /// Every sample, when there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    texts: Option<Vec<&'a str>>,
}

fn is_json(body: &[u8]) -> bool {
    body.trim_ascii_start().first().is_some_and(|first| b"{[\"\xef".contains(first))
}

/// Parses JSON, a query string or a form, judging by the first byte and ignoring the content type.
fn parse_any<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    if is_json(body) {
        json::parse(body)
    } else {
        serde_urlencoded::from_bytes(body).map_err(|error| ApiError::new(400, None, error))
    }
}

impl GenerateRequest {
    fn parse(request: &Request) -> Result<Self> {
        let body = request.body;
        if is_json(body) {
            return Ok(request.fields(Route::Gpt2Simple)?.read()?);
        }
        let mut screen = Screen::new(Route::Gpt2Simple);
        for (name, text) in parse_any::<Entries<String>>(body)?.0 {
            screen.admit(&name, &serde_json::json!(text[..text.floor_char_boundary(SCREENED_BYTES)]).to_string())?;
        }
        request.ticket.progress.note_unknown(&screen.unknown);
        parse_any(body)
    }

    fn generation(self) -> Result<Generation> {
        const WHOLE: &str = "a whole number";
        let (top_p, top_k) = (read::<f32>("top_p", self.top_p, "a number")?, read("top_k", self.top_k, WHOLE)?);
        let overrides = Overrides {
            temperature: read("temperature", self.temperature, "a number")?,
            top_k: if top_p.is_some_and(|top_p| top_p != 0.0) { Some(0) } else { top_k },
            top_p: top_p.map(|top_p| if top_p == 0.0 { 1.0 } else { top_p }),
            seed: read("seed", self.seed, WHOLE)?,
            n: read("nsamples", self.nsamples, WHOLE)?,
            max_tokens: read("length", self.length, WHOLE)?,
            stop: self.truncate.map(|stop| vec![stop]),
            ..Overrides::default()
        };
        let echo = match read::<String>("include_prefix", self.include_prefix, "text")?.as_deref() {
            None | Some("true" | "1" | "on") => true,
            Some("false" | "0" | "off") => false,
            Some(other) => {
                return Err(ApiError::invalid("include_prefix", format_args!("expected true or false, not {other:?}")));
            }
        };
        let input = Input::Prompts(
            "prefix",
            vec![Prompt::Text(self.prefix.filter(|prefix| !prefix.is_empty()).or(self.prompt).unwrap_or_default())],
        );
        Ok(Generation { echo, ..Generation::new(input, overrides, DEFAULTS) })
    }
}

/// Pages send all sorts of things as `model`, so it counts only where there is a choice.
pub fn model(host: &Host, body: &[u8]) -> Result<Option<String>> {
    if host.catalogue().0.len() == 1 {
        return Ok(None);
    }
    Ok(parse_any::<Names>(body)?.given().next())
}

pub fn parse(request: &Request) -> Result<Exchange> {
    let generation = GenerateRequest::parse(request)?.generation()?;
    Ok(Exchange::growing(generation, WORDING, false, async |mut reply, replier| {
        let samples = reply.collect().await?;
        let texts = (samples.len() > 1).then(|| samples.iter().map(|sample| sample.text.as_str()).collect());
        replier.whole(&Generated { text: &samples[0].text, texts })
    }))
}
