//! `gpt2-server serve`

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Handle;

use super::Error;
use crate::api::models::Catalogue;
use crate::config::{Address, EngineSettings, HttpSettings, ModelSettings};
use crate::http::{self, Access, App, Limits, Ready};
use crate::memory::{MAX_SILENT_CONNECTIONS, MAX_WAITING_CONNECTIONS};
use crate::platform;
use crate::service::{self, Caller, Service};

/// Enough to keep up with the model's threads, whose cores these share.
const MODEL_THREADS_PER_IO_THREAD: usize = 8;
const MAX_IO_THREADS: usize = 4;
/// One can tokenise while the other parses, serialises and passes masks on.
const HANDLER_THREADS: usize = 2;
/// Beside connections: the model's files, downloads, and the runtime's own.
const OTHER_OPEN_FILES: usize = 128;

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    model: ModelSettings,
    #[command(flatten)]
    engine: EngineSettings,
    #[command(flatten)]
    pub http: HttpSettings,
}

impl Serve {
    pub fn run(self) -> Result<(), Error> {
        let io_threads = self.model.threads().div_ceil(MODEL_THREADS_PER_IO_THREAD).min(MAX_IO_THREADS);
        let (runtime, handlers) = (service::runtime(io_threads)?, service::runtime(HANDLER_THREADS)?);
        let result = runtime.block_on(self.serve(handlers.handle().clone()));
        // A download or the worker may still be going, and neither has anything to save.
        runtime.shutdown_background();
        handlers.shutdown_background();
        result
    }

    async fn serve(&self, handlers: Handle) -> Result<(), Error> {
        let (stop, access) = (platform::stop_requests()?, Access::new(&self.http)?);
        let Address { host, port } = &self.http.address;
        let listener =
            http::listen(host, *port).await.map_err(|error| format!("cannot listen on {host} port {port}: {error}"))?;
        let address = listener.local_addr()?;
        let url = format!("http://{address}");
        tracing::info!("listening on {url}");
        if !address.ip().is_loopback() && !access.needs_key() {
            tracing::warn!("anyone who can reach this address can use the server; set --api-key to prevent that");
        }
        let limits = Limits::new(&self.http, &self.engine);
        platform::allow_open_files(
            limits.connections + MAX_WAITING_CONNECTIONS + MAX_SILENT_CONNECTIONS + OTHER_OPEN_FILES,
        );
        let app = App::new(limits, access, handlers);
        let model = async {
            let Err(error) = self.load_and_supervise(&app, &url).await;
            error
        };
        app.run(listener, model, stop).await
    }

    async fn load_and_supervise(&self, app: &App, url: &str) -> Result<Infallible, Error> {
        let (started, model, engine) = (Instant::now(), self.model.clone(), self.engine.clone());
        let (service, worker) =
            tokio::task::spawn_blocking(move || Service::start(&model, &engine, Caller::Program)).await??;
        let service = Arc::new(service);
        let catalogue = Catalogue::new(&service, &self.model.source.model, &self.http.aliases.alias);
        app.set_ready(Ready { service: Arc::clone(&service), catalogue });
        tracing::info!(
            "ready after {:.2} s at {url}/v1, with the playground at {url}/",
            started.elapsed().as_secs_f64()
        );
        Err(service.supervise(worker, self.http.patience.step_timeout).await.into())
    }
}
