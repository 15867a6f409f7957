//! Where the values come from that a request leaves out.

use serde_json::{Value, json};

use crate::harness::*;

const OWN: &str = "generation_config.json";

fn ids(server: &Server, body: Value) -> Value {
    json!(Vec::from_iter(list(&server.post(COMPLETIONS, with_ids(body))["choices"]).iter().map(reply_ids)))
}

#[test]
fn a_model_s_own_settings_give_the_tokens_of_generate_from_either_file() {
    let cases = expected("fine-tunes/decoding.json");
    let cases = cases.as_object().unwrap().values().filter(|case| case["settings"]["eos_token_id"].is_null());
    for (case, file) in cases.take(12).zip([OWN, "config.json"].into_iter().cycle()) {
        let folder = amended("plain", file, case["settings"].clone());
        if file != OWN {
            std::fs::remove_file(folder.path().join(OWN)).unwrap();
        }
        let output = folder.path().join("export");
        success(binary().arg("export").arg(folder.path()).arg("--output").arg(&output));
        for model in [folder.path(), &output] {
            let server = Server::tiny(model, &["--generation-defaults=model"]);
            assert_eq!(ids(&server, json!({"prompt": case["prompt"]})), case["replies"], "{case}");
        }
    }
}

#[test]
fn with_no_flag_a_random_fine_tune_gives_the_tokens_of_generate() {
    let mut compared = 0;
    for (name, case) in expected("random-tunes/expected.json").as_object().unwrap() {
        let folder = tempfile::tempdir().unwrap();
        let [base, adapter] = ["base", "adapter"].map(|name| folder.path().join(name));
        copy_fixture(&format!("tokenizer-kinds/{}", text(&case["kind"])), &base);
        case["files"].as_object().unwrap().iter().for_each(|(file, keys)| amend(&base.join(file), keys.clone()));
        let has_adapter = case["has_adapter"] == true;
        if has_adapter {
            copy_fixture(&format!("random-tunes/{name}"), &adapter);
        }
        let server = Server::tiny(if has_adapter { &adapter } else { &base }, &[]);
        let reply =
            server.post(COMPLETIONS, with_ids(json!({"prompt": case["prompt"], "temperature": 0, "max_tokens": 14})));
        assert_eq!(reply["usage"]["prompt_tokens"], case["prompt_tokens"], "{case}");
        // The script leaves out a reply that turns on a near tie.
        if !case["reply"].is_null() {
            assert_eq!(json!(reply_ids(&reply["choices"][0])), case["reply"], "{case}");
            compared += 1;
        }
        let vector = &server.post("/v1/embeddings", json!({"input": case["prompt"]}))["data"][0]["embedding"];
        assert_close(&numbers(list(vector)), &numbers(list(&case["embedding"])), 1e-4);
    }
    assert!(compared >= 60, "{compared}");
}

#[test]
fn a_model_s_settings_apply_and_the_protocol_fills_in_the_rest() {
    let folder = amended("plain", OWN, json!({"repetition_penalty": 1.3, "temperature": 0.6, "stop": "a"}));
    let (tuned, plain) = (Server::tiny(&folder, &[]), Server::tiny("plain", &[]));
    let (sent, own) =
        (json!({"prompt": "a", "seed": 1, "max_tokens": 60}), json!({"repetition_penalty": 1.3, "temperature": 0.6}));
    assert_eq!(ids(&tuned, sent.clone()), ids(&plain, merged(own, sent.clone())));
    assert_ne!(ids(&tuned, sent.clone()), ids(&plain, sent.clone()));
    assert_eq!(ids(&Server::tiny(&folder, &["--generation-defaults=server"]), sent.clone()), ids(&plain, sent));
    // TGI is greedy, and so is transformers, whatever the temperature.
    let tgi = |server: &Server, parameters| server.post("/generate", json!({"inputs": "a", "parameters": parameters}));
    assert_eq!(tgi(&tuned, json!({})), tgi(&plain, json!({"repetition_penalty": 1.3})));
    for report in [&tuned.log, &success(binary().arg("inspect").arg(folder.path()))] {
        assert!(report.contains("repetition_penalty=1.3") && !report.contains("WARN"), "{report}");
    }
}

