//! Each kind of tokenizer. Expected values come from `tests/fixtures/make_tokenizers.py`.

use serde_json::{Value, json};

use crate::harness::*;

fn prompt() -> Value {
    expected("tokenizer-kinds/texts.json")["prompt"].take()
}

fn decode(server: &Server, ids: impl serde::Serialize) -> String {
    text(&server.post("/detokenize", json!({"tokens": ids}))["prompt"]).to_owned()
}

fn assert_same_tokens(server: &Server, known: &Value) {
    for (sent, case) in list(&expected("tokenizer-kinds/texts.json")["texts"]).iter().zip(list(&known["encoded"])) {
        assert_eq!(json!(server.ids(text(sent))), case["ids"], "{sent}");
    }
    for case in list(&known["decoded"]) {
        assert_eq!(decode(server, &case["ids"]), case["text"], "{}", case["ids"]);
    }
    let framed = json!({"prompt": prompt(), "add_special_tokens": true});
    assert_eq!(&server.post("/tokenize", framed)["tokens"], known.get("framed_ids").unwrap_or(&known["prompt_ids"]));
    let scored = server
        .choice(json!({"prompt": prompt(), "max_tokens": 0, "echo": true, "logprobs": 0, "add_special_tokens": false}));
    assert_close(&numbers(&list(&scored["logprobs"]["token_logprobs"])[1..]), &numbers(list(&known["logprobs"])), 1e-4);
}

#[test]
fn ids_and_text_are_the_reference_s_before_and_after_export() {
    for_each_kind(|kind, server, known| {
        assert_same_tokens(server, known);
        assert_same_tokens(&exported(&fixture("tokenizer-kinds").join(kind), &[]), known);
    });
}

#[test]
fn added_tokens_can_be_asked_for_or_left_out() {
    for_each_kind(|_, server, known| {
        let (bare, framed) = (&known["prompt_ids"], known.get("framed_ids").unwrap_or(&known["prompt_ids"]));
        let echo =
            |more| server.choice(with_ids(merged(json!({"prompt": prompt(), "max_tokens": 0, "echo": true}), more)));
        let (without, with) = (echo(json!({"add_special_tokens": false})), echo(json!({"add_special_tokens": true})));
        assert_eq!([&json!(reply_ids(&without)), &json!(reply_ids(&with))], [bare, framed]);
        assert_eq!(with["text"], without["text"]);
        let cut = reply_ids(&echo(json!({"add_special_tokens": true, "truncate_prompt_tokens": 4})));
        assert!(cut.len() == 4 && (framed[0] == bare[0] || framed[0] == cut[0]));
    });
}

fn sampled(seed: u64) -> Value {
    with_ids(json!({"prompt": "The rain", "max_tokens": 24, "temperature": 3, "seed": seed}))
}

#[test]
fn a_reply_streamed_or_whole_is_the_rest_of_the_decoded_text() {
    for_each_kind(|_, server, _| {
        let ends = server.get("/tokenizer_info").json(200)["eos_token_id"].take();
        for seed in 0..12 {
            let body = merged(sampled(seed), json!({"suppress_tokens": [ends]}));
            let (choice, prompt) = (server.choice(body.clone()), server.ids("The rain"));
            let whole = decode(server, [prompt.clone(), reply_ids(&choice)].concat());
            assert_eq!(decode(server, &prompt) + text(&choice["text"]), whole);
            assert_eq!(server.choice(merged(body.clone(), json!({"echo": true})))["text"], whole);
            let events = server.events(COMPLETIONS, body);
            assert_eq!(
                String::from_iter(events.iter().map(|event| text(&event["choices"][0]["text"]))),
                choice["text"]
            );

            let characters = Vec::from_iter(whole.chars());
            for (id, offset) in reply_ids(&choice).into_iter().zip(numbers(list(&choice["logprobs"]["text_offset"]))) {
                let (word, there) = (decode(server, [id]), String::from_iter(&characters[offset as usize..]));
                if word.trim().len() > 1 && word.trim().bytes().all(|byte| byte.is_ascii_alphabetic()) {
                    assert!(there.trim_start().starts_with(word.trim()), "{word:?} is not at {offset} in {whole:?}");
                }
            }
        }
    });
}

#[test]
fn a_reply_ends_no_later_than_a_stop_string_taken_from_it() {
    for_each_kind(|_, server, _| {
        for seed in 0..12 {
            let full = text(&server.choice(sampled(seed))["text"]).to_owned();
            let stop = String::from_iter(full.chars().skip(9).take(1 + seed as usize));
            let Some(at) = full.find(&stop).filter(|_| !stop.is_empty()) else { continue };
            let [cut, kept] = [false, true].map(|keeps| {
                server.choice(merged(sampled(seed), json!({"stop": stop, "include_stop_str_in_output": keeps})))
            });
            assert!(cut["finish_reason"] == "stop" && full[..at].starts_with(text(&cut["text"])), "{cut} of {full:?}");
            assert!(full.starts_with(text(&kept["text"])) && text(&kept["text"]).len() > text(&cut["text"]).len());
        }
    });
}

#[test]
fn a_stop_string_also_matches_as_the_tokenizer_writes_it() {
    let server = Server::tiny("tokenizer-kinds/word-piece", &[]);
    let repeating = json!({"prompt": "the", "allowed_token_ids": server.ids("好"), "max_tokens": 3});
    assert_eq!(server.choice(repeating.clone())["text"], " 好 好 好");
    assert_eq!(server.choice(merged(repeating, json!({"stop": "好好"})))["text"], " ");
}

