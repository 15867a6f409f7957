//! PEFT adapters. Expected values come from `tests/fixtures/make_fine_tunes.py`.

use serde_json::json;

use crate::harness::*;
use crate::weights::{change_tensors, set_weight};

const CONFIG: &str = "adapter_config.json";

#[test]
fn each_variant_gives_peft_s_log_probabilities_before_and_after_export() {
    let cases = expected("fine-tunes/adapters.json");
    assert_eq!(cases.as_object().unwrap().len(), 15);
    for (name, case) in cases.as_object().unwrap() {
        println!("{name}");
        let adapter = fixture("fine-tunes/adapters").join(name);
        assert_scores(&Server::tiny(&adapter, &[]), case, 1e-4);
        assert_scores(&Server::tiny(&adapter, &["--precision=int8"]), case, 0.3);
        assert_scores(&exported(&adapter, &[]), case, 1e-4);
    }
}

#[test]
fn the_base_is_the_weights_beside_the_adapter_or_the_one_that_is_named() {
    let folder = amended("fine-tunes/adapters/dora", CONFIG, json!({"base_model_name_or_path": "/content/gone"}));
    let (case, base) = (&expected("fine-tunes/adapters.json")["dora"], fixture("fine-tunes/base"));
    assert!(failure(&mut Server::tiny_command(&folder, &[])).contains("--base-model"));
    assert!(failure(Server::tiny_command(&folder, &["--base-model"]).arg(fixture("plain"))).contains("trained on"));
    assert_scores(&Server::tiny(&folder, &["--base-model", base.to_str().unwrap()]), case, 1e-4);
    copy_fixture("fine-tunes/base", folder.path());
    assert_scores(&Server::tiny(&folder, &[]), case, 1e-4);
}

