//! `--device gpu`, on the machine's first adapter. Debian's mesa-vulkan-drivers gives any machine one.

use serde_json::{Value, json};

use crate::harness::*;
use crate::{reload, several_models};

fn on_gpu(name: &str, flags: &[&str]) -> Server {
    Server::tiny(name, &[&["--device", "gpu"], flags].concat())
}

/// One of many kinds of request, and the part of its reply that must be repeatable.
fn mixed(server: &Server, index: usize) -> Value {
    let prompt: Vec<usize> = (0..1 + index * 7 % 40).map(|place| (place * (1 + index % 3)) % 5 + 60).collect();
    let more =
        match index % 10 {
            0 => return server.post("/v1/embeddings", json!({"input": prompt}))["data"].take(),
            1 => return server.post("/v1/surprisal", json!({"input": "The gate.", "bow_correction": index % 20 == 1}))
                ["data"]
                .take(),
            2 => json!({"echo": true, "logprobs": 3}),
            3 => json!({"guided_regex": "[a-f]{3}"}),
            4 => json!({"temperature": 0, "repetition_penalty": 0.3, "logprobs": 0, "max_tokens": 12}),
            5 => json!({"top_k": 9, "n": 3}),
            6 => json!({"top_p": 0.8, "presence_penalty": 1, "logit_bias": {"61": 4}, "logprobs": 1}),
            7 => json!({"min_p": 0.1, "no_repeat_ngram_size": 2, "min_tokens": 3}),
            8 => {
                json!({"logit_bias": (0..384).map(|id| (id.to_string(), id % 3)).collect::<std::collections::BTreeMap<_, _>>()})
            }
            _ => json!({"temperature": 0, "logit_bias": {"60": 50}, "frequency_penalty": 2, "max_tokens": 20}),
        };
    server.post(COMPLETIONS, merged(json!({"prompt": prompt, "seed": index, "max_tokens": 4}), more))["choices"].take()
}

/// Equal, but for rounding in fractions.
#[track_caller]
fn assert_alike(got: &Value, expected: &Value) {
    match (got, expected) {
        (Value::Array(got), Value::Array(expected)) if got.len() == expected.len() => {
            got.iter().zip(expected).for_each(|(got, expected)| assert_alike(got, expected));
        }
        (Value::Object(got), Value::Object(expected)) if got.keys().eq(expected.keys()) => {
            got.values().zip(expected.values()).for_each(|(got, expected)| assert_alike(got, expected));
        }
        (Value::Number(_), Value::Number(_)) if got.is_f64() => {
            let [got, expected] = numbers([got, expected])[..] else { unreachable!() };
            assert!((got - expected).abs() <= 2e-4 * expected.abs().max(1.0), "{got} is not {expected}");
        }
        _ => assert_eq!(got, expected),
    }
}

#[test]
fn every_kind_of_request_gets_the_cpus_answer() {
    let (cpu, gpu) = (Server::tiny("odd", &[]), on_gpu("odd", &[]));
    (0..40).for_each(|index| assert_alike(&mixed(&gpu, index), &mixed(&cpu, index)));
    let sliding = json!({"prompt": "a", "max_tokens": 130, "context_overflow": "slide", "ignore_eos": true, "repetition_penalty": 1.3});
    assert_eq!(gpu.choice(sliding.clone()), cpu.choice(sliding));
    assert!(gpu.metric("gpt2_cached_tokens") > 0.0);
    let banned = json!({"min_tokens": 1, "stop_token_ids": Vec::from_iter(0..384)});
    assert_eq!(gpu.refusal(COMPLETIONS, banned, 400)["code"], "no_token_allowed");
}

#[test]
fn a_checkpoint_that_lies_the_other_way_round_gets_the_cpus_answer() {
    let servers = [Server::tiny("formats/floats.gguf", &[]), on_gpu("formats/floats.gguf", &[])];
    let [cpu, gpu] =
        servers.map(|server| server.choice(json!({"prompt": [1, 2, 3, 4, 5], "echo": true, "logprobs": 2})));
    assert_alike(&gpu, &cpu);
}

#[test]
fn a_thousand_mixed_requests_are_repeatable_and_allocate_nothing() {
    const LIMIT: f64 = (40 << 20) as f64;
    let server = on_gpu("wide", &["--precision", "int8", "--gpu-memory-limit", "40MiB", "--max-batch", "12"]);
    let usage =
        || ["gpt2_gpu_buffers", "gpt2_gpu_buffer_bytes", "gpt2_gpu_reserved_bytes"].map(|name| server.metric(name));
    let first = mixed(&server, 0);
    let after_first = usage();
    let alone: Vec<Value> = [first].into_iter().chain((1..50).map(|index| mixed(&server, index))).collect();
    std::thread::scope(|scope| {
        for client in 0..19 {
            let (server, alone) = (&server, &alone);
            scope.spawn(move || {
                (0..50)
                    .map(|turn| (turn + 3 * client) % 50)
                    .for_each(|index| assert_eq!(mixed(server, index), alone[index]))
            });
        }
    });
    assert_eq!(usage(), after_first);
    let [buffers, bytes, reserved] = after_first;
    assert!(buffers > 0.0 && 0.0 < bytes && bytes <= reserved && reserved <= LIMIT, "{after_first:?}");
    assert_eq!(server.metric("gpt2_gpu_memory_limit_bytes"), LIMIT);
}

