//! Parses a line of OpenAI's batch format, runs it, and writes its result.

use std::io::{self, Write};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::call::Call;
use super::earlier_defaults::{EARLIER_ROUTES, state_earlier_defaults};
use super::stored::LINE_START;
use super::version::Version;
use crate::api::{ApiError, Json};
use crate::host::Host;
use crate::jobs::digests::{Served, short_digest};
use crate::jobs::records::{Line, Lines};
use crate::jobs::{Error, Item, Outcome, Recent};
use crate::service::{Classifier, RequestProgress, ServedModel};

const MAX_CUSTOM_ID_BYTES: usize = 1024;

#[derive(Deserialize)]
struct Fields {
    custom_id: Option<Box<RawValue>>,
    method: Option<Box<RawValue>>,
    url: Option<Box<RawValue>>,
    body: Option<Box<RawValue>>,
}

pub struct Request {
    pub line: u64,
    /// The model that it asks for, or the default if it cannot be routed.
    pub model: Arc<ServedModel>,
    /// A hash of the model, the request's number and its line. A resumed run recognises the result by it.
    pub id: String,
    /// The id that version 1 gave it, in a run that began in that version.
    pub version_1_id: Option<String>,
    custom_id: Option<String>,
    pub progress: Arc<RequestProgress>,
    /// The route and the body, or why the line is not a valid request.
    pub call: Result<Call, ApiError>,
}

/// Reads a file's requests, skipping blank lines.
pub struct Requests {
    lines: Lines,
    host: Arc<Host>,
    served: Served,
    version: Version,
    count: u64,
    custom_ids: Recent,
}

fn bad_line(code: &'static str, problem: impl std::fmt::Display) -> ApiError {
    ApiError::new(400, Some(code), problem)
}

fn required(field: Option<Box<RawValue>>, name: &str) -> Result<Box<RawValue>, ApiError> {
    field.ok_or_else(|| bad_line("missing_required_parameter", format!("`{name}` is missing")))
}

fn string(field: Option<Box<RawValue>>, name: &str) -> Result<String, ApiError> {
    let field = required(field, name)?;
    serde_json::from_str(field.get()).map_err(|_| bad_line("invalid_type", format!("`{name}` must be a string")))
}

impl Requests {
    pub fn new(lines: Lines, host: Arc<Host>, served: Served, version: Version) -> Self {
        Self { lines, host, served, version, count: 0, custom_ids: Recent::default() }
    }

    fn request(&mut self, line: Line) -> Request {
        self.count += 1;
        let mut custom_id = None;
        let mut call = self.parse(&line, &mut custom_id);
        let routed = call.as_ref().ok().and_then(|call| call.model.clone());
        // No model decides the error of a request that reaches none.
        let digest = routed.as_ref().map_or(0, |model| self.served.of(model).requests).to_le_bytes();
        let model = routed.unwrap_or_else(|| self.host.default_model());
        // A classifier's head goes into the id only if the request uses it.
        let head = model.classifier.as_deref().filter(|_| call.as_ref().is_ok_and(|call| call.endpoint.may_classify));
        let (head, number) = (head.map(Classifier::fingerprint), self.count.to_le_bytes());
        let id_on = |model_digest: &[u8]| {
            let parts = [model_digest, &number, line.text.trim().as_bytes()];
            format!("{:032x}", short_digest(parts.into_iter().chain(head.iter().map(|head| &head[..]))))
        };
        let mark = self.version.mark();
        let id = [mark, &id_on(&digest)[mark.len()..]].concat();
        let version_1_id = (self.version == Version::One).then(|| id_on(&model.identity.stored_fingerprint));
        if let Some(Call { endpoint, body, .. }) = call.as_mut().ok().filter(|_| self.version == Version::One) {
            state_earlier_defaults(endpoint.path, body, &model);
        }
        Request { line: line.number, model, id, version_1_id, custom_id, progress: Arc::default(), call }
    }

    fn parse(&mut self, line: &Line, custom_id: &mut Option<String>) -> Result<Call, ApiError> {
        let not_json = |problem: &dyn std::fmt::Display| bad_line("invalid_json_line", problem);
        if let Some(problem) = &line.problem {
            return Err(not_json(problem));
        }
        if !line.text.trim_start().starts_with('{') {
            return Err(not_json(&"each line must be one whole JSON object"));
        }
        let fields: Fields = serde_json::from_str(&line.text).map_err(|error| {
            not_json(&format_args!(
                "not one whole JSON object: {}",
                error.to_string().replace("line 1 column", "column")
            ))
        })?;
        let name = string(fields.custom_id, "custom_id")?;
        if name.len() > MAX_CUSTOM_ID_BYTES {
            return Err(bad_line(
                "invalid_custom_id",
                format!("`custom_id` is longer than {MAX_CUSTOM_ID_BYTES} bytes"),
            ));
        }
        if !self.custom_ids.insert(short_digest([custom_id.insert(name).as_bytes()])) {
            return Err(bad_line("duplicate_custom_id", "an earlier line has this `custom_id`"));
        }
        if fields.method.is_some() && !string(fields.method, "method")?.eq_ignore_ascii_case("POST") {
            return Err(bad_line("invalid_method", "`method` must be POST"));
        }
        let is_known = |path: &str| self.version > Version::One || EARLIER_ROUTES.contains(&path);
        Call::new(&self.host, &string(fields.url, "url")?, required(fields.body, "body"), is_known)
    }
}

impl Iterator for Requests {
    type Item = Result<Request, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let line = self.lines.skip_blank().and_then(Lines::next_line).transpose()?;
        Some(line.map(|line| self.request(line)).map_err(Error::from))
    }
}

impl Item for Request {
    type Output = Json;

    fn bytes(&self) -> usize {
        MAX_CUSTOM_ID_BYTES + self.call.as_ref().map_or(0, |call| call.body.get().len())
    }

    async fn run(&self, host: &Arc<Host>) -> Outcome<Self> {
        self.call.as_ref().map_err(ApiError::clone)?.run(host, Arc::clone(&self.progress)).await
    }
}

impl Request {
    /// Writes the result's JSON piecewise, so that a large reply is never copied in memory.
    pub fn write_result(&self, result: &Outcome<Self>, out: &mut impl Write) -> io::Result<()> {
        let Self { id, custom_id, line, .. } = self;
        let error = |error: &ApiError| json!({"code": error.code(), "message": format!("line {line}: {error}")});
        let error = result.as_ref().err().map_or(Value::Null, error);
        write!(out, r#"{LINE_START}{id}","custom_id":{},"response":"#, json!(custom_id))?;
        if let Ok(call) = &self.call {
            let shape = call.endpoint.errors[0];
            let status = result.as_ref().map_or_else(|error| shape.status(error), |_| 200);
            write!(out, r#"{{"status_code":{status},"request_id":"req_{id}","body":"#)?;
            match result {
                Ok(json) => json.copy_to(out)?,
                Err(error) => serde_json::to_writer(&mut *out, &shape.body(error))?,
            }
            write!(out, "}}")?;
        } else {
            write!(out, "null")?;
        }
        writeln!(out, r#","error":{error}}}"#)
    }
}
