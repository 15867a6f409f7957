//! The entry points of the fuzz targets in `tests/fuzz`.

use std::alloc::System;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cap::Cap;
use tokio::runtime::Runtime;

use crate::api::endpoints::ENDPOINTS;
use crate::api::{Answer, Arrival, Endpoint, Result, UrlNames};
use crate::host::{self, Caller, Host};
pub use crate::jobs::fuzz_table as table;
use crate::sandbox;
use crate::settings::HostSettings;

/// A request may ask for thousands of tokens, which would find nothing that its first few do not.
const PATIENCE: Duration = Duration::from_millis(20);

/// The sandbox is this same program, started again.
pub fn run_if_sandbox(heap: &'static Cap<System>) {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == sandbox::ARGUMENT) {
        std::process::exit(sandbox::child::run(heap).is_err().into());
    }
}

/// Has a tiny model answer a body. The first byte picks the endpoint. No input may be the server's fault.
pub fn request_body(bytes: &[u8]) {
    static SERVER: LazyLock<(Arc<Host>, Runtime)> = LazyLock::new(|| {
        let settings = [("threads", "1"), ("memory-limit", "160MiB")];
        let settings = HostSettings::with("tests/fixtures/plain", &settings).expect("the settings are valid");
        let (host, _worker) = Host::start(&settings, Caller::Program).expect("the fixture loads");
        (host, host::runtime(1).expect("a thread starts"))
    });
    let (Some((&choice, body)), (host, runtime)) = (bytes.split_first(), &*SERVER) else { return };
    let endpoint = &ENDPOINTS[usize::from(choice) % ENDPOINTS.len()];
    runtime.block_on(async {
        if let Ok(Err(error)) = tokio::time::timeout(PATIENCE, answer(host, endpoint, body)).await {
            assert!(error.status < 500, "{error}");
        }
        // Memory that is never returned shows as a hang.
        host.until_idle().await;
    });
}

async fn answer(host: &Host, endpoint: &'static Endpoint, bytes: &[u8]) -> Result<()> {
    let names =
        UrlNames { model: None, task: endpoint.path.starts_with("/pipeline").then(|| "feature-extraction".to_owned()) };
    let mut arrival = Arrival::new(host, endpoint, names)?;
    arrival.body.extend_from_slice(bytes)?;
    if let Answer::Stream(mut frames) = arrival.answer(host).await? {
        while !frames.next().await?.is_last {}
    }
    Ok(())
}
