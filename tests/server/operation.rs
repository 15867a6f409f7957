//! Metrics, the log, and stopping.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn metrics_count_what_replies_report_and_hold_no_text_of_a_client() {
    let server = Server::tiny("plain", &["--no-draft", "--memory-limit", "100MiB"]);
    let request = json!({"prompt": vec![5; 40], "max_tokens": 7, "ignore_eos": true});
    server.post(COMPLETIONS, request.clone());
    server.post(COMPLETIONS, request);
    server.get("/v1/models/marker");
    server.get("/marker");
    eventually("the worker is idle", || server.metric("vllm:num_requests_running") == 0.0);
    for (name, expected) in [
        ("gpt2_prompt_tokens_total", 80),
        ("gpt2_cached_tokens_total", 32),
        ("gpt2_generated_tokens_total", 14),
        ("gpt2_queue_time_seconds_count", 2),
        ("gpt2_time_to_first_token_seconds_bucket{le=\"+Inf\"}", 2),
        ("gpt2_token_gap_seconds_count", 12),
        ("gpt2_requests_total{route=\"/v1/completions\",status=\"200\"}", 2),
        ("gpt2_requests_total{route=\"unknown\",status=\"404\"}", 1),
        ("gpt2_memory_limit_bytes", 100 << 20),
        ("vllm:kv_cache_usage_perc", 0),
        ("vllm:cache_config_info{block_size=\"16\",num_gpu_blocks=\"", 1),
    ] {
        assert_eq!(server.metric(name), f64::from(expected), "{name}");
    }
    assert!(!server.get("/metrics").body.contains("marker"));
}

#[test]
fn the_routers_gauges_follow_the_queue() {
    // The pool holds one context, which a sliding sequence takes whole.
    let server = Server::tiny("plain", &["--max-batch", "1"]);
    let gauges = || {
        ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
            .map(|name| server.metric(&format!("vllm:{name}")))
    };
    let client = server.open(&endless(false));
    eventually("one runs and the rest wait", || matches!(gauges(), [1.0, 90.0..=99.0, 1.0]));
    drop(client);
    eventually("all is returned", || gauges() == [0.0; 3] && server.metric("gpt2_request_memory_bytes") == 0.0);
}

