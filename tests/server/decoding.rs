//! Beam search, bans and other programs' names. Expected values come from `tests/fixtures/make_fine_tunes.py`.

use serde_json::{Value, json};

use crate::harness::*;

fn assert_as_generate(server: &Server, case: &Value) {
    let reply = server.post(COMPLETIONS, with_ids(merged(json!({"prompt": case["prompt"]}), case["settings"].clone())));
    let choices = list(&reply["choices"]);
    assert_eq!(json!(Vec::from_iter(choices.iter().map(reply_ids))), case["replies"], "{case}");
    if let Some(scores) = case["scores"].as_array() {
        for (got, score) in numbers(choices.iter().map(|choice| &choice["score"])).into_iter().zip(numbers(scores)) {
            assert_close(&[got], &[score], 1e-4 * score.abs().max(1.0));
        }
    }
}

/// Sends every `stride`th case, from several clients at once, so that searches share their steps with others.
pub fn assert_cases_as_generate(server: &Server, stride: usize) {
    let cases = expected("fine-tunes/decoding.json");
    let cases = Vec::from_iter(cases.as_object().unwrap().values().step_by(stride));
    assert_eq!(cases.len(), 200 / stride);
    std::thread::scope(|scope| {
        for share in cases.chunks(cases.len() / 4) {
            scope.spawn(|| share.iter().for_each(|case| assert_as_generate(server, case)));
        }
    });
}

#[test]
fn two_hundred_combinations_of_settings_give_the_tokens_of_generate() {
    assert_cases_as_generate(&Server::tiny("plain", &[]), 1);
    assert_cases_as_generate(&Server::tiny("plain", &["--backend=candle"]), 10);
}

#[test]
fn a_search_is_the_same_streamed_echoed_in_a_list_and_by_vllm_s_names() {
    let server = Server::tiny("plain", &[]);
    let choices =
        |body: Value| server.post(COMPLETIONS, merged(json!({"prompt": "The rain", "n": 3}), body))["choices"].take();
    let found = choices(json!({"num_beams": 5}));
    assert_eq!(choices(json!({"use_beam_search": true, "best_of": 5})), found);
    assert_eq!(choices(json!({"use_beam_search": true})), choices(json!({"num_beams": 3})));
    let second = choices(json!({"num_beams": 5, "prompt": ["Water", "The rain"], "echo": true, "logprobs": 1}));
    let events = server.events(COMPLETIONS, json!({"prompt": "The rain", "n": 3, "num_beams": 5}));
    for (index, choice) in list(&found).iter().enumerate() {
        assert_eq!(second[3 + index]["text"], format!("The rain{}", text(&choice["text"])));
        let own = Vec::from_iter(events.iter().map(|event| &event["choices"][0]).filter(|part| part["index"] == index));
        assert_eq!(String::from_iter(own.iter().map(|part| text(&part["text"]))), choice["text"]);
        assert_eq!(own.last().unwrap()["score"], choice["score"]);
    }
}

#[test]
fn a_constrained_search_ranks_the_choices_by_their_probability() {
    let (server, options) = (Server::tiny("plain", &[]), ["1", "2", "7"]);
    let body = json!({"prompt": "a", "guided_choice": options, "num_beams": 8, "n": 8, "length_penalty": 0});
    let reply = server.post(COMPLETIONS, body);
    let mut scored = options.map(|option| {
        let whole = server
            .choice(json!({"prompt": format!("a{option}<|endoftext|>"), "max_tokens": 0, "echo": true, "logprobs": 0}));
        (numbers(&list(&whole["logprobs"]["token_logprobs"])[1..]).iter().sum::<f64>(), option)
    });
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    assert_eq!(
        Vec::from_iter(list(&reply["choices"]).iter().map(|choice| text(&choice["text"]))),
        scored.map(|pair| pair.1)
    );
    assert_close(
        &numbers(list(&reply["choices"]).iter().map(|choice| &choice["score"])),
        &scored.map(|pair| pair.0),
        1e-4,
    );
}

