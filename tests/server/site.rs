//! A deployment's folder, whose files the tests of reloading change under a running server.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;
use crate::weights::{save_adapter, set_weight};

pub const RELOAD: &str = "/admin/reload";
pub const MATRIX: &str = "h.0.mlp.c_fc.weight";

pub fn reload(server: &Server, status: u16) -> Value {
    server.send_with("POST", RELOAD, &[("authorization", "Bearer admin")], b"").json(status)
}

/// A folder with a config file, a model, and one adapter in a folder of them.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        copy_fixture("fine-tunes/base", &site.path("bot"));
        save_adapter(&site.path("adapters/a"), 2, 12, 1);
        site.configure("");
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn configure(&self, more: &str) {
        let common = "model = 'bot'\nlora_dir = 'adapters'\nadmin_key = 'admin'\nprecision = 'f32'\n";
        std::fs::write(self.path("server.toml"), [common, more].concat()).unwrap();
    }

    pub fn command(&self, flags: &[&str]) -> Command {
        let mut command = binary();
        command.current_dir(&self.0).args(["--config", "server.toml"]).args(flags);
        command
    }

    pub fn start(&self, flags: &[&str]) -> Server {
        Server::start(self.command(flags))
    }

    pub fn start_tight(&self) -> Server {
        self.start_tight_with(&[])
    }

    /// The limit holds one version of the model, and not two.
    pub fn start_tight_with(&self, flags: &[&str]) -> Server {
        let models = |index| format!("[models.m{index}]\nmodel = {:?}\n", fixture("wide"));
        self.configure(&String::from_iter((0..2).map(models)));
        let limit = least_limit(self.command(flags)) << 20;
        let roomy = self.start(&[flags, &[&format!("--memory-limit={limit}")]].concat());
        let page = roomy.get("/metrics").body;
        let parts = page.lines().filter(|line| line.starts_with("gpt2_memory_planned_bytes{"));
        let fixed = parts.filter(|line| !line.contains("kv_pool") && !line.contains("requests"));
        let fixed: f64 = fixed.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
        let blocks: f64 = page.split("num_gpu_blocks=\"").nth(1).unwrap().split('"').next().unwrap().parse().unwrap();
        let context = roomy.get("/v1/models/m0").json(200)["max_model_len"].as_f64().unwrap().max(64.0);
        let pool = roomy.metric("gpt2_memory_planned_bytes{part=\"kv_pool\"}") / blocks * (context / 16.0).ceil();
        let limit = (fixed + pool) as usize + (16 << 20) + 4096;
        self.start(&[flags, &[&format!("--memory-limit={limit}")]].concat())
    }

    pub fn set_version(&self, version: usize) {
        set_weight(&self.path("bot/model.safetensors"), MATRIX, version as f32);
    }
}

/// A reply's fingerprint and its choices.
pub fn answer(server: &Server, model: &str) -> (Value, Value) {
    let body =
        json!({"model": model, "prompt": vec![5; 20], "max_tokens": 40, "ignore_eos": true, "seed": 1, "logprobs": 0});
    let mut reply = server.post(COMPLETIONS, body);
    (reply["system_fingerprint"].take(), reply["choices"].take())
}
