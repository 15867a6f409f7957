//! Downloads, and the cache that they go to.

mod mock;

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use self::mock::{Delivery, Hub, Reply, TOKEN, etag};
use crate::harness::*;

const WEIGHTS: &str = "model.safetensors";
const PAGE: &[u8] = b"<html>Please try again later.</html>";

fn plain(file: &str) -> Vec<u8> {
    std::fs::read(fixture("plain").join(file)).unwrap()
}

fn pull(hub: &Hub) -> Command {
    hub.command(&["pull", "team/plain"])
}

/// The bytes of the weights whose path the command prints.
#[track_caller]
fn pulled(command: &mut Command) -> Vec<u8> {
    std::fs::read(success(command).trim_end()).unwrap()
}

/// A path in the cache's folder for `team/plain`.
fn cached(hub: &Hub, path: &str) -> PathBuf {
    hub.home.path().join("hub/models--team--plain").join(path)
}

fn snapshot(hub: &Hub, file: &str) -> PathBuf {
    cached(hub, &format!("snapshots/{}/{file}", "e".repeat(40)))
}

fn weights_blob(hub: &Hub) -> PathBuf {
    cached(hub, &format!("blobs/{}", etag(&plain(WEIGHTS))))
}

fn partial_weights(hub: &Hub) -> PathBuf {
    weights_blob(hub).with_extension("incomplete")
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
    copy_fixture("plain", &cached(&hub, "snapshots/old"));
    std::fs::create_dir(cached(&hub, "refs")).unwrap();
    std::fs::write(cached(&hub, "refs/main"), "old").unwrap();
    hub.spoil("HEAD", WEIGHTS, |reply| *reply = Reply::new(404, &[], b""));
    assert!(failure(&mut pull(&hub)).contains("the hub has no"));
    assert!(hub.take_downloads().starts_with("config.json"));
    assert!(success(hub.command(&["inspect", "team/plain"]).env("HF_HUB_OFFLINE", "1")).contains("old"));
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

#[test]
fn the_token_may_lie_in_a_file() {
    let hub = Hub::start();
    let (pull, elsewhere) = (|| hub.command(&["pull", "team/private"]), hub.home.path().join("elsewhere"));
    std::fs::write(&elsewhere, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    success(pull().env("HF_TOKEN_PATH", &elsewhere));
    std::fs::rename(elsewhere, hub.home.path().join("token")).unwrap();
    success(&mut pull());
    assert!(failure(pull().env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")).contains("set HF_TOKEN"));
    assert!(failure(pull().env("HF_TOKEN", "hf_other")).contains("that HF_TOKEN may read it"));
}

#[test]
#[cfg(unix)]
fn the_cache_is_laid_out_as_python_lays_it_out() {
    let hub = Hub::start();
    success(&mut pull(&hub));
    let (commit, etag) = ("e".repeat(40), etag(&plain(WEIGHTS)));
    assert_eq!(std::fs::read_to_string(cached(&hub, "refs/main")).unwrap(), commit);
    assert_eq!(snapshot(&hub, WEIGHTS).read_link().unwrap(), Path::new("../../blobs").join(&etag));
    assert!(cached(&hub, &format!(".no_exist/{commit}/added_tokens.json")).is_file());
    assert!(cached(&hub, &format!("../.locks/models--team--plain/{etag}.lock")).is_file());
    assert_eq!(cached(&hub, "blobs").read_dir().unwrap().count(), 5);

    hub.push("team/plain", "refs/pr/1", 'f', &fixture("plain"));
    hub.take_requests();
    let mut without_links = hub.command(&["pull", "team/plain@refs/pr/1"]);
    let copied = PathBuf::from(success(without_links.env("HF_HUB_DISABLE_SYMLINKS", "1")).trim_end());
    assert!(!copied.is_symlink() && weights_blob(&hub).is_file() && cached(&hub, "refs/refs/pr/1").is_file());
    assert_eq!(hub.take_downloads(), "");
}

#[test]
fn without_links_each_file_is_kept_once() {
    let hub = Hub::start();
    assert!(pulled(pull(&hub).env("HF_HUB_DISABLE_SYMLINKS", "1")) == plain(WEIGHTS));
    assert_eq!(cached(&hub, "blobs").read_dir().unwrap().count(), 0);
}

#[test]
fn pull_follows_a_branch_whose_weights_alone_changed() {
    let (hub, newer) = (Hub::start(), tempfile::tempdir().unwrap());
    success(&mut pull(&hub));
    copy_fixture("plain", newer.path());
    let mut weights = plain(WEIGHTS);
    weights[100_000] ^= 1;
    std::fs::write(newer.path().join(WEIGHTS), &weights).unwrap();
    hub.push("team/plain", "main", 'f', newer.path());
    hub.take_requests();
    assert!(success(&mut hub.command(&["inspect", "team/plain"])).contains(&"e".repeat(40)));
    assert!(pulled(&mut pull(&hub)) == weights);
    // Without links, as on Windows, a cache does not know the small files again.
    let downloads = hub.take_downloads();
    assert!(downloads.ends_with(WEIGHTS) && (downloads == WEIGHTS) == snapshot(&hub, WEIGHTS).is_symlink());
    assert!(success(&mut hub.command(&["inspect", "team/plain"])).contains(&"f".repeat(40)));
    assert!(hub.take_requests().is_empty());
}

#[test]
fn a_wrong_body_never_enters_the_cache() {
    let hub = Hub::start();
    type Spoil = fn(&mut Reply);
    let cases: [(&str, Spoil, &str); 7] = [
        ("config.json", |reply| reply.body[0] ^= 1, "hash"),
        (WEIGHTS, |reply| *reply = Reply::new(403, &[], PAGE), "403 Forbidden"),
        (WEIGHTS, |reply| *reply = Reply::new(503, &[], PAGE), "503 Service Unavailable"),
        (WEIGHTS, |reply| reply.body = PAGE.to_vec(), "size"),
        (WEIGHTS, |reply| (reply.body, reply.delivery) = (PAGE.to_vec(), Delivery::Unmeasured), "size"),
        (WEIGHTS, |reply| (reply.body, reply.delivery) = (reply.body.repeat(2), Delivery::Unmeasured), "size"),
        (WEIGHTS, |reply| reply.body[100_000] ^= 1, "hash"),
    ];
    for (file, spoil, cause) in cases {
        hub.spoil("GET", file, spoil);
        let message = failure(&mut pull(&hub));
        assert!(message.contains(cause) && message.contains(&format!("{file}: download failed")), "{message}");
        let blob = cached(&hub, &format!("blobs/{}", etag(&plain(file))));
        for path in [blob.with_extension("incomplete"), blob, snapshot(&hub, file), cached(&hub, "refs/main")] {
            assert!(path.symlink_metadata().is_err(), "{}", path.display());
        }
    }
    let mut refusals = 0..2;
    hub.spoil("GET", WEIGHTS, move |reply| {
        if refusals.next().is_some() {
            *reply = Reply::new(503, &[], PAGE);
        }
    });
    assert!(pulled(&mut pull(&hub)) == plain(WEIGHTS));
}

#[test]
fn pull_replaces_a_bad_file_in_the_cache() {
    let hub = Hub::start();
    success(&mut pull(&hub));
    let mut flipped = plain(WEIGHTS);
    flipped[100_000] ^= 1;
    for (file, bad) in [(WEIGHTS, PAGE), (WEIGHTS, &flipped[..]), ("config.json", PAGE)] {
        std::fs::write(snapshot(&hub, file), bad).unwrap();
        hub.take_requests();
        success(&mut pull(&hub));
        assert_eq!(hub.take_downloads(), file);
        assert!(std::fs::read(snapshot(&hub, file)).unwrap() == plain(file));
    }
}

#[test]
fn silence_times_out_but_a_slow_download_does_not() {
    let hub = Hub::start();
    let deliver = |method, delivery| hub.spoil(method, WEIGHTS, move |reply| reply.delivery = delivery);
    for (method, delivery, variable) in [
        ("HEAD", Delivery::Never, "HF_HUB_ETAG_TIMEOUT"),
        ("GET", Delivery::Never, "HF_HUB_DOWNLOAD_TIMEOUT"),
        ("GET", Delivery::Stalled(0), "HF_HUB_DOWNLOAD_TIMEOUT"),
    ] {
        deliver(method, delivery);
        let message = failure(pull(&hub).env(variable, "0.2"));
        assert!(message.contains(&format!("raise {variable}")), "{message}");
    }
    deliver("GET", Delivery::Slow(Duration::from_millis(250)));
    hub.take_requests();
    success(pull(&hub).env("HF_HUB_DOWNLOAD_TIMEOUT", "2").env("HF_HUB_ETAG_TIMEOUT", "1e30"));
    assert!(!hub.take_downloads().contains("bytes="));
}

#[test]
fn a_busy_hub_gets_four_more_tries_and_a_refusal_none() {
    let hub = Hub::start();
    for (status, tries) in [(503, 5), (429, 5), (403, 1)] {
        hub.spoil("GET", WEIGHTS, move |reply| *reply = Reply::new(status, &[], PAGE));
        failure(&mut pull(&hub));
        assert_eq!(hub.take_downloads().matches(WEIGHTS).count(), tries, "{status}");
    }
}

#[test]
fn a_download_resumes_for_as_long_as_it_advances() {
    let hub = Hub::start();
    hub.misbehave(|_, reply| reply.delivery = Delivery::Cut(50_000));
    assert!(pulled(&mut pull(&hub)) == plain(WEIGHTS));
    let resumed: Vec<_> = (1..=7).map(|cuts| format!("{WEIGHTS}[bytes={}-]", cuts * 50_000)).collect();
    assert!(hub.take_downloads().ends_with(&format!("{WEIGHTS} {}", resumed.join(" "))));
}

#[test]
fn what_an_earlier_run_left_is_resumed_if_it_is_sound() {
    let (hub, weights) = (Hub::start(), plain(WEIGHTS));
    success(&mut pull(&hub));
    let downloads_after = |partial: &[u8]| {
        std::fs::remove_file(snapshot(&hub, WEIGHTS).canonicalize().unwrap()).unwrap();
        std::fs::write(partial_weights(&hub), partial).unwrap();
        hub.take_requests();
        assert!(pulled(&mut pull(&hub)) == weights && !partial_weights(&hub).exists());
        hub.take_downloads()
    };
    let resumed = format!("{WEIGHTS}[bytes=1000-]");
    assert_eq!(downloads_after(&weights[..1000]), resumed);
    assert_eq!(downloads_after(&weights), "");
    assert_eq!(downloads_after(&[0; 1000]), format!("{resumed} {WEIGHTS}"));
    assert_eq!(downloads_after(&weights.repeat(2)), WEIGHTS);
    // A server may ignore the range.
    hub.spoil("GET", WEIGHTS, |reply| *reply = Reply::new(200, &[], &plain(WEIGHTS)));
    assert_eq!(downloads_after(&weights[..1000]), resumed);
}

#[test]
fn a_second_process_waits_for_the_first_one_s_download() {
    let hub = Hub::start();
    let locks = hub.home.path().join("hub/.locks/models--team--plain");
    std::fs::create_dir_all(&locks).unwrap();
    let lock = std::fs::File::create(locks.join(format!("{}.lock", etag(&plain(WEIGHTS))))).unwrap();
    lock.lock().unwrap();
    let waiting = [(); 2].map(|()| {
        let mut process = pull(&hub).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
        assert!(log.any(|line| line.unwrap().contains("another process that is downloading team/plain/model")));
        (process, log)
    });
    assert!(!hub.take_downloads().contains(WEIGHTS));
    drop(lock);
    for (mut process, _log) in waiting {
        assert!(process.wait().unwrap().success());
    }
    assert_eq!(hub.take_downloads(), WEIGHTS);
}

#[test]
fn redirects_are_followed_and_the_token_stays_with_the_hub() {
    let (hub, storage) = (Hub::start(), Hub::start());
    let stored = format!("http://{}/team/plain/resolve/main/{WEIGHTS}", storage.address);
    hub.push("team/renamed", "main", 'c', &fixture("plain"));
    hub.misbehave(move |request, reply| {
        if request.path.starts_with("/team/renamed/") {
            *reply = Reply::new(307, &[("Location", &request.path.replace("renamed", "private"))], b"");
        } else if request.file == WEIGHTS {
            let (etag, size) = (reply.headers.remove("ETag").unwrap(), reply.body.len().to_string());
            reply.headers.extend([("Location", stored.clone()), ("X-Linked-ETag", etag), ("X-Linked-Size", size)]);
            reply.headers.insert("X-Xet-Hash", "9".repeat(64));
            (reply.status, reply.body) = (302, b"Found".to_vec());
        }
    });
    assert!(pulled(hub.command(&["pull", "team/renamed"]).env("HF_TOKEN", TOKEN)) == plain(WEIGHTS));
    let [request] = &storage.take_requests()[..] else { panic!("the storage is asked once") };
    assert!(request.is("GET", WEIGHTS) && !request.headers.contains_key("authorization"));

    hub.misbehave(|request, reply| *reply = Reply::new(302, &[("Location", &request.path)], b""));
    assert!(failure(&mut pull(&hub)).contains("too many redirects"));
}

#[test]
fn a_mirror_may_pass_on_xet_s_headers_or_use_etags_of_its_own() {
    let xet_hash = "9".repeat(64);
    for own_etag in [None, Some(xet_hash.clone()), Some("W/\"version-1\"".to_owned())] {
        let (hub, xet_hash) = (Hub::start(), xet_hash.clone());
        hub.misbehave(move |request, reply| {
            if request.file == WEIGHTS {
                reply.headers.insert("X-Xet-Hash", xet_hash.clone());
                reply.headers.extend(own_etag.clone().map(|etag| ("ETag", etag)));
            }
        });
        assert!(pulled(pull(&hub).env("HF_HUB_DISABLE_XET", "1")) == plain(WEIGHTS));
    }
}

#[test]
fn no_header_leads_out_of_the_cache() {
    let hub = Hub::start();
    for header in ["ETag", "X-Repo-Commit"] {
        hub.misbehave(move |_, reply| drop(reply.headers.insert(header, "../../../outside".to_owned())));
        assert!(failure(&mut pull(&hub)).contains("cannot name a file"));
        assert_eq!(hub.home.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn the_proxy_for_the_hub_s_scheme_is_used() {
    let (hub, proxy) = (Hub::start(), Hub::start());
    let address = format!("http://me:p%40ss@{}", proxy.address);
    success(pull(&hub).env("NO_PROXY", "").env("HTTPS_PROXY", &address));
    success(pull(&hub).env("NO_PROXY", "127.0.0.0/8").env("HTTP_PROXY", &address));
    assert!(proxy.take_requests().is_empty());
    success(pull(&hub).env("NO_PROXY", "").env("HTTP_PROXY", &address));
    let tunnel = &proxy.take_requests()[0];
    assert_eq!((&tunnel.path, &*tunnel.headers["proxy-authorization"]), (&hub.address, "Basic bWU6cEBzcw=="));
}

#[test]
#[cfg(target_os = "linux")]
fn missing_root_certificates_are_named() {
    let hub = Hub::start();
    let mut pull = pull(&hub);
    pull.env("HF_ENDPOINT", format!("https://{}", hub.address));
    assert!(failure(pull.env("SSL_CERT_FILE", "/dev/null").env_remove("SSL_CERT_DIR")).contains("set SSL_CERT_FILE"));
}

#[test]
fn a_gated_model_says_to_accept_its_terms() {
    let hub = Hub::start();
    hub.misbehave(|request, reply| {
        let status = if request.headers.contains_key("authorization") { 403 } else { 401 };
        *reply = Reply::new(status, &[("X-Error-Code", "GatedRepo")], b"");
    });
    let [without, with] = ["", TOKEN].map(|token| failure(pull(&hub).env("HF_TOKEN", token)));
    assert!(without.contains("accept its terms") && without.contains("set HF_TOKEN"), "{without}");
    assert!(with.contains("accept its terms") && !with.contains("set HF_TOKEN"), "{with}");
}

/// Writes `plain` with GPT-2's number of tokens and with no tokenizer.
fn write_with_gpt2_s_vocabulary(folder: &Path, end_token: u32) {
    let (weights, table) = (plain(WEIGHTS), vec![0; 50257 * 48 * 4]);
    let mut tensors = SafeTensors::deserialize(&weights).unwrap().tensors();
    let (_, tokens) = tensors.iter_mut().find(|(name, _)| name.ends_with("wte.weight")).unwrap();
    *tokens = TensorView::new(Dtype::F32, vec![50257, 48], &table).unwrap();
    std::fs::create_dir_all(folder).unwrap();
    safetensors::serialize_to_file(tensors, None, &folder.join(WEIGHTS)).unwrap();
    let config = merged(expected("plain/config.json"), json!({"vocab_size": 50257, "eos_token_id": end_token}));
    std::fs::write(folder.join("config.json"), config.to_string()).unwrap();
}

#[test]
fn gpt2_s_tokenizer_stands_in_only_where_nothing_shows_a_foreign_one() {
    let (hub, folder) = (Hub::start(), tempfile::tempdir().unwrap());
    hub.push("openai-community/gpt2", "main", '1', &fixture("plain"));
    let mut inspect = hub.command(&["inspect", folder.path().to_str().unwrap(), "--assume=padded-table"]);
    write_with_gpt2_s_vocabulary(folder.path(), 50256);
    assert!(success(&mut inspect).contains("models--openai-community--gpt2"));
    write_with_gpt2_s_vocabulary(folder.path(), 2);
    assert!(failure(&mut inspect).contains("its end token are not GPT-2's"));

    write_with_gpt2_s_vocabulary(folder.path(), 50256);
    std::fs::write(folder.path().join("tokenizer.model"), "pieces").unwrap();
    hub.push("team/foreign", "main", '2', folder.path());
    for command in [&mut inspect, &mut hub.command(&["inspect", "team/foreign"])] {
        assert!(failure(command).contains("tokenizer.model"));
    }
}

#[test]
fn weights_in_a_folder_get_the_tokenizer_at_the_repository_s_root() {
    let (hub, root) = (Hub::start(), tempfile::tempdir().unwrap());
    copy_fixture("plain/tokenizer.json", root.path());
    hub.push("team/run", "main", '1', root.path());
    for folder in ["checkpoint-500", "runs/best one"] {
        write_with_gpt2_s_vocabulary(&root.path().join(folder), 50256);
        let mut inspect = hub.command(&["inspect", &format!("team/run:{folder}/{WEIGHTS}"), "--assume=padded-table"]);
        let report = success(&mut inspect);
        assert!(report.lines().any(|line| line.starts_with("tokenizer") && line.contains("team--run")), "{report}");
        hub.take_requests();
        assert_eq!(success(&mut inspect), report);
        assert!(hub.take_requests().is_empty());
    }
}

#[test]
fn an_adapter_on_the_hub_brings_its_base() {
    let adapter =
        amended("fine-tunes/adapters/dora", "adapter_config.json", json!({"base_model_name_or_path": "team/base"}));
    let hub = Hub::start();
    hub.push("team/adapter", "main", '1', adapter.path());
    hub.push("team/base", "main", '2', &fixture("fine-tunes/base"));
    success(&mut hub.command(&["pull", "team/adapter"]));
    hub.take_requests();
    let server = Server::start(hub.command(&["--model=team/adapter", "--precision=f32"]));
    assert_scores(&server, &expected("fine-tunes/adapters.json")["dora"], 1e-4);
    assert!(hub.take_requests().is_empty());
}
