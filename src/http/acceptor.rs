//! Accepts connections on a thread of its own, and answers health probes there. A probe therefore waits neither for
//! a connection slot nor for the threads that serve other requests.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::future::select_all;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::listeners::Listeners;
use super::{App, probe};
use crate::memory::{MAX_SILENT_CONNECTIONS, MAX_WAITING_CONNECTIONS};

const RETRY: Duration = Duration::from_millis(50);

/// A connection that is waiting for a slot.
pub struct Accepted {
    pub stream: std::net::TcpStream,
    pub idle_since: Instant,
}

/// An accepted connection, or a failure to accept, which most likely means that file descriptors ran out.
pub type Handover = io::Result<Accepted>;

/// Starts the acceptor thread and returns the connections that are not probes. The thread ends with the server.
pub fn start(listeners: Listeners, app: Arc<App>, router: Router) -> io::Result<mpsc::Receiver<Handover>> {
    let (waiting, receiver) = mpsc::channel(MAX_WAITING_CONNECTIONS);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listeners = {
        let _inside = runtime.enter();
        listeners.sockets.into_iter().map(TcpListener::from_std).collect::<io::Result<_>>()?
    };
    let acceptor = Arc::new(Acceptor { app, router, waiting });
    std::thread::Builder::new().name("acceptor".to_owned()).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                never = acceptor.accept(listeners) => match never {},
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
    async fn accept(self: &Arc<Self>, mut listeners: Vec<TcpListener>) -> Infallible {
        // Connections that have sent no request yet, oldest first. Dropping a sender hands its connection over.
        let mut silent = VecDeque::<oneshot::Sender<()>>::new();
        loop {
            // They take turns at being asked first, so that a flood on one does not starve the other.
            listeners.rotate_left(1);
            match select_all(listeners.iter().map(|listener| Box::pin(listener.accept()))).await.0 {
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
