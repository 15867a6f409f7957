//! `best_of` on completions. Its candidates are the choices of the same seeded request with `n` in its place.

use serde_json::{Value, json};

use crate::harness::*;

/// The log-probability per token of a choice that echoes nothing.
fn likelihood(choice: &Value) -> f64 {
    let logprobs = numbers(list(&choice["logprobs"]["token_logprobs"]));
    logprobs.iter().sum::<f64>() / logprobs.len() as f64
}

/// Checks the two best of six, and returns each candidate's length.
fn assert_two_best_of_six(server: &Server, settings: &Value, shown: &Value) -> Vec<usize> {
    let body = merged(json!({"prompt": ["The rain", "Water is"], "seed": 7, "max_tokens": 12}), settings.clone());
    let post = |more: Value, shown: &Value| server.post(COMPLETIONS, merged(merged(body.clone(), more), shown.clone()));
    let (scored, all) = (post(json!({"n": 6}), &json!({"logprobs": 0})), post(json!({"n": 6}), shown));
    let mut order = Vec::from_iter(0..12);
    for candidates in order.chunks_mut(6) {
        candidates.sort_by(|&a, &b| likelihood(&scored["choices"][b]).total_cmp(&likelihood(&scored["choices"][a])));
    }
    let winners = [order[0], order[1], order[6], order[7]];
    assert_ne!(winners, [0, 1, 6, 7], "{settings}: the ranking does not show");
    let renumbered =
        |(index, &winner): (usize, &usize)| merged(all["choices"][winner].clone(), json!({"index": index}));
    let best = post(json!({"n": 2, "best_of": 6}), shown);
    assert_eq!(
        list(&best["choices"]),
        Vec::from_iter(winners.iter().enumerate().map(renumbered)),
        "{settings} {shown}"
    );
    assert_eq!(best["usage"]["total_tokens"], all["usage"]["total_tokens"], "{settings}");
    Vec::from_iter(list(&scored["choices"]).iter().map(|choice| list(&choice["logprobs"]["tokens"]).len()))
}

#[test]
fn the_likeliest_per_token_are_returned_and_every_candidate_is_counted() {
    let server = Server::tiny("plain", &[]);
    for shown in [json!({}), json!({"logprobs": 2}), json!({"echo": true}), json!({"echo": true, "logprobs": 1})] {
        assert_two_best_of_six(&server, &json!({}), &shown);
    }
    for settings in [json!({"token_healing": true}), json!({"guided_regex": "[a-z]{3,9}"})] {
        assert_two_best_of_six(&server, &settings, &json!({}));
    }
    // Candidates of unequal lengths tell the mean from the sum.
    for settings in [json!({"stop": ["e", "a"]}), json!({"stop_token_ids": Vec::from_iter((0..384).step_by(5))})] {
        let lengths = assert_two_best_of_six(&server, &settings, &json!({}));
        assert!(lengths.iter().any(|&length| length != lengths[0]), "{settings}: {lengths:?}");
    }
}

#[test]
fn it_is_at_least_n_and_streams_only_when_it_is_n() {
    let server = Server::tiny("plain", &[]);
    for (body, reason) in [
        (json!({"n": 3, "best_of": 2}), "at least `n`"),
        (json!({"best_of": 2, "stream": true}), "cannot be streamed"),
        (json!({"best_of": 129}), "from 1 to 128"),
    ] {
        let error = server.refusal(COMPLETIONS, body, 400);
        assert!(error["param"] == "best_of" && text(&error["message"]).contains(reason), "{error}");
    }
    assert_eq!(list(&server.post(COMPLETIONS, json!({"n": 2, "best_of": 1}))["choices"]).len(), 2);
    let too_many = server.refusal(COMPLETIONS, json!({"prompt": vec!["a"; 33], "best_of": 128}), 400);
    assert!(text(&too_many["message"]).contains("at most 4096"), "{too_many}");
    let body = json!({"prompt": "The rain", "n": 2, "seed": 7});
    let (whole, events) =
        (server.post(COMPLETIONS, body.clone()), server.events(COMPLETIONS, merged(body, json!({"best_of": 2}))));
    for choice in list(&whole["choices"]) {
        let pieces = events.iter().map(|event| &event["choices"][0]).filter(|piece| piece["index"] == choice["index"]);
        assert_eq!(String::from_iter(pieces.map(|piece| text(&piece["text"]))), text(&choice["text"]));
    }
}

#[test]
fn it_draws_candidates_from_a_model_that_would_search() {
    let searching = amended("plain", "generation_config.json", json!({"num_beams": 3}));
    let body = json!({"prompt": "The rain", "best_of": 4, "seed": 7});
    assert_eq!(Server::tiny(searching.path(), &[]).choice(body.clone()), Server::tiny("plain", &[]).choice(body));
}

#[test]
fn the_command_prints_the_best_text() {
    let best = Server::tiny("plain", &[])
        .choice(json!({"prompt": "The", "best_of": 4, "seed": 7, "max_tokens": 9, "temperature": 1}));
    let printed = success(&mut local("generate", "plain", &["The", "--best-of=4", "--seed=7", "--max-tokens=9"]));
    assert_eq!(printed, format!("{}\n", text(&best["text"])));
}
