//! No field is passed over: each is honoured, harmless, refused, or named in the reply.

use serde_json::{Value, json};

use crate::harness::*;

const UNKNOWN: &str = "x-unknown-fields";

/// A small request to each route, and the JSON pointer of the object that holds its fields.
fn requests() -> Vec<(&'static str, Value, &'static str)> {
    let turns = json!({"text": "a"});
    vec![
        (COMPLETIONS, json!({"prompt": "a"}), ""),
        (CHAT, json!({"messages": [{"role": "user", "content": "a"}], "max_tokens": 2}), ""),
        ("/v1/responses", json!({"input": "a", "max_output_tokens": 2}), ""),
        ("/v1/suggestions", json!({"prompt": "a"}), ""),
        ("/v1/surprisal", json!({"input": "a"}), ""),
        ("/v1/embeddings", json!({"input": "a"}), ""),
        ("/classify", json!({"input": "a", "model": "sentiment"}), ""),
        ("/tokenize", json!({"prompt": "a"}), ""),
        ("/detokenize", json!({"tokens": [5]}), ""),
        ("/generate", json!({"prefix": "a", "length": 2}), ""),
        ("/generate", json!({"inputs": "a", "parameters": {"max_new_tokens": 2}}), ""),
        ("/generate", json!({"inputs": "a", "parameters": {"max_new_tokens": 2}}), "/parameters"),
        ("/models/plain", json!({"inputs": turns, "parameters": {"max_new_tokens": 2}}), "/parameters"),
        ("/models/sentiment", json!({"inputs": "a", "parameters": {}}), "/parameters"),
        ("/pipeline/feature-extraction/plain", json!({"inputs": "a"}), ""),
        ("/pipeline/feature-extraction/plain", json!({"inputs": "a", "parameters": {}}), "/parameters"),
    ]
}

#[test]
fn every_route_screens_its_fields() {
    let folder = amended("fine-tunes/sentiment", "config.json", json!({}));
    std::fs::copy(fixture("plain/tokenizer.json"), folder.path().join("tokenizer.json")).unwrap();
    let server = Server::tiny("plain", &["--serve", &format!("sentiment={}", folder.path().display())]);
    for (path, body, pointer) in requests() {
        let send = |more: Value| {
            let mut body = body.clone();
            let fields = body.pointer_mut(pointer).unwrap();
            *fields = merged(fields.take(), more);
            server.try_post(path, &body)
        };
        let answer = send(json!({"user": "u", "cache_salt": "s", "mirostat": 0, "banned_strings": [], "stride": null}));
        assert!(answer.status == 200 && !answer.headers.contains_key(UNKNOWN), "{path}{pointer}: {}", answer.body);
        let answer = send(json!({"my_trace": 1, "é\r\nx: y, z": {}}));
        assert_eq!(
            (answer.status, answer.headers[UNKNOWN].to_str().unwrap()),
            (200, "my_trace, %C3%A9%0D%0Ax%3A%20y%2C%20z")
        );
        let foreign =
            if path == "/v1/surprisal" { ("words", "/v1/suggestions") } else { ("separator", "/v1/surprisal") };
        for (field, said) in [
            ("temprature", "did you mean `temperature`"),
            ("guided_choices", "did you mean `guided_choice`"),
            ("cacheSalt", "did you mean `cache_salt`"),
            ("output_hidden_states", "is not supported"),
            ("banned_strings", "`bad_words`"),
            foreign,
        ] {
            let answer = send(json!({field: 2}));
            assert!(
                [400, 422].contains(&answer.status) && answer.body.contains(said),
                "{path}{pointer}: {}",
                answer.body
            );
        }
    }
    let answer = server.get("/generate?length=2&_=17&n=1&stream=False");
    assert_eq!((answer.status, answer.headers[UNKNOWN].to_str().unwrap()), (200, "_"));
    assert!(server.get("/generate?lenght=2").body.contains("did you mean `length`"));
    assert!(server.get("/generate?max_tokens=2").body.contains("here use `length`"));
}

#[test]
fn a_prompt_under_another_route_s_name_is_refused_with_the_right_one() {
    let server = Server::tiny("plain", &[]);
    for (path, body, name) in [
        (COMPLETIONS, json!({"messages": [{"role": "user", "content": "a"}]}), "prompt"),
        (COMPLETIONS, json!({"inputs": "a"}), "prompt"),
        (CHAT, json!({"prompt": "a"}), "messages"),
        ("/v1/responses", json!({"messages": [{"role": "user", "content": "a"}]}), "input"),
        ("/v1/embeddings", json!({"prompt": "a"}), "input"),
        ("/models/plain", json!({"prompt": "a"}), "inputs"),
    ] {
        let answer = server.try_post(path, &body);
        assert!(answer.status == 400 && answer.body.contains(&format!("here use `{name}`")), "{path}: {}", answer.body);
    }
}

