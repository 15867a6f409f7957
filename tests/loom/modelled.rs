//! What the pool and the mailbox use in place of the standard library's and tokio's types. Each promises what the
//! original's documentation promises, and no more.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub use loom::hint::spin_loop;
pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use loom::sync::{Condvar, Mutex};

pub use self::thread::{JoinHandle, Thread};

/// loom's own `unpark` orders memory even if its target never parks, which would hide a missing `Release`.
pub mod thread {
    use std::sync::Arc;

    use loom::sync::Notify;
    pub use loom::thread::yield_now;

    #[derive(Clone, Default)]
    pub struct Thread(Arc<Notify>);

    loom::thread_local!(static CURRENT: std::cell::OnceCell<Thread> = Default::default());

    impl Thread {
        pub fn unpark(&self) {
            self.0.notify();
        }
    }

    pub fn current() -> Thread {
        CURRENT.with(|current| current.get_or_init(Thread::default).clone())
    }

    pub fn park() {
        current().0.wait();
    }

    pub struct JoinHandle<T>(loom::thread::JoinHandle<T>, Thread);

    impl<T> JoinHandle<T> {
        pub fn thread(&self) -> &Thread {
            &self.1
        }

        pub fn join(self) -> std::thread::Result<T> {
            self.0.join()
        }
    }

    pub struct Builder(loom::thread::Builder);

    impl Builder {
        pub fn new() -> Self {
            Self(loom::thread::Builder::new())
        }

        pub fn name(self, name: String) -> Self {
            Self(self.0.name(name))
        }

        pub fn spawn(self, body: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
            let thread = Thread::default();
            let own = thread.clone();
            let handle = self.0.spawn(move || {
                CURRENT.with(|current| drop(current.set(own)));
                body();
            })?;
            Ok(JoinHandle(handle, thread))
        }
    }
}

/// A clock on which a second passes at each reading, so that a schedule can be replayed.
pub struct Instant(Cell<u64>);

impl Instant {
    pub fn now() -> Self {
        Self(Cell::new(0))
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_secs(self.0.replace(self.0.get() + 1))
    }
}

/// `get` sees what was done before the `set` whose value it returns.
pub struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    is_set: AtomicBool,
}

impl<T> OnceLock<T> {
    pub fn new() -> Self {
        Self { value: std::sync::OnceLock::new(), is_set: AtomicBool::new(false) }
    }

    pub fn get(&self) -> Option<&T> {
        self.is_set.load(std::sync::atomic::Ordering::Acquire).then(|| self.value.get()).flatten()
    }

    pub fn set(&self, value: T) -> Result<(), T> {
        self.value.set(value).inspect(|()| self.is_set.store(true, std::sync::atomic::Ordering::Release))
    }
}

/// `notify_waiters` wakes each `Notified` that was made before it, and stores no permit for a later one.
#[derive(Default)]
pub struct Notify {
    calls: Mutex<usize>,
    called: Condvar,
}

impl Notify {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn notified(&self) -> Notified<'_> {
        Notified { source: self, calls: *self.calls.lock().unwrap() }
    }

    pub fn notify_waiters(&self) {
        *self.calls.lock().unwrap() += 1;
        self.called.notify_all();
    }
}

pub struct Notified<'a> {
    source: &'a Notify,
    calls: usize,
}

/// Blocks its thread instead of returning `Pending`, which needs no executor.
impl Future for Notified<'_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        let mut calls = self.source.calls.lock().unwrap();
        while *calls == self.calls {
            calls = self.source.called.wait(calls).unwrap();
        }
        Poll::Ready(())
    }
}

pub fn block_on(future: impl Future<Output = ()>) {
    assert!(pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_ready());
}
