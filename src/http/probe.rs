//! Recognises a health probe on a socket, and answers it without taking the socket over.

use std::io;
use std::task::{Poll, ready};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::ReadBuf;
use tokio::net::TcpStream;

pub const PATHS: [&str; 2] = ["/health", "/health/live"];
/// A probe with longer headers is served like any other request.
const MAX_HEAD_BYTES: usize = 2048;
const MAX_HEADERS: usize = 32;

/// The bytes of one complete probe request, which has no body.
pub struct Probe(Vec<u8>);

/// Waits for the next request, and reads it only if it is a probe that has arrived whole.
pub async fn take(stream: &TcpStream) -> io::Result<Option<Probe>> {
    std::future::poll_fn(|context| {
        let mut bytes = [0; MAX_HEAD_BYTES];
        let available = ready!(stream.poll_peek(context, &mut ReadBuf::new(&mut bytes)))?;
        let length = match probe_length(&bytes[..available]) {
            _ if available == 0 => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
            Some(length) => stream.try_read(&mut bytes[..length])?,
            None => return Poll::Ready(Ok(None)),
        };
        Poll::Ready(Ok(Some(Probe(bytes[..length].to_vec()))))
    })
    .await
}

fn probe_length(bytes: &[u8]) -> Option<usize> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = request.parse(bytes).ok()? else { return None };
    let announces_body = |header: &httparse::Header| {
        ["content-length", "transfer-encoding"].iter().any(|name| header.name.eq_ignore_ascii_case(name))
    };
    let is_probe = matches!(request.method?, "GET" | "HEAD") && PATHS.contains(&request.path?.split('?').next()?);
    (is_probe && !request.headers.iter().any(announces_body)).then_some(length)
}

impl Probe {
    /// Answers the probe and returns whether to keep the connection. A client that does not read is dropped at once.
    pub async fn answer(self, stream: &TcpStream, router: &Router) -> io::Result<bool> {
        let mut reply = Vec::new();
        let exchange = TokioIo::new(tokio::io::join(&self.0[..], &mut reply));
        let service = TowerToHyperService::new(router.clone());
        http1::Builder::new().half_close(true).serve_connection(exchange, service).await.map_err(io::Error::other)?;
        let text = String::from_utf8_lossy(&reply);
        let keeps_alive = if text.starts_with("HTTP/1.0") {
            text.contains("\r\nconnection: keep-alive\r\n")
        } else {
            !text.contains("\r\nconnection: close\r\n")
        };
        Ok(stream.try_write(&reply)? == reply.len() && keeps_alive)
    }
}
