use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use crate::processes::*;

pub const COMPLETIONS: &str = "/v1/completions";
pub const CHAT: &str = "/v1/chat/completions";

pub fn fixture(name: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Values that `tests/fixtures/make.py` got from transformers and minicons.
pub fn expected(file: &str) -> Value {
    serde_json::from_slice(&std::fs::read(fixture(file)).unwrap()).unwrap()
}

pub fn binary() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpt2-server"));
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("GPT2_") || name == "RUST_LOG" || name == "PORT")
    {
        command.env_remove(name);
    }
    command
}

/// What a command that must succeed writes to standard output.
#[track_caller]
pub fn success(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A subcommand on a tiny model at f32.
pub fn local(subcommand: &str, model: &str, flags: &[&str]) -> Command {
    let mut command = binary();
    command.env("GPT2_PRECISION", "f32").env("GPT2_MODEL", fixture(model)).arg(subcommand).args(flags);
    command
}

pub struct Ended {
    pub code: Option<i32>,
    pub out: String,
    pub errors: String,
}

impl Ended {
    /// Its standard output.
    #[track_caller]
    pub fn with(&self, code: i32) -> &str {
        assert!(self.code == Some(code) && !self.errors.contains("panicked"), "{:?}: {}", self.code, self.errors);
        &self.out
    }

    /// That it ended so, with no result and for that reason.
    #[track_caller]
    pub fn refused(&self, code: i32, reason: &str) {
        assert_eq!(self.with(code), "");
        assert!(self.errors.contains(reason), "{}", self.errors);
    }
}

/// Runs a command with `input` on a pipe.
pub fn piped(command: &mut Command, input: impl AsRef<[u8]>) -> Ended {
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut pipe, input) = (process.stdin.take().unwrap(), input.as_ref().to_vec());
    std::thread::spawn(move || pipe.write_all(&input));
    let output = process.wait_with_output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ended { code: output.status.code(), out, errors }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn cells(table: &str) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(table.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

pub fn column(table: &str, name: &str) -> Vec<String> {
    let rows = cells(table);
    let index = rows[0].iter().position(|other| other == name).unwrap_or_else(|| panic!("no {name} in {table}"));
    rows[1..].iter().map(|row| row[index].clone()).collect()
}

pub fn figures(table: &str, name: &str) -> Vec<f64> {
    column(table, name).iter().map(|cell| cell.parse().unwrap()).collect()
}

/// What a command that must fail writes to standard error.
#[track_caller]
pub fn failure(command: &mut Command) -> String {
    let mut process = command.env("GPT2_PORT", "0").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut message = String::new();
    for line in BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap) {
        if line.contains("ready after") {
            process.kill().unwrap();
        }
        message += &(line + "\n");
    }
    assert!(matches!(process.wait().unwrap().code(), Some(1 | 2)) && !message.contains("panicked"), "{message}");
    message
}

/// Copies a folder's files into `to`, or one file there under its own name.
pub fn copy_fixture(name: &str, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    let entries = fixture(name).read_dir().map(|entries| entries.map(|entry| entry.unwrap().path()).collect());
    for file in entries.unwrap_or(vec![fixture(name)]) {
        std::fs::copy(&file, to.join(file.file_name().unwrap())).unwrap();
    }
}

pub fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// Minutes of work for a batch of one.
pub fn endless(stream: bool) -> Value {
    json!({"n": 100, "max_tokens": 16384, "context_overflow": "slide", "ignore_eos": true, "stream": stream})
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

pub fn numbers<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<f64> {
    values.into_iter().map(|value| value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))).collect()
}

#[track_caller]
pub fn assert_close(got: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(got.len(), expected.len());
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!((got - expected).abs() <= tolerance, "item {index} is {got}, not {expected}");
    }
}

