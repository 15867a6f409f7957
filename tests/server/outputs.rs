//! What `score` and `batch` do to the files around them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

pub const COMMANDS: [&str; 2] = ["score", "batch"];

/// Each line is both a record for `score` and a request for `batch`.
pub fn lines(ids: std::ops::Range<usize>) -> String {
    let line = |id: usize| {
        let text = format!("The rain fell {id} times.");
        let (url, body) = match id % 2 {
            0 => (COMPLETIONS, json!({"prompt": text, "seed": id, "max_tokens": 6, "logprobs": 0})),
            _ => (CHAT, json!({"messages": [{"role": "user", "content": text}], "seed": id, "max_tokens": 6})),
        };
        format!("{}\n", json!({"text": text, "custom_id": id.to_string(), "url": url, "body": body}))
    };
    ids.map(line).collect()
}

/// The text of a file, which must be compressed as its name says.
pub fn unpack(path: &Path) -> String {
    let (file, mut text) = (File::open(path).unwrap(), String::new());
    match path.extension().unwrap().to_str().unwrap() {
        "gz" => flate2::read::MultiGzDecoder::new(file).read_to_string(&mut text),
        "zst" => zstd::Decoder::new(file).unwrap().read_to_string(&mut text),
        _ => { file }.read_to_string(&mut text),
    }
    .unwrap();
    text
}

/// `batch`'s results without what differs from run to run. Other text is returned as it is.
pub fn repeatable(results: &str) -> String {
    let line = |line: &str| match serde_json::from_str::<Value>(line) {
        Ok(mut result) if result["response"]["body"].is_object() => {
            let body = result["response"]["body"].as_object_mut().unwrap();
            body.retain(|name, _| !["id", "created", "system_fingerprint"].contains(&name.as_str()));
            body.get_mut("usage").and_then(|usage| usage.as_object_mut()?.remove("prompt_tokens_details"));
            format!("{result}\n")
        }
        _ => line.to_owned(),
    };
    results.split_inclusive('\n').map(line).collect()
}

/// A working directory with an input, `in.jsonl`, and a copy of the `plain` model, `model`.
pub struct Desk(pub TempDir);

impl Desk {
    pub fn new(count: usize) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        copy_fixture("plain", &desk.path("model"));
        desk.write("in.jsonl", lines(0..count));
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = binary();
        command.env("GPT2_MODEL", "model").args(arguments.split_whitespace()).current_dir(&self.0);
        command
    }

    pub fn run(&self, arguments: &str) -> Ended {
        piped(&mut self.command(arguments), "")
    }

    /// Every file's bytes.
    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut contents, mut paths) = (BTreeMap::new(), vec![self.path("")]);
        while let Some(path) = paths.pop() {
            match path.read_dir() {
                Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => drop(contents.insert(path.clone(), fs::read(path).unwrap())),
            }
        }
        contents
    }

    /// That the command is refused for this reason, and that no file is changed or made.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, code: i32, reason: &str) {
        println!("{arguments}");
        let before = self.contents();
        self.run(arguments).refused(code, reason);
        assert!(self.contents() == before, "{arguments} changed a file");
    }
}

#[test]
fn another_file_is_replaced_only_with_overwrite() {
    let desk = Desk::new(2);
    let table = desk.run("score in.jsonl").out;
    let annotated = table.replace('\n', ",note\n");
    let files: [(&str, &[u8]); 9] = [
        ("texts/a.txt", b"The output's name was forgotten.\n"),
        ("keys", b"secret"),
        ("binary", b"\0\x01binary, with no line break"),
        ("zeros", &[0; 100]),
        ("brace", b"{\0\x01binary"),
        ("rows.csv", b"row,text\n1,mine\n"),
        ("annotated.csv", annotated.as_bytes()),
        ("cut.csv", &table.as_bytes()[..table.len() - 3]),
        ("notes.zst", &zstd::encode_all(&b"notes with no line break"[..], 0).unwrap()),
    ];
    for command in COMMANDS {
        for (name, bytes) in files {
            desk.write(name, bytes);
            desk.refuses(&format!("{command} -o {name} in.jsonl"), 1, "add --overwrite");
        }
        desk.run(&format!("{command} in.jsonl -o texts/a.txt --overwrite")).with(0);
        assert_eq!(
            repeatable(&unpack(&desk.path("texts/a.txt"))),
            repeatable(desk.run(&format!("{command} in.jsonl")).with(0))
        );
    }
    desk.refuses("score in.jsonl -o texts/a.txt", 1, "add --overwrite");
    desk.refuses("score in.jsonl -o rows.csv --resume", 1, "its checkpoint");
    desk.refuses("score in.jsonl -o rows.csv --resume --overwrite", 2, "cannot be used with");
}

