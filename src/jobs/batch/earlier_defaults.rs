//! A run whose results began in version 1 goes on with the defaults of that version, so that one file has one meaning.

use std::collections::BTreeMap;

use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use crate::service::ServedModel;

/// A line for any other route got an error then, and its stored result must still be recognised.
pub const EARLIER_ROUTES: [&str; 5] =
    ["/v1/completions", "/v1/chat/completions", "/v1/embeddings", "/v1/surprisal", "/classify"];

/// Writes those defaults into a body that leaves them out: no special tokens, and an end at every named end token.
pub fn state_earlier_defaults(route: &str, body: &mut Box<RawValue>, model: &ServedModel) {
    let (tokenizer, chosen, generates) = (&model.tokenizer, &model.defaults.overrides, route.ends_with("completions"));
    let adds_tokens = !tokenizer.frame.before.is_empty() || !tokenizer.frame.after.is_empty();
    let is_left_to_default = generates && chosen.add_special_tokens.is_none() || route == "/v1/embeddings";
    let ends_elsewhere =
        generates && chosen.eos_token_id.is_none() && tokenizer.end_tokens != tokenizer.named_end_tokens;
    let defaults = [
        (adds_tokens && is_left_to_default).then(|| ("add_special_tokens", json!(false))),
        ends_elsewhere.then(|| ("eos_token_id", json!(tokenizer.named_end_tokens))),
    ];
    let raw = "JSON that was just read has only string keys";
    for (name, value) in defaults.into_iter().flatten() {
        // A body that is no object gets its error when it is run.
        let Ok(mut members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(body.get()) else { return };
        let value = to_raw_value(&value).expect(raw);
        if members.get(name).is_none_or(|own| own.get() == "null") {
            members.insert(name.to_owned(), &value);
            *body = to_raw_value(&members).expect(raw);
        }
    }
}
