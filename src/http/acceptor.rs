//! Accepts connections on a thread of its own, and answers health probes there. A probe therefore waits neither for
//! a connection slot nor for the threads that serve other requests.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::{App, probe};
use crate::memory::{MAX_SILENT_CONNECTIONS, MAX_WAITING_CONNECTIONS};

/// The kernel would otherwise let each send buffer grow to megabytes, which count against a container's limit.
const SEND_BUFFER_BYTES: u32 = 128 * 1024;
const RETRY: Duration = Duration::from_millis(50);

/// A connection that is waiting for a slot.
pub struct Accepted {
    pub stream: std::net::TcpStream,
    pub idle_since: Instant,
}

/// An accepted connection, or a failure to accept, which most likely means that file descriptors ran out.
pub type Handover = io::Result<Accepted>;

pub async fn listen(host: &str, port: u16) -> io::Result<TcpListener> {
    let mut addresses: Vec<_> = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await?.collect();
    addresses.sort_by_key(|address| address.is_ipv6());
    let address = addresses.first().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Lets a restart take the port at once. On Windows the same option would let two servers share it.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.set_send_buffer_size(SEND_BUFFER_BYTES)?;
    socket.bind(*address)?;
    socket.listen(MAX_WAITING_CONNECTIONS as u32)
}

/// Starts the acceptor thread and returns the connections that are not probes. The thread ends with the server.
pub fn start(listener: TcpListener, app: Arc<App>, router: Router) -> io::Result<mpsc::Receiver<Handover>> {
    let (listener, (waiting, receiver)) = (listener.into_std()?, mpsc::channel(MAX_WAITING_CONNECTIONS));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let acceptor = Arc::new(Acceptor { app, router, waiting });
    std::thread::Builder::new().name("acceptor".to_owned()).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                never = acceptor.accept(listener) => match never {},
                _ = acceptor.app.lifecycle.ended() => {}
            }
        });
    })?;
    Ok(receiver)
}

struct Acceptor {
    app: Arc<App>,
    router: Router,
    waiting: mpsc::Sender<Handover>,
}

impl Acceptor {
    async fn accept(self: &Arc<Self>, listener: TcpListener) -> Infallible {
        // Connections that have sent no request yet, oldest first. Dropping a sender hands its connection over.
        let mut silent = VecDeque::<oneshot::Sender<()>>::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    while silent.pop_front_if(|sender| sender.is_closed()).is_some() {}
                    if silent.len() == MAX_SILENT_CONNECTIONS {
                        silent.retain(|sender| !sender.is_closed());
                        silent.drain(..silent.len().saturating_sub(MAX_SILENT_CONNECTIONS - 1));
                    }
                    let (sender, displaced) = oneshot::channel();
                    silent.push_back(sender);
                    tokio::spawn(Arc::clone(self).sort(stream, displaced));
                }
                Err(error) => {
                    silent.clear();
                    let _ = self.waiting.try_send(Err(error));
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    /// Answers probes until the connection sends anything else. An error closes the connection.
    async fn sort(self: Arc<Self>, stream: TcpStream, mut displaced: oneshot::Receiver<()>) -> io::Result<()> {
        // Nagle's algorithm would hold each streamed token until the previous one was acknowledged.
        stream.set_nodelay(true)?;
        let mut idle_since = Instant::now();
        loop {
            let probe = tokio::select! {
                biased;
                probe = timeout_at(idle_since + self.app.limits.client_timeout, probe::take(&stream)) => probe??,
                _ = &mut displaced => None,
            };
            let Some(probe) = probe else { break };
            // The future is boxed so that an idle connection's task stays small.
            if !Box::pin(probe.answer(&stream, &self.router)).await? {
                return Ok(());
            }
            idle_since = Instant::now();
            tokio::task::yield_now().await;
        }
        if self.waiting.try_send(Ok(Accepted { stream: stream.into_std()?, idle_since })).is_err() {
            tracing::debug!("a connection was closed, because {MAX_WAITING_CONNECTIONS} others are waiting");
        }
        Ok(())
    }
}
