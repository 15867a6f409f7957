use serde_json::{Value, json};

use crate::harness::*;

fn force(id: u64) -> Value {
    json!({id.to_string(): 100})
}

/// A stream's chunks put together as the choices of a whole reply.
fn join(events: &[Value], choices: usize) -> Vec<Value> {
    let choice = |index: usize| {
        let own: Vec<&Value> =
            events.iter().flat_map(|event| list(&event["choices"])).filter(|part| part["index"] == index).collect();
        let (last, rest) = own.split_last().unwrap();
        assert!(rest.iter().all(|part| part["finish_reason"].is_null()));
        let column = |key: &str| own.iter().flat_map(|part| list(&part["logprobs"][key])).collect::<Vec<_>>();
        let logprobs: serde_json::Map<_, _> = ["tokens", "token_logprobs", "top_logprobs", "text_offset"]
            .map(|key| (key.to_owned(), json!(column(key))))
            .into_iter()
            .collect();
        let text: String = own.iter().map(|part| text(&part["text"])).collect();
        json!({"index": index, "text": text, "logprobs": logprobs, "finish_reason": last["finish_reason"]})
    };
    (0..choices).map(choice).collect()
}

/// A random model writes broken UTF-8 and chance stop strings all the time.
#[test]
fn a_stream_joins_to_the_whole_reply() {
    let server = Server::tiny("plain", &[]);
    let mut reasons = std::collections::BTreeSet::new();
    for seed in 0..40 {
        let body = json!({
            "prompt": ["Café 日本", "", [5, 200, 160]], "n": 2, "seed": seed, "max_tokens": 30, "temperature": 2,
            "stop": ["e ", "\u{fffd}a", "th"], "echo": seed % 2 == 0, "logprobs": seed % 4, "min_tokens": seed % 5,
            "stream_options": {"include_usage": true},
        });
        let (whole, events) = (server.post(COMPLETIONS, body.clone()), server.events(COMPLETIONS, body));
        assert_eq!(join(&events, 6), list(&whole["choices"]));
        let last = events.last().unwrap();
        assert_eq!((&last["choices"], &last["usage"]), (&json!([]), &whole["usage"]));
        reasons.extend(list(&whole["choices"]).iter().map(|choice| choice["finish_reason"].to_string()));
    }
    assert_eq!(reasons.len(), 2);
}

#[test]
fn offsets_point_at_their_tokens() {
    let server = Server::tiny("plain", &[]);
    let prompt = "é😀 the日本";
    for (seed, echo) in (0..20).zip([true, false].into_iter().cycle()) {
        let choice = server.choice(
            json!({"prompt": prompt, "echo": echo, "logprobs": 0, "seed": seed, "temperature": 2, "ignore_eos": true}),
        );
        let whole: Vec<char> = format!("{}{}", if echo { "" } else { prompt }, text(&choice["text"])).chars().collect();
        for (token, offset) in
            list(&choice["logprobs"]["tokens"]).iter().map(text).zip(list(&choice["logprobs"]["text_offset"]))
        {
            let rest: String = whole[offset.as_u64().unwrap() as usize..].iter().collect();
            assert!(
                rest.starts_with(token) || token.starts_with("bytes:\\x") || token == "<|endoftext|>",
                "{token:?} at {rest:?}"
            );
        }
    }
}

#[test]
fn answers_repeat_in_any_company_and_under_any_optimisation() {
    let prompt = |index: usize| format!("{} {index}", "the ferry left and ".repeat(index + 4));
    let ask = |server: &Server, index: usize| {
        let body = json!({"prompt": prompt(index), "n": 2, "seed": index, "temperature": (index % 2) as f64, "max_tokens": 60, "logprobs": 2});
        server.post(COMPLETIONS, body)["choices"].to_string()
    };
    for precision in ["f32", "f16", "int12", "int8", "w8a8"] {
        let plain = Server::tiny(
            "plain",
            &["--precision", precision, "--threads", "1", "--max-batch", "1", "--no-draft", "--no-prefix-cache"],
        );
        let tuned = Server::tiny("plain", &["--precision", precision, "--threads", "3"]);
        let alone: Vec<String> = (0..10).map(|index| ask(&plain, index)).collect();
        let crowd: Vec<String> = std::thread::scope(|scope| {
            let (ask, tuned) = (&ask, &tuned);
            let clients: Vec<_> = (0..10).map(|index| scope.spawn(move || ask(tuned, index))).collect();
            clients.into_iter().map(|client| client.join().unwrap()).collect()
        });
        assert!(crowd == alone && (0..10).all(|index| ask(&tuned, index) == alone[index]), "{precision}");
        let cached = |server: &Server| {
            server.post(COMPLETIONS, json!({"prompt": prompt(9)}))["usage"]["prompt_tokens_details"]["cached_tokens"]
                .take()
        };
        assert_eq!((cached(&plain), cached(&tuned)), (json!(0), json!((plain.ids(&prompt(9)).len() - 1) / 16 * 16)));
    }
}

