use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

/// What a start that must fail prints.
#[track_caller]
fn failure(command: &mut Command) -> String {
    let output = command.env("GPT2_PORT", "0").output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)) && !message.contains("panicked"), "{message}");
    message
}

fn copy_model(to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(fixture("plain")).unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

#[test]
fn a_flag_outranks_a_variable_which_outranks_the_file() {
    let folder = tempfile::tempdir().unwrap();
    copy_model(&folder.path().join("models/mine"));
    std::fs::write(
        folder.path().join("my.toml"),
        "model = 'mine'\nthreads = 5\nprecision = 'int8'\nalias = ['file']\nno_prefix_cache = true",
    )
    .unwrap();
    for subcommand in [None, Some("serve")] {
        let mut command = binary();
        command.current_dir(&folder).args(subcommand).args(["--config", "my.toml", "--threads", "3"]);
        command.envs([("GPT2_THREADS", "4"), ("GPT2_PRECISION", "f32")]);
        let server = Server::start(command);
        assert!(
            server.log.contains("as f32") && server.log.contains("3 threads") && server.log.contains("KV pool"),
            "{}",
            server.log
        );
        for _ in 0..2 {
            let reply = server.post(COMPLETIONS, json!({"model": "file", "prompt": vec![1; 40]}));
            assert_eq!(
                (&reply["model"], &reply["usage"]["prompt_tokens_details"]["cached_tokens"]),
                (&json!("mine"), &json!(0))
            );
        }
    }
    std::fs::write(folder.path().join("my.toml"), "thread = 2").unwrap();
    assert!(failure(binary().current_dir(&folder).env("GPT2_CONFIG", "my.toml")).contains("did you mean `threads`?"));
}

#[test]
fn settings_that_cannot_work_are_refused_at_start() {
    let start = |flags: &[&str]| failure(binary().arg("--model").arg(fixture("plain")).args(flags));
    assert!(start(&["--backend", "candle", "--precision", "int8"]).contains("only in f32"));
    assert!(start(&["--chat-template", "absent.jinja"]).contains("absent.jinja"));
    assert!(failure(binary().args(["--model", "./absent"])).contains("./absent: no such folder"));
    let refusal = start(&["--memory-limit", "10MB"]);
    let smallest = refusal.split("works is ").nth(1).unwrap().split('.').next().unwrap();
    let server = Server::tiny("plain", &["--precision", "f16", "--memory-limit", smallest]);
    let reply = server.post(COMPLETIONS, json!({"prompt": vec![1; 200], "n": 6, "max_tokens": 56, "ignore_eos": true}));
    assert_eq!(reply["usage"]["completion_tokens"], 6 * 56);
}

#[test]
fn a_damaged_model_is_refused_with_its_file_and_the_cause() {
    let weights = std::fs::read(fixture("plain/model.safetensors")).unwrap();
    let with_weight = |value: f32| [&weights[..weights.len() - 4], &value.to_le_bytes()].concat();
    let config = |more: Value| merged(expected("plain/config.json"), more).to_string().into_bytes();
    for (file, content, cause) in [
        ("model.safetensors", weights[..weights.len() / 2].to_vec(), "model.safetensors: cut off"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "git lfs pull"),
        ("model.safetensors", vec![0xff; 64], "not a safetensors file"),
        ("model.safetensors", with_weight(f32::NAN), "NaN"),
        ("model.safetensors", with_weight(1e6), "too large for f16"),
        ("config.json", config(json!({"n_layer": 3})), "h.2.ln_1.weight is missing"),
        ("config.json", config(json!({"n_positions": 128})), "wpe.weight has shape [256, 48]"),
        ("config.json", config(json!({"n_head": 0})), "config.json: n_head is 0"),
        ("config.json", config(json!({"model_type": "llama"})), "only GPT-2"),
        ("tokenizer.json", b"{".to_vec(), "tokenizer.json: not a usable tokenizer"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        copy_model(folder.path());
        std::fs::write(folder.path().join(file), content).unwrap();
        let message = failure(binary().arg("--model").arg(folder.path()));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn health_is_503_while_the_hub_is_slow_and_a_cached_model_needs_no_hub() {
    let (cache, silent_hub) = (tempfile::tempdir().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let command = || {
        let mut command = binary();
        command.args(["--model", "team/tiny"]).env("HF_HUB_CACHE", cache.path()).env_remove("HF_HUB_OFFLINE");
        command.env("HF_ENDPOINT", format!("http://{}", silent_hub.local_addr().unwrap()));
        command
    };
    let waiting = Server::start_until(command(), "listening on");
    assert_eq!(waiting.get("/health").status, 503);
    assert_eq!(waiting.refusal(COMPLETIONS, json!({}), 503)["code"], "model_loading");
    assert!(failure(command().env("HF_HUB_OFFLINE", "1")).contains("HF_HUB_OFFLINE"));

    let repository = cache.path().join("models--team--tiny");
    copy_model(&repository.join("snapshots/abc"));
    std::fs::create_dir(repository.join("refs")).unwrap();
    std::fs::write(repository.join("refs/main"), "abc").unwrap();
    assert_eq!(Server::start(command()).post(COMPLETIONS, json!({"model": "tiny"}))["model"], "team/tiny");
}

#[test]
fn check_reports_each_precision() {
    let output = binary().args(["check", "--model"]).arg(fixture("plain")).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success());
    let row =
        |name: &str| report.lines().find(|line| line.starts_with(name)).unwrap().split_whitespace().collect::<Vec<_>>();
    let error = |name: &str| row(name)[2].parse::<f64>().unwrap();
    assert_eq!((row("f32")[1], row("f32")[4]), ("100.00%", "48/48"));
    assert!(error("f32") < 1e-4 && error("f32") < error("f16") && error("f16") < error("int8"), "{report}");
}
