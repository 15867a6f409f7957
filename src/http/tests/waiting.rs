//! Checks which requests wait, and for how long, when part of the server is stalled.

use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use backend::Batch;
use serde_json::{Value, json};

use super::{LONG, client, start};
use crate::testing::Hooked;

#[test]
fn a_request_that_does_not_start_in_time_gets_503_and_one_that_did_goes_on() {
    // Each step waits until `hold` is dropped.
    let (hold, held) = mpsc::channel();
    let wait = move |_: &Batch| held.recv().or(Ok(()));
    let (host, address) = start("plain", Duration::from_secs(1), |backend| Box::new(Hooked(backend, wait))).run();
    let post = |path: &str, body: Value| client().post(format!("http://{address}{path}")).send_json(body).unwrap();
    std::thread::scope(|scope| {
        let started = scope.spawn(|| post("/v1/completions", json!({})).status());
        while host.stats().running.get() == 0 {
            std::thread::yield_now();
        }
        let requests = [
            ("/v1/completions", json!({})),
            ("/v1/completions", json!({"stream": true})),
            ("/v1/embeddings", json!({"input": "a"})),
        ];
        let late = requests.map(|(path, body)| scope.spawn(|| post(path, body))).map(|late| late.join().unwrap());
        drop(hold);
        for mut answer in late {
            assert_eq!((answer.status().as_u16(), answer.headers()["retry-after"].to_str().unwrap()), (503, "1"));
            assert_eq!(answer.body_mut().read_json::<Value>().unwrap()["error"]["code"], "queue_timeout");
        }
        assert_eq!(started.join().unwrap(), 200);
    });
    assert_eq!(post("/v1/completions", json!({})).status(), 200);
}

#[test]
fn probes_are_answered_while_every_other_thread_is_busy() {
    let parts = start("plain", LONG, |backend| backend);
    let (runtime, (_host, address)) = (parts.runtime.handle().clone(), parts.run());
    let threads = runtime.metrics().num_workers();
    let barrier = Arc::new(Barrier::new(threads + 1));
    for barrier in vec![Arc::clone(&barrier); threads] {
        runtime.spawn(async move { [barrier.wait(), barrier.wait()] });
    }
    barrier.wait();
    let client = client();
    let statuses =
        ["/health", "/health/live", "/health?again"].map(|path| client.get(format!("http://{address}{path}")).call());
    barrier.wait();
    assert_eq!(statuses.map(|answer| answer.unwrap().status()), [200; 3]);
}
