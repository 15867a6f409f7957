//! Files that are still being copied never replace a working model.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::harness::*;
use crate::reload::{Harm, assert_each_is_refused};
use crate::site::{Site, answer, reload};
use crate::weights::{change_tensors, zero_tensors};

const WEIGHTS: &str = "bot/model.safetensors";
const ADAPTER: &str = "adapters/a/adapter_model.safetensors";

/// Leaves a file as a copy does that has set its length and written this percentage of it.
fn fill_to(file: &Path, percent: usize) {
    let mut bytes = std::fs::read(file).unwrap();
    let written = bytes.len() * percent / 100;
    bytes[written..].fill(0);
    std::fs::write(file, bytes).unwrap();
}

#[test]
fn a_file_that_is_not_filled_in_leaves_the_old_version_serving() {
    let harms: [(Harm, &str); 10] = [
        (|site| fill_to(&site.path(WEIGHTS), 50), "zeros"),
        (|site| fill_to(&site.path(WEIGHTS), 95), "zeros"),
        (|site| fill_to(&site.path(ADAPTER), 50), "zeros"),
        (|site| fill_to(&site.path(ADAPTER), 95), "zeros"),
        (|site| zero_tensors(&site.path(WEIGHTS), "h.1.attn.c_attn.weight"), "h.1.attn.c_attn.weight"),
        (|site| std::fs::write(site.path("bot/chat_template.jinja"), "").unwrap(), "empty"),
        (|site| std::fs::write(site.path("bot/generation_config.json"), "").unwrap(), "generation_config.json"),
        (|site| std::fs::write(site.path("server.toml"), "").unwrap(), "empty"),
        (|site| std::fs::write(site.path("server.toml"), "\u{feff}# Our settings\r\n").unwrap(), "empty"),
        (|site| fill_to(&site.path("server.toml"), 50), "server.toml"),
    ];
    assert_each_is_refused(&harms);
}

#[test]
fn a_file_that_is_being_written_over_is_refused_until_it_is_left_alone() {
    for name in [WEIGHTS, ADAPTER, "server.toml"] {
        let site = Site::new();
        let (server, is_done) = (site.start(&[]), AtomicBool::new(false));
        let file = std::fs::File::options().write(true).open(site.path(name)).unwrap();
        let touch = || file.set_modified(std::time::SystemTime::now()).unwrap();
        touch();
        let reply = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    std::thread::sleep(std::time::Duration::from_millis(5));
                    touch();
                }
            });
            let reply = server.send_with("POST", "/admin/reload", &[("authorization", "Bearer admin")], b"");
            is_done.store(true, Relaxed);
            reply
        });
        assert!(text(&reply.json(422)["error"]["message"]).contains("changed while"), "{name}");
        reload(&server, 200);
    }
}

#[test]
fn zeros_that_training_leaves_are_served() {
    let site = Site::new();
    let server = site.start(&[]);
    zero_tensors(&site.path(ADAPTER), "lora_B.weight");
    zero_tensors(&site.path(WEIGHTS), ".bias");
    // A padding token's row.
    change_tensors(&site.path(WEIGHTS), "wte.weight", |values| {
        values.iter_mut().rev().take(12).for_each(|value| *value = 0.0)
    });
    assert_eq!(reload(&server, 200)["replaced"], serde_json::json!(["bot", "a"]));
    assert_eq!(answer(&server, "a").1, answer(&server, "bot").1);
}

#[test]
fn a_start_takes_an_ablated_model_but_not_a_half_copied_one() {
    let site = Site::new();
    zero_tensors(&site.path(WEIGHTS), "h.1.mlp.c_proj.weight");
    let server = site.start(&[]);
    site.configure("alias = ['other']");
    assert_eq!(reload(&server, 200)["replaced"][0], "bot");
    fill_to(&site.path(WEIGHTS), 30);
    assert!(failure(&mut site.command(&[])).contains("still being copied"));
}
