//! Hidden states and the whole distribution. Expected values come from `tests/fixtures/make_insides.py`.

use base64::Engine;
use serde_json::{Value, json};

use crate::harness::*;

const EMBEDDINGS: &str = "/v1/embeddings";

fn item(server: &Server, body: Value) -> Value {
    server.post(EMBEDDINGS, body)["data"][0].take()
}

/// The lists have the same shape, but an expected vector may have only its first channels.
#[track_caller]
pub fn assert_vectors(got: &Value, expected: &Value, tolerance: f64) {
    if expected[0].is_number() {
        return assert_close(&numbers(&list(got)[..list(expected).len()]), &numbers(list(expected)), tolerance);
    }
    assert_eq!(list(got).len(), list(expected).len());
    list(got).iter().zip(list(expected)).for_each(|(got, expected)| assert_vectors(got, expected, tolerance));
}

fn decoded(vectors: &Value) -> Value {
    let Value::String(vector) = vectors else { return list(vectors).iter().map(decoded).collect() };
    let bytes = base64::engine::general_purpose::STANDARD.decode(vector).unwrap();
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

fn offsets(parts: &Value) -> Value {
    list(parts).iter().map(|part| json!([part["start"], part["end"]])).collect()
}

fn assert_layers(server: &Server, expected: &Value) {
    let ask = |more: Value| item(server, merged(json!({"input": expected["text"], "layer": "all"}), more));
    let tokens = ask(json!({"pooling": "tokens", "encoding_format": "base64"}));
    assert_vectors(&decoded(&tokens["embedding"]), &expected["states"], 1e-4);
    assert_eq!(offsets(&tokens["tokens"]), expected["offsets"]);
    assert_vectors(&ask(json!({"pooling": "words"}))["embedding"], &expected["words"], 1e-4);
    assert_vectors(&ask(json!({"pooling": "tokens", "add_bos": true}))["embedding"], &expected["after_start"], 1e-4);
    let last = list(&expected["states"][1]).last().unwrap();
    assert_vectors(&ask(json!({"pooling": "last", "layer": -3}))["embedding"], last, 1e-4);
    let long = item(server, json!({"input": expected["long"], "pooling": "words", "layer": 2}));
    assert_vectors(&long["embedding"], &expected["long_words"]["45"], 1e-4);
}

fn assert_distribution(server: &Server, expected: &Value) {
    let top = |more: Value| {
        let body = with_ids(merged(json!({"prompt": expected["text"], "max_tokens": 1}), more));
        server.choice(body)["logprobs"]["top_logprobs"][0].as_object().unwrap().clone()
    };
    let (all, truth) = (top(json!({"logprobs": -1})), numbers(list(&expected["next"])));
    assert_close(&numbers((0..all.len()).map(|id| &all[&format!("token_id:{id}")])), &truth, 1e-4);
    assert!(numbers(all.values()).is_sorted_by(|a, b| a >= b));
    assert!(top(json!({"logprobs": 21})).iter().eq(all.iter().take(21)));
    assert_eq!(top(json!({"logprobs": 100_000, "num_beams": 2})), all);
    assert_eq!(top(json!({"logprobs": -1, "return_tokens_as_token_ids": false})).len(), truth.len());
}

#[test]
fn every_backend_gives_transformers_layers_and_distribution() {
    let expected = expected("insides.json");
    for flag in
        ["--backend=native", "--backend=candle"].into_iter().chain(cfg!(feature = "gpu").then_some("--device=gpu"))
    {
        println!("{flag}");
        let server = Server::tiny("odd", &[flag]);
        assert_layers(&server, &expected);
        assert_distribution(&server, &expected);
    }
}

#[test]
fn an_adapter_gives_peft_s_layers() {
    let (expected, adapter) = (expected("insides.json"), fixture("fine-tunes/adapters/plain"));
    for device in ["--device=cpu"].into_iter().chain(cfg!(feature = "gpu").then_some("--device=gpu")) {
        let server = Server::tiny("fine-tunes/base", &[device, &format!("--lora=tuned={}", adapter.display())]);
        for (layer, states) in list(&expected["adapted"]).iter().enumerate() {
            let body = json!({"model": "tuned", "input": expected["text"], "pooling": "tokens", "layer": layer});
            assert_vectors(&item(&server, body)["embedding"], states, 1e-4);
        }
    }
}

#[test]
fn texts_are_divided_cut_and_paged() {
    let (server, expected) = (Server::tiny("odd", &[]), expected("insides.json"));
    let words =
        |more: Value| item(&server, merged(json!({"input": expected["long"], "pooling": "words", "layer": 2}), more));
    assert_vectors(&words(json!({"stride": 70}))["embedding"], &expected["long_words"]["70"], 1e-4);
    let (whole, spelled) = (words(json!({})), Vec::from_iter(text(&expected["long"]).split_whitespace()));
    assert_eq!(Vec::from_iter(list(&whole["words"]).iter().map(|word| text(&word["word"]))), spelled);
    assert_eq!(words(json!({"input": server.ids(text(&expected["long"]))})), whole);
    let pages = Vec::from_iter(
        (0..spelled.len() + 7).step_by(7).map(|first| words(json!({"first_vector": first, "max_vectors": 7}))),
    );
    assert!(pages.iter().all(|page| page["total_vectors"] == spelled.len()));
    for key in ["embedding", "words"] {
        assert!(pages.iter().flat_map(|page| list(&page[key])).eq(list(&whole[key])), "{key}");
    }

    let start = words(json!({"truncate_prompt_tokens": 20, "truncation_side": "right"}));
    let kept = list(&start["words"]).len() - 1;
    assert!(kept < 20 && list(&start["embedding"])[..kept] == list(&whole["embedding"])[..kept]);
    assert_eq!(list(&words(json!({"truncate_prompt_tokens": 20}))["words"]).last(), list(&whole["words"]).last());
    let mauve = json!({"layer": -1, "pooling": "last", "truncate_prompt_tokens": -1, "truncation_side": "right"});
    assert_vectors(&words(mauve)["embedding"], &expected["long_start"], 1e-4);

    let reply = server.post(EMBEDDINGS, json!({"input": ["", " \n", "a"], "pooling": "words", "layer": [-1, 0, 3]}));
    assert_eq!((&reply["layer"], &reply["data"][0]["embedding"]), (&json!([3, 0, 3]), &json!([[], [], []])));
    assert!(
        reply["data"][1]["words"] == json!([]) && reply["data"][2]["embedding"][0] == reply["data"][2]["embedding"][2]
    );
    assert_eq!(words(json!({"input": ""}))["embedding"], json!([]));
    for (field, value) in [
        ("layer", json!(4)),
        ("layer", json!(-5)),
        ("layer", json!([])),
        ("layer", json!([1, "2"])),
        ("layer", json!(1.5)),
        ("layer", json!(vec![0; 257])),
        ("stride", json!(8)),
        ("max_vectors", json!(8)),
        ("truncation_side", json!("start")),
        ("input", json!(vec![1; 90])),
    ] {
        let body = merged(json!({"input": "a", "add_bos": true}), json!({field: value}));
        assert_eq!(server.refusal(EMBEDDINGS, body, 400)["param"], field);
    }
}

#[test]
fn every_kind_of_tokenizer_gives_scoring_s_words() {
    let prompt = &expected("tokenizer-kinds/texts.json")["prompt"];
    for_each_kind(|_, server, case| {
        let scored = server.post("/v1/surprisal", json!({"input": prompt, "add_bos": false}))["data"][0].take();
        let ask =
            |pooling, added| item(server, json!({"input": prompt, "pooling": pooling, "add_special_tokens": added}));
        assert_eq!(offsets(&ask("tokens", false)["tokens"]), offsets(&scored["tokens"]));
        assert_eq!(offsets(&ask("words", true)["words"]), offsets(&scored["words"]));
        assert_eq!(list(&ask("tokens", true)["embedding"]).last(), Some(&ask("last", true)["embedding"]));
        assert_eq!(
            item(server, json!({"input": case["prompt_ids"], "pooling": "tokens"}))["embedding"],
            ask("tokens", false)["embedding"]
        );
    });
}

#[test]
fn early_layers_and_generation_do_not_disturb_one_another() {
    let (flags, text) = (["--precision=w8a8"], &expected("insides.json")["long"]);
    let ask = |server: &Server, index: usize| {
        let cut = json!({"truncate_prompt_tokens": 70});
        match index % 4 {
            0 | 1 => item(server, merged(cut, json!({"input": text, "layer": index % 3, "pooling": "last"}))),
            2 => item(server, json!({"input": text, "layer": [index % 3, 1], "pooling": "words"})),
            _ => server.choice(merged(cut, json!({"prompt": text, "max_tokens": 15, "logprobs": 25}))),
        }
    };
    let (alone, busy) = (Server::tiny("odd", &[flags[0], "--no-prefix-cache"]), Server::tiny("odd", &flags));
    let expected = Vec::from_iter((0..12).map(|index| ask(&alone, index)));
    assert_eq!([ask(&busy, 1), ask(&busy, 3)], [expected[1].clone(), expected[3].clone()]);
    std::thread::scope(|scope| {
        for (index, expected) in expected.iter().enumerate() {
            let (ask, busy) = (&ask, &busy);
            scope.spawn(move || (0..3).for_each(|_| assert!(&ask(busy, index) == expected, "request {index}")));
        }
    });
}

#[test]
fn a_reply_that_could_never_fit_is_refused_before_the_model_runs() {
    let server = Server::tiny("plain", &[]);
    let vectors = json!({"input": "a ".repeat(2000), "pooling": "tokens", "layer": vec![1; 256]});
    let distributions = json!({"prompt": vec![vec![1; 200]; 64], "echo": true, "logprobs": -1, "max_tokens": 0});
    for (path, body) in [(EMBEDDINGS, vectors.clone()), (COMPLETIONS, distributions)] {
        let error = server.refusal(path, body, 413);
        assert!(
            error["code"] == "request_too_large"
                && text(&error["message"]).contains("max_vectors") == (path == EMBEDDINGS)
        );
    }
    assert_eq!(server.metric("gpt2_prompt_tokens"), 0.0);
    assert_eq!(
        list(&item(&server, merged(vectors, json!({"first_vector": 1990, "max_vectors": 2})))["tokens"]).len(),
        2
    );
    assert!(server.metric("gpt2_prompt_tokens") <= 256.0);
}
