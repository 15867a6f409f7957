//! The real openai-community/gpt2. The first run downloads it (548 MB); without it these tests fail.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use crate::harness::*;
use crate::insides::assert_vectors;

/// One at a time: they share the download, and each wants every core.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn gpt2(flags: &[&str]) -> (Server, MutexGuard<'static, ()>) {
    let turn = turn();
    let mut command = binary();
    command.args(flags);
    (Server::start(command), turn)
}

/// Each position's error in the true token's log-probability, and the share with transformers' top token.
fn distance(server: &Server, expected: &Value) -> (Vec<f64>, f64) {
    let body = json!({"prompt": expected["text"], "echo": true, "max_tokens": 0, "logprobs": 1, "return_tokens_as_token_ids": true});
    let logprobs = server.choice(body)["logprobs"].take();
    let (got, truth) = (numbers(&list(&logprobs["token_logprobs"])[1..]), numbers(list(&expected["logprobs"])));
    assert_eq!(got.len(), truth.len());
    let tops = list(&logprobs["top_logprobs"])[1..].iter().map(|top| top.as_object().unwrap().keys().next().unwrap());
    let agreeing = tops.zip(list(&expected["best"])).filter(|(top, best)| **top == format!("token_id:{best}")).count();
    (got.iter().zip(&truth).map(|(got, truth)| (got - truth).abs()).collect(), agreeing as f64 / got.len() as f64)
}

/// The fixture has 40 tokens of each text.
fn assert_greedy_text(server: &Server, expected: &Value, tokens: usize) {
    std::thread::scope(|scope| {
        for case in list(&expected["greedy"]) {
            let body = merged(
                json!({"model": "gpt2", "prompt": case["prompt"], "max_tokens": tokens}),
                case["settings"].clone(),
            );
            scope.spawn(move || {
                let (reply, whole) =
                    (server.post(COMPLETIONS, merged(body, json!({"temperature": 0}))), text(&case["text"]));
                let got = text(&reply["choices"][0]["text"]);
                let is_start = tokens < 40 && reply["usage"]["completion_tokens"] == tokens && whole.starts_with(got);
                assert!(got == whole || is_start, "{got:?} is not {whole:?}");
            });
        }
    });
}

/// The token table is larger than the software device's bindings. A token takes that device seconds.
#[cfg(feature = "gpu")]
#[test]
#[ignore = "it takes minutes on the software device, so .ci/extended runs it"]
fn f32_on_the_gpu_gives_transformers_text_within_both_limits() {
    let flags = ["--precision", "f32", "--device", "gpu", "--gpu-memory-limit", "700MiB", "--memory-limit", "1100MiB"];
    let ((server, _turn), expected) = (gpt2(&flags), expected("gpt2.json"));
    assert_greedy_text(&server, &expected, 12);
    let reply = server.post("/v1/surprisal", json!({"input": expected["sentence"]}));
    let got = numbers(list(&reply["data"][0]["tokens"]).iter().map(|token| &token["logprob"]));
    assert_close(&got, &numbers(list(&expected["minicons"])), 1e-3);
    #[cfg(target_os = "linux")]
    assert!(
        server.metric("gpt2_gpu_reserved_bytes") < f64::from(700 << 20) && server.peak_resident_bytes() < 1100 << 20
    );
}

#[test]
fn f32_gives_transformers_numbers_and_text() {
    let ((server, _turn), expected) = (gpt2(&["--precision", "f32"]), expected("gpt2.json"));
    let (errors, agreement) = distance(&server, &expected);
    assert!(errors.iter().all(|&error| error < 1e-3) && agreement == 1.0);
    assert_greedy_text(&server, &expected, 40);
    for (corrected, key) in [(false, "minicons"), (true, "minicons_corrected")] {
        let reply = server.post("/v1/surprisal", json!({"input": expected["sentence"], "bow_correction": corrected}));
        let got = numbers(list(&reply["data"][0]["tokens"]).iter().map(|token| &token["logprob"]));
        assert_close(&got, &numbers(list(&expected[key])), 1e-3);
    }
    let embedding = server.post("/v1/embeddings", json!({"input": expected["ids"]}))["data"][0]["embedding"].take();
    assert_close(&numbers(list(&embedding)), &numbers(list(&expected["mean_hidden"])), 1e-3);
    let insides = crate::harness::expected("insides.json");
    let body = json!({"input": insides["text"], "pooling": "words", "layer": "all"});
    assert_vectors(&server.post("/v1/embeddings", body)["data"][0]["embedding"], &insides["gpt2_words"], 1e-3);
}

#[test]
fn rounded_precisions_keep_gpt2s_answers() {
    for (precision, least_agreement, most_error) in
        [("f16", 0.997, 0.004), ("int12", 0.997, 0.002), ("int8", 0.983, 0.03), ("w8a8", 0.978, 0.032)]
    {
        let (server, _turn) = gpt2(&["--precision", precision]);
        let (errors, agreement) = distance(&server, &expected("gpt2.json"));
        let mean = errors.iter().sum::<f64>() / errors.len() as f64;
        assert!(agreement >= least_agreement && mean <= most_error, "{precision}: {agreement}, {mean}");
    }
}

