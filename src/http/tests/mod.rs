//! Server tests that need access to the inside of the process.

mod charges;
mod routes;
mod waiting;
mod worker;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use backend::Backend;
use tokio::runtime::Runtime;

use super::listeners::Listeners;
use super::{Access, App, Limits, Origins, listen};
use crate::host::{Caller, Host, Loader, WorkerThread};
use crate::settings::HostSettings;
use crate::testing;

const LONG: Duration = Duration::from_secs(600);

/// A server that is listening but not yet running.
struct Parts {
    host: Arc<Host>,
    worker: WorkerThread,
    app: Arc<App>,
    listeners: Listeners,
    runtime: Runtime,
}

fn start(
    model: &str,
    queue_timeout: Duration,
    wrap: impl FnOnce(Box<dyn Backend>) -> Box<dyn Backend> + Send + 'static,
) -> Parts {
    let settings =
        HostSettings { speculation: false, threads: 1, ..HostSettings::new(testing::fixture(model).to_str().unwrap()) };
    let (Loader { host, .. }, worker) = Loader::start(&settings, Caller::Program, Some(Box::new(wrap))).unwrap();
    let runtime = Runtime::new().unwrap();
    let limits = Limits { connections: 64, client_timeout: LONG, queue_timeout, drain_timeout: LONG };
    let app = App::new(
        limits,
        Access::default(),
        Origins::default(),
        runtime.handle().clone(),
        tokio::sync::mpsc::channel(1).0,
    );
    app.set_ready(Arc::clone(&host));
    Parts { host, worker, app, listeners: runtime.block_on(listen("127.0.0.1", 0)).unwrap(), runtime }
}

impl Parts {
    /// Serves until the process ends.
    fn run(self) -> (Arc<Host>, SocketAddr) {
        let Self { host, app, listeners, runtime, .. } = self;
        let (address, never) = (listeners.address, std::future::pending::<std::io::Error>());
        std::thread::spawn(move || runtime.block_on(app.run(listeners, never, std::future::pending)));
        (host, address)
    }
}

fn client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().timeout_global(Some(Duration::from_secs(120)));
    config.http_status_as_error(false).proxy(None).build().new_agent()
}
