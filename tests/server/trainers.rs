//! Folders as trainers leave them. They and the expected values come from `tests/fixtures/make_trainers.py`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

const STATE: &str = "trainer_state.json";

fn case(name: &str) -> Value {
    expected("trainers/expected.json")[name].take()
}

fn copy_run(to: &Path) {
    for step in ["checkpoint-4", "checkpoint-8", "checkpoint-12"] {
        copy_fixture(&format!("trainers/whole/{step}"), &to.join(step));
    }
    copy_fixture("trainers/whole/tokenizer.json", to);
}

fn run() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy_run(folder.path());
    folder
}

#[track_caller]
fn assert_serves(folder: impl AsRef<Path>, checkpoint: &str, logged: &str) {
    let server = Server::tiny(folder, &[]);
    assert_scores(&server, &case(checkpoint), 1e-4);
    assert!(server.log.contains(logged) && !server.log.contains("WARN"), "{}", server.log);
}

#[test]
fn the_best_checkpoint_is_served_and_otherwise_the_last() {
    assert_serves("trainers/whole", "whole/checkpoint-8", "using checkpoint-8, the best");
    assert_serves("trainers/adapter", "adapter/checkpoint-12", "using checkpoint-12, the last");
    assert_serves("trainers/whole/checkpoint-4", "whole/checkpoint-4", "");
    let outer = tempfile::tempdir().unwrap();
    copy_run(&outer.path().join("results"));
    assert_serves(&outer, "whole/checkpoint-8", "the best");
}

#[test]
fn a_state_is_read_as_python_writes_it_on_any_system() {
    let folder = run();
    let log = "{\"loss\": NaN, \"grad_norm\": Infinity},".repeat(300_000);
    let state = format!(r#"{{"best_model_checkpoint": "C:\\out\\checkpoint-4", "log_history": [{log} {{}}]}}"#);
    fs::write(folder.path().join("checkpoint-12").join(STATE), state).unwrap();
    assert_serves(&folder, "whole/checkpoint-4", "the best");
}

#[test]
fn a_checkpoint_that_is_half_written_is_passed_over() {
    let folder = run();
    let file = |step: &str, name: &str| folder.path().join(step).join(name);
    amend(&file("checkpoint-8", STATE), json!({"best_model_checkpoint": null}));
    fs::write(file("checkpoint-12", STATE), "").unwrap();
    assert_serves(&folder, "whole/checkpoint-8", "as checkpoint-12 is not");
    fs::remove_file(file("checkpoint-12", STATE)).unwrap();
    fs::write(file("checkpoint-12", "model.safetensors"), "cut").unwrap();
    copy_fixture("trainers/whole/checkpoint-4", &folder.path().join("tmp-checkpoint-16"));
    assert_serves(&folder, "whole/checkpoint-8", "as checkpoint-12 is not");

    let stateless = run();
    for step in [4, 8, 12] {
        fs::remove_file(stateless.path().join(format!("checkpoint-{step}/{STATE}"))).unwrap();
    }
    assert_serves(&stateless, "whole/checkpoint-12", "the last");
}

#[test]
fn a_model_at_the_top_wins_and_a_run_with_two_readings_is_refused() {
    let folder = run();
    copy_fixture("trainers/whole/checkpoint-4/config.json", folder.path());
    assert_serves(&folder, "whole/checkpoint-8", "the best");
    copy_fixture("trainers/whole/checkpoint-4", &folder.path().join("final"));
    let message = failure(&mut Server::tiny_command(&folder, &[]));
    assert!(message.contains("several models") && message.contains("checkpoint-8") && message.contains("final"));
    fs::remove_dir_all(folder.path().join("checkpoint-8")).unwrap();
    assert!(
        failure(&mut Server::tiny_command(&folder, &[])).contains("its best checkpoint, \"checkpoint-8\", is gone")
    );
    copy_fixture("trainers/whole/checkpoint-4/model.safetensors", folder.path());
    assert_serves(&folder, "whole/checkpoint-4", "at the top");
}

#[test]
fn trl_s_value_head_is_left_out() {
    assert_serves("trainers/value-head", "value-head", "");
    assert_serves("trainers/value-head-adapter", "value-head-adapter", "");
    let base = fixture("fine-tunes/base");
    let moved = amended("trainers/value-head-adapter", "adapter_config.json", json!({"base_model_name_or_path": base}));
    copy_fixture("fine-tunes/base/config.json", moved.path());
    assert_scores(&Server::tiny(&moved, &[]), &case("value-head-adapter"), 1e-4);
    assert_scores(&Server::tiny(&moved, &["--base-model", base.to_str().unwrap()]), &case("value-head-adapter"), 1e-4);
    fs::remove_file(moved.path().join("adapter_config.json")).unwrap();
    assert!(failure(&mut Server::tiny_command(&moved, &[])).contains("only TRL's value head"));
}

#[test]
fn trainers_adapters_share_a_base() {
    let server = Server::tiny("fine-tunes/base", &["--lora-dir", fixture("trainers").to_str().unwrap()]);
    assert_scores_of(&server, "adapter", &case("adapter/checkpoint-12"), 1e-4);
    assert_scores_of(&server, "value-head-adapter", &case("value-head-adapter"), 1e-4);
}

#[test]
fn the_config_may_name_the_weights() {
    let folder = amended("trainers/value-head", "config.json", json!({"transformers_weights": "later.safetensors"}));
    assert!(failure(&mut Server::tiny_command(&folder, &[])).contains("which is not there"));
    let later = fixture("trainers/whole/checkpoint-12/model.safetensors");
    fs::copy(later, folder.path().join("later.safetensors")).unwrap();
    assert_serves(&folder, "whole/checkpoint-12", "");
    assert_serves(folder.path().join("model.safetensors"), "value-head", "");
    for name in ["../later.safetensors", "tokenizer.json"] {
        amend(&folder.path().join("config.json"), json!({"transformers_weights": name}));
        assert!(failure(&mut Server::tiny_command(&folder, &[])).contains("a safetensors file or index inside"));
    }
}
