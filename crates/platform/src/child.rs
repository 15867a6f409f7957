//! Starts this program again as a child process.

use std::io;
use std::process::Command;

pub fn run_self() -> io::Result<Command> {
    // `/proc/self/exe` still leads to the running program after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    // A separate process group keeps the child from getting the Ctrl-C that tells the server to drain.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, "gpt2-server");
    // On Windows, Ctrl-Break reaches every group on a console, so the child gets no console.
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(
        &mut command,
        windows_sys::Win32::System::Threading::DETACHED_PROCESS,
    );
    Ok(command)
}
