//! Server-sent events, and the streams that make them.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::Serialize;

use super::error::{ApiError, Result};
use super::json::refusal;
use crate::memory::{Metered, Reservation};

/// Server-sent events, framed and ready to send.
pub struct Frame {
    pub bytes: Bytes,
    pub is_last: bool,
}

/// A streamed reply in one protocol's framing. Frames are made only as the client takes them.
pub trait FrameStream: Send {
    /// This is not called again after the last frame or an error.
    fn next(&mut self) -> BoxFuture<'_, Result<Frame>>;

    /// The HTTP status has been sent by now, so clients expect an error as the stream's last event.
    fn failure(&self, error: &ApiError) -> Frame;
}

impl Frame {
    /// An event whose size has a small bound. `name` is its type, in a protocol that has types.
    pub fn event(name: Option<&str>, data: impl Serialize) -> Self {
        let mut bytes = Vec::new();
        write_event(&mut bytes, name, data).expect("an event has only string keys");
        Self { bytes: bytes.into(), is_last: false }
    }

    /// An event that may repeat the whole reply.
    pub fn metered_event(name: Option<&str>, data: impl Serialize, memory: &Arc<Reservation>) -> Result<Self> {
        let mut bytes = Metered::new(memory);
        write_event(&mut bytes, name, data).map_err(refusal)?;
        Ok(Self { bytes: Bytes::from_owner(bytes), is_last: false })
    }
}

fn write_event(out: &mut impl io::Write, name: Option<&str>, data: impl Serialize) -> io::Result<()> {
    name.map_or(Ok(()), |name| writeln!(out, "event: {name}"))?;
    out.write_all(b"data: ")?;
    serde_json::to_writer(&mut *out, &data)?;
    out.write_all(b"\n\n")
}
