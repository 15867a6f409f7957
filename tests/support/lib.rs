//! What the unit tests of every crate share. `tests/fixtures/make.py` writes the files that this reads.

use std::path::{Path, PathBuf};

use checkpoint::{Checkpoint, CheckpointError, Freshness, Sources};
use proptest::test_runner::{Config, RngSeed};
use text::Tokenizer;

pub const FIXTURES: [&str; 3] = ["plain", "odd", "wide"];

/// What transformers gives for one text.
#[derive(serde::Deserialize)]
pub struct Expected {
    pub text: String,
    pub ids: Vec<u32>,
    pub logprobs: Vec<f64>,
    pub last_hidden: Vec<f32>,
    pub chat: Option<String>,
}

/// What `tests/fixtures/make_insides.py` got for the model `odd`.
#[derive(serde::Deserialize)]
pub struct Insides {
    pub ids: Vec<u32>,
    /// `[layer][position][channel]`
    pub states: Vec<Vec<Vec<f32>>>,
    pub lens: Lens,
}

#[derive(serde::Deserialize)]
pub struct Lens {
    /// `[layer][position]`
    pub logprobs: Vec<Vec<f32>>,
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures").join(name)
}

pub fn json<T: serde::de::DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&std::fs::read(fixture(name)).unwrap()).unwrap()
}

pub fn expected(name: &str) -> Expected {
    json(&format!("{name}/expected.json"))
}

pub fn open(path: &Path) -> Result<Checkpoint, CheckpointError> {
    Checkpoint::open(Sources { model: path.to_str().unwrap(), ..Sources::default() }, Freshness::Cached)
}

pub fn checkpoint(name: &str) -> Checkpoint {
    open(&fixture(name)).unwrap()
}

pub fn tokenizer(name: &str) -> Tokenizer {
    Tokenizer::load(&checkpoint(name)).unwrap()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() }
}