#[test]
fn score_replaces_its_own_finished_results_of_every_layout() {
    let desk = Desk::new(2);
    let layouts = [
        "--bom --entropy --provenance",
        "--by tokens --to tsv",
        "in.jsonl --by totals --entropy --to jsonl",
        "--column text --column url",
        "--max-perplexity 0 --to jsonl",
        "--resume",
    ];
    let table = desk.run("score in.jsonl").out;
    for (layout, name) in layouts.iter().zip(["a.csv", "b.gz", "c.zst", "d.csv", "e.gz", "f.csv"]) {
        desk.run(&format!("score in.jsonl {layout} -o {name}")).with(0);
        piped(&mut desk.command(&format!("score - -o {name}")), lines(0..2)).with(0);
        assert_eq!(unpack(&desk.path(name)), table, "{layout}");
    }
    assert_eq!(fs::read_dir(&desk.0).unwrap().count(), 8, "no checkpoint or draft is left");
}

#[test]
fn an_empty_file_is_written_and_an_empty_input_gives_a_valid_one() {
    let desk = Desk::new(0);
    for command in COMMANDS {
        desk.write("out.jsonl.gz", "");
        for _ in 0..2 {
            desk.run(&format!("{command} in.jsonl -o out.jsonl.gz")).with(0);
            assert!(!desk.read("out.jsonl.gz").is_empty() && unpack(&desk.path("out.jsonl.gz")).is_empty());
        }
    }
}

#[test]
fn nothing_that_a_run_reads_is_written_even_with_overwrite() {
    let desk = Desk::new(2);
    for (fixture, folder) in [("plain", "other"), ("fine-tunes/base", "base"), ("fine-tunes/adapters/plain", "a/lora")]
    {
        copy_fixture(fixture, &desk.path(folder));
    }
    copy_fixture("formats/checkpoint_run1.tar", desk.0.path());
    desk.write("model/vocab.json", "{}");
    desk.write("chat.jinja", "{{ messages[0].content }}");
    desk.write("server.toml", "threads = 1");
    desk.write("hub/models--a--b/blobs/1234", "weights");
    desk.write("hub/models--a--b/snapshots/5678/config.json", "{}");
    fs::hard_link(desk.path("in.jsonl"), desk.path("input-link")).unwrap();
    fs::hard_link(desk.path("model/model.safetensors"), desk.path("weights-link")).unwrap();
    let cases = [
        ("-o input-link", "that is the input"),
        ("-o weights-link", "a model's files"),
        ("-o model/model.safetensors", "a model's files"),
        ("-o model/../model/config.json", "a model's files"),
        ("-o model/vocab.json", "a model's files"),
        ("-o other/tokenizer.json --tokenizer other", "a model's files"),
        ("-o other/model.safetensors --draft-model other", "a model's files"),
        ("-o a/lora/adapter_model.safetensors --model a/lora", "a model's files"),
        ("-o base/model.safetensors --model a/lora", "a model's files"),
        ("-o checkpoint_run1.tar --model checkpoint_run1.tar --tokenizer base", "a model's files"),
        ("-o chat.jinja --chat-template chat.jinja", "a model's files"),
        ("-o server.toml --config server.toml", "the config file"),
        ("-o hub/models--a--b/blobs/1234", "hub cache"),
        ("-o hub/models--a--b/snapshots/5678/config.json", "hub cache"),
    ];
    for command in COMMANDS {
        for (flags, reason) in cases {
            desk.refuses(&format!("{command} in.jsonl --overwrite {flags}"), 2, reason);
        }
    }
    for flags in ["-o other/config.json --serve b=other", "-o a/lora/adapter_config.json --model base --lora-dir a"] {
        desk.refuses(&format!("batch in.jsonl --overwrite {flags}"), 2, "a model's files");
    }
    for _ in 0..2 {
        desk.run("score in.jsonl -o model/scores.csv").with(0);
    }
}

