use serde_json::{Value, json};

use crate::harness::*;

/// What a random model writes under the constraint, which is nothing but what the constraint forces.
fn samples(server: &Server, constraint: Value) -> Vec<String> {
    let reply =
        server.post(COMPLETIONS, merged(json!({"prompt": "a", "n": 8, "seed": 1, "max_tokens": 250}), constraint));
    assert!(list(&reply["choices"]).iter().all(|choice| choice["finish_reason"] == "stop"), "{reply}");
    list(&reply["choices"]).iter().map(|choice| text(&choice["text"]).to_owned()).collect()
}

#[test]
fn output_obeys_a_schema_a_pattern_or_a_list() {
    let server = Server::tiny("plain", &[]);
    let schema = json!({
        "type": "object",
        "properties": {"name": {"type": "string", "maxLength": 6}, "age": {"type": "integer", "minimum": 3, "maximum": 70}},
        "required": ["name", "age"],
        "additionalProperties": false,
    });
    let objects = samples(
        &server,
        json!({"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}}),
    );
    for object in objects.iter().map(|text| serde_json::from_str::<Value>(text).unwrap()) {
        assert!(text(&object["name"]).chars().count() <= 6 && (3..=70).contains(&object["age"].as_u64().unwrap()));
    }
    assert_eq!(samples(&server, json!({"guided_json": schema.to_string()})), objects);

    let codes = samples(&server, json!({"response_format": {"type": "regex", "regex": "é[0-9]{3}/x"}}));
    assert!(
        codes.iter().all(|code| code.len() == 7 && code.starts_with('é') && code[2..5].parse::<u32>().is_ok()),
        "{codes:?}"
    );
    assert_eq!(samples(&server, json!({"structured_outputs": {"regex": "é[0-9]{3}/x"}})), codes);

    let options = ["a.b", "(日本|", "<|endoftext|>", "x\n\"y\" /"];
    for options in options.chunks(1).chain([&options[..]]) {
        assert!(
            samples(&server, json!({"guided_choice": options})).iter().all(|picked| options.contains(&picked.as_str()))
        );
    }
    let object = server.choice(json!({"prompt": "a", "response_format": {"type": "json_object"}, "logit_bias": {server.ids("}")[0].to_string(): 100}}));
    assert_eq!(object["text"], "{}");
}

#[test]
fn a_constraint_works_beside_echo_streaming_and_chat() {
    let server = Server::tiny("plain", &[]);
    assert_eq!(
        server.choice(json!({"prompt": "one two", "echo": true, "logprobs": 1, "guided_choice": [" three"]}))["text"],
        "one two three"
    );
    let events =
        server.events(CHAT, json!({"messages": [{"role": "user", "content": "a"}], "guided_choice": [" User: x "]}));
    assert_eq!(
        events.iter().map(|event| text(&event["choices"][0]["delta"]["content"])).collect::<String>(),
        " User: x "
    );
}

#[test]
fn a_bad_or_huge_grammar_is_refused_by_name() {
    let server = Server::tiny("plain", &[]);
    let chain: serde_json::Map<_, _> =
        (0..800).map(|index| (index.to_string(), json!({"$ref": format!("#/$defs/{}", (index + 1) % 800)}))).collect();
    for (field, value) in [
        ("guided_regex", json!("(")),
        ("guided_regex", json!("a".repeat(40_000))),
        ("guided_regex", json!(format!("{}a{}", "(".repeat(5000), ")".repeat(5000)))),
        ("guided_choice", json!([])),
        ("guided_json", json!({"type": "integer", "minimum": 2, "maximum": 1})),
        ("guided_json", json!({"$ref": "other.json"})),
        ("guided_json", json!({"description": "a".repeat(40_000)})),
        ("guided_json", json!({"$defs": chain, "allOf": [{"$ref": "#/$defs/0"}, {"type": "string"}]})),
        ("response_format", json!({"type": "json_schema"})),
        ("response_format", json!({"type": "yaml"})),
        ("structured_outputs", json!({"regex": "a", "choice": ["b"]})),
        ("structured_outputs", json!({"grammar": "root ::= 'a'"})),
    ] {
        assert_eq!(server.refusal(COMPLETIONS, json!({"prompt": "a", field: value}), 400)["param"], field);
    }
    assert_eq!(
        server.refusal(COMPLETIONS, json!({"guided_regex": "a", "min_tokens": 5}), 400)["code"],
        "no_token_allowed"
    );
    assert_eq!(server.choice(json!({"guided_regex": "ok"}))["text"], "ok");
}

#[test]
fn a_refusal_gives_its_reason_in_plain_words() {
    let server = Server::tiny("plain", &[]);
    for (body, reason) in [
        (json!({"guided_regex": r"[^\s\S]"}), "no text that this model can write"),
        (json!({"guided_json": {"$ref": "#"}}), "no text that this model can write"),
        (json!({"guided_json": {"type": "array", "items": {"const": "ok"}, "minItems": 20_000}}), "too complex"),
        (json!({"guided_regex": format!("{}(", "a".repeat(3000))}), "unclosed group"),
    ] {
        let error = server.refusal(COMPLETIONS, body, 400);
        assert!(text(&error["message"]).contains(reason) && !text(&error["message"]).contains("verbose"), "{error}");
    }
}

#[test]
fn a_request_that_cannot_fit_beside_its_own_grammar_is_too_large() {
    let least = least_limit(Server::tiny_command("plain", &[]));
    let server = Server::tiny("plain", &["--memory-limit", &format!("{least}MiB")]);
    let body = json!({"n": 24, "max_tokens": 240, "logprobs": 20, "logit_bias": {"70": 100}, "stop_token_ids": [70]});
    server.post(COMPLETIONS, body.clone());
    let error = server.refusal(COMPLETIONS, merged(body, json!({"guided_choice": ["yes"]})), 413);
    assert_eq!(error["code"], "request_too_large");
}
