//! A resumed run of `score` or `batch` gives an unbroken run's results, or is refused.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::harness::*;
use crate::outputs::{COMMANDS, Desk, lines, repeatable, unpack};

const LINES: usize = 12;
const BOTH: &[&str] = &COMMANDS;

/// Adds 0.5 to those of a tensor's values that `pick` chooses, given their number.
fn retrain(desk: &Desk, file: &str, tensor: &str, pick: impl FnOnce(usize) -> std::ops::Range<usize>) {
    let mut bytes = desk.read(file);
    let (header_bytes, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    let (_, info) = header.tensors().into_iter().find(|(name, _)| name.ends_with(tensor)).unwrap();
    let values = bytes[8 + header_bytes..][info.data_offsets.0..info.data_offsets.1].as_chunks_mut::<4>().0;
    let picked = pick(values.len());
    values[picked].iter_mut().for_each(|value| *value = (f32::from_le_bytes(*value) + 0.5).to_le_bytes());
    desk.write(file, bytes);
}

fn retrain_all_but_the_first_embedding(desk: &Desk) {
    let mut bytes = desk.read("model/model.safetensors");
    let (header_bytes, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    let table = header.info("transformer.wte.weight").unwrap();
    let (start, end) = (table.data_offsets.0 + 4 * table.shape[1], table.data_offsets.1);
    bytes[8 + header_bytes..][start..end].rotate_left(4 * table.shape[1]);
    desk.write("model/model.safetensors", bytes);
}

fn edit_json(desk: &Desk, file: &str, edit: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_slice(&desk.read(file)).unwrap();
    edit(&mut value);
    desk.write(file, value.to_string());
}

/// One thing that differs when a run is resumed.
#[derive(Debug, Clone, Copy)]
enum Change {
    Flags(&'static str),
    Setting(&'static str, &'static str),
    OneWeight(&'static str),
    Embeddings,
    Merges,
    Template,
    MovedModel,
    FirstLine,
    AddedLines,
    Results,
}

impl Change {
    /// Returns any further flags.
    fn make(self, desk: &Desk, output: &str, random: &mut ChaCha8Rng) -> &'static str {
        match self {
            Self::Flags(flags) => return flags,
            Self::Setting(file, keys) => amend(&desk.path("model").join(file), serde_json::from_str(keys).unwrap()),
            Self::OneWeight(tensor) => retrain(desk, "model/model.safetensors", tensor, |count| {
                let index = random.random_range(count / 2..count);
                index..index + 1
            }),
            Self::Embeddings => retrain_all_but_the_first_embedding(desk),
            Self::Merges => edit_json(desk, "model/tokenizer.json", |tokenizer| {
                tokenizer["model"]["merges"].as_array_mut().unwrap().truncate(3);
            }),
            Self::Template => desk.write("model/chat_template.jinja", "{{ messages[0].content }}"),
            Self::MovedModel => {
                copy_fixture("plain", &desk.path("elsewhere/model"));
                return "--model elsewhere/model";
            }
            Self::FirstLine => desk.write("in.jsonl", lines(0..LINES).replacen("rain", "snow", 2)),
            Self::AddedLines => desk.write("in.jsonl", lines(0..LINES + 2)),
            Self::Results => {
                let mut bytes = desk.read(output);
                if output.ends_with(".zst") {
                    // A frame of zstd has no checksum, so the text itself is changed.
                    bytes.splice(..0, zstd::encode_all(&b"x"[..], 0).unwrap());
                } else {
                    bytes[if output.ends_with(".gz") { 2 } else { random.random_range(20..40) }] ^= 1;
                }
                desk.write(output, bytes);
            }
        }
        ""
    }
}

/// Each change, and the commands that must refuse it. Only `score` has the flags that only it refuses.
const CHANGES: [(Change, &[&str]); 27] = [
    (Change::Flags(""), &[]),
    (Change::Flags("--threads 1"), &[]),
    (Change::Flags("--memory-limit 1GiB --max-batch 2"), &[]),
    (Change::Flags("--draft-model model"), &[]),
    (Change::Flags("--precision int12 --activation gelu_new"), &[]),
    (Change::MovedModel, &[]),
    (Change::AddedLines, &[]),
    (Change::Setting("config.json", r#"{"transformers_version": "9"}"#), &[]),
    (Change::Setting("config.json", r#"{"activation_function": "gelu"}"#), BOTH),
    (Change::Setting("config.json", r#"{"layer_norm_epsilon": 0.001}"#), BOTH),
    (Change::Setting("config.json", r#"{"n_head": 2}"#), BOTH),
    (Change::Setting("config.json", r#"{"scale_attn_by_inverse_layer_idx": true}"#), BOTH),
    (Change::Setting("tokenizer_config.json", r#"{"bos_token": "a"}"#), BOTH),
    (Change::Setting("generation_config.json", r#"{"eos_token_id": [0, 70]}"#), BOTH),
    (Change::Flags("--precision int8"), BOTH),
    (Change::OneWeight("h.1.mlp.c_fc.weight"), BOTH),
    (Change::OneWeight("wpe.weight"), BOTH),
    (Change::Embeddings, BOTH),
    (Change::Merges, BOTH),
    (Change::FirstLine, BOTH),
    (Change::Results, BOTH),
    (Change::Template, &["batch"]),
    (Change::Flags(r#"--defaults {"top_k":2}"#), &["batch"]),
    (Change::Flags("--bow-correction"), &["score"]),
    (Change::Flags("--add-bos false"), &["score"]),
    (Change::Flags("--stride 7"), &["score"]),
    (Change::Flags("--bom"), &["score"]),
];

/// Kills a run that reads a pipe, at some time after it has made its first results safe.
fn interrupt(command: &str, output: &str, random: &mut ChaCha8Rng) -> Desk {
    let desk = Desk::new(LINES);
    let mut run = desk.command(&format!("{command} - -o {output}")).stdin(Stdio::piped()).spawn().unwrap();
    let mut feed = |ids| run.stdin.as_mut().unwrap().write_all(lines(ids).as_bytes()).unwrap();
    let (checkpoint, saved) = (desk.path(&format!("{output}.resume")), random.random_range(3..LINES - 2));
    let length = || desk.path(output).metadata().map(|about| about.len());
    feed(0..saved - 1);
    eventually("the output", || length().is_ok_and(|length| length > 0 || command == "batch"));
    std::thread::sleep(Duration::from_millis(1200));
    feed(saved - 1..saved);
    eventually("safe results", || match command {
        "score" => std::fs::read_to_string(&checkpoint).is_ok_and(|saved| !saved.contains("\"units\":0")),
        _ => length().unwrap() > 200,
    });
    feed(saved..saved + 2);
    std::thread::sleep(Duration::from_millis(random.random_range(0..40)));
    run.kill().and_then(|()| run.wait()).unwrap();
    desk
}

fn changes_are_refused_or_harmless(command: &str, resume: &str, outputs: [&str; 3]) {
    let (mut random, mut changes) = (ChaCha8Rng::seed_from_u64(23), CHANGES.to_vec());
    changes.retain(|(_, refusers)| command == "score" || *refusers != ["score"]);
    changes.shuffle(&mut random);
    for (output, changes) in outputs.into_iter().zip(changes.chunks(changes.len().div_ceil(outputs.len()))) {
        let interrupted = interrupt(command, output, &mut random);
        for &(change, refusers) in changes {
            println!("{output}: {change:?}");
            let desk = Desk::new(LINES);
            for name in [output, &format!("{output}.resume")].iter().filter(|name| interrupted.path(name).exists()) {
                desk.write(name, interrupted.read(name));
            }
            let arguments = format!("{command} in.jsonl {}", change.make(&desk, output, &mut random));
            if refusers.contains(&command) {
                desk.refuses(&format!("{arguments} -o {output} {resume}"), 1, "--overwrite");
                continue;
            }
            desk.run(&format!("{arguments} -o {output} {resume}")).refused(0, "resuming after");
            desk.run(&format!("{arguments} -o unbroken-{output}")).with(0);
            let [resumed, unbroken] =
                ["", "unbroken-"].map(|prefix| repeatable(&unpack(&desk.path(&format!("{prefix}{output}")))));
            assert_eq!(resumed, unbroken);
        }
    }
}

#[test]
fn score_after_one_change_is_refused_or_gives_an_unbroken_runs_bytes() {
    changes_are_refused_or_harmless("score", "--resume", ["out.csv", "out.jsonl.gz", "out.tsv.zst"]);
}

#[test]
fn batch_after_one_change_is_refused_or_gives_an_unbroken_runs_bytes() {
    changes_are_refused_or_harmless("batch", "", ["out.jsonl", "out.jsonl.gz", "out.jsonl.zst"]);
}

#[test]
fn an_interrupted_score_needs_resume_or_overwrite() {
    let desk = interrupt("score", "out.csv", &mut ChaCha8Rng::seed_from_u64(1));
    desk.refuses("score in.jsonl -o out.csv", 1, "add --resume to go on with that, or --overwrite");
    desk.run("score in.jsonl -o out.csv --overwrite --by totals").with(0);
    assert_eq!(unpack(&desk.path("out.csv")), desk.run("score in.jsonl --by totals").with(0));
}

#[test]
fn a_changed_adapter_a_renamed_file_or_a_new_alias_is_refused() {
    let desk = Desk::new(2);
    copy_fixture("fine-tunes/base", &desk.path("base"));
    desk.write("named.jsonl", json!({"custom_id": "a", "url": COMPLETIONS, "body": {"model": "tuned"}}).to_string());
    let runs =
        ["score in.jsonl --model a/lora --resume -o s.csv", "batch named.jsonl --model base --lora tuned=a/lora -o b"];
    let edits: [fn(&Desk); 3] = [
        |desk| retrain(desk, "a/lora/adapter_model.safetensors", "0.attn.c_attn.lora_B.weight", |all| all - 1..all),
        |desk| amend(&desk.path("a/lora/adapter_config.json"), json!({"lora_alpha": 7})),
        |desk| retrain(desk, "base/model.safetensors", "wte.weight", |all| all - 1..all),
    ];
    for edit in edits {
        copy_fixture("fine-tunes/adapters/plain", &desk.path("a/lora"));
        runs.iter().for_each(|run| assert_eq!(desk.run(run).with(0), ""));
        edit(&desk);
        runs.iter().for_each(|run| desk.refuses(run, 1, "model"));
    }
    desk.write("copy.jsonl", lines(0..2));
    desk.run("score in.jsonl in.jsonl --resume -o files.csv").with(0);
    desk.refuses("score in.jsonl copy.jsonl --resume -o files.csv", 1, "the input is not");
    desk.run("batch named.jsonl -o unnamed").with(3);
    desk.refuses("batch named.jsonl -o unnamed --alias tuned", 1, "--overwrite");
}

/// The runs that `tests/fixtures/make_half_done.py` had each release leave.
fn half_done(release: &str) -> Desk {
    let desk = Desk::new(0);
    for name in [release, "requests.jsonl", "texts.jsonl"] {
        copy_fixture(&format!("half-done/{name}"), desk.0.path());
    }
    desk
}

fn refuses_other_models(release: &str, arguments: &str) {
    for change in [
        Change::Embeddings,
        Change::Setting("config.json", r#"{"activation_function": "relu"}"#),
        Change::Flags("--precision int8"),
    ] {
        let desk = half_done(release);
        let flags = change.make(&desk, "", &mut ChaCha8Rng::seed_from_u64(0));
        desk.refuses(&format!("{arguments} {flags}"), 1, "--overwrite");
    }
}

#[test]
fn batch_resumes_what_each_release_left() {
    let arguments = "batch requests.jsonl -o results.jsonl";
    for release in ["3168952", "9d800b3", "version-2"] {
        let desk = half_done(release);
        let (stored, unbroken) =
            (unpack(&desk.path("results.jsonl")), desk.run("batch requests.jsonl --precision f16"));
        desk.run(arguments).refused(0, "resuming after 5 results");
        desk.run(arguments).refused(0, "resuming after 10 results");
        let added =
            repeatable(unpack(&desk.path("results.jsonl")).strip_prefix(&stored).unwrap()).replace("req_v2", "req_v3");
        assert!(added.lines().eq(repeatable(unbroken.with(0)).lines().skip(5)), "{release}: {added}");
        refuses_other_models(release, arguments);
    }
}

#[test]
fn a_run_of_an_earlier_release_keeps_the_defaults_that_it_began_with() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    copy_fixture("tokenizer-kinds/start-token", &path("tuned"));
    copy_fixture("half-done/9d800b3-tuned/generation_config.json", &path("tuned"));
    copy_fixture("half-done/9d800b3-tuned", folder.path());
    let batch = |flags: &[&str]| {
        piped(
            binary()
                .current_dir(&folder)
                .args(["batch", "requests.jsonl", "--model=tuned", "-o", "results.jsonl"])
                .args(flags),
            "",
        )
    };
    std::fs::write(path("results.jsonl.gz"), crate::corpora::gzip(&unpack(&path("results.jsonl")))).unwrap();
    batch(&[]).refused(0, "resuming after 5 results");
    let arguments = ["batch", "requests.jsonl", "--model=tuned", "-o", "results.jsonl.gz"];
    piped(binary().current_dir(&folder).args(arguments), "").refused(0, "resuming after 5 results");
    batch(&[]).refused(0, "resuming after 11 results");
    let [resumed, unbroken] = ["results.jsonl", "unbroken.jsonl"].map(|name| json_lines(&unpack(&path(name))));
    assert_eq!(resumed.len(), unbroken.len());
    for (resumed, unbroken) in resumed.iter().zip(&unbroken) {
        for part in [
            "/usage/prompt_tokens",
            "/usage/total_tokens",
            "/choices/0/text",
            "/choices/0/message",
            "/choices/0/finish_reason",
        ] {
            assert_eq!(resumed["response"]["body"].pointer(part), unbroken["response"]["body"].pointer(part));
        }
    }
    batch(&["--overwrite"]).refused(1, "guidance_scale=2");
}

#[test]
fn a_run_of_an_earlier_release_reads_no_tool_calls_and_takes_no_new_route() {
    let desk = half_done("9d800b3");
    let chat = |answer| json!({"messages": [answer, {"role": "user", "content": "Hi"}], "max_tokens": 1});
    let mut requests = desk.read("requests.jsonl");
    for (id, url, body) in [
        ("plain", CHAT, chat(json!({"role": "assistant"}))),
        ("called", CHAT, chat(json!({"role": "assistant", "tool_calls": [{"function": {"arguments": "{}"}}]}))),
        ("new", "/tokenize", json!({"prompt": "a"})),
    ] {
        requests.extend(format!("{}\n", json!({"custom_id": id, "url": url, "body": body})).bytes());
    }
    desk.write("requests.jsonl", requests);
    desk.run("batch requests.jsonl -o results.jsonl").refused(3, "resuming after");
    let results = json_lines(std::str::from_utf8(&desk.read("results.jsonl")).unwrap());
    let [plain, called, new] = results.last_chunk().unwrap();
    let lengths = [plain, called].map(|result| result["response"]["body"]["usage"]["prompt_tokens"].as_u64().unwrap());
    assert_eq!((lengths[1], &new["error"]["code"]), (lengths[0], &json!("invalid_url")));
}

#[test]
fn plain_results_with_a_compressed_name_go_on_as_plain_text() {
    let desk = half_done("9d800b3");
    desk.write("results.jsonl.gz", desk.read("results.jsonl"));
    desk.run("batch requests.jsonl -o results.jsonl.gz").refused(0, "goes on as it began");
    assert_eq!(json_lines(&String::from_utf8(desk.read("results.jsonl.gz")).unwrap()).len(), 10);
}

#[test]
fn score_resumes_what_each_release_left() {
    let arguments = "score texts.jsonl -o scores.csv --resume";
    for release in ["9d800b3", "version-2"] {
        let desk = half_done(release);
        desk.refuses("score texts.jsonl -o scores.csv", 1, "add --resume");
        desk.refuses("score requests.jsonl --column url --isolated -o scores.csv --resume", 1, "--overwrite");
        desk.run(arguments).refused(0, "resuming after 4 texts");
        desk.run(arguments).refused(0, "resuming after 10 texts");
        let (resumed, unbroken) = (unpack(&desk.path("scores.csv")), desk.run("score texts.jsonl"));
        for name in ["row", "id", "word"] {
            assert_eq!(column(&resumed, name), column(unbroken.with(0), name));
        }
        // The stored rows may come from another kind of CPU.
        assert_close(&figures(&resumed, "logprob"), &figures(unbroken.with(0), "logprob"), 0.01);
        refuses_other_models(release, arguments);
    }
}

#[test]
fn an_earlier_releases_score_goes_on_only_if_its_figures_would_be_the_same() {
    half_done("9d800b3-tables").refuses(
        "batch scoring.jsonl -o scored.jsonl",
        1,
        "line 1: the run cannot go on, since",
    );
    let runs = expected("half-done/9d800b3-tables/runs.json");
    for (name, reason) in [
        ("spaced", None),
        ("list", None),
        ("readers", Some("repeats itself")),
        ("punctuation", Some("put a space before a text that now follows with none (punctuation.jsonl, line 2)")),
        ("padded", Some("charged white space")),
        ("chinese", Some("for one word")),
        ("lines", Some("the rank and the entropy")),
    ] {
        let (desk, flags) = (half_done("9d800b3-tables"), text(&runs[name]));
        let mut arguments = format!("score {name}.jsonl {flags}");
        let resuming = |arguments: &str| format!("{arguments} -o {name}.csv --resume");
        if name == "list" {
            desk.refuses(&resuming(&arguments), 1, "--isolated");
            arguments += " --isolated";
        }
        if let Some(reason) = reason {
            desk.refuses(&resuming(&arguments), 1, reason);
            continue;
        }
        desk.run(&resuming(&arguments)).refused(0, "resuming after");
        let (resumed, unbroken) =
            (unpack(&desk.path(&format!("{name}.csv"))), desk.run(&(arguments + " --precision f16")));
        assert_close(&figures(&resumed, "logprob"), &figures(unbroken.with(0), "logprob"), 0.01);
    }
}