#[test]
fn common_settings_read_back_no_logits() {
    let server = on_gpu("plain", &["--no-draft"]);
    for settings in [json!({}), json!({"top_p": 0.9, "top_k": 50, "repetition_penalty": 1.2, "logprobs": 20})] {
        let counts = || ["gpt2_gpu_steps", "gpt2_gpu_read_bytes"].map(|name| server.metric(name));
        let before = counts();
        server.post(COMPLETIONS, merged(json!({"prompt": "The gate", "max_tokens": 10, "ignore_eos": true}), settings));
        let [steps, bytes] = counts();
        assert!(steps - before[0] == 10.0 && bytes - before[1] < 10.0 * 200.0, "{steps} and {bytes} from {before:?}");
    }
}

#[test]
fn the_limit_sizes_the_pool_and_one_too_small_names_what_is_needed() {
    let refusal = failure(&mut Server::tiny_command("plain", &["--device", "gpu", "--gpu-memory-limit", "1MiB"]));
    assert!(refusal.contains("a GPU memory limit of 1.0 MiB"), "{refusal}");
    let smallest = refusal.split("works is ").nth(1).unwrap().split('.').next().unwrap();
    let pool = |limit| {
        let server = on_gpu("plain", &["--gpu-memory-limit", limit]);
        assert!(server.log.contains("GPU memory plan"));
        assert!(server.metric("gpt2_gpu_reserved_bytes") <= server.metric("gpt2_gpu_memory_limit_bytes"));
        server.metric("gpt2_gpu_memory_planned_bytes{part=\"kv_pool\"}")
    };
    // One context is 256 positions of K and V, each 48 floats, in 2 layers.
    let context = f64::from(256 * 2 * 48 * 4 * 2);
    assert!(pool(smallest) < 8.0 * context && pool("1GiB") == 32.0 * context);
}

#[test]
fn devices_lists_what_device_can_name() {
    let listing = success(binary().arg("devices"));
    let first = listing.lines().nth(1).expect("no adapter; install mesa-vulkan-drivers");
    assert!(listing.starts_with("cpu") && first.starts_with("gpu:0"), "{listing}");
    let server = Server::tiny("wide", &["--device", "GPU:0"]);
    assert_eq!(server.log.contains("is a software adapter"), first.contains(": software,"));
    let start = |flags: &[&str]| failure(&mut Server::tiny_command("wide", flags));
    assert!(start(&["--device", "gpu:99"]).contains("no such GPU"));
    assert!(start(&["--device", "cuda"]).contains("expected cpu, gpu"));
    assert!(start(&["--gpu-memory-limit", "1GiB"]).contains("needs --device gpu"));
    assert!(start(&["--device", "gpu", "--backend", "candle"]).contains("only on the CPU"));
}

#[cfg(target_os = "linux")]
#[test]
fn no_adapter_is_an_error_and_the_cpu_loads_no_driver() {
    let mut command = Server::tiny_command("wide", &["--device", "gpu"]);
    command.envs(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"].map(|name| (name, "/nonexistent.json")));
    assert!(failure(&mut command).contains("no GPU adapter was found"));
    let has_driver = |server: Server| {
        std::fs::read_to_string(format!("/proc/{}/maps", server.process.id())).unwrap().contains("libvulkan")
    };
    assert!(!has_driver(Server::tiny("wide", &[])) && has_driver(on_gpu("wide", &[])));
}

/// Only the software device takes its memory from the process, where a test can run it short.
#[cfg(target_os = "linux")]
#[test]
fn a_refused_allocation_shrinks_the_default_pool_and_fails_a_chosen_limit() {
    let listing = success(binary().arg("devices"));
    let software = listing.lines().find(|line| line.contains(": software,")).expect("install mesa-vulkan-drivers");
    let refusal = |flags: &[&str]| {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", r#"ulimit -v 730000 && exec "$0" "$@""#]).arg(binary().get_program());
        command.args(["--device", software.split(' ').next().unwrap(), "--precision", "f32"]).args(flags);
        failure(command.env("LP_NUM_THREADS", "2").env("RUST_LOG", "info"))
    };
    let _turn = crate::gpt2::turn();
    let (chosen, default) = (refusal(&["--gpu-memory-limit", "1GiB"]), refusal(&[]));
    assert!(
        chosen.contains("refused") && chosen.contains("This plan needs 102") && !chosen.contains("half"),
        "{chosen}"
    );
    assert!(default.matches("trying with half").count() == 3 && default.contains("This plan needs 63"), "{default}");
}

#[test]
fn beams_and_bans_give_the_tokens_of_generate() {
    crate::decoding::assert_cases_as_generate(&on_gpu("plain", &[]), 10);
}

#[test]
fn adapters_and_several_models_share_the_device() {
    several_models::assert_adapters_are_peft_s(&["--device=gpu", "--max-batch=2"]);
    several_models::assert_company_changes_nothing(&["--device=gpu", "--precision=int8"]);
}

#[test]
fn reloading_under_load_mixes_no_weights() {
    reload::assert_reloads_under_load_mix_nothing(Some(&["--device=gpu"]), 4);
}
