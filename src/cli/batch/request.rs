//! Parses a line of OpenAI's batch format, runs it, and writes its result.

use std::io::{self, Write};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::native::{classify, surprisal};
use crate::api::openai::chat::Chat;
use crate::api::openai::completions::Completions;
use crate::api::openai::{self, ErrorBody, embeddings, models};
use crate::api::{self, ApiError, Json};
use crate::cli::pipeline::Job;
use crate::cli::recent::{Recent, short_digest};
use crate::cli::records::{InputError, Line, Lines};
use crate::host::Host;
use crate::memory::Reservation;
use crate::service::{Classifier, ServedModel};

pub const LINE_START: &str = r#"{"id":"batch_req_"#;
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
    /// A hash of the model, the request's number and its line. A resumed run recognises the result by it.
    pub id: String,
    custom_id: Option<String>,
    /// The route and the body, or why the line is not a valid request.
    call: Result<Call, ApiError>,
}

/// Reads a file's requests, skipping blank lines.
pub struct Requests {
    lines: Lines,
    host: Arc<Host>,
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
    pub fn new(lines: Lines, host: Arc<Host>) -> Self {
        Self { lines, host, count: 0, custom_ids: Recent::default() }
    }

    /// The model that a call asks for, or the default if it cannot be routed.
    fn model_of(&self, call: Option<&Call>) -> Arc<ServedModel> {
        let name = call.and_then(|call| models::route(&self.host, call.body.get().as_bytes()).ok()?);
        let named = self.host.catalogue().find(name.as_deref()).and_then(|entry| entry.model().cloned());
        named.unwrap_or_else(|| self.host.default_model())
    }

    pub fn next_request(&mut self) -> Result<Option<Request>, InputError> {
        let Some(line) = self.lines.next_nonblank_or_invalid()? else { return Ok(None) };
        self.count += 1;
        let mut custom_id = None;
        let (call, number) = (self.parse(&line, &mut custom_id), self.count.to_le_bytes());
        let model = self.model_of(call.as_ref().ok());
        // The classifier's head goes into the ids of only the requests that use it.
        let classifies = call.as_ref().is_ok_and(|call| call.route == CLASSIFY);
        let head = model.classifier.as_deref().filter(|_| classifies).map(Classifier::fingerprint);
        let mut parts = vec![&model.identity.stored_fingerprint[..], &number, line.text.trim().as_bytes()];
        parts.extend(head.as_ref().map(|head| &head[..]));
        let id = format!("{:032x}", short_digest(parts));
        Ok(Some(Request { line: line.number, id, custom_id, call }))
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
        let (model, ticket) =
            api::admit(host, models::route, body, host.reserve_text(body.len())?, Arc::default(), Default::default())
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
        writeln!(out, r#","error":{error}}}"#)?;
        out.flush()
    }
}
