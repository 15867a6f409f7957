//! What can be seen only from inside the server's process.

mod charges;
mod waiting;
mod worker;

use std::net::SocketAddr;
use std::sync::Arc;

use clap::Parser;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::{Access, App, Limits, Ready, listen};
use crate::api::models::Catalogue;
use crate::backend::Backend;
use crate::config::{EngineSettings, HttpSettings, ModelSettings};
use crate::service::{Caller, Service, WorkerThread};
use crate::testing;

#[derive(Parser)]
struct Settings {
    #[command(flatten)]
    model: ModelSettings,
    #[command(flatten)]
    engine: EngineSettings,
    #[command(flatten)]
    http: HttpSettings,
}

/// A server that is listening but not yet running.
struct Parts {
    service: Arc<Service>,
    worker: WorkerThread,
    app: Arc<App>,
    listener: TcpListener,
    runtime: Runtime,
}

fn start(model: &str, flags: &[&str], wrap: impl FnOnce(Box<dyn Backend>) -> Box<dyn Backend>) -> Parts {
    let model = testing::fixture(model);
    let arguments = ["", "--no-draft", "--threads=1", "--model", model.to_str().unwrap()];
    let Settings { model, engine, http } = Settings::parse_from([&arguments, flags].concat());
    let (service, worker) = Service::start_with(&model, &engine, Caller::Program, wrap).unwrap();
    let (service, runtime) = (Arc::new(service), Runtime::new().unwrap());
    let app = App::new(Limits::new(&http, &engine), Access::default(), runtime.handle().clone());
    app.set_ready(Ready { catalogue: Catalogue::new(&service, "", &[]), service: Arc::clone(&service) });
    Parts { service, worker, app, listener: runtime.block_on(listen("127.0.0.1", 0)).unwrap(), runtime }
}

impl Parts {
    /// Serves until the process ends.
    fn run(self) -> (Arc<Service>, SocketAddr) {
        let Self { service, app, listener, runtime, .. } = self;
        let (address, never) = (listener.local_addr().unwrap(), std::future::pending::<std::io::Error>());
        std::thread::spawn(move || runtime.block_on(app.run(listener, never, std::future::pending)));
        (service, address)
    }
}

fn client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().timeout_global(Some(std::time::Duration::from_secs(120)));
    config.http_status_as_error(false).proxy(None).build().new_agent()
}
