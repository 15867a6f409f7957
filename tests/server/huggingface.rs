//! TGI's routes and the old Inference API's. `tests/clients` has Hugging Face's own clients.

use serde_json::{Value, json};

use crate::harness::*;

const PROMPT: &str = "The river ran";
const HOSTED: &str = "/models/plain";

fn asking(parameters: Value) -> Value {
    json!({"inputs": PROMPT, "parameters": merged(json!({"max_new_tokens": 12}), parameters)})
}

/// What `/v1/completions` writes, greedily unless the fields say otherwise.
fn completed(server: &Server, fields: Value) -> String {
    text(&server.choice(merged(json!({"prompt": PROMPT, "max_tokens": 12}), fields))["text"]).to_owned()
}

fn joined<'a>(tokens: impl IntoIterator<Item = &'a Value>) -> String {
    tokens.into_iter().map(|token| text(&token["text"])).collect()
}

#[test]
fn each_address_wraps_the_text_of_completions_in_its_own_way() {
    let server = Server::tiny("plain", &[]);
    let greedy = completed(&server, json!({}));
    let (new, full) = (json!({"generated_text": greedy}), json!({"generated_text": format!("{PROMPT}{greedy}")}));
    assert_eq!(server.post("/generate", asking(json!({}))), new);
    assert_eq!(server.post("/", asking(json!({}))), json!([full]));
    assert_eq!(server.post("/", asking(json!({"return_full_text": false}))), json!([new]));
    let body = asking(json!({"do_sample": false, "temperature": 0.5}));
    for path in [HOSTED, "/models/plain/", "/models/plain/pipeline/text-generation", "/pipeline/text-generation/plain"]
    {
        assert_eq!(server.post(path, body.clone()), json!([full]), "{path}");
    }
    assert_eq!(server.post(HOSTED, merged(body, json!({"inputs": [PROMPT, PROMPT]}))), json!([[full], [full]]));
    let bare = server.send("POST", HOSTED, json!(PROMPT).to_string().as_bytes()).json(200);
    assert!(text(&bare[0]["generated_text"]).starts_with(PROMPT));
    let filled =
        server.post("/generate", json!({"inputs": PROMPT, "parameters": {"ignore_eos": true, "details": true}}));
    assert_eq!(filled["details"]["generated_tokens"], 256 - server.ids(PROMPT).len());
    let simple = json!({"prefix": PROMPT, "length": 12, "temperature": 0, "include_prefix": false});
    assert_eq!(server.post("/generate", simple)["text"], greedy);
}

#[test]
fn tgi_samples_only_when_asked_and_the_inference_api_by_default() {
    let server = Server::tiny("plain", &[]);
    let seeded = |path: &str, parameters: Value| {
        let parameters = merged(json!({"seed": 7, "return_full_text": false}), parameters);
        text(&server.post(path, asking(parameters))[0]["generated_text"]).to_owned()
    };
    let sampled = |fields: Value| completed(&server, merged(json!({"seed": 7, "temperature": 1}), fields));
    assert_ne!(sampled(json!({})), completed(&server, json!({})));
    for neutral in [json!({}), json!({"temperature": 1.0, "do_sample": false}), json!({"top_k": 0})] {
        assert_eq!(seeded("/", neutral), completed(&server, json!({})));
    }
    assert_eq!(seeded("/", json!({"do_sample": true})), sampled(json!({})));
    assert_eq!(seeded("/", json!({"do_sample": false, "temperature": 2})), sampled(json!({"temperature": 2})));
    assert_eq!(seeded("/", json!({"top_p": 0.9})), sampled(json!({"top_p": 0.9})));
    assert_eq!(seeded(HOSTED, json!({})), sampled(json!({"top_k": 50})));
    let unseeded = server.post("/generate", asking(json!({"do_sample": true, "details": true})));
    assert_eq!(unseeded["generated_text"], sampled(json!({"seed": unseeded["details"]["seed"]})));
}

