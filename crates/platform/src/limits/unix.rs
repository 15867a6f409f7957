//! The limits that a sandbox process has the kernel put on it, on Unix.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// Turns an abort into a plain exit with no core dump. Rust aborts when it runs out of memory or stack.
#[allow(unsafe_code)]
pub fn exit_quietly_on_abort() -> io::Result<()> {
    extern "C" fn exit(_signal: libc::c_int) {
        // SAFETY: `_exit` may be called from a signal handler.
        unsafe { libc::_exit(1) }
    }
    // SAFETY: the handler has the type that `signal` expects.
    let old = unsafe { libc::signal(libc::SIGABRT, exit as extern "C" fn(libc::c_int) as libc::sighandler_t) };
    if old == libc::SIG_ERR { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The size of the private writable mappings, which [`limit_data`] limits. Of the Unix systems, only Linux does that.
pub fn data_bytes() -> Option<usize> {
    crate::memory::linux_status_bytes("VmData:")
}

/// Limits this process's private writable memory to `bytes`.
pub fn limit_data(bytes: usize) -> io::Result<()> {
    let (_, hard) = rlimit::Resource::DATA.get()?;
    rlimit::Resource::DATA.set(hard.min(bytes as u64), hard)
}

/// Makes the system kill this process once it has used `time` more CPU time.
#[allow(unsafe_code)]
pub fn limit_cpu_time(time: Duration) -> io::Result<()> {
    let seconds = |tv_sec| libc::timeval { tv_sec, tv_usec: 0 };
    let timer = libc::itimerval { it_interval: seconds(0), it_value: seconds(time.as_secs() as _) };
    // SAFETY: the timer outlives the call, and a null pointer asks for no old value.
    let status = unsafe { libc::setitimer(libc::ITIMER_PROF, &raw const timer, std::ptr::null_mut()) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Whether a child was ended by [`limit_cpu_time`].
pub fn ran_out_of_cpu_time(status: ExitStatus) -> bool {
    status.signal() == Some(libc::SIGPROF)
}
