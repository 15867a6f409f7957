//! `/v1/responses`. `tests/clients` holds its replies to the types of OpenAI's client.

use serde_json::{Value, json};

use crate::harness::*;

const RESPONSES: &str = "/v1/responses";

fn asking(more: Value) -> Value {
    merged(json!({"input": "Who?", "max_output_tokens": 9, "seed": 3}), more)
}

fn part(response: &Value) -> &Value {
    &response["output"][0]["content"][0]
}

#[test]
fn a_response_is_the_chat_of_its_instructions_and_items() {
    let server = Server::tiny("plain", &[]);
    let first = server.post(RESPONSES, asking(json!({"max_completion_tokens": 20})));
    assert_eq!(first["usage"]["output_tokens"], 9);
    let input = json!([
        {"role": "user", "content": "Who?"},
        first["output"][0],
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Why?"}]},
    ]);
    let second =
        server.post(RESPONSES, asking(json!({"input": input, "instructions": "Be brief.", "top_logprobs": 2})));
    let turns =
        [("system", "Be brief."), ("user", "Who?"), ("assistant", text(&part(&first)["text"])), ("user", "Why?")];
    let messages = turns.map(|(role, content)| json!({"role": role, "content": content}));
    let chat = server
        .post(CHAT, json!({"messages": messages, "max_tokens": 9, "seed": 3, "logprobs": true, "top_logprobs": 2}));
    assert_eq!(part(&second)["text"], chat["choices"][0]["message"]["content"]);
    assert_eq!(part(&second)["logprobs"], chat["choices"][0]["logprobs"]["content"]);
    assert_eq!(second["usage"]["total_tokens"], chat["usage"]["total_tokens"]);
    assert_eq!(
        (text(&second["status"]), &second["incomplete_details"]["reason"]),
        ("incomplete", &json!("max_output_tokens"))
    );
}

#[test]
fn a_stream_opens_and_closes_each_level_around_its_deltas() {
    let server = Server::tiny("plain", &[]);
    let format = json!({"format": {"type": "json_schema", "name": "n", "schema": {"const": "é\n"}}});
    for (more, last) in [(json!({}), "incomplete"), (json!({"text": format, "max_output_tokens": 40}), "completed")] {
        let body = asking(merged(more, json!({"metadata": {"a": "b\n\n"}})));
        let (whole, events) = (
            server.post(RESPONSES, body.clone()),
            server.bare_events(RESPONSES, merged(body, json!({"stream": true}))),
        );
        let mut types = Vec::from_iter(events.iter().map(|event| text(&event["type"]).trim_start_matches("response.")));
        types.dedup();
        let opening = ["created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"];
        assert_eq!(
            types,
            [&opening[..], &["output_text.done", "content_part.done", "output_item.done", last]].concat()
        );
        assert!(events.iter().enumerate().all(|(number, event)| event["sequence_number"] == number));
        assert_eq!(String::from_iter(events.iter().filter_map(|event| event["delta"].as_str())), part(&whole)["text"]);
        let ended = &events.last().unwrap()["response"];
        assert_eq!(
            (part(ended), &ended["status"], &ended["metadata"]),
            (part(&whole), &json!(last), &json!({"a": "b\n\n"}))
        );
    }
}

#[test]
fn a_long_conversation_loses_turns_only_when_asked() {
    let server = Server::tiny("plain", &[]);
    let messages = vec![json!({"role": "user", "content": "a river"}); 90];
    let error = server.refusal(RESPONSES, asking(json!({"input": messages})), 400);
    assert!(error["param"] == "input" && text(&error["message"]).contains("truncation"), "{error}");
    let cut = server.post(RESPONSES, asking(json!({"input": messages, "truncation": "auto"})));
    let chat = server.post(CHAT, json!({"messages": messages, "max_tokens": 9, "seed": 3}));
    assert_eq!(part(&cut)["text"], chat["choices"][0]["message"]["content"]);
}

#[test]
fn what_needs_storage_or_is_not_text_is_refused_with_the_remedy() {
    let server = Server::tiny("plain", &[]);
    for (field, value, remedy) in [
        ("previous_response_id", json!("resp_1"), "send the whole conversation"),
        ("conversation", json!("conv_1"), "send the whole conversation"),
        ("background", json!(true), "stores nothing"),
        ("input", json!([{"type": "item_reference", "id": "msg_1"}]), "send the whole conversation"),
        ("input", json!([{"type": "reasoning"}]), "only messages"),
        ("input", json!([{"role": "user", "content": [{"type": "input_image"}]}]), "only text"),
        ("input", json!([]), "empty"),
        ("tool_choice", json!("required"), "no function"),
        ("n", json!(2), "set it to 1"),
        ("top_logprobs", json!(21), "20"),
        ("metadata", json!({"a": 1}), "strings"),
    ] {
        let error = server.refusal(RESPONSES, asking(json!({field: value})), 400);
        assert!(error["param"] == field && text(&error["message"]).contains(remedy), "{error}");
    }
    assert_eq!(server.post(RESPONSES, asking(json!({"store": true, "previous_response_id": null})))["store"], false);
}