#[test]
fn a_file_is_safe_as_standard_input_and_output() {
    let desk = Desk::new(2);
    desk.run("score in.jsonl --by totals -o scored.csv").with(0);
    let before = desk.contents();
    let appending = |name| File::options().append(true).open(desk.path(name)).unwrap();
    for command in COMMANDS {
        for flags in ["", "--overwrite"] {
            let overwriting = || desk.command(&format!("{command} - -o in.jsonl {flags}"));
            piped(&mut overwriting(), desk.read("in.jsonl")).refused(2, "that is the input");
            let redirected = overwriting().stdin(File::open(desk.path("in.jsonl")).unwrap()).output().unwrap();
            assert_eq!(redirected.status.code(), Some(2));
        }
        for name in ["in.jsonl", "model/config.json"] {
            let ended = desk.command(&format!("{command} in.jsonl")).stdout(appending(name)).output().unwrap();
            assert_eq!(ended.status.code(), Some(2));
        }
    }
    piped(&mut desk.command("score - -o scored.csv"), desk.read("scored.csv")).refused(2, "that is the input");
    assert!(desk.contents() == before);
}

#[test]
fn a_filter_that_still_reads_the_replaced_file_sees_all_of_it() {
    let desk = Desk::new(3);
    let mut filters_input = File::open(desk.path("in.jsonl")).unwrap();
    piped(&mut desk.command("score - -o in.jsonl --overwrite"), lines(1..3)).with(0);
    let mut seen = String::new();
    filters_input.read_to_string(&mut seen).unwrap();
    assert_eq!(seen, lines(0..3));
    assert_eq!(json_lines(&unpack(&desk.path("in.jsonl")))[0]["custom_id"], "1");
}

