//! `gpt2-server serve`

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::owner;
use super::reload::{self, Reloader};
use super::status::Error;
use crate::host::{self, Caller, Loader};
use crate::http::{self, Access, App, Limits, Origins};
use crate::memory::{MAX_SILENT_CONNECTIONS, MAX_WAITING_CONNECTIONS, PlanInputs};
use crate::settings::{LoadedConfig, flags, section};

/// One I/O thread keeps up with this many model threads, whose cores it shares.
const MODEL_THREADS_PER_IO_THREAD: usize = 8;
const MAX_IO_THREADS: usize = 4;
/// One handler thread can tokenise while the other parses, serialises and forwards grammar masks.
const HANDLER_THREADS: usize = 2;
/// File descriptors other than connections: the model's files, downloads, and the runtime's own.
const OTHER_OPEN_FILES: usize = 128;

#[derive(clap::Args)]
#[command(args = flags(&section::ALL))]
pub struct Serve {
    #[command(flatten)]
    pub settings: LoadedConfig,
}

impl Serve {
    pub fn run(self) -> Result<(), Error> {
        let io_threads = self.settings.config.engine.threads.div_ceil(MODEL_THREADS_PER_IO_THREAD).min(MAX_IO_THREADS);
        let (runtime, handlers) = (host::runtime(io_threads)?, host::runtime(HANDLER_THREADS)?);
        let result = runtime.block_on(serve(self.settings, handlers.handle().clone()));
        // A download or the worker may still be running, but neither has anything to save.
        runtime.shutdown_background();
        handlers.shutdown_background();
        result
    }
}

async fn serve(loaded: LoadedConfig, handlers: Handle) -> Result<(), Error> {
    let (config, settings) = (&loaded.config, loaded.all_models());
    let (stop, hangups) = (platform::stop_requests()?, platform::reload_requests()?);
    let (access, host, port) = match owner::is_waiting() {
        true => (owner::attach()?, "127.0.0.1", 0),
        false => (Access::new(reload::keys(config)?), &*config.host, config.port),
    };
    let listeners =
        http::listen(host, port).await.map_err(|error| format!("cannot listen on {host} port {port}: {error}"))?;
    let address = listeners.address;
    let is_loopback = address.ip().to_canonical().is_loopback();
    let origins = Origins::new(&config.cors_origin, &config.allow_host, is_loopback.then_some(host))?;
    let url = format!("http://{address}");
    tracing::info!("listening on {url}");
    if !is_loopback && !access.needs_key() {
        tracing::warn!("anyone who can reach this address can use the server; set --api-key to prevent that");
    }
    let limits = Limits {
        connections: PlanInputs::max_connections(settings.max_queue, settings.max_batch),
        client_timeout: Duration::from_secs(config.client_timeout),
        queue_timeout: Duration::from_secs(config.queue_timeout),
        drain_timeout: Duration::from_secs(config.drain_timeout),
    };
    platform::allow_open_files(
        limits.connections + MAX_WAITING_CONNECTIONS + MAX_SILENT_CONNECTIONS + OTHER_OPEN_FILES,
    );
    let (asking, reload_requests) = tokio::sync::mpsc::channel(limits.connections);
    let app = App::new(limits, access, origins, handlers, asking);
    let models = async {
        let started = Instant::now();
        let (loader, worker) = spawn_blocking(move || Loader::start(&settings, Caller::Program, None)).await??;
        let host = Arc::clone(&loader.host);
        app.set_ready(Arc::clone(&host));
        tracing::info!(
            "ready after {:.2} s at {url}/v1, with the playground at {url}/",
            started.elapsed().as_secs_f64()
        );
        owner::answer(Ok(&url));
        tokio::select! {
            fault = host.supervise(worker, config.step_timeout) => Err(fault.into()),
            ended = Reloader { app: Arc::clone(&app), loader, started: loaded.clone() }.run(hangups, reload_requests) => ended,
        }
    };
    let fault = async {
        let Err(error): Result<Infallible, Error> = models.await;
        error
    };
    app.run(listeners, fault, stop).await
}
