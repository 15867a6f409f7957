use serde_json::{Value, json};

use crate::harness::*;

fn talk() -> Value {
    json!([
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "One?"}]},
        {"role": "assistant", "content": "Yes."},
        {"role": "user", "content": "Two?"},
    ])
}

fn content(server: &Server, messages: Value) -> Value {
    server.post(CHAT, json!({"messages": messages, "temperature": 0, "max_tokens": 8}))["choices"][0]["message"]["content"].take()
}

#[test]
fn a_stream_opens_each_choice_and_joins_to_the_whole_reply() {
    let server = Server::tiny("plain", &[]);
    let body = json!({"messages": talk(), "n": 2, "seed": 5, "max_completion_tokens": 25, "logprobs": true, "top_logprobs": 3});
    let (whole, events) = (server.post(CHAT, body.clone()), server.events(CHAT, body));
    assert_eq!((&whole["object"], &events[0]["object"]), (&json!("chat.completion"), &json!("chat.completion.chunk")));
    for (index, choice) in list(&whole["choices"]).iter().enumerate() {
        let parts: Vec<&Value> =
            events.iter().map(|event| &event["choices"][0]).filter(|part| part["index"] == index).collect();
        assert_eq!(parts[0]["delta"]["role"], "assistant");
        assert_eq!(
            parts.iter().map(|part| text(&part["delta"]["content"])).collect::<String>(),
            choice["message"]["content"]
        );
        let entries: Vec<&Value> = parts[1..].iter().flat_map(|part| list(&part["logprobs"]["content"])).collect();
        assert_eq!(json!(entries), choice["logprobs"]["content"]);
        assert!(
            entries.iter().all(|entry| list(&entry["top_logprobs"]).len() == 3 && !list(&entry["bytes"]).is_empty())
        );
        assert_eq!(parts.last().unwrap()["finish_reason"], choice["finish_reason"]);
    }
}

#[test]
fn the_models_template_is_used_unless_a_file_replaces_it() {
    let server = Server::tiny("odd", &[]);
    let prompt = expected("odd/expected.json")["chat"].take();
    assert_eq!(content(&server, talk()), server.choice(json!({"prompt": prompt, "max_tokens": 8}))["text"]);

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}Q: {{ messages[-1].content }}\r\nA:\r\n").unwrap();
    let server = Server::tiny("odd", &["--chat-template", file.path().to_str().unwrap()]);
    assert_eq!(content(&server, talk()), server.choice(json!({"prompt": "Q: Two?\nA:", "max_tokens": 8}))["text"]);
}

#[test]
fn old_turns_are_dropped_but_a_last_one_that_cannot_fit_is_refused() {
    let server = Server::tiny("plain", &[]);
    let turn =
        |index: usize| json!({"role": (["user", "assistant"][index % 2]), "content": format!("This is turn {index}.")});
    let messages: Vec<Value> = (0..201).map(turn).collect();
    for (max_tokens, room) in [(8, 248.0), (4096, 128.0)] {
        let reply = server.post(CHAT, json!({"messages": messages, "max_tokens": max_tokens}));
        assert!(
            (room - 50.0..=room).contains(&reply["usage"]["prompt_tokens"].as_f64().unwrap()),
            "{}",
            reply["usage"]
        );
    }
    assert_eq!(content(&server, json!(messages)), content(&server, json!(messages[100..])));
    let error = server.refusal(CHAT, json!({"messages": [{"role": "user", "content": "word ".repeat(400)}]}), 400);
    assert_eq!((&error["code"], &error["param"]), (&json!("context_length_exceeded"), &json!("messages")));
}
