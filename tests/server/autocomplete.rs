//! Token healing, windows and suggestions. Expected values come from `tests/fixtures/make_studies.py`.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::harness::*;

const SUGGESTIONS: &str = "/v1/suggestions";

fn healed(prompt: &str, more: Value) -> Value {
    merged(json!({"prompt": prompt, "token_healing": true, "temperature": 0, "max_tokens": 6}), more)
}

fn cached(reply: &Value) -> f64 {
    reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_f64().unwrap()
}

#[test]
fn a_real_model_goes_on_from_a_part_of_a_word_as_transformers_does() {
    let (_turn, known, mut command) = (crate::gpt2::turn(), expected("studies.json"), binary());
    command.args(["--model", "distilbert/distilgpt2", "--precision", "f32"]);
    let server = Server::start(command);
    for case in list(&known["healed"]) {
        assert_eq!(server.choice(healed(text(&case["prompt"]), json!({})))["text"], case["text"]);
    }
    for case in list(&known["next_words"]) {
        let reply = server.post(SUGGESTIONS, json!({"prompt": case["prompt"]}));
        let (got, best) = (list(&reply["data"]), list(&case["best"]));
        assert_eq!(
            Vec::from_iter(got.iter().map(|each| &each["text"])),
            Vec::from_iter(best.iter().map(|each| &each[0]))
        );
        let ratios = got.iter().zip(best).map(|(got, best)| numbers([&got["probability"], &best[1]]));
        assert_close(&Vec::from_iter(ratios.map(|pair| pair[0] / pair[1])), &[1.0; 3], 0.01);
    }
    let prompt = "I look forward to hea";
    let phrase = server.post(SUGGESTIONS, json!({"prompt": prompt, "words": 3}))["data"][0].take();
    assert_eq!([&phrase["text"], &phrase["label"]], ["ring from you", "hearing from you"]);
    for more in [json!({"num_beams": 3}), json!({"num_beams": 3, "stop": " "}), json!({"max_tokens": 1})] {
        assert!(text(&server.choice(healed(prompt, more))["text"]).starts_with("ring"));
    }
    let banned = healed("I live in San Francis", json!({"bad_words": ["Francisco"]}));
    assert_eq!(
        server.choice(banned.clone())["text"],
        server.choice(merged(banned, json!({"token_healing": false})))["text"]
    );
    let messages = json!([{"role": "assistant", "content": "Thank you for "}]);
    let chat = server.post(CHAT, healed("", json!({"messages": messages, "continue_final_message": true})));
    assert!(text(&chat["choices"][0]["message"]["content"]).starts_with(char::is_alphabetic), "{chat}");
    let menu = server.post(SUGGESTIONS, json!({"prompt": "I love 😀", "n": 6}))["data"].take();
    assert_eq!(HashSet::<&str>::from_iter(list(&menu).iter().map(|each| text(&each["label"]))).len(), 6, "{menu}");
    // A whole word stays whole, even where a penalty would favour a longer one.
    let whole = json!({"prompt": "I would like to", "repetition_penalty": 1.5, "max_tokens": 6});
    assert_eq!(server.choice(healed("", whole.clone()))["text"], server.choice(whole)["text"]);
    let logprobs = server.choice(healed(prompt, json!({"logprobs": 0})))["logprobs"].take();
    assert_eq!(
        (&logprobs["tokens"][0], &list(&logprobs["text_offset"])[..2]),
        (&json!(" hearing"), &[json!(17), json!(25)][..])
    );
}