#[test]
fn a_choice_depends_on_its_prompt_and_not_on_its_neighbours() {
    let server = Server::tiny("plain", &[]);
    let texts = |prompt: Value| {
        let reply = server.post(COMPLETIONS, json!({"prompt": prompt, "n": 3, "seed": 1, "ignore_eos": true}));
        list(&reply["choices"]).iter().map(|choice| text(&choice["text"]).to_owned()).collect::<Vec<_>>()
    };
    let alone = texts(json!("b"));
    assert_eq!(texts(json!(["a", "b"]))[3..], alone);
    assert!(alone[0] != alone[1] && alone[1] != alone[2]);
}

#[test]
fn the_edges_of_the_context() {
    let server = Server::tiny("odd", &[]);
    let reply = server.post(COMPLETIONS, json!({"prompt": vec![7; 80], "max_tokens": 1e12, "ignore_eos": true}));
    assert_eq!(
        (&reply["usage"]["completion_tokens"], &reply["choices"][0]["finish_reason"]),
        (&json!(10), &json!("length"))
    );
    assert_eq!(server.post(COMPLETIONS, json!({"prompt": vec![7; 90], "max_tokens": 0}))["usage"]["total_tokens"], 90);
    for (tokens, max_tokens) in [(90, 1), (91, 0)] {
        let error = server.refusal(COMPLETIONS, json!({"prompt": vec![7; tokens], "max_tokens": max_tokens}), 400);
        assert_eq!(error["code"], "context_length_exceeded");
        assert!(
            text(&error["message"]).contains("is 90 tokens")
                && text(&error["message"]).contains(&format!("has {tokens}"))
        );
    }
    let long: Vec<u32> = (1..200).collect();
    assert_eq!(
        server.choice(json!({"prompt": long, "truncate_prompt_tokens": 3})),
        server.choice(json!({"prompt": [197, 198, 199]}))
    );
    assert_eq!(server.choice(json!({"prompt": ""})), server.choice(json!({"prompt": [0]})));
    assert_eq!(server.choice(json!({"prompt": "", "echo": true, "max_tokens": 0}))["text"], "");
}

#[test]
fn a_sliding_context_goes_on_as_transformers_would() {
    let (server, expected) = (Server::tiny("wide", &[]), expected("wide/expected.json"));
    let body = json!({"prompt": expected["ids"], "context_overflow": "slide", "ignore_eos": true, "logprobs": 0, "return_tokens_as_token_ids": true});
    let choice = server.choice(merged(body.clone(), json!({"max_tokens": 200})));
    let labels: Vec<String> = list(&expected["sliding"]).iter().map(|id| format!("token_id:{id}")).collect();
    assert_eq!(choice["logprobs"]["tokens"], json!(labels));
    assert_eq!(server.refusal(COMPLETIONS, merged(body, json!({"max_tokens": 16385})), 400)["param"], "max_tokens");
}

