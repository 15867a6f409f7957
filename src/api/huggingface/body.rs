//! The body that all tasks share.

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{IgnoredAny, MapAccess, SeqAccess};
use serde_json::value::RawValue;

use super::conversation::Turns;
use crate::api::error::{ApiError, Result};
use crate::api::json::{object, parse, without_mark};
use crate::api::routing::model_in_json;
use crate::host::Host;
use crate::params::values::{List, visited};
use crate::service::{MAX_SEQUENCES, Prompt, Texts};

pub struct InputTexts {
    pub prompts: Vec<Prompt>,
    /// Whether they came as a list, which gives the reply one more level.
    pub is_list: bool,
}

impl InputTexts {
    /// As transformers' pipelines read them, with all special tokens.
    pub fn read_whole(self, truncation: Option<i128>, keeps_start: bool) -> Texts {
        Texts { truncation, keeps_start, ..Texts::new("inputs", self.prompts) }
    }
}

pub enum Inputs {
    Texts(InputTexts),
    Conversation(Turns),
}

visited!(Inputs, "a string, a list of strings, or a conversation", {
    fn visit_str<E>(self, text: &str) -> std::result::Result<Inputs, E> {
        Ok(Inputs::Texts(InputTexts { prompts: vec![Prompt::Text(text.to_owned())], is_list: false }))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, texts: A) -> std::result::Result<Inputs, A::Error> {
        let List::<String, MAX_SEQUENCES>(texts) = Deserialize::deserialize(SeqAccessDeserializer::new(texts))?;
        Ok(Inputs::Texts(InputTexts { prompts: texts.into_iter().map(Prompt::Text).collect(), is_list: true }))
    }

    fn visit_map<A: MapAccess<'de>>(self, turns: A) -> std::result::Result<Inputs, A::Error> {
        Turns::deserialize(MapAccessDeserializer::new(turns)).map(Inputs::Conversation)
    }
});

#[derive(Deserialize)]
struct Settings<'a> {
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
    stream: Option<bool>,
}

impl<'a> Settings<'a> {
    fn parse(body: &'a [u8]) -> Result<Self> {
        let settings = if object(body).is_some() { parse(body)? } else { Self { parameters: None, stream: None } };
        match settings.parameters {
            Some(json) if !json.get().starts_with('{') => Err(ApiError::invalid("parameters", "must be an object")),
            _ => Ok(settings),
        }
    }

    fn parameters(&self) -> &'a [u8] {
        self.parameters.map_or("{}", RawValue::get).as_bytes()
    }
}

pub struct Body<'a> {
    /// A missing `inputs` is reported after the fields are screened, since a misspelling of it gives a better error.
    pub inputs: Option<Inputs>,
    /// A JSON object, which each task parses for itself.
    pub parameters: &'a [u8],
    pub streamed: bool,
    has_settings: bool,
}

impl<'a> Body<'a> {
    /// The body may also be `inputs` alone.
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Wrapped {
            inputs: Option<Inputs>,
        }
        let malformed = |error| {
            let problem = format_args!(r#"the body must be JSON such as {{"inputs": "Once upon a time"}}: {error}"#);
            ApiError::new(400, Some("invalid_json"), problem)
        };
        let inputs = match object(body) {
            Some(_) => parse::<Wrapped>(body)?.inputs,
            None => Some(serde_json::from_slice(without_mark(body)).map_err(malformed)?),
        };
        let settings = Settings::parse(body)?;
        Ok(Self {
            inputs,
            parameters: settings.parameters(),
            streamed: settings.stream == Some(true),
            has_settings: settings.parameters.is_some() || settings.stream.is_some(),
        })
    }

    pub fn has_only_texts(&self) -> bool {
        !self.has_settings && matches!(self.inputs, Some(Inputs::Texts(_)))
    }
}

/// Whether a body that was sent to `/generate` is TGI's. One that has gpt-2-simple's prompt is not.
pub fn is_tgi_body(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Probe<'a> {
        inputs: Option<IgnoredAny>,
        #[serde(borrow)]
        prefix: Option<&'a RawValue>,
        #[serde(borrow)]
        prompt: Option<&'a RawValue>,
    }
    parse::<Probe>(body).is_ok_and(|Probe { inputs, prefix, prompt }| {
        inputs.is_some() && [prefix, prompt].into_iter().flatten().all(|text| text.get() == r#""""#)
    })
}

/// The model is named inside `parameters`, or else beside `inputs`.
pub fn model(host: &Host, body: &[u8]) -> Result<Option<String>> {
    let beside_inputs = object(body).map(|body| model_in_json(host, body)).transpose()?.flatten();
    Ok(model_in_json(host, Settings::parse(body)?.parameters())?.or(beside_inputs))
}
