//! A route as data.

use super::error::Result;
use super::error_shapes::ErrorShape;
use super::exchange::{Exchange, Request};
use super::routing::{model_in_json, reconcile};
use super::schemas::Describe;
use crate::host::Host;
use crate::params::Field;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    /// The query string stands for the body.
    Get,
    Post,
}

/// `H` is what answers it, which for a call to a model is a parser.
pub struct Endpoint<H = Parser> {
    pub method: Method,
    /// In OpenAPI's form, where `{model}` may hold slashes.
    pub path: &'static str,
    pub summary: &'static str,
    pub query: fn() -> Vec<&'static Field>,
    pub body: Option<Describe>,
    /// The media type and the schema of a whole reply, unless it always streams.
    pub reply: Option<(&'static str, Describe)>,
    /// The schema of a stream's events, if it can stream.
    pub events: Option<Describe>,
    /// The shape of its errors, and then that of any other protocol at the same path.
    pub errors: &'static [ErrorShape],
    /// Whether its answer can depend on the model's classifier head.
    pub may_classify: bool,
    pub handler: H,
}

#[derive(Clone, Copy)]
pub struct Parser {
    /// Finds the model that a body names, where `None` is the default.
    pub(super) model: fn(&Host, &[u8]) -> Result<Option<String>>,
    pub(super) parse: fn(&Request) -> Result<Exchange>,
    /// Returns another endpoint at the same path, if the body is in that one's protocol.
    pub(super) other: fn(&[u8]) -> Option<&'static Endpoint>,
}

impl Parser {
    pub(super) const fn new(parse: fn(&Request) -> Result<Exchange>) -> Self {
        Self { model: model_in_json, parse, other: |_| None }
    }
}

/// The parameters in a URL's path.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct UrlNames {
    pub model: Option<String>,
    pub task: Option<String>,
}

impl<H> Endpoint<H> {
    /// A GET that is answered with JSON, and whose errors have OpenAI's shape.
    pub const fn get(path: &'static str, summary: &'static str, reply: Describe, handler: H) -> Self {
        let (method, reply, errors) = (Method::Get, Some(("application/json", reply)), &[ErrorShape::OpenAi]);
        Self {
            method,
            path,
            summary,
            query: Vec::new,
            body: None,
            reply,
            events: None,
            errors,
            may_classify: false,
            handler,
        }
    }

    /// The path's parameters, if it is this endpoint's.
    pub fn names_in(&self, path: &str) -> Option<UrlNames> {
        names_in(self.path, if self.path.contains('{') { path.trim_end_matches('/') } else { path })
    }
}

impl Endpoint {
    /// The endpoint that reads this body, and the model that the body and the URL name.
    pub fn route(&'static self, host: &Host, names: &UrlNames, body: &[u8]) -> (&'static Self, Result<Option<String>>) {
        let endpoint = (self.handler.other)(body).unwrap_or(self);
        (endpoint, (endpoint.handler.model)(host, body).and_then(|name| reconcile(host, names.model.clone(), name)))
    }
}

fn names_in(template: &str, path: &str) -> Option<UrlNames> {
    let Some((start, rest)) = template.split_once('{') else { return (template == path).then(UrlNames::default) };
    let (path, (parameter, rest)) = (path.strip_prefix(start)?, rest.split_once('}')?);
    let mut ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]).filter(|&end| end > 0);
    let split_at = |end: usize| names_in(rest, &path[end..]).map(|names| (Some(path[..end].to_owned()), names));
    if parameter == "model" {
        ends.rev().find_map(split_at).map(|(model, names)| UrlNames { model, ..names })
    } else {
        ends.next().and_then(split_at).map(|(task, names)| UrlNames { task, ..names })
    }
}