#[test]
fn a_body_has_a_limit_on_its_fields_and_a_reply_on_those_that_it_names() {
    let server = Server::tiny("plain", &[]);
    let body = |count| Value::Object((0..count).map(|index| (format!("{index:x<200}"), json!(1))).collect());
    assert_eq!(server.try_post(COMPLETIONS, &body(512)).headers[UNKNOWN].to_str().unwrap().split(", ").count(), 16);
    assert!(text(&server.refusal(COMPLETIONS, body(513), 400)["message"]).contains("at most 512"));
}

#[test]
fn a_front_end_with_every_slider_off_gets_the_plain_reply() {
    let server = Server::tiny("plain", &[]);
    let plain =
        json!({"prompt": "The rain", "max_tokens": 30, "temperature": 0.7, "top_p": 0.5, "top_k": 40, "seed": 1});
    let last = server.choice(merged(plain.clone(), json!({"temperature_last": true})));
    assert_ne!(last, server.choice(plain.clone()));
    // These are SillyTavern's settings as it is installed, apart from its repetition penalty.
    let sliders: Value = serde_json::from_str(
        r#"{"max_new_tokens": 30, "typical_p": 1, "typical": 1, "sampler_seed": 1, "min_p": 0, "repetition_penalty": 1,
        "frequency_penalty": 0, "presence_penalty": 0, "skew": 0, "min_length": 0, "min_tokens": 0, "num_beams": 1,
        "length_penalty": 1, "early_stopping": false, "add_bos_token": true, "smoothing_factor": 0, "smoothing_curve": 1,
        "dry_allowed_length": 2, "dry_multiplier": 0, "dry_base": 1.75, "dry_sequence_breakers": "[\":\"]",
        "dry_penalty_last_n": 0, "max_tokens_second": 0, "stopping_strings": [], "stop": [], "truncation_length": 8192,
        "ban_eos_token": false, "skip_special_tokens": true, "include_reasoning": true, "top_a": 0, "tfs": 1,
        "epsilon_cutoff": 0, "eta_cutoff": 0, "mirostat_mode": 0, "mirostat_tau": 5, "mirostat_eta": 0.1,
        "custom_token_bans": "", "banned_strings": [], "api_type": "ooba", "xtc_threshold": 0.1, "xtc_probability": 0,
        "nsigma": 0, "top_n_sigma": 0, "min_keep": 0, "adaptive_target": -0.01, "adaptive_decay": 0.9, "rep_pen": 1,
        "rep_pen_range": 0, "repetition_penalty_range": 0, "encoder_repetition_penalty": 1, "no_repeat_ngram_size": 0,
        "penalty_alpha": 0, "do_sample": true, "guidance_scale": 1, "negative_prompt": "", "repeat_penalty": 1,
        "repeat_last_n": 0, "n_predict": 30, "num_predict": 30, "num_ctx": 8192, "mirostat": 0, "ignore_eos": false,
        "rep_pen_slope": 1, "logit_bias": [], "grammar": "", "cache_prompt": true, "trim_stop": true}"#,
    )
    .unwrap();
    for order in [
        json!({"temperature_last": true, "sampler_priority": ["repetition_penalty", "temperature", "top_k", "top_p", "typical_p", "min_p"]}),
        json!({"samplers": ["penalties", "dry", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]}),
        json!({"sampler_order": [6, 0, 1, 3, 4, 2, 5]}),
    ] {
        let answer = server.try_post(COMPLETIONS, &merged(merged(sliders.clone(), plain.clone()), order));
        assert!(answer.json(200)["choices"][0] == last && !answer.headers.contains_key(UNKNOWN));
    }
    assert_eq!(
        server.refusal(COMPLETIONS, merged(plain, json!({"samplers": ["top_p", "top_k"]})), 400)["param"],
        "samplers"
    );
}

