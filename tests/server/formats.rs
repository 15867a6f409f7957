//! Expected values come from `tests/fixtures/make_formats.py`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

fn cases() -> serde_json::Map<String, Value> {
    expected("formats/expected.json").as_object().unwrap().clone()
}

/// The binary with a subcommand, told about one of the fixtures.
fn command(subcommand: &str, name: &str) -> Command {
    let mut command = binary();
    command.current_dir(fixture("formats")).env("HF_HUB_OFFLINE", "1").args([subcommand, "--model", name]);
    command.args(cases()[name]["tokenizer"].as_str().map(|path| format!("--tokenizer={path}")));
    // This file's pre-tokenizer has a name of its own.
    command.args((name == "quantised.gguf").then_some("--assume=plain-tokenizer"));
    command
}

fn serve(name: &str, flags: &[&str]) -> Server {
    let mut command = command("serve", name);
    command.env("GPT2_PRECISION", "f32").args(flags);
    Server::start(command)
}

fn serve_path(path: &Path) -> Server {
    Server::tiny(path, &[])
}

#[test]
fn every_format_gives_the_reference_s_log_probabilities_at_every_precision() {
    assert_eq!(cases().len(), 13);
    for (name, case) in cases() {
        for (flag, tolerance) in [
            ("--precision=f32", 1e-4),
            ("--backend=candle", 1e-4),
            ("--precision=f16", 0.02),
            ("--precision=int12", 0.02),
            ("--precision=int8", 0.3),
        ] {
            println!("{name} {flag}");
            assert_scores(&serve(&name, &[flag]), &case, tolerance);
        }
    }
}

#[test]
fn an_exported_model_is_the_same_model() {
    for (name, case) in cases() {
        println!("{name}");
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("new/model");
        success(command("export", &name).arg("--output").arg(&output));
        assert_eq!(output.parent().unwrap().read_dir().unwrap().count(), 1);
        let (exported, original) = (serve_path(&output), serve(&name, &[]));
        assert_scores(&exported, &case, 1e-4);
        let sample = json!({"prompt": "", "max_tokens": 60, "temperature": 1, "seed": 1, "logprobs": 1});
        assert_eq!(exported.choice(sample.clone()), original.choice(sample));
    }
}

