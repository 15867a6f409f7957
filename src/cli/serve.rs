//! `gpt2-server serve`

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Error;
use crate::api::models::Catalogue;
use crate::config::{Address, EngineSettings, HttpSettings, ModelSettings};
use crate::http::{self, Access, App, Limits, Ready};
use crate::memory::Demand;
use crate::platform;
use crate::service::{self, Service};

/// Enough to keep up with the model's threads, whose cores these share.
const MODEL_THREADS_PER_IO_THREAD: usize = 8;
const MAX_IO_THREADS: usize = 4;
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
        let runtime = service::runtime(io_threads)?;
        let result = runtime.block_on(self.serve());
        // A download or the worker may still be going, and neither has anything to save.
        runtime.shutdown_background();
        result
    }

    async fn serve(&self) -> Result<(), Error> {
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
        let limits = Limits {
            connections: Demand::max_connections(self.engine.max_queue, self.engine.max_batch),
            client_timeout: Duration::from_secs(self.http.client_timeout),
            drain_timeout: Duration::from_secs(self.http.drain_timeout),
        };
        platform::allow_open_files(limits.connections + OTHER_OPEN_FILES);
        let app = App::new(limits, access);
        let model = async {
            let Err(error) = self.load_and_supervise(&app, &url).await;
            error
        };
        app.run(listener, model, stop).await
    }

    async fn load_and_supervise(&self, app: &App, url: &str) -> Result<Infallible, Error> {
        let (started, model, engine) = (Instant::now(), self.model.clone(), self.engine.clone());
        let (service, worker) = tokio::task::spawn_blocking(move || Service::start(&model, &engine)).await??;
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
