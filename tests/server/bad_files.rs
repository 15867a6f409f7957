use std::path::Path;

use serde_json::{Value, json};

use crate::harness::*;

type Change = Box<dyn Fn(Vec<u8>) -> Option<Vec<u8>>>;

fn halved() -> Change {
    Box::new(|bytes| Some(bytes[..bytes.len() / 2].to_vec()))
}

fn removed() -> Change {
    Box::new(|_| None)
}

fn set(content: impl Into<Vec<u8>>) -> Change {
    let content = content.into();
    Box::new(move |_| Some(content.clone()))
}

/// A negative position counts from the end.
fn patched(position: isize, patch: impl Into<Vec<u8>>) -> Change {
    let patch = patch.into();
    Box::new(move |mut bytes| {
        let start = position.rem_euclid(bytes.len() as isize) as usize;
        bytes[start..start + patch.len()].copy_from_slice(&patch);
        Some(bytes)
    })
}

fn replaced(old: &'static str, new: &'static str) -> Change {
    Box::new(move |bytes| {
        let start = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
        Some([&bytes[..start], new.as_bytes(), &bytes[start + old.len()..]].concat())
    })
}

fn with_keys(keys: Value) -> Change {
    Box::new(move |bytes| Some(merged(serde_json::from_slice(&bytes).unwrap(), keys.clone()).to_string().into()))
}

/// The one line that serving a folder fails with.
#[track_caller]
fn refusal(folder: &Path) -> String {
    let log = failure(binary().current_dir(folder).env("HF_HUB_OFFLINE", "1").args(["--model", "."]));
    let message = log.lines().last().unwrap().to_owned();
    assert!(message.starts_with("error: ") && message.contains("; "), "no remedy in {log}");
    message
}

/// Each case is a file, what happens to it, and a part of the message.
fn check<const N: usize>(fixture: &str, cases: [(&str, Change, &str); N]) {
    for (file, change, cause) in cases {
        let folder = tempfile::tempdir().unwrap();
        copy_fixture(fixture, folder.path());
        let path = folder.path().join(file);
        match change(std::fs::read(&path).unwrap_or_default()) {
            Some(bytes) => std::fs::write(&path, bytes).unwrap(),
            None => std::fs::remove_file(&path).unwrap(),
        }
        let message = refusal(folder.path());
        assert!(message.contains(cause), "expected {cause:?} in {message}");
    }
}

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";

#[test]
fn safetensors_and_config() {
    let (weights, config) = ("model.safetensors", "config.json");
    let cases = [
        (weights, halved(), "model.safetensors: cut off"),
        (weights, set(""), "model.safetensors: cut off"),
        (weights, set(POINTER), "model.safetensors: this is a Git LFS pointer"),
        (weights, set([0xff; 64]), "not a safetensors file"),
        (weights, patched(-4, f32::NAN.to_le_bytes()), "model.safetensors: tensor wte.weight holds NaN"),
        (weights, replaced("F32", "I32"), "is of type I32"),
        (weights, removed(), "no model.safetensors or pytorch_model.bin"),
        (config, removed(), "config.json: not found"),
        (config, halved(), "config.json: not valid"),
        (config, with_keys(json!({"n_layer": 3})), "h.2.ln_1.weight is missing"),
        (config, with_keys(json!({"n_layer": 1})), "no place in a GPT-2 of 1 layers"),
        (config, with_keys(json!({"max_position_embeddings": 128})), "wpe.weight has shape [256, 48]"),
        (config, with_keys(json!({"tie_word_embeddings": false})), "lm_head.weight is missing"),
        (config, with_keys(json!({"n_head": 0})), "config.json: n_head is 0"),
        (config, with_keys(json!({"n_layer": 1u64 << 60})), "config.json: n_layer is"),
        (config, with_keys(json!({"layer_norm_epsilon": -1})), "layer_norm_epsilon is -1"),
        (config, with_keys(json!({"activation_function": "tanh"})), "\"tanh\" is not supported"),
        (config, with_keys(json!({"add_cross_attention": true})), "add_cross_attention"),
        (config, with_keys(json!({"model_type": "llama"})), "config.json: model_type is \"llama\""),
    ];
    check("plain", cases);
}

