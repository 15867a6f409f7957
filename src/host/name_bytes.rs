//! What each served name keeps in memory, apart from its weights and its tokenizer.

use checkpoint::Checkpoint;
use serde_json::Value;

use crate::settings::ModelSettings;

/// A name's settings, template, counters and part of each copy of the metrics page. Measured, with a margin.
pub const USUAL_NAME_BYTES: usize = 24 * 1024;
/// The part of those bytes that is for generation settings and a template.
const USUAL_SETTINGS_BYTES: usize = 8 * 1024;
/// A name has this many copies of its settings during a reload: as read, as chosen and as served, before and after.
const COPIES: usize = 8;
const ALLOCATION_BYTES: usize = 32;

/// What a name needs beyond the usual, for a long template or long lists in its generation settings.
pub fn unusual_bytes(checkpoint: &Checkpoint, settings: &ModelSettings, template: &str) -> usize {
    let own = checkpoint.text.generation.iter().flat_map(|file| file.settings.values());
    let lists = own.chain(settings.defaults.given.values()).map(held_bytes).sum::<usize>();
    (COPIES * (lists + template.len())).saturating_sub(USUAL_SETTINGS_BYTES)
}

/// What a value holds outside itself.
fn held_bytes(value: &Value) -> usize {
    let whole = |inner: &Value| size_of::<Value>() + held_bytes(inner);
    match value {
        Value::String(text) => ALLOCATION_BYTES + text.len(),
        Value::Array(items) => ALLOCATION_BYTES + items.iter().map(whole).sum::<usize>(),
        Value::Object(members) => {
            members.iter().map(|(key, inner)| 2 * ALLOCATION_BYTES + key.len() + whole(inner)).sum()
        }
        _ => 0,
    }
}
