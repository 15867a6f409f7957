use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::*;

fn request(id: impl ToString, url: &str, body: &Value) -> String {
    json!({"custom_id": id.to_string(), "method": "POST", "url": url, "body": body}).to_string() + "\n"
}

/// Writes `count` seeded requests into the folder.
fn prepare(folder: &Path, count: usize) {
    let line = |seed| {
        request(seed, COMPLETIONS, &json!({"prompt": "The", "seed": seed, "max_tokens": 100, "ignore_eos": true}))
    };
    std::fs::write(folder.join("in.jsonl"), (0..count).map(line).collect::<String>()).unwrap();
}

fn batch(folder: &Path, flags: &[&str]) -> Command {
    let mut command = local("batch", "plain", &["in.jsonl", "-o", "out.jsonl"]);
    command.current_dir(folder).args(flags);
    command
}

fn answers(results: &str) -> Vec<(Value, Value)> {
    json_lines(results)
        .into_iter()
        .map(|mut line| (line["custom_id"].take(), line["response"]["body"]["choices"].take()))
        .collect()
}

#[test]
fn each_route_answers_as_the_server_does() {
    let server = Server::tiny("plain", &[]);
    let calls = [
        (COMPLETIONS, "choices", json!({"model": "other", "prompt": ["a", "b"], "n": 2, "seed": 1, "logprobs": 2})),
        (CHAT, "choices", json!({"messages": [{"role": "user", "content": "Hi"}], "seed": 1, "max_tokens": 9})),
        ("/v1/embeddings", "data", json!({"input": "The gate"})),
        ("/v1/surprisal", "data", json!({"input": "The gate"})),
        ("/v1/suggestions", "data", json!({"prompt": "The ga"})),
        ("/v1/responses", "status", json!({"input": "Hi", "seed": 1, "max_output_tokens": 9})),
        ("/tokenize", "tokens", json!({"prompt": "The gate"})),
        ("/detokenize", "prompt", json!({"tokens": [5, 6]})),
        ("/generate", "text", json!({"prefix": "The", "seed": 1, "length": 9})),
        ("/generate", "generated_text", json!({"inputs": "The", "parameters": {"max_new_tokens": 9}})),
        ("/models/plain", "conversation", json!({"inputs": {"text": "Hi"}, "parameters": {"seed": 1}})),
    ];
    let file: String =
        calls.iter().map(|(url, key, body)| request(format!("{url} {key}"), url, body) + "\r\n").collect();
    let ended = piped(&mut local("batch", "plain", &["-", "--alias", "other"]), format!("\u{feff}{file}"));
    let results = json_lines(ended.with(0));
    assert_eq!(results.len(), calls.len());
    for (result, (url, key, body)) in results.iter().zip(calls) {
        assert_eq!(
            [&result["custom_id"], &result["response"]["status_code"], &result["error"]],
            [&json!(format!("{url} {key}")), &json!(200), &Value::Null]
        );
        assert_ne!(result["response"]["body"][key], Value::Null, "{url}");
        assert_eq!(result["response"]["body"][key], server.post(url, merged(body, json!({"model": null})))[key]);
    }
}

#[test]
fn a_bad_line_gets_an_error_and_the_rest_go_on() {
    let good = |id| request(id, COMPLETIONS, &json!({}));
    let lines: [(Vec<u8>, Value, Value); 14] = [
        (good("a").into(), Value::Null, json!(200)),
        (b"{\"custom_id\": \"b\"\n".into(), json!("invalid_json_line"), Value::Null),
        (b"[]\n".into(), json!("invalid_json_line"), Value::Null),
        (b"caf\xe9\n".into(), json!("invalid_json_line"), Value::Null),
        (good(&"x".repeat(3 << 20)).into(), json!("invalid_json_line"), Value::Null),
        (good("a").into(), json!("duplicate_custom_id"), Value::Null),
        (good("c").replace("POST", "GET").into(), json!("invalid_method"), Value::Null),
        (request("d", "/v1/images", &json!({})).into(), json!("invalid_url"), Value::Null),
        (request("d2", "/generate_stream", &json!({"inputs": "a"})).into(), json!("invalid_url"), Value::Null),
        (
            request("d3", "/", &json!({"inputs": "a", "stream": true})).into(),
            json!("invalid_request_error"),
            json!(422),
        ),
        (request("e", COMPLETIONS, &json!({"top_p": 7})).into(), json!("invalid_request_error"), json!(400)),
        (request("f", COMPLETIONS, &json!({"stream": true})).into(), json!("invalid_request_error"), json!(400)),
        (request("g", COMPLETIONS, &json!({"model": "other"})).into(), json!("model_not_found"), json!(404)),
        (good("h").into(), Value::Null, json!(200)),
    ];
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.jsonl"), lines.iter().flat_map(|line| line.0.clone()).collect::<Vec<u8>>())
        .unwrap();
    // The second run has nothing to do, and still tells of the failures.
    for _ in 0..2 {
        piped(&mut batch(folder.path(), &[]), "").refused(3, "12 of 14 requests failed");
        let results = json_lines(&std::fs::read_to_string(folder.path().join("out.jsonl")).unwrap());
        assert_eq!(results.len(), lines.len());
        for ((result, (_, code, status)), number) in results.iter().zip(&lines).zip(1..) {
            assert_eq!((&result["error"]["code"], &result["response"]["status_code"]), (code, status), "{result}");
            assert!(code.is_null() || text(&result["error"]["message"]).starts_with(&format!("line {number}: ")));
        }
    }
}