#[test]
fn tokenizers() {
    let cases = [
        ("tokenizer.json", set("{"), "tokenizer.json: not a usable tokenizer"),
        ("tokenizer.json", set(POINTER), "tokenizer.json: this is a Git LFS pointer"),
        ("tokenizer.json", replaced("\"!\":1,", "\"!\":4000000000,"), "has 4000000001 tokens but the model has 384"),
        (
            "tokenizer.json",
            replaced("\"continuing_subword_prefix\":null", "\"continuing_subword_prefix\":\"####\""),
            "not a usable",
        ),
        ("tokenizer.json", set(vec![b' '; 5 << 20]), "where this model allows"),
        ("tokenizer.json", removed(), "name one with --tokenizer"),
    ];
    check("plain", cases);
    let cases = [
        ("merges.txt", set(""), "merges.txt: cut off"),
        ("merges.txt", removed(), "merges.txt: not found"),
        ("merges.txt", set("#version: 0.2\nnot there\n"), "merges.txt: the merge \"not there\""),
        ("added_tokens.json", with_keys(json!({"<|more|>": 7})), "cannot have the id saved for it"),
    ];
    check("formats/torch-zip", cases);
}

#[test]
fn pytorch() {
    let weights = "pytorch_model.bin";
    check("formats/torch-zip", [(weights, halved(), "pytorch_model.bin: cut off")]);
    let cases = [
        (weights, halved(), "pytorch_model.bin: cut off"),
        (weights, patched(15, *b"X\xff\xff\xff\xff"), "a field of 4294967295 bytes"),
        (weights, set("<!DOCTYPE html>"), "pytorch_model.bin: not a"),
    ];
    check("formats/torch-stream", cases);
    let (shard, index) = ("pytorch_model-00002-of-00002.bin", "pytorch_model.bin.index.json");
    let cases = [
        (shard, removed(), "00002-of-00002.bin: not found"),
        (index, replaced("pytorch_model-00001", "../pytorch_model-00001"), "leaves the model's folder"),
        (index, replaced("pytorch_model-00001", "/pytorch_model-00001"), "leaves the model's folder"),
    ];
    check("formats/torch-shards", cases);
}

#[test]
fn nothing_in_a_pickle_is_run() {
    let folder = tempfile::tempdir().unwrap();
    copy_fixture("formats/hostile.pt", folder.path());
    copy_fixture("plain/config.json", folder.path());
    assert!(refusal(folder.path()).contains("mkdir\", which is never run"));
    assert!(!folder.path().join("ran").exists());
}

#[test]
fn tensorflow() {
    let (data, index) = ("model-1000.data-00000-of-00001", "model-1000.index");
    let cases = [
        (data, patched(-1, [0]), "00001: damaged (the checksum of tensor wte.weight"),
        (data, halved(), "00001: cut off"),
        (data, removed(), "00001: not found"),
        (index, patched(20, [0xff]), "index: damaged (a checksum"),
        (index, halved(), "index: cut off"),
        (index, removed(), "index: not found"),
        ("hparams.json", with_keys(json!({"n_embd": 32})), "but the config implies"),
    ];
    check("formats/tensorflow", cases);
    check("formats/checkpoint_run1.tar", [("checkpoint_run1.tar", halved(), "run1.tar: cut off")]);

    let folder = tempfile::tempdir().unwrap();
    let mut header = tar::Header::new_old();
    header.as_old_mut().name[..7].copy_from_slice(b"../evil");
    header.set_size(0);
    header.set_cksum();
    std::fs::write(folder.path().join("run.tar"), header.as_bytes()).unwrap();
    assert!(refusal(folder.path()).contains("run.tar: the path \"../evil\" leaves the archive"));
}

#[test]
fn llm_c_and_gguf() {
    let file = "llmc-f32.bin";
    let cases = [
        (file, halved(), "f32.bin: cut off"),
        (file, patched(4, [9]), "version 9"),
        (file, patched(16, [0xff; 4]), "n_layer is 4294967295"),
        (file, patched(16, [1]), "where its header implies"),
        ("other.gguf", set("GGUF"), "several models; name one of llmc-f32.bin, other.gguf"),
    ];
    check("formats/llmc-f32.bin", cases);
    let file = "floats.gguf";
    let cases = [
        (file, halved(), "floats.gguf: cut off"),
        (file, set(POINTER), "Git LFS pointer"),
        (file, patched(8, [0xff; 8]), "claims 18446744073709551615 tensors"),
        (file, patched(24, [0x7f; 8]), "past the"),
        (file, replaced("gpt2", "gptj"), "its architecture is \"gptj\""),
        (file, replaced("gpt-2", "qwen2"), "its pre-tokenizer is \"qwen2\""),
    ];
    check("formats/floats.gguf", cases);
}
