//! Requests that cost far more than their size suggests, against the memory of the server and its sandbox together.
//! Only Linux says which pages two processes share.

use std::io::{Read, Write};
use std::time::Duration;

use serde_json::{Value, json};

use crate::gpt2::turn;
use crate::harness::*;

fn sandboxes(server: &Server) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.process.id())).unwrap().flatten();
    let children: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    // Until it has become the sandbox, a child shares the server's memory and reports it as its own.
    let has_begun = |child: &u32| {
        std::fs::read_to_string(format!("/proc/{child}/cmdline")).is_ok_and(|line| line.contains("sandbox"))
    };
    children.split_whitespace().map(|child| child.parse().unwrap()).filter(has_begun).collect()
}

/// The resident memory that a process shares with no other.
fn private_bytes(process: u32) -> usize {
    let report = std::fs::read_to_string(format!("/proc/{process}/smaps_rollup")).unwrap_or_default();
    let lines = report.lines().filter(|line| line.starts_with("Private_"));
    lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<usize>().ok()).sum::<usize>() << 10
}

/// The program's pages, which both processes map, count once, as they do in a container.
#[track_caller]
fn assert_stays_within(server: &Server, mebibytes: usize, work: impl FnOnce() + Send) {
    let peak = std::thread::scope(|scope| {
        let (work, mut peak) = (scope.spawn(work), 0);
        while !work.is_finished() {
            let in_sandboxes: usize = sandboxes(server).into_iter().map(private_bytes).sum();
            peak = peak.max(in_sandboxes + status_bytes(server.process.id(), "VmRSS:").unwrap());
            std::thread::sleep(Duration::from_millis(2));
        }
        peak.max(server.peak_resident_bytes())
    });
    assert!(peak < mebibytes << 20, "{} KiB of {mebibytes} MiB", peak >> 10);
}

fn at_once<T: Send>(count: usize, client: impl Fn(usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..count)
            .map(|index| (index, &client))
            .map(|(index, client)| scope.spawn(move || client(index)))
            .collect();
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    })
}

fn until_idle(server: &Server) {
    eventually("all memory is returned", || server.metric("gpt2_request_memory_bytes") == 0.0);
}

fn refuses_hungry_grammars(server: &Server) {
    let items = json!({"type": "array", "items": {"const": "ok"}, "minItems": 10_000});
    for repeats in [8000, 16_000] {
        let error = server.refusal(COMPLETIONS, json!({"guided_regex": "a?".repeat(repeats)}), 400);
        assert!(error["param"] == "guided_regex" && text(&error["message"]).contains("too complex"), "{error}");
    }
    let answer = server.try_post(COMPLETIONS, &json!({"n": 32, "max_tokens": 2, "guided_json": items}));
    assert!(answer.status == 200 || answer.json(400)["error"]["param"] == "guided_json");
    drop([(); 2].map(|()| server.open(&json!({"guided_regex": "a?".repeat(8000)}))));
    assert_eq!(server.choice(json!({"guided_choice": ["yes"]}))["text"], "yes");
}

fn takes_deep_schemas(server: &Server) {
    let nested = (0..19).fold(json!([]), |inner, _| json!([inner]));
    let schema = json!({"type": "null", "default": vec![nested; 760]});
    let body = json!({"prompt": "word ".repeat(2600), "truncate_prompt_tokens": 4, "guided_json": schema});
    let statuses = at_once(40, |_| server.try_post(COMPLETIONS, &body).status);
    assert!(statuses.iter().all(|status| [200, 429].contains(status)) && statuses.contains(&200), "{statuses:?}");
}

/// Connections that stay open leave small live blocks all over the heap that their replies have freed.
fn takes_uploads_after_large_replies(server: &Server) {
    let body = json!({"tokens": vec![300; 20_000]});
    let kept_alive = at_once(84, |_| {
        let mut client = server.open_at("/detokenize", &body);
        client.read_exact(&mut [0; 12]).unwrap();
        client
    });
    until_idle(server);
    let chunk = [b' '; 100_000];
    let mut uploads: Vec<_> = (0..30).map(|_| server.connect()).collect();
    uploads
        .iter_mut()
        .for_each(|upload| upload.write_all(b"POST /tokenize HTTP/1.1\r\nContent-Length: 2000001\r\n\r\n").unwrap());
    for _ in 0..20 {
        uploads.iter_mut().for_each(|upload| drop(upload.write_all(&chunk)));
    }
    drop((kept_alive, uploads));
    until_idle(server);
}

fn takes_a_long_shared_context(server: &Server) {
    let body = json!({"context": "the river ".repeat(200_000), "input": vec!["a"; 4096], "summary_only": true});
    drop(server.open_at("/v1/surprisal", &body));
    until_idle(server);
    let scored = server.post("/v1/surprisal", merged(body, json!({"input": ["a", "a"]})));
    assert_eq!(scored["data"][0]["logprob"], scored["data"][1]["logprob"]);
}

fn takes_a_burst(server: &Server) {
    let body = json!({"prompt": "word ".repeat(1600)});
    assert_eq!(at_once(250, |_| server.try_post("/tokenize", &body).status), [200; 250]);
}

