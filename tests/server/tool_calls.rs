//! Calls that `tool_choice` forces. `tests/clients` has OpenAI's client, instructor and LangChain make them.

use serde_json::{Value, json};

use crate::harness::*;

const RESPONSES: &str = "/v1/responses";

/// Each has a definition of the same name, to which it refers.
fn functions() -> [Value; 3] {
    let taking = |name: &str, member: &str, values: Value| {
        let inner = json!({"type": "object", "properties": {"is": {"enum": values}}, "required": ["is"]});
        let properties = json!({member: {"$ref": "#/$defs/Inner"}});
        json!({"name": name, "parameters": {"$defs": {"Inner": inner}, "type": "object", "properties": properties, "required": [member]}})
    };
    [taking("paint", "colour", json!(["red", "}"])), taking("count", "number", json!([1, 2])), json!({"name": "wait"})]
}

fn assert_fits(name: &str, arguments: &str) {
    let allowed = match name {
        "paint" => vec![json!({"colour": {"is": "red"}}), json!({"colour": {"is": "}"}})],
        "count" => vec![json!({"number": {"is": 1}}), json!({"number": {"is": 2}})],
        _ => vec![json!({})],
    };
    assert!(allowed.contains(&serde_json::from_str(arguments).unwrap()), "{name}: {arguments}");
}

fn chat(tool_choice: Value, more: Value) -> Value {
    let tools = functions().map(|function| json!({"type": "function", "function": function}));
    let messages = json!([{"role": "user", "content": "Go"}]);
    merged(json!({"messages": messages, "tools": tools, "tool_choice": tool_choice, "seed": 1, "temperature": 9}), more)
}

fn response(tool_choice: Value, more: Value) -> Value {
    let tools = functions().map(|function| merged(function, json!({"type": "function"})));
    merged(json!({"input": "Go", "tools": tools, "tool_choice": tool_choice, "seed": 1, "temperature": 9}), more)
}

#[test]
fn a_chats_call_fits_its_function_and_is_the_same_streamed() {
    let server = Server::tiny("plain", &[]);
    let named = json!({"type": "function", "function": {"name": "count"}});
    for (tool_choice, expected) in [(named, &["count"][..]), (json!("required"), &["count", "paint", "wait"])] {
        let request = chat(tool_choice, json!({"n": 16}));
        let (whole, chunks) = (server.post(CHAT, request.clone()), server.events(CHAT, request));
        let mut names = std::collections::BTreeSet::new();
        for choice in list(&whole["choices"]) {
            let Value::Object(call) = &choice["message"]["tool_calls"][0]["function"] else { panic!("{choice}") };
            assert_eq!((&choice["finish_reason"], &choice["message"]["content"]), (&json!("tool_calls"), &Value::Null));
            assert_fits(text(&call["name"]), text(&call["arguments"]));
            names.insert(text(&call["name"]));
            let own = chunks.iter().map(|chunk| &chunk["choices"][0]).filter(|piece| piece["index"] == choice["index"]);
            for (key, value) in call {
                let pieces = own.clone().filter_map(|piece| piece["delta"]["tool_calls"][0]["function"][key].as_str());
                assert_eq!(String::from_iter(pieces), text(value));
            }
        }
        assert_eq!(Vec::from_iter(names), expected);
    }
    assert!(server.post(CHAT, chat(json!("auto"), json!({})))["choices"][0]["message"]["content"].is_string());
}

