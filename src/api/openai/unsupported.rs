//! Other servers' fields that would change the answer but are not implemented. Only their neutral values are accepted.

use serde::de::MapAccess;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::fields::visited;
use crate::api::{ApiError, Result, parse};

/// Each field with its neutral values: the JSON values, besides null, at which it has no effect.
const FIELDS: &[(&str, &[&str])] = &[
    ("add_generation_prompt", &["true"]),
    ("allowed_token_ids", &[]),
    ("audio", &[]),
    ("bad_words", &["[]"]),
    ("best_of", &["1"]),
    ("chat_template", &[]),
    ("chat_template_kwargs", &["{}"]),
    ("continue_final_message", &["false"]),
    ("do_sample", &["true"]),
    ("dry_multiplier", &["0"]),
    ("dynatemp_range", &["0"]),
    ("epsilon_cutoff", &["0"]),
    ("eta_cutoff", &["0"]),
    ("function_call", &["\"none\"", "\"auto\""]),
    ("grammar", &["\"\""]),
    ("guided_grammar", &[]),
    ("include_stop_str_in_output", &["false"]),
    ("json_schema", &[]),
    ("length_penalty", &["1"]),
    ("logits_processors", &["[]"]),
    ("mirostat", &["0"]),
    ("mirostat_mode", &["0"]),
    ("modalities", &["[\"text\"]", "[]"]),
    ("num_beams", &["1"]),
    ("penalty_alpha", &["0"]),
    ("prompt_embeds", &[]),
    ("prompt_logprobs", &[]),
    ("repeat_penalty", &["1"]),
    ("suffix", &["\"\""]),
    ("tfs", &["1"]),
    ("tfs_z", &["1"]),
    ("tool_choice", &["\"none\"", "\"auto\""]),
    ("top_a", &["0"]),
    ("typical_p", &["1"]),
    ("use_beam_search", &["false"]),
    ("web_search_options", &[]),
    ("xtc_probability", &["0"]),
    // Completions implement `echo` and chat implements `top_logprobs`. Each route refuses the other's field.
    ("echo", &["false"]),
    ("top_logprobs", &["0"]),
];

/// No neutral value is longer, so a longer one need not be parsed.
const MAX_NEUTRAL_BYTES: usize = 64;

/// The index in `FIELDS` and the value of each listed field in a body. `None` is a value too long to be neutral.
struct Present(Vec<(usize, Option<Value>)>);

visited!(Present, "an object", {
    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> std::result::Result<Present, A::Error> {
        let mut present = Vec::new();
        while let Some((key, value)) = entries.next_entry::<String, &RawValue>()? {
            if let Some(index) = FIELDS.iter().position(|(field, _)| *field == key) {
                present.retain(|&(earlier, _)| earlier != index);
                let short = Some(value.get()).filter(|text| text.len() <= MAX_NEUTRAL_BYTES);
                present.push((index, short.and_then(|text| serde_json::from_str(text).ok())));
            }
        }
        Ok(Present(present))
    }
});

/// Refuses non-neutral fields, except `own`, which this route implements. `best_of` is also neutral if it equals `n`.
pub fn refuse(body: &[u8], own: &str, choices: usize) -> Result<()> {
    for (index, value) in parse::<Present>(body)?.0 {
        let (field, neutral) = FIELDS[index];
        let choices = choices.to_string();
        let mut harmless = neutral.iter().copied().chain(["null"]).chain((field == "best_of").then_some(&*choices));
        let equals = |value: &Value, text: &str| {
            serde_json::from_str::<Value>(text)
                .is_ok_and(|other| other == *value || other.is_number() && other.as_f64() == value.as_f64())
        };
        if field != own && !value.is_some_and(|value| harmless.any(|text| equals(&value, text))) {
            let or_neutral = neutral.first().map_or(String::new(), |value| format!(" or set it to {value}"));
            let message = format!("{field} is not supported here; leave it out{or_neutral}");
            return Err(ApiError::new(400, Some("unsupported_parameter"), message).about(field));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_api_page_names_every_refused_field() {
        let page = include_str!("../../../docs/api.md");
        let section = page.split("\n## ").find(|section| section.starts_with("Refused fields")).unwrap();
        for (field, _) in super::FIELDS {
            assert!(section.contains(&format!("`{field}`")), "docs/api.md does not list `{field}`");
        }
    }
}
