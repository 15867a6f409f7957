//! Checks how the server ends when its worker dies or hangs, which no request can cause.

use std::time::Duration;

use backend::{BackendError, Batch};
use serde_json::{Value, json};

use super::{LONG, Parts, client, start};
use crate::testing::Hooked;

/// Checks that a streamed and an unstreamed request both get an error, and returns why the server ended.
fn ends_open_requests(fault: fn() -> Result<(), BackendError>) -> String {
    // The backend works until a batch has three sequences.
    let hook = move |batch: &Batch| if batch.rows().len() == 3 { fault() } else { Ok(()) };
    let Parts { host, worker, app, listeners, runtime } =
        start("plain", LONG, move |backend| Box::new(Hooked(backend, hook)));
    let url = format!("http://{}/v1/completions", listeners.address);
    let asked = std::thread::spawn(move || {
        let agent = client();
        let endless = |choices: usize, stream: bool| json!({"n": choices, "stream": stream, "max_tokens": 16384, "context_overflow": "slide", "ignore_eos": true});
        let mut stream = agent.post(&url).send_json(endless(1, true)).unwrap();
        let events = std::thread::spawn(move || stream.body_mut().read_to_string().unwrap());
        let mut whole = agent.post(&url).send_json(endless(2, false)).unwrap();
        (whole.status(), whole.body_mut().read_json::<Value>().unwrap(), events.join().unwrap())
    });
    let model = async { std::io::Error::other(host.supervise(worker, 2).await) };
    let ended = runtime.block_on(app.run(listeners, model, std::future::pending));
    runtime.shutdown_background();
    let (status, whole, events) = asked.join().unwrap();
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