#[test]
fn the_built_in_chat_writes_one_turn() {
    let (server, _turn) = gpt2(&[]);
    let reply = server.post(
        CHAT,
        json!({"messages": [{"role": "user", "content": "Who are you?"}], "n": 8, "seed": 1, "temperature": 0.7}),
    );
    for content in list(&reply["choices"]).iter().map(|choice| text(&choice["message"]["content"])) {
        assert!(
            content == content.trim() && !content.contains("User:") && !content.contains("Assistant:"),
            "{content:?}"
        );
    }
    assert!(
        list(&reply["choices"])
            .iter()
            .any(|choice| choice["finish_reason"] == "stop" && choice["message"]["content"] != "")
    );
    // The name comes twice, and only the one that could begin a turn is dropped.
    let bias = json!({server.ids("Assistant")[0].to_string(): 100});
    let cut =
        json!({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "temperature": 0, "logit_bias": bias});
    let choice = server.post(CHAT, cut.clone())["choices"][0].take();
    assert_eq!([&choice["message"]["content"], &choice["finish_reason"]], ["Assistant", "length"]);
    let chunks = server.events(CHAT, cut);
    assert_eq!(
        String::from_iter(chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str())),
        "Assistant"
    );
}

#[test]
fn eight_long_prompts_at_once_stay_under_the_memory_limit() {
    for (precision, mebibytes) in [("f16", 448), ("int12", 320), ("int8", 256), ("w8a8", 256)] {
        let (server, _turn) = gpt2(&["--precision", precision, "--memory-limit", &format!("{mebibytes}MiB")]);
        server.choice(json!({"response_format": {"type": "json_object"}}));
        std::thread::scope(|scope| {
            for client in 0..8 {
                let server = &server;
                scope.spawn(move || {
                    let prompt: Vec<u32> = (0..1000).map(|index| 1000 * client + index).collect();
                    let body = json!({"prompt": prompt, "max_tokens": 24, "ignore_eos": true, "echo": client < 2, "logprobs": 5});
                    assert_eq!(server.post(COMPLETIONS, body)["usage"]["total_tokens"], 1024);
                });
            }
        });
        assert!(server.peak_resident_bytes() < mebibytes << 20, "{precision}: {}", server.peak_resident_bytes());
    }
}

#[test]
fn a_hundred_adapters_are_served_and_their_base_is_replaced_within_384_mib() {
    let folder = tempfile::tempdir().unwrap();
    (0..100).for_each(|seed| crate::weights::save_adapter(&folder.path().join(format!("a{seed}")), 12, 768, seed));
    let (config, adapters) = (folder.path().join("server.toml"), folder.path().to_str().unwrap());
    std::fs::write(&config, "precision = 'int8'").unwrap();
    let flags = [
        "--model=124M",
        "--memory-limit=384MiB",
        "--admin-key=admin",
        "--lora-dir",
        adapters,
        "--config",
        config.to_str().unwrap(),
    ];
    let (server, _turn) = &gpt2(&flags);
    let scores = || {
        std::thread::scope(|scope| {
            let body = |seed| json!({"model": format!("a{seed}"), "prompt": "The", "max_tokens": 2, "temperature": 0, "logprobs": 0});
            let asked = Vec::from_iter((0..100).map(|seed| scope.spawn(move || server.choice(body(seed)).to_string())));
            std::collections::HashSet::<String>::from_iter(asked.into_iter().map(|reply| reply.join().unwrap()))
        })
    };
    assert_eq!(scores().len(), 100);
    server.choice(json!({"model": "a7", "guided_choice": ["yes"]}));
    std::fs::write(&config, "precision = 'w8a8'").unwrap();
    assert_eq!(list(&crate::site::reload(server, 200)["replaced"]).len(), 101);
    assert_eq!(scores().len(), 100);
    assert!(server.peak_resident_bytes() <= 384 << 20, "{}", server.peak_resident_bytes());
}

/// The limit has no room for a second tokenizer beside the weights.
#[test]
fn a_model_and_its_adapter_take_new_tokenizer_files_within_256_mib() {
    let folder = tempfile::tempdir().unwrap();
    let (model, adapter) = (folder.path().join("model"), folder.path().join("adapter"));
    // A start downloads only what the cache lacks, whereas `pull` would always ask the hub.
    drop(gpt2(&[]));
    let weights = std::path::PathBuf::from(success(binary().env("HF_HUB_OFFLINE", "1").args(["pull", "124M"])).trim());
    std::fs::create_dir(&model).unwrap();
    for name in ["model.safetensors", "config.json", "tokenizer.json"] {
        std::fs::copy(weights.with_file_name(name), model.join(name)).unwrap();
    }
    crate::weights::save_adapter(&adapter, 12, 768, 1);
    let named = [format!("--model={}", model.display()), format!("--lora=tuned={}", adapter.display())];
    let (server, _turn) =
        &gpt2(&["--precision=int8", "--memory-limit=256MiB", "--admin-key=admin", &named[0], &named[1]]);
    let error = || crate::site::reload(server, 422)["error"]["message"].to_string();
    let answer = || server.choice(json!({"model": "tuned", "prompt": "The", "max_tokens": 3, "temperature": 0}));
    let before = answer();

    let copy = std::fs::read_to_string(model.join("tokenizer.json")).unwrap() + " ";
    std::fs::write(adapter.join("tokenizer.json"), copy).unwrap();
    assert!(error().contains("restart the server"));
    amend(&model.join("generation_config.json"), json!({"eos_token_id": [50256, 50255]}));
    std::fs::write(model.join("chat_template.jinja"), "{% for x in %}").unwrap();
    assert!(error().contains("syntax error"));
    assert_eq!(answer(), before);
    std::fs::remove_file(model.join("chat_template.jinja")).unwrap();
    assert_eq!(crate::site::reload(server, 200)["replaced"], json!(["model", "tuned"]));
    assert_eq!(answer(), before);
    assert!(server.peak_resident_bytes() <= 256 << 20, "{}", server.peak_resident_bytes());
}