#[test]
fn surprisal_places_words_in_the_text_as_it_was_sent() {
    for_each_kind(|_, server, _| {
        for sent in list(&expected("tokenizer-kinds/texts.json")["texts"]).iter().take(10) {
            for context in ["", "The rain"] {
                let scored = server.post("/v1/surprisal", json!({"input": sent, "context": context}))["data"][0].take();
                let words = Vec::from_iter(list(&scored["words"]).iter().map(|word| text(&word["word"])));
                let spaced = Vec::from_iter(text(sent).split_whitespace());
                // Japanese has no spaces, and gets a word for each character.
                if text(sent).contains('日') {
                    assert_eq!((words[0], words.concat()), ("日", spaced.concat()));
                } else {
                    assert_eq!(words, spaced);
                }
                let total: f64 = numbers(list(&scored["words"]).iter().map(|word| &word["logprob"])).iter().sum();
                // White space after the last word counts only toward the whole text.
                let uncharged = total - scored["logprob"].as_f64().unwrap();
                assert!(uncharged > -1e-6 && (uncharged < 1e-6 || text(sent).ends_with(char::is_whitespace)), "{sent}");
            }
        }
        let ids = |body: Value| {
            Vec::from_iter(
                list(&server.post("/v1/surprisal", body)["data"][0]["tokens"])
                    .iter()
                    .map(|token| token["id"].as_u64().unwrap()),
            )
        };
        let split = [server.ids("The rain had"), ids(json!({"context": "The rain had", "input": "stopped, and"}))];
        assert_eq!(split.concat(), server.ids("The rain had stopped, and"));
    });
}

#[test]
fn constrained_replies_match_exactly() {
    for_each_kind(|_, server, _| {
        for search in [json!({"n": 12, "temperature": 2, "seed": 1}), json!({"n": 2, "num_beams": 4})] {
            let replies = |constraint: Value| {
                let reply = server.post(
                    COMPLETIONS,
                    merged(merged(json!({"prompt": "The rain", "max_tokens": 40}), search.clone()), constraint),
                );
                assert!(list(&reply["choices"]).iter().all(|choice| choice["finish_reason"] == "stop"), "{reply}");
                Vec::from_iter(list(&reply["choices"]).iter().map(|choice| text(&choice["text"]).trim_end().to_owned()))
            };
            // A tokenizer that ends each word with a space needs leave to write it.
            for reply in replies(json!({"guided_regex": "(yes|no) ?"})) {
                assert!(["yes", "no"].contains(&&*reply), "{reply:?}");
            }
            for reply in replies(json!({"guided_regex": "[a-z]{3} [0-9] ?"})) {
                let is_right = matches!(reply.as_bytes(), [b'a'..=b'z', b'a'..=b'z', b'a'..=b'z', b' ', b'0'..=b'9']);
                assert!(is_right, "{reply:?}");
            }
        }
        let picked = server.choice(json!({"prompt": "The rain", "guided_choice": ["yes", "no"]}));
        assert!(["yes", "no"].contains(&text(&picked["text"])), "{picked}");
    });
}

#[test]
fn only_the_token_that_the_model_lacks_is_refused() {
    let folder = amended("plain", "added_tokens.json", json!({"[PAD]": 384}));
    let server = Server::tiny(&folder, &[]);
    assert!(server.log.contains("385 tokens but the model has 384"), "{}", server.log);
    assert_scores(&server, &expected("plain/expected.json"), 1e-4);
    assert_eq!(server.ids("[PAD]"), [384]);
    assert!(text(&server.refusal(COMPLETIONS, json!({"prompt": "a[PAD]"}), 400)["message"]).contains("[PAD]"));
    assert_eq!(server.choice(json!({"prompt": "a", "guided_choice": ["[PAD]"]}))["text"], "[PAD]");
}

/// Japanese tokens take about nine bytes each, and share few of them.
#[test]
fn a_vocabulary_of_long_tokens_can_be_constrained_under_the_least_limit() {
    const TOKENS: usize = 32_000;
    let folder = amended("fine-tunes/base", "config.json", json!({"vocab_size": TOKENS}));
    let (weights, cpu) = (folder.path().join("model.safetensors"), &candle_core::Device::Cpu);
    let mut tensors = candle_core::safetensors::load(&weights, cpu).unwrap();
    let table = candle_core::Tensor::zeros((TOKENS, 12), candle_core::DType::F32, cpu).unwrap();
    tensors.insert("transformer.wte.weight".to_owned(), table);
    candle_core::safetensors::save(&tensors, weights).unwrap();
    let word =
        |id: usize| char::from_u32(0x4e00 + (id / 2) as u32).unwrap().to_string() + ["あいうえ", "一二三四"][id % 2];
    let words = ["<|endoftext|>".to_owned()].into_iter().chain((1..TOKENS).map(word));
    let vocab = serde_json::Map::from_iter(words.zip((0..).map(Value::from)));
    let model = json!({"type": "WordLevel", "vocab": vocab, "unk_token": "<|endoftext|>"});
    let stages =
        json!({"model": model, "pre_tokenizer": {"type": "Whitespace"}, "decoder": null, "post_processor": null});
    amend(&folder.path().join("tokenizer.json"), stages);

    let least = least_limit(Server::tiny_command(&folder, &[]));
    let server = Server::tiny(&folder, &[&format!("--memory-limit={least}MiB")]);
    let reply = server.choice(json!({"prompt": word(5), "guided_choice": [word(77)]}));
    assert_eq!(text(&reply["text"]).trim_start(), word(77));
}
