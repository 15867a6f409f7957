//! This process: its settings, its share of the machine, and the signals that it gets.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

/// A number above 0 that nothing else in this process has been given.
pub fn next_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Configures the allocator to keep to the memory plan, and silences the GPU driver's spurious errors.
///
/// # Safety
/// This changes the environment, so the process must not have started another thread.
#[allow(unsafe_code)]
pub unsafe fn prepare_process() {
    // Mesa's layer for choosing a GPU looks for a desktop, and prints errors where there is none.
    if cfg!(target_os = "linux") && ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT"].map(std::env::var_os) == [None, None] {
        // SAFETY: the caller is the only thread.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    // With one arena, what any thread frees can serve every other, and with a fixed threshold large buffers
    // always go back to the system. The worker does not allocate, so it never contends for that arena.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes plain integers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 * 1024);
    }
}

/// Runs `work` on a thread with 8 MiB of stack. Starting a GPU takes over half of the 1 MiB that Windows gives a
/// program's first thread.
pub fn with_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work)?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Asks for the use of AMX's registers, which Linux grants to each process that asks. Says whether it may use them.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
pub fn request_amx() -> bool {
    #[cfg(target_os = "linux")]
    {
        const ARCH_REQ_XCOMP_PERM: libc::c_ulong = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_ulong = 18;
        // SAFETY: this request takes plain integers.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// The number of usable CPUs. The standard library honours the affinity mask and cgroup v1 and v2 quotas.
pub fn cpu_quota() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The limit on open files that most systems start a process with.
pub const USUAL_OPEN_FILES: usize = 1024;

/// Raises the limit on open files toward `count`, as far as the system allows.
pub fn allow_open_files(count: usize) {
    let _ = rlimit::increase_nofile_limit(count as u64);
}

/// Returns a function that resolves at each SIGINT or SIGTERM (Ctrl-C or Ctrl-Break on Windows).
pub fn stop_requests() -> io::Result<impl AsyncFnMut()> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Returns a function that resolves at each SIGHUP, and so never on Windows.
pub fn reload_requests() -> io::Result<impl AsyncFnMut()> {
    #[cfg(unix)]
    let mut hangup = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    Ok(async move || {
        #[cfg(unix)]
        hangup.recv().await;
        #[cfg(not(unix))]
        std::future::pending::<()>().await;
    })
}
