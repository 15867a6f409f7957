//! Parses a line of OpenAI's batch format, runs it, and writes its result.

use std::io::{self, Write};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::earlier_defaults::state_earlier_defaults;
use crate::api::native::{classify, surprisal};
use crate::api::openai::chat::Chat;
use crate::api::openai::completions::Completions;
use crate::api::openai::{self, ErrorBody, embeddings, models};
use crate::api::{self, ApiError, Json};
use crate::cli::digests::Served;
use crate::cli::pipeline::Job;
use crate::cli::recent::{Recent, short_digest};
use crate::cli::records::{InputError, Line, Lines};
use crate::host::Host;
use crate::memory::Reservation;
use crate::service::{Classifier, RequestProgress, ServedModel};

pub const LINE_START: &str = r#"{"id":"batch_req_"#;
/// An id starts with this, in place of its first digits. Those of version 1 have only digits.
pub const VERSION_MARK: &str = "v2";
const CLASSIFY: &str = "/classify";
const ROUTES: [&str; 5] = ["/v1/completions", "/v1/chat/completions", "/v1/embeddings", "/v1/surprisal", CLASSIFY];
const MAX_CUSTOM_ID_BYTES: usize = 1024;

#[derive(Deserialize)]
struct Fields {
    custom_id: Option<Box<RawValue>>,
    method: Option<Box<RawValue>>,
    url: Option<Box<RawValue>>,
    body: Option<Box<RawValue>>,
}

struct Call {
    route: &'static str,
    body: Box<RawValue>,
}

pub struct Request {
    pub line: u64,
    /// Its place among the requests, from 1.
    number: u64,
    /// The model that it asks for, or the default if it cannot be routed.
    pub model: Arc<ServedModel>,
    /// A hash of the model, the request's number and its line. A resumed run recognises the result by it.
    pub id: String,
    custom_id: Option<String>,
    pub progress: Arc<RequestProgress>,
    /// The route and the body, or why the line is not a valid request.
    call: Result<Call, ApiError>,
}

/// Reads a file's requests, skipping blank lines.
pub struct Requests {
    lines: Lines,
    host: Arc<Host>,
    served: Served,
    /// Whether the results began in version 1, whose defaults then still apply.
    continues_version_1: bool,
    count: u64,
    custom_ids: Recent,
    peeked: Option<(Request, Line)>,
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
    pub fn new(lines: Lines, host: Arc<Host>, served: Served, continues_version_1: bool) -> Self {
        Self { lines, host, served, continues_version_1, count: 0, custom_ids: Recent::default(), peeked: None }
    }

    pub fn host(&self) -> &Arc<Host> {
        &self.host
    }

    /// The model that a call asks for, if it is served.
    fn model_of(&self, call: &Call) -> Option<Arc<ServedModel>> {
        let name = models::route(&self.host, call.body.get().as_bytes()).ok()?;
        self.host.catalogue().find(name.as_deref())?.model().cloned()
    }

    pub fn next_request(&mut self) -> Result<Option<Request>, InputError> {
        Ok(self.next_with_line()?.map(|(request, _)| request))
    }

    pub fn peek(&mut self) -> Result<Option<&(Request, Line)>, InputError> {
        self.peeked = self.next_with_line()?;
        Ok(self.peeked.as_ref())
    }