#[test]
fn other_programs_spellings_are_honoured() {
    let server = Server::tiny("plain", &[]);
    let usage = |path, body| server.post(path, merged(json!({"ignore_eos": true}), body))["usage"].take();
    let messages = json!([
        {"role": "function", "name": "f", "content": "1"},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        {"role": "user", "content": "a"},
    ]);
    let chat = usage(CHAT, json!({"messages": messages, "max_output_tokens": 5, "truncate": 3}));
    assert_eq!([&chat["prompt_tokens"], &chat["completion_tokens"]], [3, 5]);
    let completion = usage(COMPLETIONS, json!({"prompt": "The rain in the river", "truncate": 2.0, "max_tokens": -1}));
    assert_eq!([&completion["prompt_tokens"], &completion["total_tokens"]], [2, 256]);

    let tokens = server.post("/tokenize", json!({"inputs": "é the rain", "parameters": {"max_new_tokens": 20}}));
    assert_eq!(
        Vec::from_iter(list(&tokens).iter().map(|token| token["id"].as_u64().unwrap())),
        server.ids("é the rain")
    );
    assert!(
        list(&tokens).iter().any(|token| token["text"] == " the" && token["start"] == 1 && token["stop"] == 5),
        "{tokens}"
    );
    assert_eq!(server.post("/tokenize", json!({"content": "a b"}))["tokens"], json!(server.ids("a b")));
}

#[test]
fn no_field_hides_another_or_stands_in_for_the_prompt() {
    let server = Server::tiny("plain", &[&format!("--serve=odd={}", fixture("odd").display())]);
    let reply = |fields| server.choice(merged(json!({"prompt": "The rain", "temperature": 0}), fields))["text"].take();
    let whole = reply(json!({}));
    let stop = text(&whole).chars().find(char::is_ascii_alphabetic).unwrap().to_string();
    for (other, name) in [(json!([]), "stop_strings"), (json!(["zzz"]), "stop_strings"), (json!([]), "stop_sequences")]
    {
        assert_ne!(reply(json!({"stop": other, name: [stop]})), whole, "{name}");
    }
    assert_eq!(reply(json!({"stops": [], "images": [], "mode": "chat", "models": ["a"]})), whole);
    for (path, body, status) in [
        (COMPLETIONS, json!({"prompt_token_ids": [1]}), 400),
        (COMPLETIONS, json!({"prompt": "a", "options": {"num_predict": 2}}), 400),
        (CHAT, json!({"messages": [{"role": "user", "contnet": "a"}]}), 400),
        ("/generate", json!({"prefix": "a", "length": 1, "adapter_id": "absent"}), 404),
        ("/generate", json!({"inputs": "a", "options": {"wait_for_model": true}}), 200),
    ] {
        assert_eq!(server.try_post(path, &body).status, status, "{body}");
    }
}

#[test]
fn a_chat_says_how_many_messages_it_dropped() {
    let server = Server::tiny("plain", &[]);
    let turn =
        |index: usize| json!({"role": (["user", "assistant"][index % 2]), "content": format!("the rain {index}")});
    let messages = [vec![json!({"role": "system", "content": "a"})], Vec::from_iter((0..41).map(turn))].concat();
    let chat = |messages: &[Value]| server.post(CHAT, json!({"messages": messages, "max_tokens": 4, "temperature": 0}));
    let long = chat(&messages);
    let dropped = long["dropped_messages"].as_u64().unwrap() as usize;
    let kept = chat(&[&messages[..1], &messages[1 + dropped..]].concat());
    assert_eq!(
        (&kept["usage"]["prompt_tokens"], kept.get("dropped_messages")),
        (&long["usage"]["prompt_tokens"], None)
    );
    let chunks = server.events(CHAT, json!({"messages": messages, "max_tokens": 4}));
    assert!(chunks.iter().all(|chunk| chunk["dropped_messages"] == dropped));
    let response =
        server.post("/v1/responses", json!({"input": messages, "max_output_tokens": 4, "truncation": "auto"}));
    assert_eq!(response["dropped_messages"], dropped);
}

#[test]
fn batch_names_each_unknown_field_once() {
    let line = |id: &str| json!({"custom_id": id, "url": COMPLETIONS, "body": {"my_trace": 1}}).to_string() + "\n";
    let ended = piped(&mut local("batch", "plain", &["-"]), line("a") + &line("b"));
    assert_eq!((json_lines(ended.with(0)).len(), ended.errors.matches("my_trace").count()), (2, 1));
}

#[test]
fn the_chat_command_says_which_transcript_it_uses() {
    let remarks = |model| piped(&mut local("chat", model, &["--max-tokens", "2"]), "a\n").errors;
    assert!(remarks("plain").contains("`User:`") && remarks("plain").contains("--chat-template FILE"));
    assert!(!remarks("odd").contains("--chat-template"));
}