#[test]
fn each_request_gets_one_line_with_its_id_and_none_of_its_text() {
    let mut command = Server::tiny_command("plain", &["--log-format", "json"]);
    command.env("RUST_LOG", "trace");
    let server = Server::start(command);
    let body = json!({"prompt": "marker", "max_tokens": 3, "ignore_eos": true, "stream": true}).to_string();
    let id = |given: &str, body: &str| {
        let answer = server.send_with("POST", COMPLETIONS, &[("x-request-id", given)], body.as_bytes());
        answer.headers["x-request-id"].to_str().unwrap().to_owned()
    };
    assert_eq!(id("mine-1", &body), "mine-1");
    let made = id("\"marker\" status=200", r#"{"top_p": "marker"}"#);
    server.get("/generate?prefix=marker&length=2").json(200);
    let (prompt_tokens, client) = (server.ids("marker").len(), server.open(&endless(false)));
    eventually("it runs", || server.metric("vllm:num_requests_running") > 0.0);
    drop(client);
    let log = server.stop();
    assert!(!log.contains("marker") && !log.contains("'k'"), "{log}");
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let lines: Vec<_> = lines.filter(|line| line["message"] == "request" && line["level"] == "INFO").collect();
    let facts = |line: &Value, keys: [&str; 3]| json!(keys.map(|key| &line[key]));
    assert_eq!(lines.len(), 5, "{log}");
    assert_eq!(facts(&lines[0], ["id", "prompt_tokens", "completion_tokens"]), json!(["mine-1", prompt_tokens, 3]));
    assert_eq!(facts(&lines[1], ["id", "status", "error"]), json!([made, 400, "invalid_request_error"]));
    assert_eq!(facts(&lines[2], ["route", "status", "complete"]), json!(["/generate", 200, true]));
    assert_eq!(facts(&lines[4], ["route", "status", "complete"]), json!([COMPLETIONS, 499, false]));
}

#[test]
fn a_signal_turns_readiness_off_and_finishes_open_requests() {
    let mut server = Server::tiny("plain", &[]);
    let (body, mut idle) = (r#"{"max_tokens": 9, "ignore_eos": true}"#, server.connect());
    idle.write_all(b"GET /hea").unwrap();
    let mut client = server.connect();
    write!(client, "POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{{", body.len()).unwrap();
    eventually("its first byte is read", || server.metric("gpt2_request_memory_bytes") > 0.0);
    server.terminate();
    eventually("readiness is off", || server.get("/health").status == 503);
    server.get("/health/live").json(200);
    assert_eq!(server.refusal(COMPLETIONS, json!({}), 503)["code"], "shutting_down");
    let began = Instant::now();
    client.write_all(&body.as_bytes()[1..]).unwrap();
    assert!(std::io::read_to_string(client).unwrap().contains("\"completion_tokens\":9"));
    assert!(server.process.wait().unwrap().success() && began.elapsed() < Duration::from_secs(10));
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
}

#[test]
fn at_the_deadline_or_a_second_signal_open_requests_get_an_error() {
    for (timeout, signals) in [("1", 1), ("600", 2)] {
        let mut server = Server::tiny("plain", &["--drain-timeout", timeout]);
        let clients = [true, false].map(|stream| server.open(&merged(endless(stream), json!({"n": 60}))));
        let readers = clients.map(|client| std::thread::spawn(|| std::io::read_to_string(client).unwrap()));
        eventually("both are queued", || server.metric("vllm:num_requests_waiting") > 60.0);
        for _ in 1..signals {
            server.terminate();
            eventually("readiness is off", || server.get("/health").status == 503);
        }
        server.terminate();
        assert!(server.process.wait().unwrap().success());
        assert!(readers.into_iter().all(|reader| reader.join().unwrap().contains("shutting_down")));
    }
}

#[test]
fn port_is_honoured_and_the_health_command_follows_it() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    // As Kubernetes sets it for a Service named gpt2.
    let variables = [("PORT", port.as_str()), ("GPT2_PORT", "tcp://10.0.0.1:80")];
    // A container's proxy is for other hosts. This one never answers.
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = [("ALL_PROXY", format!("http://{}", proxy.local_addr().unwrap())), ("NO_PROXY", "none.test".into())];
    let is_healthy = || binary().arg("health").envs(variables).envs(proxy.clone()).output().unwrap().status.success();
    assert!(!is_healthy());
    let mut process = Server::tiny_command("plain", &[]).envs(variables).spawn().unwrap();
    let became_healthy = (0..300).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        is_healthy()
    });
    process.kill().and_then(|()| process.wait()).unwrap();
    assert!(became_healthy);
}

#[test]
fn a_request_whose_logits_turn_nan_fails_alone() {
    // A token whose embedding is finite, but overflows in the first norm. The head is untied, so it harms no other.
    let folder = tempfile::tempdir().unwrap();
    copy_fixture("odd", folder.path());
    let mut weights = std::fs::read(fixture("odd/model.safetensors")).unwrap();
    let (header_bytes, header) = safetensors::SafeTensors::read_metadata(&weights).unwrap();
    let row = 8 + header_bytes + header.info("transformer.wte.weight").unwrap().data_offsets.0 + 2 * 35 * 9;
    weights[row..row + 2 * 35].copy_from_slice(&[0x7f; 2 * 35]);
    std::fs::write(folder.path().join("model.safetensors"), weights).unwrap();

    let server = Server::tiny(folder.path().to_str().unwrap(), &["--max-batch", "2"]);
    let sound =
        json!({"prompt": [1, 2, 3], "max_tokens": 70, "logprobs": 1, "logit_bias": {"9": -100}, "ignore_eos": true});
    let alone = server.choice(sound.clone());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..20 {
                server.refusal(COMPLETIONS, json!({"prompt": vec![9; 80], "n": 2}), 500);
            }
        });
        (0..20).for_each(|_| assert_eq!(server.choice(sound.clone()), alone));
    });
}
