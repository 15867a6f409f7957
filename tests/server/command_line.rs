use serde_json::json;

use crate::harness::*;

#[test]
fn a_flag_outranks_a_variable_which_outranks_the_file() {
    let folder = tempfile::tempdir().unwrap();
    copy_fixture("plain", &folder.path().join("models/mine"));
    std::fs::write(
        folder.path().join("my.toml"),
        "model = 'mine'\nthreads = 5\nprecision = 'int8'\nalias = ['file']\nno_prefix_cache = true",
    )
    .unwrap();
    for subcommand in [None, Some("serve")] {
        let mut command = binary();
        command.current_dir(&folder).args(subcommand).args(["--config", "my.toml", "--threads", "3"]);
        command.envs([("GPT2_THREADS", "4"), ("GPT2_PRECISION", "f32")]);
        let server = Server::start(command);
        assert!(
            server.log.contains("as f32") && server.log.contains("3 threads") && server.log.contains("KV pool"),
            "{}",
            server.log
        );
        for _ in 0..2 {
            let reply = server.post(COMPLETIONS, json!({"model": "file", "prompt": vec![1; 40]}));
            assert_eq!(
                (&reply["model"], &reply["usage"]["prompt_tokens_details"]["cached_tokens"]),
                (&json!("mine"), &json!(0))
            );
        }
    }
    std::fs::write(folder.path().join("my.toml"), "thread = 2").unwrap();
    assert!(failure(binary().current_dir(&folder).env("GPT2_CONFIG", "my.toml")).contains("did you mean `threads`?"));
}

#[test]
fn settings_that_cannot_work_are_refused_at_start() {
    let start = |flags: &[&str]| failure(binary().arg("--model").arg(fixture("plain")).args(flags));
    assert!(start(&["--backend", "candle", "--precision", "int8"]).contains("only in f32"));
    assert!(start(&["--chat-template", "absent.jinja"]).contains("absent.jinja"));
    assert!(failure(binary().args(["--model", "./absent"])).contains("./absent: no such folder"));
    let refusal = start(&["--memory-limit", "10MB"]);
    let smallest = refusal.split("works is ").nth(1).unwrap().split('.').next().unwrap();
    let server = Server::tiny("plain", &["--precision", "int12", "--memory-limit", smallest]);
    let reply = server.post(COMPLETIONS, json!({"prompt": vec![1; 200], "n": 6, "max_tokens": 56, "ignore_eos": true}));
    assert_eq!(reply["usage"]["completion_tokens"], 6 * 56);
}

#[test]
fn check_reports_each_precision() {
    let output = binary().args(["check", "--model"]).arg(fixture("plain")).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success());
    let row =
        |name: &str| report.lines().find(|line| line.starts_with(name)).unwrap().split_whitespace().collect::<Vec<_>>();
    let error = |name: &str| row(name)[2].parse::<f64>().unwrap();
    assert_eq!((row("f32")[1], row("f32")[4]), ("100.00%", "48/48"));
    assert!(error("f32") < 1e-4 && error("f32") < error("f16") && error("f16") < error("int8"), "{report}");
    assert!(error("f32") < error("int12") && error("int12") < 3.0 * error("f16"), "{report}");
    assert!(error("f16") < error("w8a8") && error("w8a8") < 0.15, "{report}");

    let speed = |name: &str| row(name)[6..].iter().map(|rate| rate.parse::<f64>().unwrap()).product::<f64>();
    let keeps = |name: &str| report.contains(&format!("\n{name} keeps"));
    let (_, fastest) = report.trim_end().rsplit_once("on this machine is --precision ").unwrap();
    assert!(keeps(fastest), "{report}");
    // The table's rates are rounded.
    let beats_it = |name: &str| keeps(name) && speed(name) > 1.05 * speed(fastest);
    assert!(!["f32", "f16", "int12", "int8", "w8a8"].into_iter().any(beats_it), "{report}");
}
