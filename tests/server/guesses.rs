//! What a model's files leave open stops the start, and the flag that the error names accepts the guess.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

const BASE: &str = "fine-tunes/base";

#[track_caller]
fn assert_needs(folder: impl AsRef<Path>, flags: &[&str], guess: &str) -> Server {
    let message = failure(&mut Server::tiny_command(&folder, flags));
    assert!(message.contains(&format!("--assume {guess}")), "{message}");
    let other = if guess == "plain-lora" { "plain-gpt2" } else { "plain-lora" };
    failure(Server::tiny_command(&folder, flags).args(["--assume", other]));
    Server::tiny(&folder, &[flags, &["--assume", guess]].concat())
}

fn edit_tensors(folder: &TempDir, edit: impl FnOnce(&mut HashMap<String, Tensor>)) {
    let file = folder.path().join("model.safetensors");
    let mut tensors = candle_core::safetensors::load(&file, &Device::Cpu).unwrap();
    edit(&mut tensors);
    candle_core::safetensors::save(&tensors, file).unwrap();
}

fn with_rows(rows: usize) -> TempDir {
    let folder = amended(BASE, "config.json", json!({"vocab_size": rows}));
    edit_tensors(&folder, |tensors| {
        let table = tensors.get_mut("transformer.wte.weight").unwrap();
        *table = table.pad_with_zeros(0, 0, rows - 384).unwrap();
    });
    folder
}

#[test]
fn code_or_a_class_that_is_not_known_needs_its_flag() {
    let case = expected("plain/expected.json");
    for (file, keys, guess) in [
        ("config.json", json!({"auto_map": {"AutoModelForCausalLM": "own.Model"}}), "plain-gpt2"),
        ("config.json", json!({"architectures": ["GPT2ForTokenClassification"]}), "plain-gpt2"),
        ("tokenizer_config.json", json!({"tokenizer_class": "CpmTokenizer"}), "plain-tokenizer"),
        ("tokenizer_config.json", json!({"tokenizer_class": "BertTokenizer"}), "plain-tokenizer"),
        ("tokenizer_config.json", json!({"auto_map": {"AutoTokenizer": ["own.Slow", null]}}), "plain-tokenizer"),
    ] {
        assert_scores(&assert_needs(amended("plain", file, keys), &[], guess), &case, 1e-4);
    }
    let gguf = &expected("formats/expected.json")["quantised.gguf"];
    assert_scores(&assert_needs("formats/quantised.gguf", &[], "plain-tokenizer"), gguf, 1e-4);
}

#[test]
fn usual_checkpoints_start_with_no_flag_and_no_warning() {
    let assert_quiet = |server: Server| assert!(!server.log.contains("WARN"), "{}", server.log);
    // distilgpt2's config has the label.
    let labelled = json!({"id2label": {"0": "LABEL_0"}, "auto_map": {}});
    for class in ["GPT2DoubleHeadsModel", "GPT2HeadWithValueModel", "TFGPT2LMHeadModel"] {
        let folder = amended(BASE, "config.json", merged(labelled.clone(), json!({"architectures": [class]})));
        edit_tensors(&folder, |tensors| {
            let head = Tensor::zeros((1, 12), DType::F32, &Device::Cpu).unwrap();
            tensors.insert("multiple_choice_head.summary.weight".to_owned(), head);
        });
        assert_quiet(Server::tiny(&folder, &[]));
        assert_quiet(Server::tiny(
            "fine-tunes/adapters/classifier",
            &["--base-model", folder.path().to_str().unwrap()],
        ));
    }
    assert_quiet(Server::tiny(with_rows(512).path(), &[]));
}

#[test]
fn a_short_tokenizer_needs_its_flag_but_its_export_does_not() {
    let folder = with_rows(1024);
    let body = json!({"prompt": "The", "max_tokens": 4, "temperature": 0});
    let served = assert_needs(&folder, &[], "padded-table").choice(body.clone());
    assert_eq!(exported(folder.path(), &["--assume=padded-table"]).choice(body), served);
}

