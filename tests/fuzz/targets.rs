//! The fuzz targets, in one program so that they share a build. `./run` names one in `FUZZ_TARGET`.

#![no_main]

use std::alloc::System;

use cap::Cap;
use checkpoint::{Checkpoint, Definition, Freshness, Sources};
use gpt2_server::fuzz;

/// An input that makes a parser allocate more than this aborts the program, which the fuzzer reports.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, 256 << 20);

fn setting(name: &str) -> String {
    std::env::var(name).expect("tests/fuzz/run sets it")
}

/// Writes the input over `FUZZ_FILE`, one file of the model at `FUZZ_MODEL`, and reads that model as start-up does.
fn checkpoint_file(bytes: &[u8]) -> checkpoint::Result<()> {
    std::fs::write(setting("FUZZ_FILE"), bytes).expect("the copy is writable");
    let sources = Sources { model: &setting("FUZZ_MODEL"), ..Sources::default() };
    let mut model = Checkpoint::open(sources, Freshness::Cached)?;
    for (name, shape) in model.architecture.tensors() {
        assert_eq!(model.read_all(&name)?.len(), shape.iter().product::<usize>());
    }
    Definition::read(model.tokenizer_files()?, model.architecture.vocab).map(drop)
}

fn run_target(bytes: &[u8]) {
    match setting("FUZZ_TARGET").as_str() {
        "checkpoint" => drop(checkpoint_file(bytes)),
        "request_body" => fuzz::request_body(bytes),
        "table" => fuzz::table(bytes),
        other => panic!("there is no target named {other}"),
    }
}

libfuzzer_sys::fuzz_target!(init: fuzz::run_if_sandbox(&HEAP), |bytes: &[u8]| run_target(bytes));