#[test]
fn what_ends_a_reply() {
    let server = Server::tiny("plain", &[]);
    let the = server.ids(" the")[0];
    let outcome = |more: Value| {
        let choice = server.choice(merged(json!({"prompt": "a", "max_tokens": 4, "logprobs": 0}), more));
        json!([choice["text"], choice["finish_reason"], list(&choice["logprobs"]["tokens"]).len()])
    };
    assert_eq!(outcome(json!({"logit_bias": force(0)})), json!(["", "stop", 1]));
    assert_eq!(outcome(json!({"logit_bias": force(0), "ignore_eos": true})), json!(["", "length", 4]));
    assert_eq!(
        outcome(json!({"logit_bias": {"0": 100, the.to_string(): 50}, "min_tokens": 2})),
        json!([" the the", "stop", 3])
    );
    assert_eq!(outcome(json!({"logit_bias": force(the), "stop_token_ids": [the]})), json!(["", "stop", 1]));
    assert_eq!(outcome(json!({"logit_bias": force(the), "stop": "e t"})), json!([" th", "stop", 2]));
    assert_eq!(outcome(json!({"logit_bias": force(the), "stop": "h", "min_tokens": 1})), json!([" the t", "stop", 2]));
    assert_eq!(
        outcome(json!({"logit_bias": force(the), "stop": ["", "e x"]})),
        json!([" the the the the", "length", 4])
    );
}

#[test]
fn each_sampling_field_reaches_the_sampler() {
    let server = Server::tiny("plain", &[]);
    let sample = |more: Value| {
        server.choice(merged(
            json!({"prompt": "a", "temperature": 1, "seed": 3, "max_tokens": 200, "ignore_eos": true}),
            more,
        ))["text"]
            .take()
    };
    let (usual, greedy) = (sample(json!({})), sample(json!({"temperature": 0})));
    for narrowest in [
        json!({"top_k": 1}),
        json!({"top_p": 0}),
        json!({"top_p": 1e-9}),
        json!({"min_p": 1}),
        json!({"temperature": 1e-30}),
    ] {
        assert_eq!(sample(narrowest), greedy);
    }
    for field in ["repetition_penalty", "presence_penalty", "frequency_penalty", "no_repeat_ngram_size", "seed"] {
        assert_ne!(sample(json!({field: if field == "no_repeat_ngram_size" { 1 } else { 2 }})), usual, "{field}");
        assert!(field == "seed" || sample(json!({field: null})) == usual, "{field}");
    }
    assert_ne!(sample(json!({"seed": -1})), sample(json!({"seed": -1})));
}

#[test]
fn usage_can_come_with_every_chunk() {
    let server = Server::tiny("plain", &[]);
    let options = json!({"include_usage": true, "continuous_usage_stats": true});
    let body =
        json!({"prompt": [1], "max_tokens": 3, "logit_bias": force(server.ids("a")[0]), "stream_options": options});
    let counts = numbers(server.events(COMPLETIONS, body).iter().map(|event| &event["usage"]["completion_tokens"]));
    assert_eq!(counts, [1.0, 2.0, 3.0, 3.0, 3.0]);
}

#[test]
fn generate_speaks_gpt_2_cloud_run() {
    let server = Server::tiny("plain", &[]);
    let completion = |more: Value| {
        server.choice(merged(
            json!({"prompt": "a b", "temperature": 0.7, "seed": 4, "max_tokens": 30, "echo": true}),
            more,
        ))["text"]
            .take()
    };
    let form = json!({"prefix": "a b", "length": "30", "seed": "4", "top_k": "3", "top_p": "", "truncate": ""});
    assert_eq!(server.post("/generate", form.clone()), json!({"text": completion(json!({"top_k": 3}))}));
    assert_eq!(
        server.post("/generate", merged(form.clone(), json!({"top_p": 0.9})))["text"],
        completion(json!({"top_p": 0.9}))
    );
    let query = "prefix=a+b&length=30&seed=4&include_prefix=False&truncate=e&nsamples=2";
    for reply in [
        server.get(&format!("/generate?{query}")).json(200),
        server.send("POST", "/generate", query.as_bytes()).json(200),
    ] {
        assert_eq!(reply["text"], completion(json!({"echo": false, "stop": "e"})));
        assert_eq!((list(&reply["texts"]).len(), &reply["texts"][0]), (2, &reply["text"]));
    }
    for (field, value) in [("length", "long"), ("nsamples", "0"), ("temperature", "nan"), ("include_prefix", "maybe")] {
        assert_eq!(server.refusal("/generate", merged(form.clone(), json!({field: value})), 400)["param"], field);
    }
}