#[test]
fn every_tokenizer_spells_the_prompt_again_and_returns_only_what_is_new() {
    for_each_kind(|kind, server, _| {
        let decode = |ids: &[u64]| text(&server.post("/detokenize", json!({"tokens": ids}))["prompt"]).to_owned();
        let (end, mut forked) = (server.get("/tokenizer_info").json(200)["eos_token_id"].take(), 0);
        for (seed, prompt) in
            ["the rain and th", "the rain ", "the ra", "th", "the rain"].into_iter().cycle().take(15).enumerate()
        {
            let sampled = json!({"temperature": 2, "seed": seed, "suppress_tokens": [end], "max_tokens": 3});
            let body = healed(prompt, sampled);
            let reply = server.post(COMPLETIONS, body.clone());
            let new = text(&reply["choices"][0]["text"]);
            assert_eq!(reply["usage"]["completion_tokens"], 3);
            let streamed: String = server
                .events(COMPLETIONS, body.clone())
                .iter()
                .map(|event| text(&event["choices"][0]["text"]).to_owned())
                .collect();
            let echoed = server.choice(with_ids(merged(body, json!({"echo": true}))));
            let (whole, ids) = (text(&echoed["text"]), reply_ids(&echoed));
            assert_eq!((&*streamed, whole.trim_start()), (new, &*format!("{prompt}{new}")), "{kind}");
            // Tidying a whole text's spaces can reach back into the prompt.
            let unspaced = |text: &str| text.replace(' ', "");
            assert!(unspaced(&decode(&ids)).ends_with(&unspaced(whole)), "{kind}: {whole:?} from {ids:?}");
            forked += usize::from(!ids.windows(server.ids(prompt).len()).any(|part| part == server.ids(prompt)));
        }
        assert!(forked > 0, "{kind}");
        let found = server.post(SUGGESTIONS, json!({"prompt": "the rain and th", "n": 4}));
        let mut texts = Vec::from_iter(list(&found["data"]).iter().map(|each| text(&each["text"])));
        let chances = numbers(list(&found["data"]).iter().map(|each| &each["probability"]));
        assert!(chances.is_sorted_by(|a, b| a >= b) && chances.iter().sum::<f64>() <= 1.0001, "{kind}: {found}");
        assert!(!texts.is_empty() && texts.iter().all(|text| text.ends_with(char::is_alphanumeric)), "{kind}: {found}");
        texts.sort_unstable();
        assert!(texts.windows(2).all(|pair| pair[0] != pair[1]), "{kind}: {found}");
    });
}

#[test]
fn healed_choices_are_the_same_alone_in_a_list_and_without_the_cache() {
    let prompts = ["the rain and th", "", "the river "];
    let texts = |server: &Server, prompt: Value| {
        let reply =
            server.post(COMPLETIONS, healed("", json!({"prompt": prompt, "n": 5, "temperature": 1, "seed": 4})));
        Vec::from_iter(list(&reply["choices"]).iter().map(|choice| choice["text"].clone()))
    };
    let (server, uncached) =
        (Server::tiny("plain", &[]), Server::tiny("plain", &["--no-prefix-cache", "--max-queue", "1"]));
    assert_eq!(texts(&server, json!(prompts)), prompts.map(|prompt| texts(&uncached, json!(prompt))).concat());
    let error = server.refusal(COMPLETIONS, healed("a", json!({"guided_regex": "a"})), 400);
    assert_eq!(error["param"], "token_healing");
}

#[test]
fn a_window_moves_in_large_steps_and_keeps_the_cache() {
    let server = Server::tiny("plain", &[]);
    let ids = Vec::from_iter((0..700).map(|at| 1 + at * at % 379));
    let error = server.refusal(COMPLETIONS, json!({"prompt": ids}), 400);
    assert!(text(&error["message"]).contains(r#""prompt_overflow": "window""#), "{error}");
    let (mut read, mut reused) = (0.0, 0.0);
    for length in (230..700usize).step_by(2) {
        let body = json!({"prompt": ids[..length], "prompt_overflow": "window", "max_tokens": 2, "temperature": 0, "logprobs": 1});
        let reply = server.post(COMPLETIONS, body.clone());
        // The context is 256 tokens.
        let start = length.saturating_sub(254).next_multiple_of(64);
        assert_eq!(reply["usage"]["prompt_tokens"], length - start);
        if length % 50 == 0 {
            assert_eq!(reply["choices"][0], server.choice(merged(body, json!({"prompt": ids[start..length]}))));
        }
        (read, reused) = (read + (length - start) as f64, reused + cached(&reply));
    }
    assert!(reused > 0.9 * read, "{reused} of {read}");
}

#[test]
fn suggestions_read_any_text_in_the_smallest_pool_and_refuse_what_they_cannot_honour() {
    let least = format!("{}MiB", least_limit(Server::tiny_command("plain", &[])));
    let (small, large) = (Server::tiny("plain", &["--memory-limit", &least]), Server::tiny("plain", &[]));
    let long = "the rain fell on the river, ".repeat(500);
    for prompt in ["", " ", "\n", "é", "<|endoftext|>", "a<", &long] {
        let body = json!({"prompt": prompt, "n": 1});
        let found = small.post(SUGGESTIONS, body.clone())["data"].take();
        assert!(list(&found).len() == 1 && found == large.post(SUGGESTIONS, body)["data"], "{prompt:.20}: {found}");
    }
    let typing =
        ["t", "th", "the"].map(|keys| cached(&large.post(SUGGESTIONS, json!({"prompt": long.clone() + keys}))));
    assert!(typing[2] >= 48.0, "{typing:?}");
    for (field, value) in [("n", 0), ("n", 11), ("words", 9), ("temperature", 2)] {
        let error = large.refusal(SUGGESTIONS, json!({"prompt": "a", field: value}), 400);
        assert!(text(&error["message"]).contains(field), "{error}");
    }
}
