//! Parses JSON with errors that name the field, and writes JSON within a request's memory reservation.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_path_to_error::Segment;

use super::error::{ApiError, Result};
use crate::memory::{BudgetError, Metered, Reservation};
use crate::params::shortened;

const CHUNK_BYTES: usize = 32 * 1024;

/// Returns the body without any byte-order mark, if it starts like a JSON object.
pub(super) fn object(body: &[u8]) -> Option<&[u8]> {
    Some(without_mark(body)).filter(|body| body.trim_ascii_start().starts_with(b"{"))
}

pub(super) fn without_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// The text of a value that was sent either as JSON or as a string that holds JSON.
pub(super) fn unquoted(json: &RawValue) -> String {
    serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned())
}

/// Parses the members that `T` has, and passes over the rest.
pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    let malformed = |problem: &dyn std::fmt::Display| {
        ApiError::new(400, Some("invalid_json"), format_args!("the body is not a valid JSON object: {problem}"))
    };
    let body = object(body).ok_or_else(|| malformed(&"it must be UTF-8, and start with `{`"))?;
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

/// A serialised reply. It is kept in chunks, so that growing it never needs room for a second copy, and each chunk
/// stays charged until it has been sent.
pub struct Json(pub Vec<Bytes>);

impl Json {
    pub fn write(value: &impl Serialize, memory: &Arc<Reservation>) -> Result<Self> {
        let mut writer = ChunkWriter { chunks: Vec::new(), current: Vec::new(), memory };
        let written = serde_json::to_writer(&mut writer, value).map_err(io::Error::from);
        written.and_then(|()| writer.flush()).map_err(refusal)?;
        Ok(Self(writer.chunks))
    }

    pub fn copy_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.0.iter().try_for_each(|chunk| out.write_all(chunk))
    }
}

/// The cause of a failed write to a metered buffer.
pub(super) fn refusal(error: io::Error) -> ApiError {
    error.downcast::<BudgetError>().map_or_else(|other| ApiError::new(500, None, other), ApiError::from)
}

struct ChunkWriter<'a> {
    chunks: Vec<Bytes>,
    current: Vec<u8>,
    memory: &'a Arc<Reservation>,
}

impl Write for ChunkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.current.len() == CHUNK_BYTES {
            self.flush()?;
        }
        self.current.write(&bytes[..bytes.len().min(CHUNK_BYTES - self.current.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut chunk = Metered::<Vec<u8>>::new(self.memory);
        chunk.write_all(&self.current)?;
        self.chunks.push(Bytes::from_owner(chunk));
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
