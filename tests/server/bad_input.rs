use serde_json::json;

use crate::harness::*;

#[test]
fn a_bad_field_is_named() {
    let server = Server::tiny("odd", &[]);
    let both = json!({
        "temperature": [-1, 1e39, "hot"], "top_p": [1.1], "top_k": [-2, 1.5], "min_p": [-0.1], "n": [0, 129],
        "max_tokens": [-2, "many", []], "min_tokens": [300], "repetition_penalty": [0], "presence_penalty": [3],
        "logit_bias": [{"384": 1}, {"x": 1}, {"1": 101}, [1]], "stop": [5, [1], vec!["a"; 257], "a".repeat(1025)],
        "stop_token_ids": [[384], [-1]], "seed": ["x"], "stream": ["yes"], "truncate_prompt_tokens": [0],
        "context_overflow": ["wrap"], "model": [3], "suffix": ["x"], "best_of": [0, 129], "typical_p": [0, 2],
        "use_beam_search": ["yes"], "tool_choice": ["required", {"type": "function", "function": {"name": "f"}}],
    });
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]);
    let completions = json!({"prompt": [[384], [-1], [], [1, "a"], [[1.5]], 7, {}, [4294967296_u64]], "logprobs": [-2, 1.5], "top_logprobs": [2]});
    let chat = json!({"messages": [[], "hi", null, [{"role": "pirate", "content": "a"}], [{"content": "a"}], image], "top_logprobs": [21], "echo": [true]});
    let (prompt, messages) = (json!({"prompt": "a"}), json!({"messages": [{"role": "user", "content": "a"}]}));
    for (path, valid, cases) in
        [(COMPLETIONS, prompt, merged(both.clone(), completions)), (CHAT, messages, merged(both, chat))]
    {
        for (field, values) in cases.as_object().unwrap() {
            for value in list(values) {
                let error = server.refusal(path, merged(valid.clone(), json!({field: value})), 400);
                assert!(
                    error["param"] == *field && text(&error["message"]).contains(field),
                    "{field} = {value}: {error}"
                );
            }
        }
    }
    assert_eq!(server.refusal(CHAT, json!({}), 400)["param"], "messages");
}

#[test]
fn neutral_and_unknown_fields_change_nothing() {
    let server = Server::tiny("plain", &[]);
    let extras = json!({
        "suffix": "", "best_of": 1, "typical_p": 1.0, "use_beam_search": false, "tool_choice": "auto", "user": "me",
        "tools": [{"type": "function"}], "made_up": {"deep": [1]}, "top_k": -1, "max_tokens": 16.0, "stop": null,
        "response_format": {"type": "text"}, "logit_bias": {}, "length_penalty": null,
    });
    assert_eq!(server.choice(merged(json!({"prompt": "a"}), extras)), server.choice(json!({"prompt": "a"})));
}

#[test]
fn a_body_that_is_no_json_object_is_refused() {
    let server = Server::tiny("plain", &[]);
    let deep = format!("{{\"prompt\": {}", "[".repeat(100_000));
    for body in [
        &b""[..],
        b"[]",
        b"null",
        b"{\"prompt\": ",
        b"{} x",
        b"{\"prompt\": \"\xff\"}",
        br#"{"prompt": "\ud800"}"#,
        deep.as_bytes(),
    ] {
        assert_eq!(server.send("POST", COMPLETIONS, body).json(400)["error"]["type"], "invalid_request_error");
    }
    server.send("POST", COMPLETIONS, "\u{feff}{}".as_bytes()).json(200);
}

#[test]
fn a_refused_body_is_read_so_that_the_error_arrives() {
    let (server, body) = (Server::tiny("plain", &[]), vec![b' '; 20 << 20]);
    for (method, path, status) in [("POST", COMPLETIONS, 413), ("POST", "/v2/nothing", 404), ("PUT", COMPLETIONS, 405)]
    {
        assert!(server.send(method, path, &body).json(status)["error"]["message"].is_string());
    }
}

#[test]
fn the_model_answers_to_its_names_alone() {
    let server = Server::tiny("plain", &["--alias", "team/writer,davinci"]);
    let listed = server.get("/v1/models").json(200);
    assert_eq!(
        list(&listed["data"]).iter().map(|model| text(&model["id"])).collect::<Vec<_>>(),
        ["plain", "team/writer", "davinci"]
    );
    for name in ["plain", "davinci", fixture("plain").to_str().unwrap()] {
        assert_eq!(server.post(COMPLETIONS, json!({"model": name}))["model"], "plain");
    }
    assert_eq!(server.get("/v1/models/team/writer").json(200)["max_model_len"], 256);
    for path in [COMPLETIONS, CHAT, "/v1/embeddings", "/v1/surprisal", "/tokenize"] {
        let error = server.refusal(path, json!({"model": "gpt-4"}), 404);
        assert!(error["code"] == "model_not_found" && text(&error["message"]).contains("`plain`"));
    }
}

#[test]
fn a_wrong_address_gets_a_hint() {
    let server = Server::tiny("plain", &[]);
    for (method, path, hint) in [
        ("POST", "/chat/completions", "did you mean /v1/chat/completions? An OpenAI client's base URL must end in /v1"),
        ("POST", "/responses", "did you mean /v1/responses? An"),
        ("POST", "/v1/v1/completions", "did you mean /v1/completions?"),
        ("POST", "/v1/completions/", "did you mean /v1/completions?"),
        ("POST", "//v1/embeddings", "did you mean /v1/embeddings?"),
        ("POST", "/v1/completion", "did you mean /v1/completions?"),
        ("POST", "/v1/engines/gpt2/completions", "did you mean /v1/completions?"),
        ("POST", "/v1/tokenize", "did you mean /tokenize?"),
        ("POST", "/v1", "Hugging Face's clients take the URL without /v1"),
        ("GET", "/models", "did you mean /v1/models?"),
        ("GET", "/models/plain", "did you mean /v1/models/plain?"),
        ("GET", "/v1/responses/resp_1", "stores no responses"),
        ("GET", "/nothing/like/it", "/openapi.json lists them"),
    ] {
        let answer = server.send(method, path, b"");
        assert!(matches!(answer.status, 404 | 405) && answer.body.contains(hint), "{path}: {}", answer.body);
    }
}