#[test]
fn a_run_cut_at_any_byte_resumes_with_nothing_lost_or_doubled() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.jsonl");
    prepare(folder.path(), 5);
    success(&mut batch(folder.path(), &[]));
    let whole = std::fs::read_to_string(&path).unwrap();
    let first = whole.find('\n').unwrap() + 1;
    for cut in [0, 3, first - 1, first, first + 5, first + 200, whole.len() - 1, whole.len()] {
        // A power cut can leave zeros.
        std::fs::write(&path, [&whole.as_bytes()[..cut], &vec![0; cut % 2 * 9]].concat()).unwrap();
        success(&mut batch(folder.path(), &[]));
        let resumed = std::fs::read_to_string(&path).unwrap();
        assert_eq!(answers(&resumed), answers(&whole), "cut at {cut}");
        assert_eq!(resumed.starts_with(&whole[..first]), cut >= first, "a whole result is kept, and only that");
    }
}

#[test]
fn a_signal_stops_a_run_that_no_other_may_join() {
    let folder = tempfile::tempdir().unwrap();
    let results = || std::fs::read_to_string(folder.path().join("out.jsonl")).unwrap_or_default();
    prepare(folder.path(), 60);
    let requests = std::fs::read_to_string(folder.path().join("in.jsonl")).unwrap();
    for (is_killed, given) in [(false, 20), (true, 40)] {
        // The pipe stays open, so the run cannot end by itself.
        let mut command = local("batch", "plain", &["-", "-o", "out.jsonl"]);
        let mut process = command.current_dir(&folder).stdin(Stdio::piped()).spawn().unwrap();
        let mut pipe = process.stdin.take().unwrap();
        let start: String = requests.split_inclusive('\n').take(given).collect();
        std::io::Write::write_all(&mut pipe, start.as_bytes()).unwrap();
        eventually("new results", || results().lines().count() > given - 20);
        piped(&mut batch(folder.path(), &[]), "").refused(1, "another run");
        if is_killed {
            process.kill().unwrap();
        } else {
            interrupt(&process);
        }
        assert_eq!(process.wait().unwrap().code() == Some(130), !is_killed);
    }
    success(&mut batch(folder.path(), &[]));
    assert_eq!(answers(&results()), answers(piped(&mut local("batch", "plain", &["-"]), requests).with(0)));
}

#[test]
fn a_signal_ends_a_run_whose_reader_has_stalled() {
    let folder = tempfile::tempdir().unwrap();
    let line = |id| request(id, "/v1/embeddings", &json!({"input": vec!["a"; 500]}));
    std::fs::write(folder.path().join("in.jsonl"), (0..5).map(line).collect::<String>()).unwrap();
    let mut process =
        local("batch", "plain", &["in.jsonl"]).current_dir(&folder).stdout(Stdio::piped()).spawn().unwrap();
    // One result is larger than a pipe holds.
    std::io::Read::read_exact(process.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    terminate(&process);
    assert_eq!(process.wait().unwrap().code(), Some(130));
}

#[test]
fn a_file_from_elsewhere_is_never_changed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.jsonl");
    prepare(folder.path(), 3);
    success(&mut batch(folder.path(), &[]));
    let earlier = std::fs::read_to_string(&path).unwrap();
    let refused = |content: &str, flags: &[&str], line: &str| {
        std::fs::write(&path, content).unwrap();
        piped(&mut batch(folder.path(), flags), "").refused(1, line);
        assert_eq!(std::fs::read_to_string(&path).unwrap(), content);
    };
    refused(&earlier, &["--precision", "int8"], "out.jsonl, line 1");
    let other = folder.path().join("other/plain");
    copy_fixture("wide", &other);
    refused(&earlier, &["--model", other.to_str().unwrap()], "line 1");
    refused("my notes", &[], "line 1");
    prepare(folder.path(), 2);
    refused(&earlier, &[], "line 3");
}

/// A later release must still resume it. `tests/fixtures/batch_id.py` follows the documented recipe.
#[test]
fn a_result_of_the_first_release_is_recognised() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.jsonl"), "{\"custom_id\":\"a\",\"url\":\"/v1/completions\",\"body\":{}}\n")
        .unwrap();
    let id = std::fs::read_to_string(fixture("batch_id.txt")).unwrap();
    let result = json!({"id": id.trim(), "custom_id": "a", "response": {}, "error": null}).to_string() + "\n";
    std::fs::write(folder.path().join("out.jsonl"), &result).unwrap();
    piped(&mut batch(folder.path(), &[]), "").refused(0, "resuming after 1 results");
    assert_eq!(std::fs::read_to_string(folder.path().join("out.jsonl")).unwrap(), result);
}
