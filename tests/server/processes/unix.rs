//! Signals the program and measures it from outside, on Unix.

use std::process::{Child, Command};

pub fn signal(process: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", process.id())]).status().unwrap().success());
}

pub fn interrupt(process: &Child) {
    signal(process, "INT");
}

pub fn terminate(process: &Child) {
    signal(process, "TERM");
}

/// A figure from Linux's status file, unless the process is gone.
#[cfg(target_os = "linux")]
pub fn status_bytes(process: u32, label: &str) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(label))?;
    Some(line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * 1024)
}

#[cfg(target_os = "linux")]
pub fn peak_resident_bytes(process: &Child) -> Option<usize> {
    status_bytes(process.id(), "VmHWM:")
}

/// `ps` knows no peak, so this is the present size.
#[cfg(not(target_os = "linux"))]
pub fn peak_resident_bytes(process: &Child) -> Option<usize> {
    let report = Command::new("ps").args(["-o", "rss=", "-p", &process.id().to_string()]).output().unwrap();
    String::from_utf8(report.stdout).unwrap().trim().parse::<usize>().ok().map(|kibibytes| kibibytes * 1024)
}