fn refuses_a_large_reply_before_the_work(server: &Server) {
    let before = server.metric("gpt2_generated_tokens_total");
    let messages = json!([{"role": "user", "content": "Hello"}]);
    let body = json!({"messages": messages, "n": 128, "max_tokens": 80, "logprobs": true, "top_logprobs": 20});
    assert_eq!(server.refusal(CHAT, body, 413)["code"], "request_too_large");
    assert_eq!(server.metric("gpt2_generated_tokens_total"), before);
}

fn takes_every_hungry_request(server: &Server) {
    refuses_hungry_grammars(server);
    takes_deep_schemas(server);
    takes_uploads_after_large_replies(server);
    takes_a_long_shared_context(server);
    takes_a_burst(server);
    until_idle(server);
    refuses_a_large_reply_before_the_work(server);
}

fn small_gpt2() -> Server {
    let mut command = binary();
    command.args(["--precision", "int8", "--memory-limit", "256MiB", "--threads", "2"]);
    Server::start(command)
}

#[test]
fn long_settings_that_many_adapters_inherit_are_within_the_least_limit() {
    let (adapters, banned) = (tempfile::tempdir().unwrap(), Vec::from_iter((0..2000).map(|id| [id % 380, id % 7])));
    (0..200).for_each(|seed| crate::weights::save_adapter(&adapters.path().join(format!("a{seed}")), 1, 48, seed));
    let model = amended("plain", "generation_config.json", json!({"bad_words_ids": banned}));
    let command = || {
        let mut command = binary();
        command.arg("--model").arg(model.path()).arg("--lora-dir").arg(adapters.path());
        command
    };
    let (least, mut limited) = (least_limit(command()), command());
    limited.arg(format!("--memory-limit={least}MiB"));
    let server = Server::start(limited);
    assert_stays_within(&server, least, || drop(server.choice(json!({"model": "a7", "prompt": "The"}))));
}

#[test]
fn a_tiny_model_at_its_least_limit_takes_every_hungry_request() {
    let least = least_limit(Server::tiny_command("plain", &[]));
    let server = Server::tiny("plain", &["--memory-limit", &format!("{least}MiB")]);
    assert_stays_within(&server, least, || takes_every_hungry_request(&server));
}

#[test]
fn gpt2_in_256_mib_takes_every_hungry_request_and_still_answers() {
    let (_turn, server) = (turn(), small_gpt2());
    let question = json!({"prompt": "The river rose. The town woke. The bells rang. Then", "max_tokens": 8});
    let answer = server.choice(question.clone());
    assert_stays_within(&server, 256, || takes_every_hungry_request(&server));
    // Its prompt nearly fills the context, so its first slide comes soon.
    let mut sliding = server.open(&merged(endless(true), json!({"n": 1, "prompt": vec![13; 1000]})));
    sliding.read_exact(&mut [0; 12]).unwrap();
    assert_eq!(server.choice(question), answer);
}

#[test]
fn gpt2_in_256_mib_runs_sixteen_constraints_at_once_and_a_long_string() {
    let (_turn, server) = (turn(), small_gpt2());
    assert_stays_within(&server, 256, || {
        let request = |index: usize| {
            let digits = json!({"type": "string", "pattern": "^([0-9] ){18}$"});
            let schema = json!({"properties": {format!("k{index}"): digits}, "required": [format!("k{index}")], "additionalProperties": false, "type": "object"});
            json!({"prompt": "a", "max_tokens": 47, "guided_json": schema})
        };
        let texts = at_once(17, |index| {
            if index == 16 {
                eventually("sixteen run at once", || server.metric("vllm:num_requests_running") == 16.0);
            }
            server.choice(request(index))["text"].take()
        });
        for (index, reply) in texts.iter().enumerate() {
            assert_eq!(text(&serde_json::from_str::<Value>(text(reply)).unwrap()[format!("k{index}")]).len(), 36);
        }
        let schema = json!({"type": "string", "minLength": 1990, "maxLength": 2000});
        let long = server.choice(
            json!({"prompt": "A story:", "max_tokens": 1000, "temperature": 1, "seed": 1, "guided_json": schema}),
        );
        assert!((1990..=2000).contains(&serde_json::from_str::<String>(text(&long["text"])).unwrap().chars().count()));
    });
}

#[test]
fn a_sandbox_that_is_killed_is_replaced_and_none_outlives_the_server() {
    let mut server = Server::tiny("plain", &[]);
    let body = json!({"guided_regex": "[a-z]{200}", "max_tokens": 200, "n": 16, "seed": 1});
    let undisturbed = server.post(COMPLETIONS, body.clone())["choices"].take();
    let first = sandboxes(&server)[0];
    std::thread::scope(|scope| {
        let disturbed = scope.spawn(|| server.post(COMPLETIONS, body)["choices"].take());
        eventually("it runs", || server.metric("vllm:num_requests_running") > 0.0 || disturbed.is_finished());
        success(std::process::Command::new("sh").args(["-c", &format!("kill -9 {first}")]));
        assert_eq!(disturbed.join().unwrap(), undisturbed);
    });
    server.choice(json!({"guided_choice": ["a"]}));
    let second = sandboxes(&server)[0];
    assert_ne!(first, second);
    server.process.kill().unwrap();
    eventually("the sandbox exits", || status_bytes(second, "VmRSS:").is_none());
}
