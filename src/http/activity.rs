//! Tracks when a connection is waiting for its client rather than for the model.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, Sleep};

/// A reader that trickles may keep one reply waiting for this many timeouts in all.
const TIMEOUTS_PER_REPLY: u32 = 10;

#[derive(Default)]
struct Waits {
    /// For a request, or for the rest of one.
    reading_since: Option<Instant>,
    /// For room to write.
    writing_since: Option<Instant>,
    /// Of earlier waits to write the present reply.
    written_slowly: Duration,
}

#[derive(Default)]
pub struct Activity {
    waits: Mutex<Waits>,
    /// Tells the connection to close and make room for another.
    pub evicted: Notify,
}

impl Activity {
    fn waits(&self) -> MutexGuard<'_, Waits> {
        self.waits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        let waits = self.waits();
        waits.reading_since.into_iter().chain(waits.writing_since).min()
    }

    pub fn owes_nothing(&self) -> bool {
        matches!(*self.waits(), Waits { reading_since: Some(_), writing_since: None, .. })
    }

    pub fn await_request(&self) {
        self.waits().reading_since = Some(Instant::now());
    }

    pub fn request_read(&self) {
        let mut waits = self.waits();
        (waits.reading_since, waits.written_slowly) = (None, Duration::ZERO);
    }
}

/// A socket whose writes fail when the client stops reading.
pub struct Socket {
    stream: TcpStream,
    activity: Arc<Activity>,
    timeout: Duration,
    /// Set while a write is waiting.
    patience: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    pub fn new(stream: TcpStream, activity: Arc<Activity>, timeout: Duration) -> Self {
        Self { stream, activity, timeout, patience: None }
    }

    fn timed(&mut self, context: &mut Context, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            if self.patience.take().is_some() {
                let mut waits = self.activity.waits();
                let waited = waits.writing_since.take().map_or(Duration::ZERO, |since| since.elapsed());
                waits.written_slowly += waited;
            }
            return written;
        }
        let patience = self.patience.get_or_insert_with(|| {
            let mut waits = self.activity.waits();
            waits.writing_since = Some(Instant::now());
            let left = (self.timeout * TIMEOUTS_PER_REPLY).saturating_sub(waits.written_slowly);
            Box::pin(tokio::time::sleep(left.min(self.timeout)))
        });
        patience
            .as_mut()
            .poll(context)
            .map(|()| Err(io::Error::new(io::ErrorKind::TimedOut, "the client stopped reading")))
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.timed(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
