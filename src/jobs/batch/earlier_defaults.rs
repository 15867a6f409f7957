//! A run whose results began in version 1 goes on with the defaults of that version, so that one file has one meaning.

use std::collections::BTreeMap;

use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use crate::api::MAX_MESSAGES;
use crate::params::values::List;
use crate::service::ServedModel;

/// A line for any other route got an error then, and its stored result must still be recognised.
pub const EARLIER_ROUTES: [&str; 5] =
    ["/v1/completions", "/v1/chat/completions", "/v1/embeddings", "/v1/surprisal", "/classify"];

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// Writes those defaults into a body that leaves them out: no special tokens, and an end at every named end token.
/// It also takes out the tool calls of a chat's messages, which that version did not read.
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
    // A body that is no object gets its error when it is run.
    let Ok(mut members) = serde_json::from_str::<Members>(body.get()) else { return };
    let is_left_out = |name: &str| members.get(name).is_none_or(|own| own.get() == "null");
    let defaults = defaults.into_iter().flatten().filter(|(name, _)| is_left_out(name));
    let mut changes = Vec::from_iter(defaults.map(|(name, value)| (name, raw(&value))));
    changes.extend(members.get("messages").and_then(|json| without_tool_calls(json)).map(|json| ("messages", json)));
    if !changes.is_empty() {
        members.extend(changes.iter().map(|(name, json)| (name.to_string(), &**json)));
        *body = raw(&members);
    }
}

fn without_tool_calls(messages: &RawValue) -> Option<Box<RawValue>> {
    let json = Some(messages.get()).filter(|json| json.contains("tool_calls"))?;
    let mut messages = serde_json::from_str::<List<Members, MAX_MESSAGES>>(json).ok()?.0;
    messages.iter_mut().for_each(|message| _ = message.remove("tool_calls"));
    Some(raw(&messages))
}

fn raw(value: &impl serde::Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("JSON that was just read has only string keys")
}
