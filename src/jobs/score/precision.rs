//! The precision at which a half-done run goes on, if none is chosen.

use super::checkpoint::Checkpoint;
use crate::jobs::Destination;

/// Version 1 names no precision, and its default was f16.
pub fn began_at_f16(destination: &Destination) -> bool {
    let saved = destination.checkpoint.as_deref().and_then(|path| Checkpoint::read(path).ok().flatten());
    saved.is_some_and(|saved| saved.version == 1 || saved.model.precision == "f16")
}
