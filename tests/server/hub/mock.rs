//! A stand-in for the hub that answers as `huggingface_hub` expects, until a test tells it to misbehave.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::harness::*;

pub const TOKEN: &str = "hf_secret";
/// Larger files are named by their SHA-256, as in Git LFS.
const MAX_GIT_BYTES: usize = 10_000;

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// The path in the repository.
    pub file: String,
    /// Under their names in lower case.
    pub headers: HashMap<String, String>,
}

impl Request {
    pub fn is(&self, method: &str, file: &str) -> bool {
        self.method == method && self.file == file
    }
}

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    pub headers: HashMap<&'static str, String>,
    pub body: Vec<u8>,
    pub delivery: Delivery,
}

#[derive(Default, Clone, Copy)]
pub enum Delivery {
    #[default]
    Whole,
    /// With no `Content-Length`.
    Unmeasured,
    /// The connection closes after this many bytes of the body.
    Cut(usize),
    /// The connection stays open and silent after this many bytes of the body.
    Stalled(usize),
    /// In ten pieces, with this pause before each.
    Slow(Duration),
    /// Not even a status line.
    Never,
}

impl Reply {
    pub fn new(status: u16, headers: &[(&'static str, &str)], body: &[u8]) -> Self {
        let headers = headers.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        Self { status, headers, body: body.to_vec(), delivery: Delivery::Whole }
    }
}

struct Commit {
    id: String,
    branch: String,
    hash: String,
    folder: PathBuf,
}

type Fault = Box<dyn FnMut(&Request, &mut Reply) + Send>;

#[derive(Default)]
struct State {
    commits: Vec<Commit>,
    fault: Option<Fault>,
    requests: Vec<Request>,
}

pub struct Hub {
    pub address: String,
    pub home: tempfile::TempDir,
    state: Arc<Mutex<State>>,
}

impl Hub {
    pub fn start() -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let (address, shared) = (listener.local_addr().unwrap().to_string(), Arc::clone(&state));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = Arc::clone(&shared);
                std::thread::spawn(move || serve(stream, &state));
            }
        });
        let hub = Self { address, home: tempfile::tempdir().unwrap(), state };
        hub.push("team/tiny", "main", 'a', &fixture("formats/torch-shards"));
        hub.push("team/tiny", "v2", 'b', &fixture("formats/word-piece"));
        hub.push("team/private", "main", 'c', &fixture("plain"));
        hub.push("team/files", "main", 'd', &fixture("formats"));
        hub.push("team/plain", "main", 'e', &fixture("plain"));
        hub
    }

    /// Moves a branch to a new commit, whose hash is `digit` forty times.
    pub fn push(&self, id: &str, branch: &str, digit: char, folder: &Path) {
        let hash = digit.to_string().repeat(40);
        let commit = Commit { id: id.to_owned(), branch: branch.to_owned(), hash, folder: folder.to_owned() };
        self.state.lock().unwrap().commits.insert(0, commit);
    }

    /// From now on, `fault` may change each reply before it is sent.
    pub fn misbehave(&self, fault: impl FnMut(&Request, &mut Reply) + Send + 'static) {
        self.state.lock().unwrap().fault = Some(Box::new(fault));
    }

    /// As `misbehave`, for the requests with this method for this file.
    pub fn spoil(&self, method: &'static str, file: &'static str, mut fault: impl FnMut(&mut Reply) + Send + 'static) {
        self.misbehave(move |request, reply| {
            if request.is(method, file) {
                fault(reply);
            }
        });
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = binary();
        let is_setting = |name: &str| {
            ["HF_", "HUGGING", "TRANSFORMERS_"].iter().any(|start| name.starts_with(start))
                || name.to_uppercase().ends_with("_PROXY")
        };
        for (name, _) in std::env::vars().filter(|(name, _)| is_setting(name)) {
            command.env_remove(name);
        }
        command.env("HF_HOME", self.home.path()).env("HF_ENDPOINT", format!("http://{}", self.address));
        command.env("NO_PROXY", "127.0.0.1").args(arguments);
        command
    }

    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    /// The files that were asked for with `GET`, each with its range if it had one.
    pub fn take_downloads(&self) -> String {
        let downloads = self.take_requests().into_iter().filter(|request| request.method == "GET");
        let shown = downloads.map(|request| match request.headers.get("range") {
            Some(range) => format!("{}[{range}]", request.file),
            None => request.file,
        });
        shown.collect::<Vec<_>>().join(" ")
    }
}