#[test]
fn details_hold_transformers_logprobs_and_spell_the_texts() {
    let (server, known) = (Server::tiny("plain", &[]), expected("plain/expected.json"));
    let parameters = json!({"max_new_tokens": 9, "decoder_input_details": true, "top_n_tokens": 3});
    let reply = server.post("/generate", json!({"inputs": known["text"], "parameters": parameters}));
    let (prefill, tokens) = (list(&reply["details"]["prefill"]), list(&reply["details"]["tokens"]));
    assert_eq!(joined(prefill), known["text"]);
    assert_close(
        &numbers(prefill[1..].iter().map(|token| &token["logprob"])),
        &numbers(list(&known["logprobs"])),
        1e-4,
    );
    assert_eq!(joined(tokens), reply["generated_text"]);
    assert_eq!(reply["generated_text"], completed(&server, json!({"prompt": known["text"], "max_tokens": 9})));
    for (token, top) in tokens.iter().zip(list(&reply["details"]["top_tokens"])) {
        assert_eq!((list(top).len(), &top[0]["id"], &top[0]["logprob"]), (3, &token["id"], &token["logprob"]));
    }
    assert_eq!((tokens.len(), &reply["details"]["seed"]), (9, &Value::Null));
}

#[test]
fn a_stream_has_an_event_for_each_token_and_ends_as_the_whole_reply_does() {
    let server = Server::tiny("plain", &[]);
    let spelled = json!({"grammar": {"type": "regex", "value": "ab é日c"}, "max_new_tokens": 40});
    for (parameters, reason, ending) in [
        (json!({}), "length", ""),
        (json!({"num_beams": 3}), "length", ""),
        (spelled.clone(), "eos_token", "ab é日c"),
        (merged(spelled, json!({"stop": ["b x", " é"]})), "stop_sequence", "ab é"),
    ] {
        let body = asking(merged(parameters, json!({"details": true, "return_full_text": false})));
        let (whole, events) =
            (server.post("/generate", body.clone()), server.bare_events("/generate_stream", body.clone()));
        assert_eq!(server.bare_events("/", merged(body, json!({"stream": true}))), events);
        let (last, earlier) = events.split_last().unwrap();
        assert!(earlier.iter().all(|event| event["generated_text"].is_null() && event["details"].is_null()));
        assert_eq!(joined(events.iter().map(|event| &event["token"])), whole["generated_text"]);
        assert_eq!(joined(list(&whole["details"]["tokens"])), whole["generated_text"]);
        assert!(last["generated_text"] == whole["generated_text"] && text(&last["generated_text"]).ends_with(ending));
        for details in [&whole["details"], &last["details"]] {
            assert_eq!((text(&details["finish_reason"]), &details["generated_tokens"]), (reason, &json!(events.len())));
        }
        assert_eq!((&last["index"], &last["token"]["special"]), (&json!(events.len()), &json!(reason == "eos_token")));
    }
}

#[test]
fn each_form_of_grammar_is_enforced_and_completions_take_tgi_s_names() {
    let (server, schema) = (Server::tiny("plain", &[]), json!({"const": [true]}));
    for (kind, value) in
        [("json", &schema), ("json_schema", &schema), ("json_schema", &json!({"name": "a", "schema": schema}))]
    {
        let grammar = json!({"grammar": {"type": kind, "value": value}});
        assert_eq!(server.post("/generate", asking(grammar.clone()))["generated_text"], "[true]");
        assert_eq!(completed(&server, grammar), "[true]");
    }
    let cut = json!({"guided_regex": "a b c", "stop_sequences": [" b"], "truncate": 1, "return_full_text": true});
    let last = server.post("/detokenize", json!({"tokens": [server.ids(PROMPT).pop()]}));
    assert_eq!(completed(&server, cut), format!("{}a", text(&last["prompt"])));
    assert_eq!(server.refusal(COMPLETIONS, json!({"truncate": true}), 400)["param"], "truncate");
}

#[test]
fn best_of_returns_the_likeliest_candidate() {
    let server = Server::tiny("plain", &[]);
    let reply = server.post("/generate", asking(json!({"best_of": 5, "do_sample": true, "seed": 1, "details": true})));
    let mean = |details: &Value| {
        let logprobs = numbers(list(&details["tokens"]).iter().map(|token| &token["logprob"]));
        logprobs.iter().sum::<f64>() / logprobs.len() as f64
    };
    let others = list(&reply["details"]["best_of_sequences"]);
    assert!(others.len() == 4 && others.iter().all(|other| mean(other) < mean(&reply["details"])));
}