#[test]
fn a_setting_that_cannot_be_honoured_stops_the_start_and_names_the_way_round() {
    for (settings, named, remedy) in [
        (json!({"guidance_scale": 2}), "guidance_scale=2", json!({"guidance_scale": null})),
        (json!({"top_p": 7}), "top_p=7", json!({"top_p": 0.5})),
        (json!({"token_healing": true}), "token_healing", json!({"token_healing": null})),
        (json!({"penalty_alpha": 0.6, "top_k": 4}), "contrastive", json!({"penalty_alpha": 0})),
        (json!({"do_sample": true, "num_beams": 3}), "within a beam search", json!({"do_sample": false})),
    ] {
        let folder = amended("plain", OWN, settings);
        for flags in [&[][..], &["--generation-defaults=model"]] {
            let refusal = failure(&mut Server::tiny_command(&folder, flags));
            assert!(
                [named, "--defaults", "--generation-defaults server"].iter().all(|part| refusal.contains(part)),
                "{refusal}"
            );
        }
        assert!(success(binary().arg("inspect").arg(folder.path())).contains(named));
        piped(binary().args(["score", "-", "--model"]).arg(folder.path()), "a b c").with(0);
        for flag in ["--generation-defaults=server".to_owned(), format!("--defaults={remedy}")] {
            Server::tiny(&folder, &[&flag]).choice(json!({}));
        }
    }
}

#[test]
fn a_prompt_gets_its_start_token_once_and_no_closing_token() {
    for kind in ["start-token", "word-piece", "t5", "llama"] {
        let (server, own) = (
            Server::tiny(format!("tokenizer-kinds/{kind}"), &[]),
            expected(&format!("tokenizer-kinds/{kind}/expected.json")),
        );
        let (bare, framed, prompt) = (
            list(&own["prompt_ids"]),
            list(&own["framed_ids"]),
            expected("tokenizer-kinds/texts.json")["prompt"].take(),
        );
        let before = framed.windows(bare.len()).position(|window| window == bare).unwrap();
        let read = |body: Value| {
            let scoring = json!({"prompt": prompt, "echo": true, "max_tokens": 0});
            json!(reply_ids(&server.choice(with_ids(merged(scoring, body)))))
        };
        assert_eq!(read(json!({})), json!(framed[..before + bare.len()]), "{kind}");
        assert_eq!([true, false].map(|adds| read(json!({"add_special_tokens": adds}))), [json!(framed), json!(bare)]);
        let start = server.post("/detokenize", json!({"tokens": framed[..before]}))["prompt"].take();
        let twice = read(json!({"prompt": format!("{}{}", text(&start), text(&prompt))}));
        assert_eq!(list(&twice).iter().filter(|id| framed[..before].contains(id)).count(), before, "{kind}");
    }
}

#[test]
fn a_request_outranks_the_config_file_which_outranks_the_model() {
    let folder = amended("plain", OWN, json!({"repetition_penalty": 1.3, "max_new_tokens": 9, "num_beams": 2}));
    let config = folder.path().join("settings.toml");
    std::fs::write(&config, "generation_defaults = 'model'\n[defaults]\nmax_tokens = 20\n").unwrap();
    let (server, plain) = (Server::tiny(&folder, &["--config", config.to_str().unwrap()]), Server::tiny("plain", &[]));
    for (sent, meant) in [
        (json!({}), json!({"num_beams": 2})),
        (json!({"max_tokens": 3, "num_beams": 1}), json!({"max_tokens": 3, "temperature": 0})),
        (json!({"temperature": 2, "seed": 1}), json!({"temperature": 2, "seed": 1, "top_k": 50})),
    ] {
        assert_eq!(
            ids(&server, sent),
            ids(&plain, merged(json!({"repetition_penalty": 1.3, "max_tokens": 20}), meant))
        );
    }
    for (text, reason) in [
        ("[defaults]\ntemprature = 1", "`temperature`"),
        ("[defaults]\nport = 1", "move it above"),
        ("[defaults]\ntemperature = nan", "finite"),
        ("[defaults]\ntop_p = 3", "from 0 to 1"),
    ] {
        std::fs::write(&config, text).unwrap();
        assert!(failure(Server::tiny_command("plain", &["--config"]).arg(&config)).contains(reason), "{text}");
    }
}

#[test]
fn a_batch_is_not_resumed_under_other_defaults() {
    let (folder, line) = (tempfile::tempdir().unwrap(), json!({"custom_id": "a", "url": COMPLETIONS, "body": {}}));
    let run = |flags: &[&str]| {
        piped(local("batch", "plain", flags).args(["-", "-o"]).arg(folder.path().join("results")), line.to_string())
    };
    run(&[]).with(0);
    run(&["--defaults={}"]).with(0);
    run(&["--generation-defaults=model"]).refused(1, "not the result of request 1");
}

