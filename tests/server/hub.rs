//! Downloads, from a stand-in for the hub that answers as `huggingface_hub` expects.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::harness::*;

const TOKEN: &str = "hf_secret";
/// As (repository, revision, commit digit, fixture).
const REPOSITORIES: [(&str, &str, &str, &str); 5] = [
    ("team/tiny", "main", "a", "formats/torch-shards"),
    ("team/tiny", "v2", "b", "formats/word-piece"),
    ("team/private", "main", "c", "plain"),
    ("team/broken", "main", "e", "plain"),
    ("team/files", "main", "d", "formats"),
];

struct Hub {
    address: String,
    home: tempfile::TempDir,
    downloads: Arc<Mutex<Vec<String>>>,
}

impl Hub {
    fn start() -> Self {
        let (listener, downloads) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let (address, log) = (listener.local_addr().unwrap().to_string(), Arc::clone(&downloads));
        std::thread::spawn(move || listener.incoming().for_each(|stream| answer(stream.unwrap(), &log)));
        Self { address, home: tempfile::tempdir().unwrap(), downloads }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = binary();
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("HF_") || name.starts_with("HUGGING")) {
            command.env_remove(name);
        }
        command.env("HF_HOME", self.home.path()).env("HF_ENDPOINT", format!("http://{}", self.address));
        command.env("NO_PROXY", "127.0.0.1").args(arguments);
        command
    }

    fn take_downloads(&self) -> String {
        std::mem::take(&mut *self.downloads.lock().unwrap()).join(" ")
    }
}

fn answer(mut stream: TcpStream, downloads: &Mutex<Vec<String>>) {
    let head: Vec<String> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some([method, path, _]) =
        head.first().and_then(|line| <[_; 3]>::try_from(Vec::from_iter(line.split(' '))).ok())
    else {
        return;
    };
    let (id, rest) = path[1..].split_once("/resolve/").unwrap();
    let (revision, file) = rest.split_once('/').unwrap();
    let allowed = id != "team/private" || head.iter().any(|line| line.ends_with(&format!("Bearer {TOKEN}")));
    let found =
        REPOSITORIES.iter().find(|known| known.0 == id && (known.1 == revision || known.2.repeat(40) == revision));
    let (status, headers, body) = match found {
        _ if !allowed || REPOSITORIES.iter().all(|known| known.0 != id) => {
            (401, "X-Error-Code: RepoNotFound".to_owned(), Vec::new())
        }
        None => (404, "X-Error-Code: RevisionNotFound".to_owned(), Vec::new()),
        Some((_, _, digit, folder)) => {
            let commit = format!("X-Repo-Commit: {}", digit.repeat(40));
            match std::fs::read(fixture(folder).join(file)) {
                Ok(body) if id != "team/broken" || file != "model.safetensors" => {
                    (200, format!("{commit}\r\nETag: \"{digit}{}\"", file.replace('/', "-")), body)
                }
                _ => (404, format!("{commit}\r\nX-Error-Code: EntryNotFound"), Vec::new()),
            }
        }
    };
    write!(stream, "HTTP/1.1 {status} -\r\n{headers}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())
        .unwrap();
    if method == "GET" && status == 200 {
        downloads.lock().unwrap().push(file.to_owned());
        stream.write_all(&body).unwrap();
    }
}

#[test]
fn pull_fetches_only_what_is_needed_and_then_no_network_is() {
    let hub = Hub::start();
    assert!(failure(hub.command(&["inspect", "team/tiny"]).env("HF_HUB_OFFLINE", "1")).contains("HF_HUB_OFFLINE"));
    assert!(success(&mut hub.command(&["pull", "team/tiny"])).starts_with(hub.home.path().to_str().unwrap()));
    assert_eq!(
        hub.take_downloads(),
        "config.json aitextgen.tokenizer.json pytorch_model.bin.index.json \
         pytorch_model-00001-of-00002.bin pytorch_model-00002-of-00002.bin"
    );
    let silent_hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let without_hub = |model: &str| {
        let mut command = hub.command(&["--model", model]);
        command.env("HF_ENDPOINT", format!("http://{}", silent_hub.local_addr().unwrap()));
        command
    };
    assert_eq!(
        Server::start(without_hub("team/tiny")).post(COMPLETIONS, json!({"model": "tiny"}))["model"],
        "team/tiny"
    );

    let waiting = Server::start_until(without_hub("team/other"), "listening on");
    assert_eq!((waiting.get("/health").status, waiting.get("/health/live").status), (503, 200));
    assert_eq!(waiting.refusal(COMPLETIONS, json!({}), 503)["code"], "model_loading");
}

#[test]
fn a_failed_update_leaves_the_cached_model_usable() {
    let hub = Hub::start();
    let repository = hub.home.path().join("hub/models--team--broken");
    copy_fixture("plain", &repository.join("snapshots/old"));
    std::fs::create_dir(repository.join("refs")).unwrap();
    std::fs::write(repository.join("refs/main"), "old").unwrap();
    assert!(failure(&mut hub.command(&["pull", "team/broken"])).contains("the hub has no"));
    assert!(hub.take_downloads().starts_with("config.json"));
    assert!(success(hub.command(&["inspect", "team/broken"]).env("HF_HUB_OFFLINE", "1")).contains("old"));
}

#[test]
fn a_revision_or_one_file_can_be_named() {
    let hub = Hub::start();
    assert!(success(&mut hub.command(&["inspect", "team/tiny@v2"])).contains("WordPiece"));
    let by_commit = format!("team/tiny@{}", "b".repeat(40));
    assert!(success(hub.command(&["inspect", &by_commit]).env("HF_HUB_OFFLINE", "1")).contains("WordPiece"));
    assert!(success(&mut hub.command(&["inspect", "team/tiny"])).contains("byte-level"));
    assert!(failure(&mut hub.command(&["inspect", "team/tiny@v3"])).contains("revision"));
    hub.take_downloads();
    assert!(success(&mut hub.command(&["inspect", "team/files:floats.gguf"])).contains("GGUF"));
    assert!(
        success(&mut hub.command(&["inspect", "team/files:nanogpt/ckpt.pt", "--tokenizer=team/tiny"]))
            .contains("nanoGPT")
    );
    assert_eq!(hub.take_downloads(), "floats.gguf nanogpt/ckpt.pt");
    assert!(failure(&mut hub.command(&["inspect", "team/files"])).contains("owner/name:model.gguf"));
}

#[test]
fn a_private_model_needs_its_token_and_a_tokenizer_comes_without_weights() {
    let (hub, model) = (Hub::start(), fixture("formats/llmc-f32.bin"));
    let mut pull = hub.command(&["pull", model.to_str().unwrap(), "--tokenizer", "team/private"]);
    assert!(failure(&mut pull).contains("HF_TOKEN"));
    success(pull.env("HF_TOKEN", TOKEN));
    assert_eq!(hub.take_downloads(), "tokenizer.json tokenizer_config.json");
}
