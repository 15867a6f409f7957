//! A worker that dies or hangs, which no request can bring about.

use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use serde_json::{Value, json};

use super::{Access, App, Limits, Ready, listen};
use crate::api::models::Catalogue;
use crate::backend::{Backend, BackendError, Batch, Sink};
use crate::config::{EngineSettings, ModelSettings};
use crate::service::Service;
use crate::testing;

/// Runs until three sequences are in one step.
struct Faulty(Box<dyn Backend>, fn() -> Result<(), BackendError>);

impl Backend for Faulty {
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> Result<(), BackendError> {
        if batch.rows().len() == 3 { self.1() } else { self.0.step(batch, sink) }
    }
}

#[derive(Parser)]
struct Settings {
    #[command(flatten)]
    model: ModelSettings,
    #[command(flatten)]
    engine: EngineSettings,
}

/// Returns why the server ended, once a whole reply and a stream have each been told.
fn ends_open_requests(fault: fn() -> Result<(), BackendError>) -> String {
    let Settings { model, engine } =
        Settings::parse_from(["", "--no-draft", "--threads=1", "--model", testing::fixture("plain").to_str().unwrap()]);
    let (service, worker) = Service::start_with(&model, &engine, |backend| Box::new(Faulty(backend, fault))).unwrap();
    let (service, patience) = (Arc::new(service), Duration::from_secs(30));
    let app = App::new(Limits { connections: 8, client_timeout: patience, drain_timeout: patience }, Access::default());
    app.set_ready(Ready { catalogue: Catalogue::new(&service, "", &[]), service: Arc::clone(&service) });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(listen("127.0.0.1", 0)).unwrap();
    let url = format!("http://{}/v1/completions", listener.local_addr().unwrap());
    let client = std::thread::spawn(move || {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let endless = |choices: usize, stream: bool| json!({"n": choices, "stream": stream, "max_tokens": 16384, "context_overflow": "slide", "ignore_eos": true});
        let mut stream = agent.post(&url).send_json(endless(1, true)).unwrap();
        let events = std::thread::spawn(move || stream.body_mut().read_to_string().unwrap());
        let mut whole = agent.post(&url).send_json(endless(2, false)).unwrap();
        (whole.status(), whole.body_mut().read_json::<Value>().unwrap(), events.join().unwrap())
    });
    let ended = runtime.block_on(app.run(listener, service.supervise(worker, 2), std::future::pending));
    runtime.shutdown_background();
    let (status, whole, events) = client.join().unwrap();
    assert!(status.is_server_error() && whole["error"]["type"] == "server_error", "{whole}");
    assert!(events.rsplit("data: ").nth(1).unwrap().contains("server_error"));
    ended.unwrap_err().to_string()
}

#[test]
fn a_worker_that_fails_ends_the_server() {
    assert!(ends_open_requests(|| Err(std::io::Error::other("no luck").into())).contains("no luck"));
}

#[test]
fn a_worker_that_panics_ends_the_server() {
    assert!(ends_open_requests(|| panic!("on purpose")).contains("died"));
}

#[test]
fn a_worker_that_hangs_ends_the_server() {
    let hang = || {
        std::thread::sleep(Duration::from_secs(600));
        Ok(())
    };
    assert!(ends_open_requests(hang).contains("no progress for 2 s"));
}