pub fn etag(content: &[u8]) -> String {
    let hash = match content.len() {
        ..MAX_GIT_BYTES => {
            Sha1::new_with_prefix(format!("blob {}\0", content.len())).chain_update(content).finalize().to_vec()
        }
        _ => Sha256::digest(content).to_vec(),
    };
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let [method, path, _] = first.split(' ').collect::<Vec<_>>()[..] else { return Ok(()) };
    let headers =
        lines.filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into())));
    let (id, rest) = path[1..].split_once("/resolve/").unwrap_or_default();
    let (revision, file) = rest.split_once('/').unwrap_or_default();
    let [revision, file] = [revision, file].map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy());
    let request = Request { method: method.into(), path: path.into(), file: file.into(), headers: headers.collect() };
    let reply = {
        let mut state = state.lock().unwrap();
        let mut reply = answer(&state.commits, id, &revision, &request);
        state.fault.iter_mut().for_each(|fault| fault(&request, &mut reply));
        state.requests.push(request);
        reply
    };
    if method == "CONNECT" {
        // As a proxy, it is also the far end of the tunnel.
        stream.write_all(b"HTTP/1.1 200 -\r\n\r\n")?;
        return serve(stream, state);
    }
    send(stream, reply, method == "GET")
}

fn answer(commits: &[Commit], id: &str, revision: &str, request: &Request) -> Reply {
    let allowed = id != "team/private" || request.headers.get("authorization") == Some(&format!("Bearer {TOKEN}"));
    if !allowed || commits.iter().all(|commit| commit.id != id) {
        return Reply::new(401, &[("X-Error-Code", "RepoNotFound")], b"");
    }
    let is_named = |commit: &&Commit| commit.id == id && (commit.branch == revision || commit.hash == revision);
    let Some(Commit { hash, folder, .. }) = commits.iter().find(is_named) else {
        return Reply::new(404, &[("X-Error-Code", "RevisionNotFound")], b"");
    };
    let Ok(content) = std::fs::read(folder.join(&request.file)) else {
        return Reply::new(404, &[("X-Repo-Commit", hash), ("X-Error-Code", "EntryNotFound")], b"");
    };
    let mut reply = Reply::new(200, &[("X-Repo-Commit", hash), ("ETag", &format!("\"{}\"", etag(&content)))], &content);
    if request.headers.get("if-none-match") == reply.headers.get("ETag") {
        return Reply::new(304, &[], b"");
    }
    if let Some(range) = request.headers.get("range") {
        let start: usize = range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap();
        reply.headers.insert("Content-Range", format!("bytes {start}-{}/{}", content.len() - 1, content.len()));
        (reply.status, reply.body) = (206, content[start..].to_vec());
    }
    reply
}

fn send(
    mut stream: TcpStream,
    Reply { status, mut headers, body, delivery }: Reply,
    with_body: bool,
) -> io::Result<()> {
    if !matches!(delivery, Delivery::Unmeasured) {
        headers.insert("Content-Length", body.len().to_string());
    }
    if !matches!(delivery, Delivery::Never) {
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        stream.write_all(format!("HTTP/1.1 {status} -\r\n{headers}Connection: close\r\n\r\n").as_bytes())?;
    }
    let until_closed = |mut stream: TcpStream| stream.read_to_end(&mut Vec::new()).map(drop);
    match delivery {
        Delivery::Never => until_closed(stream),
        _ if !with_body => Ok(()),
        Delivery::Whole | Delivery::Unmeasured => stream.write_all(&body),
        Delivery::Cut(count) => stream.write_all(&body[..count.min(body.len())]),
        Delivery::Stalled(count) => stream.write_all(&body[..count]).and_then(|()| until_closed(stream)),
        Delivery::Slow(pause) => body.chunks(body.len().div_ceil(10)).try_for_each(|piece| {
            std::thread::sleep(pause);
            stream.write_all(piece)
        }),
    }
}