    pub fn next_with_line(&mut self) -> Result<Option<(Request, Line)>, InputError> {
        if self.peeked.is_some() {
            return Ok(self.peeked.take());
        }
        let Some(line) = self.lines.next_nonblank_or_invalid()? else { return Ok(None) };
        self.count += 1;
        let mut custom_id = None;
        let mut call = self.parse(&line, &mut custom_id);
        let routed = call.as_ref().ok().and_then(|call| self.model_of(call));
        // No model decides the error of a request that reaches none.
        let digest = routed.as_ref().map_or(0, |model| self.served.of(model).requests).to_le_bytes();
        let (number, model) = (self.count, routed.unwrap_or_else(|| self.host.default_model()));
        if let Some(Call { route, body }) = call.as_mut().ok().filter(|_| self.continues_version_1) {
            state_earlier_defaults(route, body, &model);
        }
        let (id, progress) = Default::default();
        let mut request = Request { line: line.number, number, model, id, custom_id, progress, call };
        request.id = [VERSION_MARK, &request.id_on(&digest, &line)[VERSION_MARK.len()..]].concat();
        Ok(Some((request, line)))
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
        let url = string(fields.url, "url")?;
        let unknown = || bad_line("invalid_url", format!("`url` must be one of {}", ROUTES.join(", ")));
        Ok(Call {
            route: ROUTES.into_iter().find(|&route| route == url).ok_or_else(unknown)?,
            body: required(fields.body, "body")?,
        })
    }
}

pub type Answer = (Json, Arc<Reservation>);

impl Job for Request {
    type Output = Answer;

    fn bytes(&self) -> usize {
        MAX_CUSTOM_ID_BYTES + self.call.as_ref().map_or(0, |call| call.body.get().len())
    }

    async fn run(&self, host: &Arc<Host>) -> Result<Answer, ApiError> {
        let Call { route, body } = self.call.as_ref().map_err(ApiError::clone)?;
        let body = body.get().as_bytes();
        let (model, ticket) = api::admit(
            host,
            models::route,
            body,
            host.reserve_text(body.len())?,
            Arc::clone(&self.progress),
            Default::default(),
        )
        .await?;
        let memory = Arc::clone(&ticket.memory);
        let json = match *route {
            "/v1/completions" => openai::answer::<Completions>(&model, ticket, body).await,
            "/v1/chat/completions" => openai::answer::<Chat>(&model, ticket, body).await,
            "/v1/embeddings" => embeddings::answer(&model, ticket, body).await,
            CLASSIFY => classify::answer(&model, ticket, body).await,
            _ => surprisal::answer(&model, ticket, body).await,
        };
        Ok((json?, memory))
    }
}

impl Request {
    /// The route and the body, if the line is a valid request.
    pub fn call(&self) -> Option<(&str, &str)> {
        self.call.as_ref().ok().map(|call| (call.route, call.body.get()))
    }

    /// The id that it has on a model with this digest. A classifier's head goes into it only if the request uses that.
    pub fn id_on(&self, model: &[u8], line: &Line) -> String {
        let classifies = self.call().is_some_and(|(route, _)| route == CLASSIFY);
        let head = self.model.classifier.as_deref().filter(|_| classifies).map(Classifier::fingerprint);
        let parts = [model, &self.number.to_le_bytes(), line.text.trim().as_bytes()];
        format!("{:032x}", short_digest(parts.into_iter().chain(head.iter().map(|head| &head[..]))))
    }

    /// Writes the result's JSON piecewise, so that a large reply is never copied in memory.
    pub fn write_result(&self, result: &Result<Answer, ApiError>, out: &mut impl Write) -> io::Result<()> {
        let Self { id, custom_id, line, .. } = self;
        let error = |error: &ApiError| json!({"code": error.code(), "message": format!("line {line}: {error}")});
        let error = result.as_ref().err().map_or(Value::Null, error);
        write!(out, r#"{LINE_START}{id}","custom_id":{},"response":"#, json!(custom_id))?;
        if self.call.is_ok() {
            let status = result.as_ref().map_or_else(|error| error.status, |_| 200);
            write!(out, r#"{{"status_code":{status},"request_id":"req_{id}","body":"#)?;
            match result {
                Ok((json, _)) => json.copy_to(out)?,
                Err(error) => serde_json::to_writer(&mut *out, &ErrorBody::from(error))?,
            }
            write!(out, "}}")?;
        } else {
            write!(out, "null")?;
        }
        writeln!(out, r#","error":{error}}}"#)
    }
}
