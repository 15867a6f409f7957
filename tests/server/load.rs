use std::io::Read;

use serde_json::{Value, json};

use crate::harness::*;

/// Minutes of work for a batch of one.
fn endless(stream: bool) -> Value {
    json!({"n": 100, "max_tokens": 16384, "context_overflow": "slide", "ignore_eos": true, "stream": stream})
}

#[test]
fn a_full_queue_answers_429_until_a_client_leaves() {
    let server = Server::tiny("plain", &["--max-batch", "1", "--max-queue", "1"]);
    for stream in [false, true] {
        // It keeps its place in the queue while any of its choices has not started.
        let client = server.open(&endless(stream));
        std::thread::sleep(std::time::Duration::from_millis(300));
        // The body is not even parsed.
        let refused = server.send("POST", COMPLETIONS, &vec![b'x'; 1 << 20]);
        assert_eq!(refused.json(429)["error"]["code"], "queue_full");
        assert_eq!(refused.headers["retry-after"], "1");
        server.get("/health").json(200);
        drop(client);
        eventually("the queue has room", || server.try_post(COMPLETIONS, &json!({})).status == 200);
    }
}

#[test]
fn a_reader_that_stalls_holds_nothing_up() {
    let server = Server::tiny("plain", &["--max-batch", "1"]);
    // Far more than the sockets can buffer.
    let mut stalled = server.open(&merged(endless(true), json!({"n": 1, "logprobs": 20})));
    stalled.read_exact(&mut [0; 16]).unwrap();
    assert_eq!(server.post(COMPLETIONS, json!({"ignore_eos": true}))["usage"]["completion_tokens"], 16);
}

#[test]
fn the_request_budget_refuses_what_it_cannot_hold() {
    let server = Server::tiny("plain", &["--max-batch", "1"]);
    let hungry = |choices: usize| merged(endless(true), json!({"n": choices, "logprobs": 20}));
    assert_eq!(server.refusal(COMPLETIONS, hungry(100), 413)["code"], "request_too_large");
    let mut holder = server.open(&hungry(3));
    holder.read_exact(&mut [0; 16]).unwrap();
    assert_eq!(server.refusal(COMPLETIONS, hungry(3), 429)["code"], "memory_budget_spent");
    drop(holder);
    eventually("the budget is returned", || {
        let mut status = [0; 12];
        server.open(&hungry(3)).read_exact(&mut status).unwrap();
        &status == b"HTTP/1.1 200"
    });
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_server_uses_no_cpu() {
    let server = Server::tiny("plain", &["--threads", "4"]);
    server.open(&endless(true)).read_exact(&mut [0; 1024]).unwrap();
    eventually("half a second passes with no CPU used", || {
        let before = server.cpu_ticks();
        std::thread::sleep(std::time::Duration::from_millis(500));
        server.cpu_ticks() == before
    });
}
