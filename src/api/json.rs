//! Parses JSON with errors that name the field, and writes JSON within a request's memory reservation.

use std::cell::RefCell;
use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_path_to_error::Segment;

use super::{ApiError, Result};
use crate::memory::Reservation;
use crate::params::{Entries, Given, Route, shortened};
use crate::service::{ServiceError, Ticket};

const CHUNK_BYTES: usize = 32 * 1024;

/// Returns the body without any byte-order mark, if it starts like a JSON object.
pub(super) fn object(body: &[u8]) -> Option<&[u8]> {
    Some(without_mark(body)).filter(|body| body.trim_ascii_start().starts_with(b"{"))
}

pub(super) fn without_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// Screens a body's fields, and notes the unknown ones for the reply.
pub fn fields<'a>(body: &'a [u8], route: Route, ticket: &Ticket) -> Result<Given<'a>> {
    let given = Given::new(route, parse::<Entries<&RawValue>>(body)?.0)?;
    ticket.progress.note_unknown(&given.unknown);
    Ok(given)
}

/// Parses the members that `T` has, and passes over the rest. A route reads its own with [`fields`].
pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    let malformed = |problem: &dyn std::fmt::Display| {
        ApiError::new(400, Some("invalid_json"), format_args!("the body is not a valid JSON object: {problem}"))
    };
    let body = object(body).ok_or_else(|| malformed(&"it must start with `{`"))?;
    let mut deserializer = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
        let message = shortened(error.inner());
        let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
        match error.path().iter().next() {
            Some(Segment::Map { key }) if error.inner().is_data() => {
                ApiError::new(400, None, format_args!("{}: {problem}", error.path())).about(key)
            }
            Some(Segment::Map { key }) if key.len() < 64 => malformed(&error).about(key),
            // serde reports a missing or duplicate field against the whole object, with the name in backticks.
            None if error.inner().is_data() => {
                ApiError::new(400, None, problem).about(problem.split('`').nth(1).unwrap_or("body"))
            }
            _ => malformed(error.inner()),
        }
    })?;
    deserializer.end().map_err(|error| malformed(&error))?;
    Ok(value)
}

/// A serialised reply, kept in chunks so that growing it never needs room for a second copy.
pub struct Json(pub Vec<Bytes>);

impl Json {
    pub fn write(value: &impl Serialize, memory: &Reservation) -> Result<Self> {
        let mut writer = ChargedWriter { chunks: Vec::new(), current: Vec::new(), memory };
        let written = serde_json::to_writer(&mut writer, value)
            .map_err(io::Error::from)
            .and_then(|()| io::Write::flush(&mut writer));
        written.map_err(|error| error.downcast().unwrap_or_else(|other| ServiceError::Internal(other.to_string())))?;
        Ok(Self(writer.chunks))
    }

    pub fn copy_to(&self, out: &mut impl io::Write) -> io::Result<()> {
        self.0.iter().try_for_each(|chunk| out.write_all(chunk))
    }
}

struct ChargedWriter<'a> {
    chunks: Vec<Bytes>,
    current: Vec<u8>,
    memory: &'a Reservation,
}

impl io::Write for ChargedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.current.len() == CHUNK_BYTES {
            self.flush()?;
        }
        let taken = bytes.len().min(CHUNK_BYTES - self.current.len());
        self.current.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.memory.charge(self.current.len()).map_err(|error| io::Error::other(ServiceError::from(error)))?;
        self.chunks.push(Bytes::copy_from_slice(&self.current));
        self.current.clear();
        Ok(())
    }
}

/// A JSON array whose items are produced during serialisation. Serialising consumes them, so it works only once.
pub struct Lazy<'a, T>(RefCell<Box<dyn Iterator<Item = T> + 'a>>);

impl<'a, T> Lazy<'a, T> {
    pub fn new(items: impl IntoIterator<Item = T> + 'a) -> Self {
        Self(RefCell::new(Box::new(items.into_iter())))
    }
}

impl<T: Serialize> Serialize for Lazy<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_seq(&mut *self.0.borrow_mut())
    }
}
