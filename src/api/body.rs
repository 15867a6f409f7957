//! The limits on a request's body, wherever it comes from.

use super::{ApiError, Result};

pub const MAX_BODY_BYTES: usize = 2 << 20;
/// Below the 128 at which the parser gives up, which it does not apply to the values that it skips.
const MAX_JSON_DEPTH: usize = 100;

pub fn check_depth(body: &[u8]) -> Result<()> {
    // A form may hold any brackets.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Ok(());
    }
    let (mut bytes, mut depth, mut in_string) = (body.iter(), 0usize, false);
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_JSON_DEPTH {
            let problem = format!("the body is nested more than {MAX_JSON_DEPTH} levels deep");
            return Err(ApiError::new(400, Some("invalid_json"), problem));
        }
    }
    Ok(())
}