#[test]
fn truncate_and_max_time_shorten_the_prompt_and_the_reply() {
    // The reference backend is slow enough that no machine finishes the reply in time.
    let server = Server::tiny("plain", &["--backend", "candle"]);
    let cut = server.post("/generate", asking(json!({"truncate": 2, "return_full_text": true})));
    assert_eq!(cut["generated_text"], PROMPT.to_owned() + &completed(&server, json!({"truncate_prompt_tokens": 2})));
    let endless = json!({"max_new_tokens": 16_384, "context_overflow": "slide", "ignore_eos": true, "details": true});
    let details = &server.post("/generate", asking(merged(endless, json!({"max_time": 0.5}))))["details"];
    assert!(
        details["finish_reason"] == "length" && (1..16_384).contains(&details["generated_tokens"].as_u64().unwrap())
    );
}

#[test]
fn a_conversation_is_a_chat() {
    let server = Server::tiny("odd", &[]);
    let turns = ["Hi <|endoftext|>", "Hello", "Who are you?"];
    let messages = [0, 1, 2].map(|turn| json!({"role": (["user", "assistant"][turn % 2]), "content": turns[turn]}));
    let chat = server.post(CHAT, json!({"messages": messages, "max_tokens": 8, "temperature": 0}));
    let said = &chat["choices"][0]["message"]["content"];
    let inputs = json!({"text": turns[2], "past_user_inputs": [turns[0]], "generated_responses": [turns[1]]});
    let reply =
        server.post("/models/odd", json!({"inputs": inputs, "parameters": {"max_new_tokens": 8, "do_sample": false}}));
    let conversation = json!({"past_user_inputs": [turns[0], turns[2]], "generated_responses": [turns[1], said]});
    assert_eq!(reply, json!({"generated_text": said, "conversation": conversation}));
}

#[test]
fn a_classifier_gives_the_pipeline_s_scores_best_first() {
    let (known, tokenizer) =
        (expected("fine-tunes/classifiers.json"), format!("--tokenizer={}", fixture("plain").display()));
    let (server, case) = (Server::tiny("fine-tunes/sentiment", &[&tokenizer]), &known["cases"]["sentiment"]);
    for (parameters, scores) in [(json!({}), &case["probs"]), (json!({"function_to_apply": "none"}), &case["logits"])] {
        let reply = server.post("/models/sentiment", json!({"inputs": known["texts"], "parameters": parameters}));
        assert_eq!(json!(Vec::from_iter(list(&reply).iter().map(|ranked| &ranked[0]["label"]))), case["labels"]);
        for (ranked, scores) in list(&reply).iter().zip(list(scores)) {
            let mut scores = numbers(list(scores));
            scores.sort_by(|a, b| b.total_cmp(a));
            assert_close(&numbers(list(ranked).iter().map(|entry| &entry["score"])), &scores, 1e-4);
        }
    }
    let best = |inputs: String, truncation: bool| json!({"inputs": inputs, "parameters": {"top_k": 1, "truncation": truncation}});
    let (start, long) = ("a".repeat(64), "a".repeat(64) + &" river".repeat(600));
    assert_eq!(server.ids(&start).len(), 64);
    assert_eq!(server.post("/", best(long.clone(), true)), server.post("/", best(start, false)));
    assert!(server.try_post("/", &best(long, false)).body.contains("maximum context length"));
}

#[test]
fn features_are_the_embeddings() {
    let (server, path) = (Server::tiny("plain", &[]), "/pipeline/feature-extraction/plain");
    let embedded = |body: Value| server.post("/v1/embeddings", body)["data"][0]["embedding"].take();
    assert_eq!(server.post(path, json!({"inputs": PROMPT})), embedded(json!({"input": PROMPT})));
    let scaled = embedded(json!({"input": PROMPT, "normalize": true}));
    assert_eq!(server.post(path, json!({"inputs": [PROMPT], "normalize": true})), json!([scaled]));
    let long = "a river ".repeat(900) + "ends";
    let ids = server.ids(&long);
    for (direction, kept) in [("right", &ids[..256]), ("left", &ids[ids.len() - 256..])] {
        let body = json!({"inputs": long, "truncate": true, "truncation_direction": direction});
        assert_eq!(server.post(path, body), embedded(json!({"input": kept})));
    }
}

