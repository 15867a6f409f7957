//! Tracks when a connection is waiting for its client rather than for the model.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, Sleep};

/// A slow reader may stall one reply for this many client timeouts in total.
const TIMEOUTS_PER_REPLY: u32 = 10;
const CLOSE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Waits {
    /// When the connection began to wait for a request, or for the rest of one.
    reading_since: Option<Instant>,
    /// When the connection began to wait for room in the send buffer.
    writing_since: Option<Instant>,
    /// The total time that earlier writes of the current reply spent waiting.
    written_slowly: Duration,
}

pub struct Activity {
    waits: Mutex<Waits>,
    /// Tells the connection to close and make room for another.
    pub evicted: Notify,
}

impl Activity {
    pub fn new(idle_since: Instant) -> Self {
        let waits = Waits { reading_since: Some(idle_since), ..Waits::default() };
        Self { waits: Mutex::new(waits), evicted: Notify::new() }
    }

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

/// Resolves once the client has closed the connection. hyper notices a close only after reading all earlier bytes, so
/// it misses one that follows a stray line break or a pipelined request.
pub async fn peer_closed(stream: &TcpStream) {
    // Unread bytes keep a socket readable, so it is polled. An idle socket is not readable, and costs no wake-ups.
    while stream.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
        tokio::time::sleep(CLOSE_CHECK_INTERVAL).await;
    }
}

/// A socket whose writes time out when the client stops reading. Dropping the last handle closes it.
pub struct Socket {
    stream: Arc<TcpStream>,
    activity: Arc<Activity>,
    timeout: Duration,
    /// The timer of the write that is blocked, if there is one.
    stall_limit: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    pub fn new(stream: Arc<TcpStream>, activity: Arc<Activity>, timeout: Duration) -> Self {
        Self { stream, activity, timeout, stall_limit: None }
    }

    fn timed(&mut self, context: &mut Context, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            if self.stall_limit.take().is_some() {
                let mut waits = self.activity.waits();
                let waited = waits.writing_since.take().map_or(Duration::ZERO, |since| since.elapsed());
                waits.written_slowly += waited;
            }
            return written;
        }
        let stall_limit = self.stall_limit.get_or_insert_with(|| {
            let mut waits = self.activity.waits();
            waits.writing_since = Some(Instant::now());
            let left = (self.timeout * TIMEOUTS_PER_REPLY).saturating_sub(waits.written_slowly);
            Box::pin(tokio::time::sleep(left.min(self.timeout)))
        });
        stall_limit
            .as_mut()
            .poll(context)
            .map(|()| Err(io::Error::new(io::ErrorKind::TimedOut, "the client stopped reading")))
    }
}

/// Tries `operation` each time the socket seems ready, until it would not block.
fn when_ready(
    mut poll_ready: impl FnMut() -> Poll<io::Result<()>>,
    mut operation: impl FnMut() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(poll_ready())?;
        match operation() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return Poll::Ready(result),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        when_ready(|| self.stream.poll_read_ready(context), || self.stream.try_read_buf(buffer)).map_ok(drop)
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
        let written = when_ready(|| self.stream.poll_write_ready(context), || self.stream.try_write_vectored(slices));
        self.timed(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(socket2::SockRef::from(&*self.stream).shutdown(std::net::Shutdown::Write))
    }
}
