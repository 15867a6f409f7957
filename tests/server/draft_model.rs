//! `--draft-model`. The engine's unit tests cover when it drafts; these cover what a user sees.

use serde_json::{Value, json};

use crate::gpt2::turn;
use crate::harness::*;

/// No token follows the same two twice, so n-grams never hit and every draft is the draft model's.
fn requests(max_tokens: usize) -> Vec<Value> {
    let settings = [
        json!({"temperature": 0}),
        json!({"temperature": 0.7, "top_k": 40, "logprobs": 2}),
        json!({"top_p": 0.9, "repetition_penalty": 1.3, "echo": true, "logprobs": 0}),
        json!({"temperature": 0, "n": 2, "stop": ["ing"], "min_tokens": max_tokens / 2}),
    ];
    let base = json!({"prompt": "The old gate", "max_tokens": max_tokens, "seed": 3, "ignore_eos": true, "no_repeat_ngram_size": 3});
    settings.into_iter().map(|settings| merged(base.clone(), settings)).collect()
}

fn replies(server: &Server, max_tokens: usize) -> Vec<Value> {
    requests(max_tokens).into_iter().map(|body| server.post(COMPLETIONS, body)["choices"].take()).collect()
}

/// These draft models are too large to pay, so they run only now and then, and it may take a few rounds to see a hit.
fn assert_same_once_drafted(server: &Server, expected: &[Value], max_tokens: usize) {
    let has_hit = |_| {
        assert_eq!(replies(server, max_tokens), expected, "{}", server.log);
        server.metric("gpt2_accepted_draft_tokens_total") > 0.0
    };
    assert!((0..20).any(has_hit), "no draft was accepted");
}

#[test]
fn replies_are_the_same_bytes_at_each_precision_and_thread_count() {
    let draft = fixture("plain");
    for (precision, threads) in [("f32", "1"), ("f16", "2"), ("int12", "2"), ("int8", "5"), ("w8a8", "3")] {
        let plain = Server::tiny("plain", &["--precision", precision, "--threads", "1", "--no-draft"]);
        let drafted = Server::tiny(
            "plain",
            &["--precision", precision, "--threads", threads, "--draft-model", draft.to_str().unwrap()],
        );
        assert_same_once_drafted(&drafted, &replies(&plain, 200), 200);
    }
}

#[test]
fn a_draft_that_cannot_work_is_refused_at_start() {
    let refusal = |draft: &str, flags: &[&str]| {
        failure(Server::tiny_command("plain", flags).arg("--draft-model").arg(fixture(draft)))
    };
    assert!(
        refusal("formats/characters/out/ckpt.pt", &[])
            .contains("--draft-model: a draft model must have the model's tokenizer")
    );
    assert!(refusal("absent", &[]).contains("--draft-model: "));
    assert!(refusal("plain", &["--no-draft"]).contains("give only one"));
    assert!(refusal("plain", &["--backend", "candle"]).contains("--backend native"));
    assert!(refusal("plain", &["--memory-limit", "1MiB"]).contains("no --draft-model"));
}

#[test]
fn distilgpt2_drafts_for_gpt2_within_the_least_limit() {
    let _turn = turn();
    let command = |flags: &[&str]| {
        let mut command = binary();
        command.args(["--precision", "int8"]).args(flags);
        command
    };
    let expected = replies(&Server::start(command(&["--no-draft"])), 120);
    let limit = least_limit(command(&["--draft-model", "distilbert/distilgpt2"]));
    let server =
        Server::start(command(&["--draft-model", "distilbert/distilgpt2", "--memory-limit", &format!("{limit}MiB")]));
    assert_same_once_drafted(&server, &expected, 120);
    assert!(
        server.log.contains("the draft model, with")
            && server.metric("gpt2_memory_planned_bytes{part=\"draft\"}") > 8e7
    );
    assert!(server.peak_resident_bytes() < limit << 20);
}

#[test]
fn pull_fetches_the_draft_model_too() {
    let paths = success(binary().arg("pull").arg(fixture("plain")).env("GPT2_DRAFT_MODEL", fixture("odd")));
    assert!(
        paths
            .lines()
            .map(std::path::Path::new)
            .eq(&["plain", "odd"].map(|name| fixture(name).join("model.safetensors"))),
        "{paths}"
    );
}
