//! No request waits without end, and work stops when its client leaves.

use std::io::Write;

use serde_json::json;

use crate::harness::*;

#[test]
fn a_sliding_request_lets_others_in_and_keeps_its_text() {
    let least = format!("{}MiB", least_limit(Server::tiny_command("plain", &["--max-batch", "1"])));
    let server = Server::tiny("plain", &["--max-batch", "1", "--memory-limit", &least]);
    let sliding = merged(endless(false), json!({"n": 1, "seed": 3, "temperature": 1, "max_tokens": 4000}));
    let alone = server.choice(sliding.clone());
    std::thread::scope(|scope| {
        let crowded = scope.spawn(|| server.choice(sliding));
        eventually("it runs", || server.metric("vllm:num_requests_running") == 1.0 || crowded.is_finished());
        let mut served_meanwhile = 0;
        while !crowded.is_finished() {
            server.choice(json!({"prompt": "a", "max_tokens": 1}));
            served_meanwhile += 1;
        }
        // Without yielding, the first would end only after the sliding one.
        assert!(served_meanwhile > 2, "{served_meanwhile}");
        assert_eq!(crowded.join().unwrap(), alone);
    });
}

#[test]
fn a_client_that_leaves_is_noticed_even_with_bytes_unread() {
    let server = Server::tiny("plain", &["--max-batch", "1"]);
    let mut client = server.open(&endless(false));
    client.write_all(b"\r\n").unwrap();
    eventually("it runs", || server.metric("vllm:num_requests_running") == 1.0);
    client.write_all(b"\r\n").unwrap();
    drop(client);
    eventually("it is cancelled", || server.metric("gpt2_request_memory_bytes") == 0.0);
}

#[test]
fn a_models_share_of_the_queue_counts_requests_and_not_their_choices() {
    let other = format!("odd={}", fixture("odd").display());
    let server = Server::tiny("plain", &["--serve", &other, "--max-batch=1", "--max-queue=8"]);
    let queue = |model: &str, count: u32| {
        let connection = server.open(&merged(endless(false), json!({"model": model, "n": 8, "max_tokens": 16_384})));
        let admitted = format!("gpt2_model_requests_total{{model=\"{model}\"}}");
        eventually("it is queued", || server.metric(&admitted) == f64::from(count));
        connection
    };
    // Seven places are taken. The first model has three of them, for 24 sequences, and so may have the last.
    let _first = [1, 2, 3].map(|count| queue("plain", count));
    let _second = [1, 2, 3, 4].map(|count| queue("odd", count));
    assert_eq!(server.refusal(COMPLETIONS, json!({"model": "odd"}), 429)["code"], "queue_full");
    queue("plain", 4);
}
