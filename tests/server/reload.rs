//! SIGHUP and `/admin/reload`.

use std::io::Read;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use crate::harness::*;
use crate::site::{MATRIX, RELOAD, Site, answer, reload};
use crate::weights::{save_adapter, set_weight};

fn changes(reply: &Value) -> Value {
    json!([reply["added"], reply["replaced"], reply["removed"]])
}

#[test]
fn a_reload_follows_the_files_and_ends_where_a_fresh_start_would() {
    let site = Site::new();
    let server = site.start(&[]);
    assert_eq!(changes(&reload(&server, 200)), json!([[], [], []]));
    let before = answer(&server, "a");
    save_adapter(&site.path("adapters/a"), 2, 12, 2);
    save_adapter(&site.path("adapters/b"), 2, 12, 1);
    site.configure(&format!("port = 0\nmax_batch = 3\n[models.wide]\nmodel = {:?}\n", fixture("wide")));
    let reply = reload(&server, 200);
    assert_eq!((changes(&reply), &reply["needs_restart"]), (json!([["wide", "b"], ["a"], []]), &json!(["max_batch"])));
    assert_eq!(answer(&server, "b"), before);
    let fresh = site.start(&[]);
    ["bot", "a", "wide"].iter().for_each(|model| assert_eq!(answer(&server, model), answer(&fresh, model)));

    std::fs::remove_dir_all(site.path("adapters/b")).unwrap();
    std::fs::write(site.path("bot/chat_template.jinja"), "{{ messages[0].content }}").unwrap();
    site.configure("");
    assert_eq!(changes(&reload(&server, 200)), json!([[], ["bot", "a"], ["wide", "b"]]));
    assert_eq!(server.get("/tokenizer_info?model=a").json(200)["chat_template"], "{{ messages[0].content }}");
    server.refusal(COMPLETIONS, json!({"model": "b"}), 404);
    let pool = |server: &Server| server.metric("gpt2_memory_planned_bytes{part=\"kv_pool\"}");
    let fresh = site.start(&[]);
    eventually("the pool is a fresh start's", || pool(&server) == pool(&fresh));
    assert!(!server.get("/metrics").body.contains("wide"));
}

#[cfg(unix)]
#[test]
fn sighup_reloads_the_keys_but_never_opens_the_server() {
    let site = Site::new();
    site.configure("api_key = 'old'");
    let server = site.start(&[]);
    let status =
        |key: &str| server.send_with("GET", "/info", &[("authorization", &format!("Bearer {key}"))], b"").status;
    site.configure("api_key = 'new'");
    signal(&server.process, "HUP");
    eventually("the new key works", || status("new") == 200);
    assert_eq!([status("old"), status("admin")], [401; 2]);
    site.configure("");
    assert!(text(&reload(&server, 422)["error"]["message"]).contains("open the server"));
    assert_eq!([status("new"), status("old")], [200, 401]);
}