#[test]
fn export_never_overwrites_and_leaves_nothing_when_it_fails() {
    let folder = tempfile::tempdir().unwrap();
    let (source, output) = (folder.path().join("source"), folder.path().join("output"));
    copy_fixture("plain", &source);
    let mut export = binary();
    export.arg("export").arg(&source).arg("--output").arg(&output);
    std::fs::create_dir(&output).unwrap();
    success(&mut export);
    std::fs::write(output.join("config.json"), "mine").unwrap();
    assert!(failure(&mut export).contains("already exists"));
    assert_eq!(std::fs::read(output.join("config.json")).unwrap(), b"mine");

    std::fs::remove_dir_all(&output).unwrap();
    let weights = std::fs::read(source.join("model.safetensors")).unwrap();
    std::fs::write(source.join("model.safetensors"), [&weights[..weights.len() - 4], &[0xff; 4]].concat()).unwrap();
    assert!(failure(&mut export).contains("NaN"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn inspect_names_a_memory_limit_that_is_just_enough() {
    let report = success(&mut command("inspect", "quantised.gguf"));
    for fact in ["GGUF", "Q4_0", "2 layers, 2 heads, width 32", "untied", "byte-level BPE, 384 tokens"] {
        assert!(report.contains(fact), "{report}");
    }
    let least = report.lines().find(|line| line.starts_with("int8")).unwrap().split(' ').next_back().unwrap();
    serve("quantised.gguf", &["--precision=int8", "--memory-limit", least]);
    let less = format!("--memory-limit={}MiB", least.trim_end_matches("MiB").parse::<u32>().unwrap() - 1);
    assert!(failure(command("serve", "quantised.gguf").args(["--precision=int8", &less])).contains(least));
}

#[test]
fn any_file_of_a_model_stands_for_it() {
    for (name, file) in [
        ("tensorflow", "model-1000"),
        ("tensorflow", "model-1000.data-00000-of-00001"),
        ("tensorflow", "checkpoint"),
        ("torch-shards", "pytorch_model-00002-of-00002.bin"),
        ("torch-zip", "config.json"),
        ("characters/out", "ckpt.pt"),
        ("characters/out", ".."),
    ] {
        assert_scores(&serve_path(&fixture(format!("formats/{name}/{file}"))), &cases()[name], 1e-4);
    }
}

#[test]
#[cfg(unix)]
fn a_model_may_have_more_shards_than_a_process_may_have_open_files() {
    let folder = tempfile::tempdir().unwrap();
    copy_fixture("formats/word-piece", folder.path());
    let mut index = expected("formats/word-piece/model.safetensors.index.json");
    for extra in 0..300 {
        let shard = format!("extra-{extra}.safetensors");
        std::fs::write(folder.path().join(&shard), [&2u64.to_le_bytes()[..], b"{}"].concat()).unwrap();
        index["weight_map"][format!("extra.{extra}")] = shard.into();
    }
    std::fs::write(folder.path().join("model.safetensors.index.json"), index.to_string()).unwrap();
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh"]).arg(binary().get_program());
    limited.args(["--precision=f32", "--model"]).arg(folder.path());
    assert_scores(&Server::start(limited), &cases()["word-piece"], 1e-4);
}

#[test]
fn settings_saved_on_windows_load_like_clean_ones() {
    for name in ["tensorflow", "torch-zip", "word-piece"] {
        let folder = tempfile::tempdir().unwrap();
        copy_fixture(&format!("formats/{name}"), folder.path());
        for file in folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if let Ok(clean) = std::fs::read_to_string(&file) {
                std::fs::write(&file, format!("\u{feff}{}", clean.replace('\n', "\r\n"))).unwrap();
            }
        }
        assert_scores(&serve_path(folder.path()), &cases()[name], 1e-4);
    }
}

#[test]
fn a_tensorflow_run_finds_its_latest_save_and_its_base_model() {
    let root = tempfile::tempdir().unwrap();
    let (run, base) = (root.path().join("checkpoint/run1"), root.path().join("models/tiny"));
    copy_fixture("formats/tensorflow", &run);
    std::fs::create_dir_all(&base).unwrap();
    // The file that names a save outranks a higher step, and steps are compared as numbers.
    std::fs::write(run.join("model-2000.index"), "half written").unwrap();
    success(binary().arg("inspect").arg(&run));
    std::fs::rename(run.join("model-2000.index"), run.join("model-999.index")).unwrap();
    std::fs::remove_file(run.join("checkpoint")).unwrap();
    for name in ["hparams.json", "encoder.json", "vocab.bpe"] {
        std::fs::rename(run.join(name), base.join(name)).unwrap();
    }
    assert_scores(&serve_path(&run), &cases()["tensorflow"], 1e-4);
    std::fs::remove_dir_all(&base).unwrap();
    assert!(failure(binary().arg("inspect").arg(&run)).contains("hparams.json: not found"));
}

#[test]
fn a_spelled_out_end_token_ends_a_tensorflow_model_s_text() {
    let server = serve("tensorflow", &[]);
    let ended = server.choice(json!({"prompt": "One", "max_tokens": 30}));
    assert_eq!((text(&ended["text"]), text(&ended["finish_reason"])), (". ", "stop"));
    let unended = server.choice(json!({"prompt": "One", "max_tokens": 30, "ignore_eos": true}));
    assert!(text(&unended["text"]).starts_with(". <|endoftext|> Two."));
}

#[test]
fn a_tokenizer_s_settings_reach_prompts_templates_and_exports() {
    let root = tempfile::tempdir().unwrap();
    let (run, step) = (root.path().join("run"), root.path().join("run/checkpoint-5"));
    copy_fixture("plain/tokenizer.json", &run);
    copy_fixture("plain/config.json", &step);
    copy_fixture("plain/model.safetensors", &step);
    let template = "{%- generation %}{{ pad_token }}{% endgeneration -%}";
    let settings =
        json!({"add_prefix_space": true, "pad_token": {"content": "<|endoftext|>"}, "chat_template": template});
    std::fs::write(run.join("tokenizer_config.json"), settings.to_string()).unwrap();
    let plain = Server::tiny("plain", &[]);
    std::fs::write(run.join("added_tokens.json"), json!({"é": plain.ids("門")[0]}).to_string()).unwrap();
    success(binary().arg("export").arg(&step).arg("--output").arg(root.path().join("export")));
    for server in [serve_path(&step), serve_path(&root.path().join("export"))] {
        assert_eq!(server.ids("the"), plain.ids(" the"));
        assert_eq!(server.post("/detokenize", json!({"tokens": plain.ids("門")}))["prompt"], "門");
        let chat = server.post(CHAT, json!({"messages": [{"role": "user", "content": "a"}], "max_tokens": 1}));
        assert_eq!(chat["usage"]["prompt_tokens"], 1);
    }
}

#[test]
fn padding_is_never_sampled() {
    let request = json!({"prompt": "a", "n": 16, "max_tokens": 50, "temperature": 5, "seed": 1, "ignore_eos": true, "logprobs": 0, "return_tokens_as_token_ids": true});
    let reply = serve("nanogpt", &[]).post(COMPLETIONS, request);
    let tokens = list(&reply["choices"]).iter().flat_map(|choice| list(&choice["logprobs"]["tokens"]));
    let highest = tokens.map(|token| text(token).trim_start_matches("token_id:").parse::<u32>().unwrap()).max();
    assert!((370..384).contains(&highest.unwrap()));
}

#[test]
fn a_character_model_refuses_a_character_that_it_lacks_and_never_ends() {
    let server = serve("characters/out", &[]);
    assert!(text(&server.refusal(COMPLETIONS, json!({"prompt": "the Ω"}), 400)["message"]).contains("'Ω'"));
    let choice = server.choice(json!({"prompt": "", "max_tokens": 63, "temperature": 3, "seed": 1}));
    assert_eq!((text(&choice["text"]).chars().count(), text(&choice["finish_reason"])), (63, "length"));
}

#[test]
fn word_piece_tokens_are_placed_in_the_text_as_it_was_sent() {
    let (server, case) = (serve("word-piece", &[]), &cases()["word-piece"]);
    let scored = server.post("/v1/surprisal", json!({"input": case["text"]}))["data"][0].take();
    let spans: Vec<_> = list(&scored["tokens"]).iter().map(|token| json!([token["start"], token["end"]])).collect();
    assert_eq!(json!(spans), case["offsets"]);
    let words: Vec<_> = list(&scored["words"]).iter().map(|word| text(&word["word"])).collect();
    assert_eq!(words, ["[CLS]The", "café's", "sign:", "日", "本", "语,", "Watering."]);
    // Its config has GPT-2's end token, so transformers goes on past `[SEP]`.
    let pushed = json!({"prompt": "the", "logit_bias": {"3": 100}});
    assert_eq!(server.choice(pushed.clone())["finish_reason"], "length");
    let ended = server.choice(merged(pushed, json!({"stop_token_ids": [3]})));
    assert_eq!((text(&ended["text"]), text(&ended["finish_reason"])), ("", "stop"));
}

#[test]
fn the_activation_can_be_named_for_a_file_that_does_not_record_it() {
    let (name, scored) = ("model_05000.pt", json!({"prompt": "water", "max_tokens": 0, "echo": true, "logprobs": 0}));
    assert_scores(&serve(name, &["--activation=gelu_new"]), &cases()[name], 1e-4);
    assert_ne!(serve(name, &["--activation=relu"]).choice(scored.clone()), serve(name, &[]).choice(scored));
}

#[test]
fn a_model_whose_tokens_see_later_ones_is_refused() {
    let folder = amended("plain", "config.json", json!({"is_causal": false}));
    assert!(failure(&mut Server::tiny_command(&folder, &[])).contains("is_causal"));
}