#[test]
fn an_adapter_that_is_more_than_a_sum_is_refused() {
    for (keys, reason) in [
        (json!({"init_lora_weights": "pissa"}), "altered weights"),
        (json!({"peft_type": "IA3"}), "only LORA"),
        (json!({"alora_invocation_tokens": [1]}), "alora_invocation_tokens"),
        (json!({"use_dora": true}), "lora_magnitude_vector"),
    ] {
        let folder = amended("fine-tunes/adapters/plain", CONFIG, keys);
        let message = failure(Server::tiny_command(&folder, &["--base-model"]).arg(fixture("fine-tunes/base")));
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn the_advice_for_another_kind_is_what_peft_can_do() {
    for kind in list(&expected("trainers/expected.json")["kinds"]) {
        let folder = amended("fine-tunes/adapters/plain", CONFIG, kind["config"].clone());
        let message = failure(&mut Server::tiny_command(&folder, &[]));
        let advice = ["merge_and_unload()", "cannot be merged"].map(|advice| message.contains(advice));
        assert_eq!(advice, [kind["merges"] == true, kind["merges"] == false], "{message}");
    }
}

const BASE: &str = "fine-tunes/base";

/// A copy of the plain adapter that names this base, and the flag that serves it as `tuned`.
fn trained_on(base: impl serde::Serialize) -> (tempfile::TempDir, String) {
    let folder = amended("fine-tunes/adapters/plain", CONFIG, json!({"base_model_name_or_path": base}));
    let flag = format!("--lora=tuned={}", folder.path().display());
    (folder, flag)
}

fn copy_of_base(is_retrained: bool) -> tempfile::TempDir {
    let folder = amended(BASE, "config.json", json!({}));
    let weights = folder.path().join("model.safetensors");
    // Either way, the copy is in another type than the original.
    match is_retrained {
        true => set_weight(&weights, "h.1.mlp.c_fc.weight", 0.125),
        false => change_tensors(&weights, "", |_| {}),
    }
    folder
}

#[test]
fn an_adapter_goes_on_a_copy_of_its_base_and_on_other_weights_only_if_it_is_told_to() {
    let ((_adapter, lora), case) = (trained_on(fixture(BASE)), &expected("fine-tunes/adapters.json")["plain"]);
    let (copy, other) = (copy_of_base(false), copy_of_base(true));
    assert_scores_of(&Server::tiny(&copy, &[&lora]), "tuned", case, 1e-4);
    let server = Server::tiny(&other, &[&lora, &format!("--serve=copy={}", copy.path().display())]);
    assert_eq!(server.get("/v1/models/tuned").json(200)["parent"], "copy");

    let message = failure(&mut Server::tiny_command(&other, &[&lora]));
    assert!(message.contains("is another model") && message.contains("--base-model"), "{message}");
    assert!(!message.contains("KV pool"), "{message}");
    for pairing in ["--base-model=mine".to_owned(), format!("--base-model={}", other.path().display())] {
        let server = Server::tiny(&other, &[&lora, "--alias=mine", &pairing]);
        assert!(server.get("/v1/models/tuned").json(200)["parent"].is_string());
    }
}

#[test]
fn an_adapter_whose_base_cannot_be_found_goes_only_on_the_model_that_was_given() {
    let (case, served) =
        (&expected("fine-tunes/adapters.json")["plain"], format!("--serve=a={}", fixture(BASE).display()));
    for base in [json!(null), json!(""), json!("/content/gone"), json!("team/private")] {
        let (_adapter, lora) = trained_on(base);
        let server = Server::tiny(BASE, &[&lora]);
        assert_scores_of(&server, "tuned", case, 1e-4);
        assert!(!server.log.contains("WARN"), "{}", server.log);
        let unnamed = || {
            let mut command = binary();
            command.env("GPT2_MODEL", "").args([&served, &lora, "--precision=f32"]);
            command
        };
        assert!(failure(&mut unnamed()).contains("give its base as --model"));
        let mut paired = unnamed();
        paired.arg("--base-model=a");
        assert_scores_of(&Server::start(paired), "tuned", case, 1e-4);
    }
}

#[test]
fn other_weights_beside_an_adapter_are_used_only_if_they_are_named() {
    let ((folder, _), case) = (trained_on(fixture(BASE)), &expected("fine-tunes/adapters.json")["plain"]);
    copy_fixture(BASE, folder.path());
    assert_scores(&Server::tiny(&folder, &[]), case, 1e-4);
    let weights = folder.path().join("model.safetensors");
    set_weight(&weights, "h.1.mlp.c_fc.weight", 2.0);
    assert!(failure(&mut Server::tiny_command(&folder, &[])).contains("the weights beside it are others"));
    let [own, beside] =
        [fixture(BASE), weights].map(|base| Server::tiny(&folder, &["--base-model", base.to_str().unwrap()]));
    assert_scores(&own, case, 1e-4);
    let scored = json!({"prompt": "water", "max_tokens": 0, "echo": true, "logprobs": 0});
    assert_ne!(own.choice(scored.clone()), beside.choice(scored));
}

/// The models are snapshots that were placed in a cache by hand.
#[test]
fn an_adapter_of_one_hub_model_is_refused_on_another() {
    let cache = tempfile::tempdir().unwrap();
    for repository in ["models--openai-community--gpt2", "models--distilbert--distilgpt2"] {
        let (folder, commit) = (cache.path().join(repository), "1".repeat(40));
        copy_fixture(BASE, &folder.join("snapshots").join(&commit));
        std::fs::create_dir(folder.join("refs")).unwrap();
        std::fs::write(folder.join("refs/main"), commit).unwrap();
    }
    let command = |flags: &[&str]| {
        let mut command = binary();
        command.env("GPT2_MODEL", "").env("HF_HUB_CACHE", cache.path()).env("HF_HUB_OFFLINE", "1").args(flags);
        command
    };
    let parent = |flags: &[&str]| Server::start(command(flags)).get("/v1/models/tuned").json(200)["parent"].take();
    let [(_a, of_gpt2), (_b, of_distil), (_c, of_none)] =
        [json!("gpt2"), json!("distilgpt2"), json!(null)].map(trained_on);
    let (distil, served) = ("--model=distilbert/distilgpt2", "--serve=distil=distilbert/distilgpt2");
    for flags in [&[distil, &of_gpt2][..], &[served, &of_gpt2], &[&of_distil], &[&of_none]] {
        assert!(failure(&mut command(flags)).contains("--base-model"), "{flags:?}");
    }
    let folders = [true, false].map(copy_of_base);
    let snapshot = cache.path().join("models--distilbert--distilgpt2/snapshots").join("1".repeat(40));
    let [retrained, copy, snapshot] =
        [folders[0].path(), folders[1].path(), &snapshot].map(|path| format!("--model={}", path.display()));
    let [(_d, of_path), (_e, of_absent)] = ["/gone/models--gpt2/snapshots/1/", "team/absent"].map(trained_on);
    for flags in [[&*retrained, &of_gpt2], [distil, &of_path], [&snapshot, &of_absent]] {
        assert!(failure(&mut command(&flags)).contains("is another model"), "{flags:?}");
    }
    assert!(parent(&[&copy, &of_gpt2]).is_string());
    assert_eq!(parent(&[distil, "--serve=own=124M", &of_path]), "own");
    assert_eq!(parent(&[&of_gpt2]), "openai-community/gpt2");
    assert_eq!(parent(&[distil, "--serve=own=124M", &of_gpt2]), "own");
    assert_eq!(parent(&[served, &of_distil]), "distil");
    assert_eq!(parent(&[served, &of_gpt2, "--base-model=distil"]), "distil");
}
