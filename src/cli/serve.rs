//! `gpt2-server serve`

use std::sync::Arc;
use std::time::Instant;

use tokio::net::{TcpListener, TcpSocket};

use super::Error;
use crate::api::models::Catalogue;
use crate::config::{EngineSettings, HttpSettings, ModelSettings};
use crate::http::{self, App, Ready};
use crate::memory::Demand;
use crate::platform;
use crate::service::Service;

/// Enough to keep up with the model's threads, whose cores these share.
const MODEL_THREADS_PER_IO_THREAD: usize = 8;
const MAX_IO_THREADS: usize = 4;
/// Connections that may wait in the system for a place.
const BACKLOG: u32 = 2048;

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    model: ModelSettings,
    #[command(flatten)]
    engine: EngineSettings,
    #[command(flatten)]
    http: HttpSettings,
}

impl Serve {
    pub fn run(self) -> Result<(), Error> {
        let io_threads = self.model.threads().div_ceil(MODEL_THREADS_PER_IO_THREAD).min(MAX_IO_THREADS);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(io_threads).enable_all().build()?;
        let result = runtime.block_on(self.serve());
        // A download or the worker may still be going, and neither has anything to save.
        runtime.shutdown_background();
        result
    }

    async fn serve(self) -> Result<(), Error> {
        let HttpSettings { host, port, .. } = &self.http;
        let listener =
            listen(host, *port).await.map_err(|error| format!("cannot listen on {host} port {port}: {error}"))?;
        let url = format!("http://{}", listener.local_addr()?);
        tracing::info!("listening on {url}");
        let app = App::default();
        let max_connections = Demand::max_connections(self.engine.max_queue, self.engine.max_batch);
        tokio::spawn(http::serve(listener, http::router(app.clone()), max_connections));
        let model = tokio::task::spawn_blocking(move || self.load_and_watch(&app, &url));
        tokio::select! {
            ended = model => ended?,
            signal = platform::stop_requested() => Ok(signal?),
        }
    }

    /// Returns only if loading or the worker fails.
    fn load_and_watch(self, app: &App, url: &str) -> Result<(), Error> {
        let started = Instant::now();
        let (service, worker) = Service::start(&self.model, &self.engine)?;
        let catalogue = Catalogue::new(&service, &self.model.source.model, &self.http.alias);
        app.set_ready(Ready { service: Arc::new(service), catalogue });
        tracing::info!("ready after {:.2} s at {url}/v1", started.elapsed().as_secs_f64());
        Ok(worker.join().map_err(|_| "the model worker panicked")??)
    }
}

async fn listen(host: &str, port: u16) -> std::io::Result<TcpListener> {
    let mut addresses: Vec<_> = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await?.collect();
    addresses.sort_by_key(|address| address.is_ipv6());
    let address = addresses.first().ok_or(std::io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Lets a restart take the port at once. On Windows the same option would let two servers share it.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(*address)?;
    socket.listen(BACKLOG)
}
