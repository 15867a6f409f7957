use std::io::{Read, Write};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::*;

#[test]
fn a_full_queue_answers_429_until_a_client_leaves() {
    let server = Server::tiny("plain", &["--max-batch", "1", "--max-queue", "1"]);
    for stream in [false, true] {
        // It keeps its place in the queue while any of its choices has not started.
        let client = server.open(&endless(stream));
        std::thread::sleep(Duration::from_millis(300));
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
fn a_client_that_stalls_is_dropped_and_its_memory_returned() {
    let server = Server::tiny("plain", &["--client-timeout", "1"]);
    let (mut no_head, mut no_body) = (server.connect(), server.connect());
    no_head.write_all(b"POST /v1/comp").unwrap();
    write!(no_body, "POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: 9\r\n\r\n{{").unwrap();
    let mut no_reading = server.open(&merged(endless(true), json!({"n": 1, "logprobs": 20})));
    no_reading.read_exact(&mut [0; 16]).unwrap();
    assert!(std::io::read_to_string(no_body).unwrap().starts_with("HTTP/1.1 408"));
    assert_eq!(no_head.read(&mut [0]).unwrap(), 0);
    eventually("the reader is dropped", || server.metric("gpt2_request_memory_bytes") == 0.0);
}

#[test]
fn stalled_clients_keep_nobody_from_a_connection_or_the_queue() {
    // There is room for 226 connections.
    let server = Server::tiny("plain", &["--max-batch", "1", "--max-queue", "1", "--client-timeout", "600"]);
    for start in ["", "POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"] {
        let stalled: Vec<_> = (0..300).map(|_| server.connect()).collect();
        stalled.iter().for_each(|mut client| client.write_all(start.as_bytes()).unwrap());
        let began = Instant::now();
        server.post(COMPLETIONS, json!({}));
        assert!(began.elapsed() < Duration::from_secs(20) && server.metric("gpt2_connections") <= 226.0);
    }
}

#[test]
fn busy_connections_make_room_for_a_new_one() {
    let server = Server::tiny("plain", &["--max-batch", "1", "--max-queue", "1"]);
    let mut busy: Vec<_> = (0..226).map(|_| server.connect()).collect();
    busy.iter_mut().for_each(|client| client.write_all(b"GET /v1/models HTTP/1.1\r\n\r\n").unwrap());
    busy.iter_mut().for_each(|client| assert!(client.read(&mut [0; 1024]).unwrap() > 0));
    std::thread::scope(|scope| {
        let newcomer = scope.spawn(|| server.get("/v1/models").status);
        eventually("the newcomer is answered", || {
            for client in &mut busy {
                // One that has been closed fails, as it should.
                let _ = client.write_all(b"GET /v1/models HTTP/1.1\r\n\r\n").and_then(|()| client.read(&mut [0; 1024]));
            }
            newcomer.is_finished()
        });
        assert_eq!(newcomer.join().unwrap(), 200);
    });
}

#[test]
fn an_error_quotes_only_the_start_of_what_was_sent() {
    let (server, long) = (Server::tiny("plain", &[]), "\u{7f}".repeat(1 << 20));
    for (path, body) in [
        ("/v1/surprisal", json!({&long: 1})),
        (COMPLETIONS, json!({"n": long})),
        ("/generate", json!({"length": long})),
    ] {
        let answer = server.try_post(path, &body);
        assert!(answer.status == 400 && answer.body.len() < 4096, "{path}");
    }
}

#[test]
fn nesting_is_limited_even_in_a_field_that_is_ignored() {
    let server = Server::tiny("plain", &[]);
    let nested = |depth: usize| {
        format!(r#"{{"prompt": "\"{}", "x": {}{}}}"#, "[".repeat(101), "[".repeat(depth - 1), "]".repeat(depth - 1))
    };
    server.send("POST", COMPLETIONS, nested(100).as_bytes()).json(200);
    assert!(server.send("POST", COMPLETIONS, nested(101).as_bytes()).body.contains("more than 100 levels"));
    let after_a_mark = format!("\u{feff}{}", nested(101));
    assert!(server.send("POST", COMPLETIONS, after_a_mark.as_bytes()).body.contains("more than 100 levels"));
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
    // User and system time so far, in clock ticks.
    let cpu_ticks = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", server.process.id())).unwrap();
        stat.split_whitespace().skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    eventually("half a second passes with no CPU used", || {
        let before = cpu_ticks();
        std::thread::sleep(Duration::from_millis(500));
        cpu_ticks() == before
    });
}