#[test]
fn a_default_gives_way_where_it_does_not_suit_the_request() {
    let plain = Server::tiny("plain", &[]);
    for (defaults, sent) in [
        (json!({"temperature": 0}), json!({"top_p": 0.9, "seed": 1})),
        (json!({"temperature": 0}), json!({"do_sample": true, "seed": 1})),
        (json!({"do_sample": true}), json!({"num_beams": 3})),
        (json!({"min_length": 40}), json!({"guided_choice": ["a", "b"], "seed": 1})),
        (json!({"stop_strings": ["e"]}), json!({"guided_choice": ["the rain"]})),
        (json!({"no_repeat_ngram_size": 1}), json!({"guided_choice": ["a a a a a a"], "temperature": 0})),
        (json!({"n": 3}), json!({"prompt": "a b", "max_tokens": 0, "echo": true})),
    ] {
        let server = Server::tiny("plain", &["--defaults", &defaults.to_string()]);
        assert_eq!(ids(&server, sent.clone()), ids(&plain, sent), "{defaults}");
    }
    let greedy = Server::tiny("plain", &[r#"--defaults={"temperature": 0}"#]);
    assert_eq!(ids(&greedy, json!({"top_p": 1, "top_k": -1})), ids(&plain, json!({"temperature": 0})));
}

#[test]
fn a_model_s_number_of_replies_is_not_forced_on_openai_s_clients() {
    let folder = amended("plain", OWN, json!({"do_sample": true, "num_return_sequences": 3}));
    let (server, following) =
        (Server::tiny(&folder, &["--alias=tuned"]), Server::tiny(&folder, &["--generation-defaults=model"]));
    let count = |server| list(&ids(server, json!({"prompt": ["a", "b"], "max_tokens": 1}))).len();
    assert_eq!([count(&server), count(&following)], [2, 6]);
    assert_eq!(list(&server.post("/models/tuned", json!({"inputs": "a"}))).len(), 3);
}

#[test]
fn a_default_max_length_leaves_a_chat_room_and_is_named_when_a_prompt_passes_it() {
    let server = Server::tiny("plain", &[r#"--defaults={"max_length": 200}"#]);
    let messages = vec![json!({"role": "user", "content": "a"}); 99];
    let usage = server.post(CHAT, json!({"messages": messages, "ignore_eos": true}))["usage"].take();
    assert!(usage["completion_tokens"].as_u64().unwrap() >= 100 && usage["total_tokens"] == 200, "{usage}");
    let refusal = server.try_post("/generate", &json!({"prefix": "\u{1}".repeat(210)})).json(400);
    assert!(
        text(&refusal["error"]["message"]).starts_with("length: is needed, since this model's default"),
        "{refusal}"
    );
}

#[test]
fn a_template_gets_no_second_start_token_from_a_default() {
    let folder =
        amended("tokenizer-kinds/start-token", "tokenizer_config.json", json!({"chat_template": "{{ bos_token }}"}));
    let server = Server::tiny(&folder, &[r#"--defaults={"add_special_tokens": true}"#]);
    let chat = json!({"messages": [{"role": "user", "content": "a"}], "max_tokens": 1});
    assert_eq!(server.post(CHAT, chat.clone())["usage"]["prompt_tokens"], 1);
    assert_eq!(server.post(CHAT, merged(chat, json!({"add_special_tokens": true})))["usage"]["prompt_tokens"], 2);
}

#[test]
fn max_length_keeps_a_conversation_that_fits() {
    let server = Server::tiny("plain", &[]);
    let messages = ["user", "assistant", "user"].map(|role| json!({"role": role, "content": "a"}));
    let length =
        |limit| server.post(CHAT, merged(json!({"messages": messages}), limit))["usage"]["prompt_tokens"].take();
    let whole = length(json!({"max_tokens": 1})).as_u64().unwrap();
    assert_eq!(length(json!({"max_length": whole + 1})), whole);
    assert!(length(json!({"max_length": whole})).as_u64().unwrap() < whole);
}

#[test]
fn a_reply_ends_only_where_transformers_ends_it_but_a_constraint_still_can() {
    let pushed = json!({"logit_bias": {"0": 100}, "max_tokens": 3});
    for ends in [json!(7), json!(50256), Value::Null] {
        let folder = amended("plain", OWN, json!({"eos_token_id": ends}));
        let server = Server::tiny(&folder, &[]);
        assert_eq!(server.choice(pushed.clone())["text"], "<|endoftext|>".repeat(3));
        assert!(server.log.contains(r#"--defaults '{"stop_token_ids": [0]}'"#), "{}", server.log);
        let choice = server.choice(json!({"guided_choice": ["yes"]}));
        assert_eq!([&choice["text"], &choice["finish_reason"]], ["yes", "stop"]);
    }
}