#[test]
fn the_path_or_adapter_id_picks_the_model() {
    let [tuned, other] = [("--lora=tuned", "fine-tunes/adapters/plain"), ("--serve=team/other", "plain")]
        .map(|(flag, folder)| format!("{flag}={}", fixture(folder).display()));
    let server = Server::tiny("fine-tunes/base", &[&tuned, &other]);
    let [base, tuned, other] = ["base", "tuned", "team/other"].map(|name| completed(&server, json!({"model": name})));
    assert!(base != tuned && base != other);
    let asked = |path: &str, more: Value| {
        let body = asking(merged(json!({"do_sample": false, "return_full_text": false}), more));
        server.post(path, body)[0]["generated_text"].take()
    };
    assert_eq!(asked("/models/team/other", json!({})), other);
    assert_eq!(asked("/", json!({"adapter_id": "tuned"})), tuned);
    assert_eq!(asked("/models/base", json!({"adapter_id": "tuned"})), tuned);
    assert_eq!(completed(&server, json!({"model": "tgi"})), base);
    let through_path = |model: &str| json!({"model": model, "prompt": PROMPT, "max_tokens": 12, "temperature": 0});
    assert_eq!(server.post("/models/team/other/v1/completions", through_path("dummy"))["choices"][0]["text"], other);
    assert_eq!(server.refusal("/models/team/other/v1/completions", through_path("base"), 400)["param"], "model");
}

#[test]
fn errors_have_hugging_face_s_shape_and_name_the_cause() {
    let server = Server::tiny("plain", &[]);
    let streamed = |parameters: Value| merged(asking(parameters), json!({"stream": true}));
    for (path, body, status, cause) in [
        ("/", asking(json!({"top_p": 2})), 422, "top_p"),
        ("/generate", asking(json!({"watermark": true})), 422, "watermark"),
        ("/generate", json!({"inputs": 1}), 422, "inputs"),
        ("/generate", json!({"inputs": ["a"]}), 422, "cannot be a list"),
        ("/generate", asking(json!({"num_return_sequences": 2})), 422, "num_return_sequences"),
        ("/generate_stream", json!({"inputs": " a".repeat(300)}), 422, "`inputs` has"),
        ("/", asking(json!({"best_of": 2})), 422, "needs sampling"),
        ("/", asking(json!({"top_n_tokens": 21})), 422, "top_n_tokens"),
        ("/", asking(json!({"truncate": 0})), 422, "truncate:"),
        ("/", streamed(json!({"decoder_input_details": true})), 422, "in a stream"),
        ("/", asking(json!({"max_time": 9, "num_beams": 2})), 422, "beam search"),
        ("/", json!({"prompt": "a"}), 422, "inputs"),
        ("/", asking(json!({"adapter_id": "absent"})), 404, "absent"),
        (HOSTED, json!({"inputs": "a", "max_new_tokens": 5}), 400, "inside `parameters`"),
        (HOSTED, json!({"inputs": "a", "parameters": [1]}), 400, "parameters"),
        (HOSTED, asking(json!({"prefix": "b"})), 400, "prefix"),
        (HOSTED, json!({"inputs": {"text": "a", "past_user_inputs": ["b"]}}), 400, "has 1 turns"),
        (HOSTED, json!(7), 400, "must be JSON such as"),
        ("/models/absent", asking(json!({})), 404, "`plain`"),
        ("/pipeline/text-classification/plain", json!({"inputs": "a", "truncation": true}), 400, "inside `parameters`"),
        (
            "/pipeline/feature-extraction/plain",
            json!({"inputs": "a", "parameters": {"pooling": "cls"}}),
            400,
            "pooling",
        ),
        ("/pipeline/translation/plain", asking(json!({})), 404, "the tasks are"),
        ("/pipeline/text-classification/plain", json!({"inputs": "a"}), 400, "GPT2ForSequenceClassification"),
    ] {
        let reply = server.try_post(path, &body).json(status);
        assert!(text(&reply["error"]).contains(cause) && reply["error_type"] == "validation", "{body}: {reply}");
    }
    assert_eq!(server.metric(r#"gpt2_requests_total{route="/generate_stream",status="422"}"#), 1.0);
    let locked = Server::tiny("plain", &["--api-key", "k"]);
    assert!(text(&locked.try_post("/", &asking(json!({}))).json(401)["error"]).contains("API key"));
}
