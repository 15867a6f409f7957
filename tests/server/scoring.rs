use base64::Engine;
use serde_json::{Value, json};

use crate::harness::*;

const SURPRISAL: &str = "/v1/surprisal";
const EMBEDDINGS: &str = "/v1/embeddings";

fn logprobs(pieces: &[Value]) -> Vec<f64> {
    numbers(pieces.iter().map(|piece| &piece["logprob"]))
}

#[test]
fn echo_scores_a_prompt_as_transformers_does_whatever_the_sampling() {
    for (name, backend) in [("plain", "native"), ("odd", "native"), ("wide", "native"), ("odd", "candle")] {
        let (server, expected) =
            (Server::tiny(name, &["--backend", backend]), expected(&format!("{name}/expected.json")));
        let body = json!({"prompt": expected["text"], "echo": true, "logprobs": 1, "max_tokens": 0, "temperature": 0.3, "top_k": 1, "logit_bias": {"9": 50}});
        let choice = server.choice(merged(body, json!({"return_tokens_as_token_ids": true})));
        assert_eq!(choice["text"], expected["text"]);
        let (got, top) = (list(&choice["logprobs"]["token_logprobs"]), list(&choice["logprobs"]["top_logprobs"]));
        assert!(got[0].is_null() && top[0].is_null());
        assert_close(&numbers(&got[1..]), &numbers(list(&expected["logprobs"])), 1e-4);
        assert!(
            top[1..]
                .iter()
                .zip(list(&expected["best"]))
                .all(|(top, best)| top.get(format!("token_id:{best}")).is_some())
        );
    }
}

#[test]
fn a_long_text_is_scored_in_sliding_windows() {
    let (server, expected) = (Server::tiny("wide", &[]), expected("wide/expected.json"));
    let body = json!({"input": [expected["long_text"], ""], "stride": 40, "add_bos": false});
    let reply = server.post(SURPRISAL, body.clone());
    let (score, truth) = (&reply["data"][0], numbers(list(&expected["stride_40"])));
    assert!(score["tokens"][0]["logprob"].is_null() && score["words"][0]["surprisal"].is_null());
    assert_close(&logprobs(&list(&score["tokens"])[1..]), &truth, 2e-4);
    let total: f64 = truth.iter().sum();
    let summary = numbers([&score["logprob"], &score["surprisal"], &score["perplexity"], &score["scored_tokens"]]);
    assert_close(
        &summary,
        &[total, -total / 2_f64.ln(), (-total / truth.len() as f64).exp(), truth.len() as f64],
        0.02,
    );
    assert_eq!((&reply["data"][1]["scored_tokens"], &reply["data"][1]["perplexity"]), (&json!(0), &Value::Null));

    let brief = server.post(SURPRISAL, merged(body, json!({"summary_only": true})));
    assert!(brief["data"][0]["logprob"] == score["logprob"] && brief["data"][0].get("tokens").is_none());
}

#[test]
fn a_context_is_read_but_not_scored() {
    let server = Server::tiny("plain", &[]);
    for corrected in [false, true] {
        let score =
            |more: Value| server.post(SURPRISAL, merged(json!({"bow_correction": corrected}), more))["data"][0].take();
        let whole = score(json!({"input": "The café is near the gate."}));
        for (context, input) in
            [("The café", "is near the gate."), ("The café ", "is near the gate."), ("The café", " is near the gate.")]
        {
            let part = score(json!({"input": input, "context": context}));
            assert_eq!(logprobs(list(&part["words"])), logprobs(&list(&whole["words"])[2..]));
            let (start, end) = (part["words"][1]["start"].as_u64().unwrap(), part["words"][1]["end"].as_u64().unwrap());
            assert_eq!((&input[start as usize..end as usize], text(&part["text"])), ("near", input));
        }
    }
    for (field, value) in [("stride", json!(256)), ("context", json!(["a", "b"])), ("bow_corection", json!(true))] {
        assert_eq!(server.refusal(SURPRISAL, json!({"input": "a", field: value}), 400)["param"], field);
    }
}

#[test]
fn embeddings_are_transformers_pooled_hidden_states() {
    let (server, expected) = (Server::tiny("odd", &[]), expected("odd/expected.json"));
    let embed = |more: Value| {
        server.post(EMBEDDINGS, merged(json!({"input": ["a", expected["text"]]}), more))["data"][1]["embedding"].take()
    };
    let mean = numbers(list(&expected["mean_hidden"]));
    assert_close(&numbers(list(&embed(json!({})))), &mean, 1e-4);
    assert_close(&numbers(list(&embed(json!({"pooling": "last"})))), &numbers(list(&expected["last_hidden"])), 1e-4);
    let bytes =
        base64::engine::general_purpose::STANDARD.decode(text(&embed(json!({"encoding_format": "base64"})))).unwrap();
    assert_close(
        &bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect::<Vec<_>>(),
        &mean,
        1e-4,
    );
    assert_close(
        &[numbers(list(&embed(json!({"normalize": true})))).iter().map(|value| value * value).sum()],
        &[1.0],
        1e-5,
    );
    for (field, value) in [("input", json!("")), ("input", json!(vec![1; 91])), ("dimensions", json!(8))] {
        assert_eq!(
            server.refusal(EMBEDDINGS, merged(json!({"input": "a"}), json!({field: value})), 400)["param"],
            field
        );
    }
}

#[test]
fn the_tokenizer_routes_take_text_longer_than_the_context() {
    let (server, expected) = (Server::tiny("plain", &[]), expected("plain/expected.json"));
    assert_eq!(json!(server.ids(text(&expected["text"]))), expected["ids"]);
    let long = text(&expected["text"]).repeat(500);
    assert_eq!(server.post("/detokenize", json!({"tokens": server.ids(&long)}))["prompt"], long);
    assert_eq!(server.refusal("/detokenize", json!({"tokens": [384]}), 400)["param"], "tokens");
    let info = server.get("/tokenizer_info").json(200);
    assert_eq!((&info["eos_token"], &info["eos_token_id"]), (&json!("<|endoftext|>"), &json!(0)));
}