#[test]
fn a_file_with_the_checkpoints_name_survives() {
    let desk = Desk::new(2);
    desk.write("out.csv.resume", "A text.\n");
    for flags in ["", "--resume", "--overwrite"] {
        desk.refuses(&format!("score out.csv.resume -o out.csv {flags}"), 2, "out.csv.resume: that is the input");
    }
    desk.refuses("score in.jsonl -o out.csv", 1, "out.csv.resume: the run's checkpoint goes here");
    desk.write("out.csv.resume", r#"{"version": 4}"#);
    desk.refuses("score in.jsonl -o out.csv --resume", 1, "a later release");
}

#[cfg(unix)]
#[test]
fn no_symbolic_link_leads_a_write_astray() {
    let desk = Desk::new(2);
    desk.write("notes", "mine");
    let links = [
        ("notes", "out.csv.resume.new"),
        ("notes", "other.csv.resume"),
        ("notes", "to-notes"),
        ("in.jsonl", "to-input"),
        ("model/tokenizer.json", "to-tokenizer"),
    ];
    links.iter().for_each(|(target, link)| std::os::unix::fs::symlink(target, desk.path(link)).unwrap());
    for command in COMMANDS {
        desk.refuses(&format!("{command} in.jsonl -o to-notes"), 1, "add --overwrite");
        desk.refuses(&format!("{command} in.jsonl -o to-input --overwrite"), 2, "that is the input");
        desk.refuses(&format!("{command} to-input -o in.jsonl --overwrite"), 2, "that is the input");
        desk.refuses(&format!("{command} in.jsonl -o to-tokenizer --overwrite"), 2, "a model's files");
    }
    desk.run("score in.jsonl -o out.csv").with(0);
    desk.run("score in.jsonl -o other.csv --overwrite").with(0);
    assert_eq!([desk.read("notes"), desk.read("out.csv.resume.new")], [b"mine"; 2]);
}

#[test]
fn a_device_needs_no_flag() {
    let (desk, device) = (Desk::new(2), if cfg!(windows) { "NUL" } else { "/dev/null" });
    for command in COMMANDS {
        desk.run(&format!("{command} in.jsonl -o {device}")).with(0);
    }
    assert_eq!(desk.run(&format!("score {device}")).with(0).lines().count(), 1, "no rows below the header");
    assert_eq!(fs::read_dir(&desk.0).unwrap().count(), 2);
}

#[cfg(unix)]
#[test]
fn a_named_pipe_needs_no_flag() {
    let desk = Desk::new(2);
    success(Command::new("mkfifo").arg(desk.path("pipe.gz")));
    for command in COMMANDS {
        let pipe = desk.path("pipe.gz");
        let reader = std::thread::spawn(move || unpack(&pipe));
        desk.run(&format!("{command} in.jsonl -o pipe.gz")).with(0);
        assert_eq!(repeatable(&reader.join().unwrap()), repeatable(desk.run(&format!("{command} in.jsonl")).with(0)));
    }
    assert_eq!(fs::read_dir(&desk.0).unwrap().count(), 3);
}

#[test]
fn a_second_run_cannot_take_the_output_of_the_first() {
    for command in COMMANDS {
        let desk = Desk::new(2);
        desk.write("out.jsonl", "to be replaced");
        let mut first = desk.command(&format!("{command} - -o out.jsonl --overwrite"));
        let mut first = first.stdin(Stdio::piped()).spawn().unwrap();
        first.stdin.as_mut().unwrap().write_all(lines(0..2).as_bytes()).unwrap();
        eventually("the first results", || desk.path("out.jsonl").metadata().unwrap().len() > 100);
        for second in COMMANDS {
            desk.run(&format!("{second} in.jsonl -o out.jsonl --overwrite")).refused(1, "another run");
        }
        assert!(first.wait().unwrap().success());
        assert_eq!(json_lines(&unpack(&desk.path("out.jsonl"))).last().unwrap()["custom_id"], "1");
    }
}

#[test]
fn an_input_that_is_cut_or_rewritten_during_a_run_fails_it() {
    let line = |id: usize| {
        let (body, padding) = (json!({"input": "a"}), "p".repeat(1000));
        format!(
            "{}\n",
            json!({"text": "a a", "custom_id": format!("{id}{padding}"), "url": "/v1/surprisal", "body": body})
        )
    };
    let text = |ids: std::ops::Range<usize>| ids.map(line).collect::<String>();
    let (whole, cut) = (text(0..600), text(0..450));
    let rewritten = cut.clone() + &text(450..600).replace("\"a\"", "\"b\"");
    let cases = [
        ("in.jsonl", &*cut, "became shorter"),
        ("in.jsonl", &cut[..cut.len() - 9], "became shorter"),
        ("-", &cut, "became shorter"),
        ("in.jsonl", &rewritten, "was rewritten"),
    ];
    for command in COMMANDS {
        for (input, later, reason) in cases {
            let desk = Desk::new(0);
            desk.write("in.jsonl", &whole);
            let mut run = desk.command(&format!("{command} {input} --max-queue 8"));
            run.stdin(File::open(desk.path("in.jsonl")).unwrap()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut run = run.spawn().unwrap();
            // The run cannot get far until its results are read.
            run.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            // The file is never shorter than `later`, which emptying it first would make it.
            let mut file = File::options().write(true).open(desk.path("in.jsonl")).unwrap();
            file.set_len(later.len() as u64)
                .and_then(|()| std::io::Write::write_all(&mut file, later.as_bytes()))
                .unwrap();
            let ended = run.wait_with_output().unwrap();
            let errors = String::from_utf8(ended.stderr).unwrap();
            assert!(ended.status.code() == Some(1) && errors.contains(reason), "{command} {input}: {errors}");
        }
    }
}

#[test]
fn batch_compresses_by_the_name_and_resumes_from_any_cut() {
    let desk = Desk::new(4);
    let whole = repeatable(desk.run("batch in.jsonl").with(0));
    desk.refuses("batch in.jsonl -o out.jsonl.xz", 2, ".gz or .zst");
    for name in ["out.jsonl.gz", "out.jsonl.zst"] {
        piped(&mut desk.command(&format!("batch - -o {name}")), lines(0..2)).with(0);
        let first = desk.read(name).len();
        desk.run(&format!("batch in.jsonl -o {name}")).refused(0, "resuming after 2 results");
        let bytes = desk.read(name);
        for cut in [7, first - 1, first, first + 1, first + 12, bytes.len() - 100, bytes.len() - 1, bytes.len()] {
            // A power cut can leave zeros.
            desk.write(name, [&bytes[..cut], &vec![0; cut % 2 * 9]].concat());
            desk.run(&format!("batch in.jsonl -o {name}")).with(0);
            assert_eq!(repeatable(&unpack(&desk.path(name))), whole, "{name}, cut at {cut}");
            assert!(cut < first || desk.read(name).starts_with(&bytes[..first]), "a whole frame is kept");
        }
        desk.refuses(&format!("batch in.jsonl -o {name} --precision int8"), 1, "not the result of request 1");
    }
}