/// That the server gives a fixture's ids, decoded text and log-probabilities for its text.
#[track_caller]
pub fn assert_scores(server: &Server, case: &Value, tolerance: f64) {
    assert_eq!(json!(server.ids(text(&case["text"]))), case["ids"]);
    assert_scores_of(server, "", case, tolerance);
}

/// As `assert_scores`, for the model with this name.
#[track_caller]
pub fn assert_scores_of(server: &Server, model: &str, case: &Value, tolerance: f64) {
    let choice =
        server.choice(json!({"model": model, "prompt": case["text"], "max_tokens": 0, "echo": true, "logprobs": 0}));
    assert_eq!(&choice["text"], case.get("decoded").unwrap_or(&case["text"]));
    let logprobs = numbers(&list(&choice["logprobs"]["token_logprobs"])[1..]);
    assert_close(&logprobs, &numbers(list(&case["logprobs"])), tolerance);
}

/// The fields that make a completion report its token ids, for `reply_ids`.
pub fn with_ids(body: Value) -> Value {
    merged(json!({"logprobs": 0, "return_tokens_as_token_ids": true}), body)
}

pub fn reply_ids(choice: &Value) -> Vec<u64> {
    list(&choice["logprobs"]["tokens"]).iter().map(|token| text(token)["token_id:".len()..].parse().unwrap()).collect()
}

/// Sets some keys of a JSON file.
pub fn amend(file: &Path, keys: Value) {
    let old = std::fs::read(file).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
    std::fs::write(file, merged(old, keys).to_string()).unwrap();
}

/// A copy of a fixture's folder, with some keys of one JSON file set.
pub fn amended(name: &str, file: &str, keys: Value) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy_fixture(name, folder.path());
    amend(&folder.path().join(file), keys);
    folder
}

/// Runs a check on a server for each kind, with that kind's expected values.
pub fn for_each_kind(check: impl Fn(&str, &Server, &Value)) {
    let folders = fixture("tokenizer-kinds").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let folders = Vec::from_iter(folders.filter(|path| path.is_dir()));
    assert_eq!(folders.len(), 13);
    for folder in folders {
        let kind = folder.file_name().unwrap().to_str().unwrap();
        println!("{kind}");
        check(kind, &Server::tiny(&folder, &[]), &expected(&format!("tokenizer-kinds/{kind}/expected.json")));
    }
}

