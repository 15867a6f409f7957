//! Serves connections, within a limit on their number and on each one's buffers.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;
use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::timeout;

use super::App;
use super::acceptor::{Accepted, Handover};
use super::activity::{Activity, Socket, peer_closed};
use crate::memory::CONNECTION_BUFFER_BYTES;

/// When every connection slot is taken, a connection that has waited this long for its client is evicted.
const EVICTION_GRACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    activities: HashMap<Id, Arc<Activity>>,
}

impl Connections {
    fn forget(&mut self, ended: Result<(Id, ()), JoinError>) {
        self.activities.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
    }

    /// Evicts stalled connections until fewer than `most` are open. New ones wait in the acceptor's queue.
    async fn make_room(&mut self, most: usize) {
        while self.tasks.len() >= most {
            let waiting = self.activities.values().filter_map(|activity| Some((activity.waiting_since()?, activity)));
            if let Some((since, activity)) = waiting.min_by_key(|(since, _)| *since)
                && since.elapsed() >= EVICTION_GRACE
            {
                activity.evicted.notify_one();
            }
            if let Ok(Some(ended)) = timeout(RETRY, self.tasks.join_next_with_id()).await {
                self.forget(ended);
            }
        }
    }

    async fn accept(&mut self, waiting: &mut Receiver<Handover>, app: &Arc<App>, router: &Router) {
        loop {
            app.metrics.connections.set(self.tasks.len() as i64);
            let accepted = tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next_with_id() => {
                    self.forget(ended);
                    continue;
                }
                Some(accepted) = waiting.recv() => accepted,
                else => return,
            };
            match accepted {
                Ok(Accepted { stream, idle_since }) => {
                    app.crowded.store(self.tasks.len() >= app.limits.connections, Relaxed);
                    self.make_room(app.limits.connections).await;
                    app.crowded.store(false, Relaxed);
                    let Ok(stream) = TcpStream::from_std(stream) else { continue };
                    let activity = Arc::new(Activity::new(idle_since));
                    let task =
                        self.tasks.spawn(converse(stream, Arc::clone(app), router.clone(), Arc::clone(&activity)));
                    self.activities.insert(task.id(), activity);
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    let _ = timeout(RETRY, self.make_room(self.tasks.len().max(1))).await;
                }
            }
        }
    }
}

/// Returns when the server has ended and every connection has closed.
pub async fn serve(mut waiting: Receiver<Handover>, app: Arc<App>, router: Router) {
    let mut connections = Connections::default();
    tokio::select! {
        () = connections.accept(&mut waiting, &app, &router) => {}
        _ = app.lifecycle.ended() => {}
    }
    drop(waiting);
    while connections.tasks.join_next().await.is_some() {}
}

async fn converse(stream: TcpStream, app: Arc<App>, router: Router, activity: Arc<Activity>) {
    let stream = Arc::new(stream);
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request: Request<Incoming>| {
        activity.await_request();
        let replied = OnDrop(Arc::clone(&activity), Activity::await_request);
        let response =
            router.call(request.map(|body| holding(body, OnDrop(Arc::clone(&activity), Activity::request_read))));
        async move { response.await.map(|response| response.map(|body| holding(body, replied))) }
    });
    let socket = TokioIo::new(Socket::new(Arc::clone(&stream), Arc::clone(&activity), app.limits.client_timeout));
    let mut builder = http1::Builder::new();
    // The header timeout is also the keep-alive timeout of an idle connection.
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(app.limits.client_timeout)
        .max_buf_size(CONNECTION_BUFFER_BYTES);
    // When a client goes away hyper drops its handler or its body, and that cancels the request.
    let mut connection = pin!(builder.serve_connection(socket, service));
    let result = tokio::select! {
        biased;
        result = connection.as_mut() => result,
        () = peer_closed(&stream) => return tracing::debug!("a client left with bytes unread"),
        () = activity.evicted.notified() => return tracing::debug!("a stalled connection was closed to make room"),
        _ = app.lifecycle.ended() => {
            connection.as_mut().graceful_shutdown();
            // hyper's graceful shutdown would also wait for a request that has only partly arrived.
            loop {
                match timeout(RETRY, connection.as_mut()).await {
                    Ok(result) => break result,
                    Err(_) if activity.owes_nothing() => return,
                    Err(_) => {}
                }
            }
        }
    };
    if let Err(error) = result {
        tracing::debug!("a connection ended early: {error}");
    }
}

struct OnDrop(Arc<Activity>, fn(&Activity));

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.1(&self.0);
    }
}

/// Wraps `body` so that `guard` is dropped with it.
fn holding<B: Body>(body: B, guard: OnDrop) -> impl Body<Data = B::Data, Error = B::Error> {
    body.map_err(move |error| {
        let _held = &guard;
        error
    })
}
