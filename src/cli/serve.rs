//! `gpt2-server serve`

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::Error;
use super::flags::{Address, ServeFlags};
use crate::host::{self, Caller, Host};
use crate::http::{self, Access, App, Limits};
use crate::memory::{MAX_SILENT_CONNECTIONS, MAX_WAITING_CONNECTIONS, PlanInputs};
use crate::platform;
use crate::settings::HostSettings;

/// One I/O thread keeps up with this many model threads, whose cores it shares.
const MODEL_THREADS_PER_IO_THREAD: usize = 8;
const MAX_IO_THREADS: usize = 4;
/// One handler thread can tokenise while the other parses, serialises and forwards grammar masks.
const HANDLER_THREADS: usize = 2;
/// File descriptors other than connections: the model's files, downloads, and the runtime's own.
const OTHER_OPEN_FILES: usize = 128;

pub fn run(flags: &ServeFlags) -> Result<(), Error> {
    let mut settings = flags.host.settings();
    settings.model.aliases.clone_from(&flags.aliases.alias);
    let io_threads = settings.threads.div_ceil(MODEL_THREADS_PER_IO_THREAD).min(MAX_IO_THREADS);
    let (runtime, handlers) = (host::runtime(io_threads)?, host::runtime(HANDLER_THREADS)?);
    let result = runtime.block_on(serve(flags, settings, handlers.handle().clone()));
    // A download or the worker may still be running, but neither has anything to save.
    runtime.shutdown_background();
    handlers.shutdown_background();
    result
}

async fn serve(flags: &ServeFlags, settings: HostSettings, handlers: Handle) -> Result<(), Error> {
    let stop = platform::stop_requests()?;
    let access = Access::new(&flags.api_key, flags.api_key_file.as_deref(), &flags.cors_origin)?;
    let Address { host, port } = &flags.address;
    let listener =
        http::listen(host, *port).await.map_err(|error| format!("cannot listen on {host} port {port}: {error}"))?;
    let address = listener.local_addr()?;
    let url = format!("http://{address}");
    tracing::info!("listening on {url}");
    if !address.ip().is_loopback() && !access.needs_key() {
        tracing::warn!("anyone who can reach this address can use the server; set --api-key to prevent that");
    }
    let limits = Limits {
        connections: PlanInputs::max_connections(settings.max_queue, settings.max_batch),
        client_timeout: Duration::from_secs(flags.client_timeout),
        queue_timeout: Duration::from_secs(flags.queue_timeout),
        drain_timeout: Duration::from_secs(flags.drain_timeout),
    };
    platform::allow_open_files(
        limits.connections + MAX_WAITING_CONNECTIONS + MAX_SILENT_CONNECTIONS + OTHER_OPEN_FILES,
    );
    let app = App::new(limits, access, handlers);
    let model = async {
        let Err(error) = load_and_supervise(flags, settings, &app, &url).await;
        error
    };
    app.run(listener, model, stop).await
}

async fn load_and_supervise(
    flags: &ServeFlags,
    settings: HostSettings,
    app: &App,
    url: &str,
) -> Result<Infallible, Error> {
    let started = Instant::now();
    let (host, worker) = tokio::task::spawn_blocking(move || Host::start(&settings, Caller::Program)).await??;
    app.set_ready(Arc::clone(&host));
    tracing::info!("ready after {:.2} s at {url}/v1, with the playground at {url}/", started.elapsed().as_secs_f64());
    Err(host.supervise(worker, flags.step_timeout.seconds).await.into())
}