/// Serves what `export` writes for a model.
pub fn exported(model: &Path, flags: &[&str]) -> Server {
    let folder = tempfile::tempdir().unwrap();
    success(binary().arg("export").arg(model).args(flags).arg("--output").arg(folder.path()));
    Server::tiny(folder.path(), &[])
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(30), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The smallest `--memory-limit` that the command accepts, in MiB.
pub fn least_limit(mut command: Command) -> usize {
    let refusal = failure(command.args(["--memory-limit", "1MiB"]));
    refusal.split("works is ").nth(1).unwrap().split("MiB").next().unwrap().parse().unwrap()
}

pub struct Answer {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct Server {
    pub process: Child,
    address: String,
    /// What it printed while starting.
    pub log: String,
    later_log: Option<std::thread::JoinHandle<String>>,
}

impl Server {
    /// A tiny model at f32, unless the flags say otherwise.
    pub fn tiny(name: impl AsRef<Path>, flags: &[&str]) -> Self {
        Self::start(Self::tiny_command(name, flags))
    }

    pub fn tiny_command(name: impl AsRef<Path>, flags: &[&str]) -> Command {
        let mut command = binary();
        command.env("GPT2_PRECISION", "f32").arg("--model").arg(fixture(name)).args(flags);
        command
    }

    pub fn start(command: Command) -> Self {
        Self::start_until(command, "ready after")
    }

    pub fn start_until(mut command: Command, marker: &str) -> Self {
        let mut process = command.env("GPT2_PORT", "0").stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut server = Self { process, address: String::new(), log: String::new(), later_log: None };
        while !server.log.contains(marker) {
            let line = lines.next().unwrap_or_else(|| panic!("the server did not start:\n{}", server.log));
            if let Some((_, address)) = line.split_once("listening on http://") {
                let address = address.trim_end_matches(['"', '}']);
                server.address = address.replace("0.0.0.0", "127.0.0.1").replace("[::]", "127.0.0.1");
            }
            server.log += &(line + "\n");
        }
        let shown = lines.inspect(|line| eprintln!("server: {line}"));
        server.later_log = Some(std::thread::spawn(move || shown.map(|line| line + "\n").collect()));
        server
    }

    pub fn terminate(&self) {
        terminate(&self.process);
    }

    /// Returns its whole log.
    pub fn stop(mut self) -> String {
        self.terminate();
        format!("{}{}", self.log, self.later_log.take().unwrap().join().unwrap())
    }

    /// The value of the first sample that starts with `name`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let page = self.get("/metrics").body;
        let line = page.lines().find(|line| line.starts_with(name)).unwrap_or_else(|| panic!("no {name} in {page}"));
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    pub fn send(&self, method: &str, path: &str, body: &[u8]) -> Answer {
        self.send_with(method, path, &[], body)
    }

    pub fn send_with(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(300))).build().new_agent();
        let request = ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let (head, mut body) = agent.run(request.body(body).unwrap()).unwrap().into_parts();
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.with_config().read_to_string().unwrap(),
        }
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, b"")
    }

    pub fn try_post(&self, path: &str, body: &Value) -> Answer {
        self.send("POST", path, body.to_string().as_bytes())
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, &body).json(200)
    }

    /// The error, which must have OpenAI's shape.
    #[track_caller]
    pub fn refusal(&self, path: &str, body: Value, status: u16) -> Value {
        let error = self.try_post(path, &body).json(status)["error"].take();
        assert!(!text(&error["message"]).is_empty() && !text(&error["type"]).is_empty());
        error
    }

    /// A completion's first choice, greedy unless the body says otherwise.
    #[track_caller]
    pub fn choice(&self, body: Value) -> Value {
        self.post(COMPLETIONS, merged(json!({"temperature": 0}), body))["choices"][0].take()
    }

    #[track_caller]
    pub fn events(&self, path: &str, body: Value) -> Vec<Value> {
        let answer = self.try_post(path, &merged(body, json!({"stream": true})));
        assert_eq!(answer.headers["content-type"], "text/event-stream", "{}", answer.body);
        let events =
            answer.body.strip_suffix("data: [DONE]\n\n").expect("a stream ends with [DONE]").split_terminator("\n\n");
        events.map(|event| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap()).collect()
    }

    /// The events of a stream that has no `[DONE]`. One that is named must have that name as its `type`.
    #[track_caller]
    pub fn bare_events(&self, path: &str, body: Value) -> Vec<Value> {
        let answer = self.try_post(path, &body);
        assert_eq!(answer.headers["content-type"], "text/event-stream", "{}", answer.body);
        let read = |event: &str| {
            let (head, data) = event.split_once("data: ").unwrap();
            let data: Value = serde_json::from_str(data).unwrap();
            assert_eq!(head.strip_prefix("event: ").map(str::trim_end), data["type"].as_str());
            data
        };
        answer.body.split_terminator("\n\n").map(read).collect()
    }

    pub fn ids(&self, text: &str) -> Vec<u64> {
        list(&self.post("/tokenize", json!({"prompt": text}))["tokens"]).iter().map(|id| id.as_u64().unwrap()).collect()
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    /// Sends a completion request and leaves the reply unread.
    pub fn open(&self, body: &Value) -> TcpStream {
        self.open_at(COMPLETIONS, body)
    }

    pub fn open_at(&self, path: &str, body: &Value) -> TcpStream {
        let (mut stream, body) = (self.connect(), body.to_string());
        let request =
            format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    pub fn peak_resident_bytes(&self) -> usize {
        peak_resident_bytes(&self.process).expect("the server is running")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