#[test]
fn a_chat_stream_opens_only_the_choices_that_the_search_found() {
    let messages = json!([{"role": "user", "content": "Pick."}]);
    let body = json!({"messages": messages, "guided_choice": ["1", "2"], "num_beams": 4, "n": 4});
    let events = Server::tiny("plain", &[]).events(CHAT, body);
    let count = |field: &str| events.iter().filter(|event| event.pointer(field).is_some_and(Value::is_string)).count();
    assert_eq!((count("/choices/0/delta/role"), count("/choices/0/finish_reason")), (2, 2));
}

#[test]
fn a_search_that_cannot_run_is_refused_with_the_reason() {
    let least = format!("--memory-limit={}MiB", least_limit(Server::tiny_command("plain", &["--max-batch=16"])));
    let server = Server::tiny("plain", &["--max-batch=16", &least]);
    for (body, reason) in [
        (json!({"num_beams": 33}), "from 1 to 32"),
        (json!({"num_beams": 17}), "--max-batch"),
        (json!({"num_beams": 16, "max_tokens": 250}), "KV pool"),
        (json!({"num_beams": 2, "n": 3}), "at most 2 results"),
        (json!({"num_beams": 2, "do_sample": true}), "sampling within"),
        (json!({"num_beams": 2, "context_overflow": "slide"}), "cannot slide"),
        (json!({"length_penalty": 2}), "needs `num_beams`"),
        (json!({"best_of": 3, "num_beams": 2}), "use_beam_search"),
        (json!({"token_type_ids": [0]}), "not supported"),
        (json!({"prompt": "one two three", "max_length": 2}), "the prompt alone"),
    ] {
        let error = server.refusal(COMPLETIONS, body, 400);
        assert!(text(&error["message"]).contains(reason), "{error}");
    }
}

#[test]
fn bad_words_and_allowed_tokens_limit_what_is_written() {
    let server = Server::tiny("plain", &[]);
    let allowed = [server.ids(" the"), server.ids("x"), server.ids("z")].concat();
    let written = |more: Value| {
        let body = json!({"prompt": "a", "allowed_token_ids": allowed, "temperature": 9, "seed": 1, "max_tokens": 200});
        text(&server.choice(merged(body, more))["text"]).to_owned()
    };
    let (free, clean) = (written(json!({})), written(json!({"bad_words": ["the", "xz"]})));
    assert!(
        free.contains(" the") && free.contains("xz") && free.replace(" the", "").replace(['x', 'z'], "").is_empty()
    );
    assert!(!clean.contains("the") && !clean.contains("xz") && clean.len() == 200, "{clean}");
}

#[test]
fn openai_s_name_wins_and_a_front_end_s_request_is_accepted() {
    let server = Server::tiny("plain", &[]);
    let ask = |more: Value| server.choice(merged(json!({"prompt": "a"}), more));
    let stops = Vec::from_iter((0..256).map(|number| format!("<{number}>")));
    let all = json!({"repetition_penalty": 1.2, "rep_pen": 9, "repeat_penalty": 9, "max_tokens": 30, "max_new_tokens": 1, "stop": stops});
    assert_eq!(ask(all), ask(json!({"repeat_penalty": 1.2, "max_new_tokens": 30})));
    assert_ne!(ask(json!({"repeat_penalty": 1.2})), ask(json!({})));
}

#[test]
fn generate_reads_prompt_and_refuses_another_protocol_s_fields() {
    let server = Server::tiny("plain", &[]);
    let ask = |field: &str| server.post("/generate", json!({field: "The rain", "length": 5, "seed": 1}));
    assert_eq!(ask("prompt"), ask("prefix"));
    let neutral = json!({"prefix": "", "n": 1, "repetition_penalty": "1.0", "stop": [], "stream": false, "text": ""});
    let body = merged(neutral, json!({"prompt": "The rain", "length": 5, "seed": 1}));
    assert_eq!(server.post("/generate", body), ask("prefix"));
    for field in ["input", "text", "max_new_tokens", "token_type_ids", "guided_choice", "stream"] {
        assert_eq!(server.refusal("/generate", json!({field: 1}), 400)["param"], field);
    }
    assert_eq!(server.get("/generate?num_beams=2").json(400)["error"]["param"], "num_beams");
}