#[test]
fn a_responses_call_is_the_chats_whole_or_streamed() {
    let server = Server::tiny("plain", &[]);
    for tool_choice in [json!({"type": "function", "name": "paint"}), json!("required")] {
        let of_chat =
            &server.post(CHAT, chat(tool_choice.clone(), json!({})))["choices"][0]["message"]["tool_calls"][0];
        let whole = server.post(RESPONSES, response(tool_choice.clone(), json!({})));
        assert_eq!((&whole["status"], &whole["tool_choice"]), (&json!("completed"), &tool_choice));
        // A body with line breaks must not put them in an event that repeats its tools.
        let body = serde_json::to_vec_pretty(&response(tool_choice, json!({"stream": true}))).unwrap();
        let stream = server.send("POST", RESPONSES, &body).body;
        let events = Vec::from_iter(stream.lines().filter_map(|line| line.strip_prefix("data: ")).flat_map(json_lines));
        let deltas = events.iter().filter(|event| event["type"] == "response.function_call_arguments.delta");
        assert_eq!(
            String::from_iter(deltas.map(|event| text(&event["delta"]))),
            text(&of_chat["function"]["arguments"])
        );
        assert_eq!(events[2]["item"]["name"], of_chat["function"]["name"]);
        for item in [&whole["output"][0], &events.last().unwrap()["response"]["output"][0]] {
            assert_eq!(item["type"], "function_call");
            assert_eq!(json!({"name": item["name"], "arguments": item["arguments"]}), of_chat["function"]);
        }
    }
}

#[test]
fn a_call_that_is_cut_before_its_name_is_no_call() {
    let server = Server::tiny("plain", &[]);
    let choice = &server.post(CHAT, chat(json!("required"), json!({"max_tokens": 2})))["choices"][0];
    assert_eq!((&choice["finish_reason"], &choice["message"]["tool_calls"]), (&json!("length"), &Value::Null));
    let events =
        server.bare_events(RESPONSES, response(json!("required"), json!({"max_output_tokens": 2, "stream": true})));
    let types = Vec::from_iter(events.iter().map(|event| text(&event["type"])));
    assert_eq!(types, ["response.created", "response.in_progress", "response.incomplete"]);
    assert_eq!(events[2]["response"]["output"], json!([]));
}

#[test]
fn earlier_calls_and_their_results_are_read_as_messages() {
    let server = Server::tiny("plain", &[]);
    let reply = |path, body| server.post(path, merged(body, json!({"seed": 1, "max_tokens": 9})));
    let turns =
        |call: Value| json!({"messages": [{"role": "user", "content": "Go"}, call, {"role": "tool", "content": "7"}]});
    let plain = reply(CHAT, turns(json!({"role": "assistant", "content": "{}"})));
    let called = reply(CHAT, turns(json!({"role": "assistant", "tool_calls": [{"function": {"arguments": "{}"}}]})));
    assert_eq!(
        (&called["choices"], &called["usage"]["prompt_tokens"]),
        (&plain["choices"], &plain["usage"]["prompt_tokens"])
    );
    let input = json!([
        {"role": "user", "content": "Go"},
        {"type": "function_call", "arguments": "{}"},
        {"type": "function_call_output", "output": "7"},
    ]);
    let output = &reply(RESPONSES, json!({"input": input}))["output"][0];
    assert_eq!(output["content"][0]["text"], plain["choices"][0]["message"]["content"]);
}

#[test]
fn a_call_that_cannot_be_made_is_refused_with_the_cause() {
    let server = Server::tiny("plain", &[]);
    let offering = |functions: Value| json!({"tools": functions});
    for (tool_choice, more, cause) in [
        (json!({"type": "function", "function": {"name": "other"}}), json!({}), "not in `tools`"),
        (json!({"type": "allowed_tools"}), json!({}), "one function by its name"),
        (json!("required"), offering(json!([{"type": "web_search"}])), "no function"),
        (json!("required"), offering(json!([{"name": "a\"b"}])), "letters, digits"),
        (json!("required"), offering(json!([{"name": "a"}, {"name": "a"}])), "two functions"),
        (json!("required"), offering(json!([{"name": "a", "parameters": 3}])), "JSON schema"),
        (json!("required"), offering(json!([{"name": "a", "parameters": {"title": "a".repeat(40_000)}}])), "32768"),
        (json!("required"), offering(json!([{"name": "a", "parameters": {"not": {}}}])), "of `a`: Unimplemented"),
        (
            json!("required"),
            offering(json!([{"name": "a"}, {"name": "b", "parameters": {"type": "objekt"}}, {"name": "c"}])),
            "of `b`: Invalid type",
        ),
        (json!("required"), json!({"guided_regex": "a"}), "only one constraint"),
    ] {
        let error = server.refusal(CHAT, chat(tool_choice, more), 400);
        assert!(text(&error["message"]).contains(cause), "{error}");
    }
}
