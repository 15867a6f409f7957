//! A model whose numbers overflow is refused, in the requests that overflow and in no others.

use std::process::Command;

use safetensors::SafeTensors;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

const ROUNDED: [&str; 4] = ["f16", "int12", "int8", "w8a8"];
/// The width of `plain`.
const WIDTH: usize = 48;
const REASON: &str = "not a number";

/// A copy of `plain` with one element of one tensor changed.
fn plain_with(tensor: &str, element: usize, value: f32) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy_fixture("plain", folder.path());
    let path = folder.path().join("model.safetensors");
    let mut bytes = std::fs::read(&path).unwrap();
    let (header_bytes, header) = SafeTensors::read_metadata(&bytes).unwrap();
    let (_, info) = header.tensors().into_iter().find(|(name, _)| name.ends_with(tensor)).unwrap();
    let start = size_of::<u64>() + header_bytes + info.data_offsets.0 + element * size_of::<f32>();
    bytes[start..start + size_of::<f32>()].copy_from_slice(&value.to_le_bytes());
    std::fs::write(path, bytes).unwrap();
    folder
}

fn command(subcommand: &str, model: &TempDir, precision: &str) -> Command {
    let mut command = binary();
    command.args([subcommand, "--precision", precision, "--model"]).arg(model.path());
    command
}

#[track_caller]
fn assert_refused(server: &Server, path: &str, body: Value) {
    let error = server.refusal(path, body, 500);
    assert!(text(&error["message"]).contains(REASON), "{error}");
}

#[test]
fn a_key_too_large_for_f16_is_refused_wherever_keys_are_f16() {
    let model = plain_with("h.0.attn.c_attn.bias", WIDTH + 3, 70_000.0);
    for precision in ROUNDED {
        let server = Server::start(command("serve", &model, precision));
        assert_refused(&server, COMPLETIONS, json!({"prompt": "The keys are", "max_tokens": 2}));
        assert_refused(&server, "/v1/surprisal", json!({"input": "The keys are"}));
        assert_refused(&server, "/v1/embeddings", json!({"input": "The keys are"}));
        let ended = piped(command("score", &model, precision).arg("-"), "The keys are\n");
        assert!(ended.code != Some(0) && ended.errors.contains(REASON), "{precision}: {}", ended.errors);
    }
    // A key's bias adds the same to all of a row's scores, so at f32 the answer is still transformers'.
    let (server, expected) = (Server::start(command("serve", &model, "f32")), expected("plain/expected.json"));
    let choice = server.choice(json!({"prompt": expected["ids"], "max_tokens": 0, "echo": true, "logprobs": 0}));
    let got = numbers(&list(&choice["logprobs"]["token_logprobs"])[1..]);
    assert_close(&got, &numbers(list(&expected["logprobs"])), 0.2);
}

#[test]
fn a_request_that_overflows_leaves_its_neighbours_unharmed() {
    // The built-in text that conditions the head passes this position too.
    const POSITION: usize = 100;
    let model = plain_with("wpe.weight", POSITION * WIDTH, 1e30);
    let prompt = |length: usize| Vec::from_iter((0..length).map(|index| 1 + index % 7));
    // Its text repeats, so that drafts run on past its last position.
    let short = json!({"prompt": prompt(POSITION - 8), "max_tokens": 9, "ignore_eos": true, "logprobs": 2});
    for precision in ROUNDED.into_iter().chain(["f32"]) {
        let server = Server::start(command("serve", &model, precision));
        let alone = server.choice(short.clone());
        std::thread::scope(|scope| {
            for length in POSITION + 1..POSITION + 7 {
                let (server, short, alone) = (&server, &short, &alone);
                scope.spawn(move || assert_refused(server, COMPLETIONS, json!({"prompt": prompt(length)})));
                scope.spawn(move || assert_eq!(&server.choice(short.clone()), alone, "{precision}"));
            }
        });
        assert_eq!(server.choice(short.clone()), alone, "{precision}");
    }
}

#[test]
fn a_weight_too_large_for_f16_is_refused_only_at_f16() {
    let model = plain_with("h.1.mlp.c_proj.weight", 7, 1e6);
    assert!(failure(&mut command("serve", &model, "f16")).contains("too large for f16"));
    let [exact, rounded] = ["f32", "int12"].map(|precision| {
        let server = Server::start(command("serve", &model, precision));
        let choice = server.choice(json!({"prompt": "The keys are", "max_tokens": 0, "echo": true, "logprobs": 0}));
        numbers(&list(&choice["logprobs"]["token_logprobs"])[1..])
    });
    assert_close(&rounded, &exact, 0.02);
}