#[test]
fn an_adapter_s_unknown_setting_needs_its_flag_unless_it_is_off() {
    let with = |value: Value| {
        let keys = json!({"use_newer_sums": value, "base_model_name_or_path": fixture(BASE)});
        amended("fine-tunes/adapters/plain", "adapter_config.json", keys)
    };
    let (on, case) = (with(json!(true)), &expected("fine-tunes/adapters.json")["plain"]);
    assert_scores(&Server::tiny(with(json!(false)).path(), &[]), case, 1e-4);
    assert_scores(&assert_needs(&on, &[], "plain-lora"), case, 1e-4);
    for flag in ["--lora", "--serve"] {
        let named = format!("{flag}=a={}", on.path().display());
        assert_scores_of(&assert_needs(BASE, &[&named], "plain-lora"), "a", case, 1e-4);
    }
}

#[test]
fn an_adapter_s_config_without_its_weights_is_passed_over_only_for_a_named_file() {
    let folder = amended("plain", "adapter_config.json", json!({"peft_type": "LORA"}));
    let weights = folder.path().join("model.safetensors");
    for path in [folder.path(), &folder.path().join("config.json")] {
        assert!(failure(&mut Server::tiny_command(path, &[])).contains(weights.to_str().unwrap()));
    }
    assert_scores(&Server::tiny(weights, &[]), &expected("plain/expected.json"), 1e-4);
}

#[test]
fn a_classifier_must_fit_its_config() {
    let tokenizer = format!("--tokenizer={}", fixture("plain").display());
    let misnamed = amended("fine-tunes/sentiment", "config.json", json!({"id2label": {"0": "bad", "1": "good"}}));
    assert!(failure(&mut Server::tiny_command(&misnamed, &[&tokenizer])).contains("id2label"));
    let biased = amended("fine-tunes/sentiment", "config.json", json!({}));
    let bias = Tensor::ones(3, DType::F32, &Device::Cpu).unwrap();
    edit_tensors(&biased, |tensors| drop(tensors.insert("score.bias".to_owned(), bias)));
    assert_needs(&biased, &[&tokenizer], "plain-gpt2");
}

/// PyTorch has written a `byteorder` record since 2.1.
#[test]
fn an_early_nanogpt_checkpoint_needs_its_activation() {
    let (folder, case) = (tempfile::tempdir().unwrap(), &expected("formats/expected.json")["nanogpt"]);
    let mut bytes = std::fs::read(fixture("formats/nanogpt/ckpt.pt")).unwrap();
    while let Some(at) = bytes.windows(9).position(|name| name == b"byteorder") {
        bytes[at] = b'x';
    }
    std::fs::write(folder.path().join("ckpt.pt"), bytes).unwrap();
    let tokenizer = format!("--tokenizer={}", fixture("formats").join(text(&case["tokenizer"])).display());
    assert!(failure(&mut Server::tiny_command(&folder, &[&tokenizer])).contains("--activation gelu_new"));
    assert_scores(&Server::tiny(&folder, &[&tokenizer, "--activation=gelu"]), case, 1e-4);
}

#[test]
fn guesses_are_accepted_through_every_door_and_for_each_model_alone() {
    let folder = with_rows(1024);
    amend(&folder.path().join("config.json"), json!({"architectures": ["OwnModel"]}));
    let (path, both) = (folder.path().to_str().unwrap(), "plain-gpt2,padded-table");
    success(binary().env("GPT2_ASSUME", both).args(["pull", path]));
    success(binary().args(["pull", path, "--assume=plain-gpt2", "--assume=padded-table"]));
    assert!(gpt2_server::Model::load(path, &[("assume", "plain-gpt2")]).is_err());
    gpt2_server::Model::load(path, &[("assume", both)]).unwrap();

    let config = tempfile::NamedTempFile::new().unwrap();
    let command = |text: String| {
        std::fs::write(&config, text).unwrap();
        let mut command = binary();
        command.env("GPT2_MODEL", "").arg("--config").arg(config.path());
        command
    };
    let first =
        format!("assume = ['plain-gpt2']\n[models.a]\nmodel = {path:?}\nassume = ['plain-lora', 'padded-table']\n");
    Server::start(command(first.clone()));
    let message = failure(&mut command(format!("{first}[models.b]\nmodel = {path:?}")));
    assert!(message.contains("model \"b\"") && message.contains("--assume padded-table"), "{message}");
}
