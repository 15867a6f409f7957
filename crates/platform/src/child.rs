//! Starts this program again as a child process, and sets the limits that the child puts on itself.

use std::io;
use std::process::{Command, ExitStatus};
use std::time::Duration;

pub fn run_self() -> io::Result<Command> {
    // `/proc/self/exe` still leads to the running program after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut command = Command::new(program);
    // A separate process group keeps the child from getting the Ctrl-C that tells the server to drain.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, "gpt2-server");
    Ok(command)
}

/// Turns an abort into a plain exit with no core dump. Rust aborts when it runs out of memory or stack.
#[allow(unsafe_code)]
pub fn exit_quietly_on_abort() {
    #[cfg(unix)]
    {
        extern "C" fn exit(_signal: libc::c_int) {
            // SAFETY: `_exit` may be called from a signal handler.
            unsafe { libc::_exit(1) }
        }
        // SAFETY: the handler has the type that `signal` expects.
        unsafe { libc::signal(libc::SIGABRT, exit as extern "C" fn(libc::c_int) as libc::sighandler_t) };
    }
}

/// The size of the private writable mappings, which [`limit_data`] limits. Linux only.
pub fn data_bytes() -> Option<usize> {
    crate::memory::reported_bytes("/proc/self/status", "VmData:")
}

/// Limits this process's private writable memory (`RLIMIT_DATA`) to `bytes`. Linux only.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn limit_data(bytes: usize) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rlimit::Resource::DATA.get().and_then(|(_, hard)| rlimit::Resource::DATA.set(hard.min(bytes as u64), hard))?;
    Ok(())
}

/// Makes the system kill this process once it has used `time` more CPU time. Unix only.
#[allow(unsafe_code)]
#[cfg_attr(not(unix), expect(unused_variables))]
pub fn limit_cpu_time(time: Duration) {
    #[cfg(unix)]
    {
        let seconds = |tv_sec| libc::timeval { tv_sec, tv_usec: 0 };
        let timer = libc::itimerval { it_interval: seconds(0), it_value: seconds(time.as_secs() as _) };
        // SAFETY: the timer outlives the call, and a null pointer asks for no old value.
        unsafe { libc::setitimer(libc::ITIMER_PROF, &raw const timer, std::ptr::null_mut()) };
    }
}

/// Whether a child was ended by [`limit_cpu_time`].
#[cfg_attr(not(unix), expect(unused_variables))]
pub fn ran_out_of_cpu_time(status: ExitStatus) -> bool {
    #[cfg(unix)]
    return std::os::unix::process::ExitStatusExt::signal(&status) == Some(libc::SIGPROF);
    #[cfg(not(unix))]
    false
}