#[test]
fn the_route_needs_the_admin_key_and_takes_no_path() {
    assert_eq!(Server::tiny("plain", &[]).send("POST", RELOAD, b"").status, 404);
    let server = Server::tiny("plain", &["--admin-key=admin", "--api-key=user"]);
    let status = |key: &str, path: &str, body: &str| {
        server.send_with("POST", path, &[("authorization", &format!("Bearer {key}"))], body.as_bytes()).status
    };
    assert_eq!([status("user", RELOAD, ""), status("admin", RELOAD, "{}")], [401, 200]);
    assert_eq!([status("admin", RELOAD, r#"{"model": "/a"}"#), status("admin", "/admin/reload?path=a", "")], [400; 2]);
}

pub type Harm = fn(&Site);

/// Each harm fails a reload for its reason, and changes no answer, with and without room for two versions.
pub fn assert_each_is_refused(harms: &[(Harm, &str)]) {
    for ((harm, reason), is_tight) in harms.iter().flat_map(|&harm| [(harm, false), (harm, true)]) {
        let site = Site::new();
        let server = if is_tight { site.start_tight() } else { site.start(&[]) };
        let before = ["bot", "a"].map(|model| answer(&server, model));
        harm(&site);
        let reply = reload(&server, 422);
        assert!(text(&reply["error"]["message"]).contains(reason), "{reply}");
        assert_eq!(["bot", "a"].map(|model| answer(&server, model)), before, "{reply}");
        assert_eq!(server.metric("gpt2_reloads_total{result=\"error\"}"), 1.0);
        assert!(server.stop().lines().any(|line| line.contains("ERROR") && line.contains(reason)));
    }
}

#[test]
fn a_bad_update_leaves_the_old_version_serving_with_or_without_room_for_both() {
    let harms: [(Harm, &str); 7] = [
        (
            |site| {
                set_weight(&site.path("adapters/a/adapter_model.safetensors"), "lora_B.weight", f32::NAN);
                // Writing the weights again makes them a new version with the same answers.
                std::fs::copy(fixture("fine-tunes/base/model.safetensors"), site.path("bot/model.safetensors"))
                    .unwrap();
            },
            "NaN",
        ),
        (|site| set_weight(&site.path("bot/model.safetensors"), MATRIX, f32::NAN), "NaN"),
        (|site| set_weight(&site.path("adapters/a/adapter_model.safetensors"), "lora_B.weight", f32::NAN), "NaN"),
        (|site| std::fs::write(site.path("bot/model.safetensors"), "half").unwrap(), "model.safetensors"),
        (|site| std::fs::write(site.path("bot/tokenizer.json"), "{").unwrap(), "tokenizer.json"),
        (|site| std::fs::write(site.path("bot/chat_template.jinja"), "{% if %}").unwrap(), "syntax error"),
        (|site| site.configure("port ="), "line 5"),
    ];
    assert_each_is_refused(&harms);
}

#[test]
fn a_model_that_cannot_fit_is_refused_and_harms_none() {
    let site = Site::new();
    let server = site.start_tight();
    let config = std::fs::read_to_string(site.path("server.toml")).unwrap();
    std::fs::write(site.path("server.toml"), format!("{config}[models.odd]\nmodel = {:?}\n", fixture("odd"))).unwrap();
    assert!(text(&reload(&server, 422)["error"]["message"]).contains("The smallest that works is"));
    server.refusal(COMPLETIONS, json!({"model": "odd"}), 404);
    answer(&server, "a");
}

#[test]
fn an_open_request_keeps_its_weights_and_others_wait_only_if_both_versions_do_not_fit() {
    for is_tight in [false, true] {
        let site = Site::new();
        let server = &if is_tight { site.start_tight() } else { site.start(&[]) };
        let (old, _) = answer(server, "bot");
        let mut stream = server.open(&merged(endless(true), json!({"n": 10})));
        eventually("it runs", || server.metric("vllm:num_requests_running") > 0.0);
        site.set_version(3);
        std::thread::scope(|scope| {
            let reloading = scope.spawn(|| reload(server, 200));
            let card = || server.get("/v1/models/bot").json(200);
            eventually("it has begun", || {
                if is_tight { card()["status"] == "replacing" } else { card()["fingerprint"] != old }
            });
            let waiting = scope.spawn(|| answer(server, "bot").0);
            if is_tight {
                answer(server, "m0");
            } else {
                eventually("the new version answers", || waiting.is_finished());
            }
            let mut chunks = vec![0; 1 << 16];
            stream.read_exact(&mut chunks).unwrap();
            let chunks = String::from_utf8_lossy(&chunks);
            assert!(chunks.matches("fp_").count() - chunks.matches(text(&old)).count() <= 1);
            assert_eq!(waiting.is_finished(), !is_tight);
            drop(stream);
            assert_eq!(reloading.join().unwrap()["replaced"], json!(["bot", "a"]));
            assert_ne!(waiting.join().unwrap(), old);
        });
    }
}

/// Each reply must be, whole, that of the version which its fingerprint names.
pub fn assert_reloads_under_load_mix_nothing(flags: Option<&[&str]>, reloads: usize) {
    let site = Site::new();
    let set_version = |version: usize| {
        site.set_version(version % 2);
        save_adapter(&site.path("adapters/a"), 2, 12, version / 2 % 2);
    };
    let known = &Vec::from_iter((0..4).flat_map(|version| {
        set_version(version);
        let server = site.start(flags.unwrap_or_default());
        ["bot", "a"].map(|model| answer(&server, model))
    }));
    let (server, done) =
        (&flags.map_or_else(|| site.start_tight(), |flags| site.start(flags)), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let clients = ["bot", "a", "bot", "a"].map(|model| {
            scope.spawn(move || {
                let mut seen = std::collections::HashSet::new();
                while !done.load(Relaxed) {
                    let reply = answer(server, model);
                    assert!(known.contains(&reply), "{reply:?}");
                    seen.insert(reply.0);
                }
                seen.len()
            })
        });
        let reloading = scope.spawn(|| {
            for version in 0..reloads {
                set_version(version);
                assert_eq!(reload(server, 200)["replaced"], json!(["bot", "a"]));
            }
        });
        let reloaded = reloading.join();
        done.store(true, Relaxed);
        assert!(reloaded.is_ok() && clients.into_iter().all(|client| client.join().unwrap() > 1));
    });
}

#[test]
fn reloading_under_load_loses_no_request_and_mixes_no_weights() {
    assert_reloads_under_load_mix_nothing(Some(&[]), 60);
    assert_reloads_under_load_mix_nothing(None, 60);
}

#[cfg(target_os = "linux")]
#[test]
fn a_thousand_reloads_leak_nothing() {
    let site = Site::new();
    let mut command = site.command(&[]);
    // glibc counts the freed chunks that each thread caches as in use, and they would hide a small leak.
    command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    let server = Server::start(command);
    let usage_after = |versions: std::ops::Range<usize>| {
        for version in versions {
            site.set_version(version);
            std::fs::remove_dir_all(site.path("adapters")).unwrap();
            save_adapter(&site.path(&format!("adapters/v{version}")), 2, 12, version);
            amend(&site.path("bot/generation_config.json"), json!({"eos_token_id": [0, 200 + version % 100]}));
            if version % 10 == 0 {
                server.choice(json!({"guided_choice": ["a"]}));
            }
            reload(&server, 200);
            server.choice(json!({"model": format!("v{version}"), "prompt": "a b ".repeat(9), "max_tokens": 1}));
        }
        reload(&server, 200);
        let count =
            |name: &str| std::fs::read_dir(format!("/proc/{}/{name}", server.process.id())).unwrap().count() as f64;
        [server.metric("gpt2_heap_bytes"), server.metric("process_resident_memory_bytes"), count("fd"), count("task")]
    };
    let (before, after) = (usage_after(0..100), usage_after(100..1100));
    for ((before, after), slack) in before.into_iter().zip(after).zip([16e3, 2e6, 4.0, 2.0]) {
        assert!(after <= before + slack, "{before} grew to {after}");
    }
}

#[test]
fn an_adapter_never_moves_to_a_model_that_it_was_not_trained_on() {
    let site = Site::new();
    let train_on = |adapter: &str, base: &str| {
        save_adapter(&site.path(adapter), 2, 12, 1);
        amend(&site.path(adapter).join("adapter_config.json"), json!({"base_model_name_or_path": base}));
    };
    ["poet/final", "legal/final", "v2"].iter().for_each(|name| copy_fixture("fine-tunes/base", &site.path(name)));
    let retrain = |name: &str| set_weight(&site.path(name).join("model.safetensors"), "h.0.mlp.c_fc.weight", 0.125);
    ["bot", "poet/final"].into_iter().for_each(retrain);
    train_on("adapters/a", "legal/final");
    let poet = "[models.poet]\nmodel = 'poet/final'\n";
    site.configure(&format!("{poet}[models.legal]\nmodel = 'legal/final'"));
    let server = site.start(&[]);
    let parent = || server.get("/v1/models/a").json(200)["parent"].take();
    assert_eq!(parent(), "legal");

    train_on("adapters/b", "/elsewhere/final");
    assert!(text(&reload(&server, 422)["error"]["message"]).contains("could be"));
    site.configure(&format!("{poet}[models.legal]\nmodel = 'v2'\n[models.bad]\nmodel = './absent'"));
    train_on("adapters/b", "./absent");
    std::fs::create_dir(site.path("absent")).unwrap();
    let reply = reload(&server, 422);
    assert_eq!((changes(&reply), parent()), (json!([[], ["legal", "a"], []]), json!("legal")));
    assert!(text(&reply["errors"][1]).contains("its base, \"bad\", is not being served"), "{reply}");

    std::fs::remove_dir_all(site.path("adapters/b")).unwrap();
    let answer = || server.choice(json!({"model": "a", "prompt": "The", "temperature": 0, "logprobs": 0}));
    let before = answer();
    retrain("v2");
    for tables in [format!("{poet}[models.legal]\nmodel = 'v2'"), poet.to_owned()] {
        site.configure(&tables);
        assert!(text(&reload(&server, 422)["error"]["message"]).contains("no longer served as \"legal\""));
        assert_eq!((parent(), answer()), (json!("legal"), before.clone()));
    }
}

#[test]
fn an_alias_and_the_default_stay_until_their_new_model_serves() {
    let site = Site::new();
    let configure = |models: &[(&str, &str, &str)]| {
        let table = |(name, path, alias): &(&str, &str, &str)| {
            format!("[models.{name}]\nmodel = '{path}'\nalias = [{alias}]\n")
        };
        let tables = String::from_iter(models.iter().map(table));
        std::fs::write(site.path("server.toml"), format!("admin_key = 'admin'\n{tables}")).unwrap();
    };
    configure(&[("first", "bot", ""), ("blue", "bot", "'live'"), ("old", "bot", "'stable'")]);
    let server = site.start(&[]);
    let owners = || {
        let models = server.get("/info").json(200)["models"].take();
        json!(Vec::from_iter(list(&models).iter().map(|model| json!([model["id"], model["aliases"]]))))
    };
    let next = [("green", "next", "'live', 'stable'"), ("blue", "bot", ""), ("first", "bot", "")];
    configure(&next);
    reload(&server, 422);
    assert_eq!(owners(), json!([["first", []], ["blue", ["live"]], ["old", ["stable"]]]));
    copy_fixture("odd", &site.path("next"));
    assert_eq!(changes(&reload(&server, 200)), json!([["green"], [], ["old"]]));
    assert_eq!(owners(), json!([["green", ["live", "stable"]], ["blue", []], ["first", []]]));
}

#[test]
fn a_model_under_a_new_name_takes_the_room_of_the_one_whose_alias_it_takes() {
    let site = Site::new();
    copy_fixture("wide", &site.path("next"));
    let server = site.start_tight();
    let config = std::fs::read_to_string(site.path("server.toml")).unwrap();
    let kept = config.split("[models").next().unwrap();
    std::fs::write(site.path("server.toml"), format!("{kept}[models.m2]\nmodel = 'next'\nalias = 'm0'")).unwrap();
    assert_eq!(changes(&reload(&server, 200)), json!([["m2"], [], ["m1", "m0"]]));
    answer(&server, "m0");
}

#[cfg(unix)]
#[test]
fn while_a_replacement_waits_keys_are_revoked_and_a_crowd_that_fills_the_budget_is_served() {
    let site = Site::new();
    let server = &site.start_tight();
    let stream = server.open(&merged(endless(true), json!({"n": 2})));
    eventually("it runs", || server.metric("vllm:num_requests_running") > 0.0);
    site.set_version(3);
    std::fs::write(site.path("adapters/a/chat_template.jinja"), "{{ messages[0].content }}").unwrap();
    std::thread::scope(|scope| {
        let reloading = scope.spawn(|| reload(server, 200));
        eventually("it has begun", || server.get("/v1/models/bot").json(200)["status"] == "replacing");
        let (mut crowd, body) = (Vec::new(), json!({"model": "a", "prompt": "a ".repeat(20_000)}));
        let waiting = || server.metric("gpt2_model_sequences_waiting{model=\"a\"}") as usize;
        while crowd.len() == waiting() {
            let body = body.clone();
            crowd.push(scope.spawn(move || server.try_post("/tokenize", &body).status));
            eventually("it waits or is refused", || crowd.len() == waiting() || crowd[crowd.len() - 1].is_finished());
        }
        assert_eq!(crowd.pop().unwrap().join().unwrap(), 429);
        let config = std::fs::read_to_string(site.path("server.toml")).unwrap();
        std::fs::write(site.path("server.toml"), format!("api_key = 'new'\n{config}")).unwrap();
        signal(&server.process, "HUP");
        eventually("a key is needed", || server.get("/info").status == 401);
        assert!(!reloading.is_finished() && crowd.len() > 1);
        drop(stream);
        assert_eq!(reloading.join().unwrap()["replaced"], json!(["bot", "a"]));
        crowd.into_iter().for_each(|client| assert_eq!(client.join().unwrap(), 200));
    });
}

#[test]
fn a_replacement_that_waits_for_an_endless_request_gives_up_and_the_old_version_serves_on() {
    let site = Site::new();
    let server = &site.start_tight_with(&["--drain-timeout=0", "--max-batch=1"]);
    let before = ["bot", "a"].map(|model| answer(server, model));
    // One at a time, these take many times the 5 s that a reload always waits.
    let stream = server.open(&merged(endless(true), json!({"n": 24})));
    eventually("it runs", || server.metric("vllm:num_requests_running") > 0.0);
    site.set_version(3);
    std::thread::scope(|scope| {
        let reloading = scope.spawn(|| reload(server, 422));
        eventually("it has begun", || server.get("/v1/models/bot").json(200)["status"] == "replacing");
        assert_eq!(["bot", "a"].map(|model| answer(server, model)), before);
        let reply = reloading.join().unwrap();
        assert!(text(&reply["error"]["message"]).contains("open requests still hold"), "{reply}");
    });
    drop(stream);
    assert_eq!(reload(server, 200)["replaced"], json!(["bot", "a"]));
}

/// The limit leaves nothing outside the plan, so measuring the tokenizer and compiling the template need the budget.
#[test]
fn a_crowd_that_keeps_the_budget_full_does_not_hold_up_a_new_model() {
    let site = Site::new();
    let server = &site.start_tight_with(&["--max-batch=1"]);
    let (is_done, is_full) = (AtomicBool::new(false), AtomicBool::new(false));
    let body = json!({"prompt": "a", "max_tokens": 4, "ignore_eos": true, "n": 100, "logprobs": 20});
    std::fs::write(site.path("bot/chat_template.jinja"), "{{ messages[0].content }}").unwrap();
    let config = std::fs::read_to_string(site.path("server.toml")).unwrap();
    let kept = config.split("[models").next().unwrap();
    std::fs::write(site.path("server.toml"), format!("{kept}[models.odd]\nmodel = {:?}\n", fixture("odd"))).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    if server.try_post(COMPLETIONS, &body).status == 429 {
                        is_full.store(true, Relaxed);
                        std::thread::sleep(std::time::Duration::from_millis(10));
                    }
                }
            });
        }
        let reloading = scope.spawn(|| {
            eventually("the budget is full", || is_full.load(Relaxed));
            reload(server, 200)
        });
        let reply = reloading.join();
        is_done.store(true, Relaxed);
        assert_eq!(changes(&reply.unwrap()), json!([["odd"], ["bot", "a"], ["m0", "m1"]]));
    });
}
