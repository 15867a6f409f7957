//! Signals the program and measures it from outside, on Windows.
#![allow(unsafe_code)]

use std::os::windows::io::AsRawHandle;
use std::process::Child;

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, GenerateConsoleCtrlEvent};
use windows_sys::Win32::System::ProcessStatus::{GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};

/// Windows cannot send Ctrl-C to one process group, so this is Ctrl-Break.
pub fn interrupt(process: &Child) {
    // SAFETY: the call takes plain integers.
    let succeeded = unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, process.id()) };
    assert_ne!(succeeded, 0, "{}", std::io::Error::last_os_error());
}

pub use interrupt as terminate;

pub fn peak_resident_bytes(process: &Child) -> Option<usize> {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    // SAFETY: the handle is open, and the size is that of the structure.
    unsafe { GetProcessMemoryInfo(process.as_raw_handle(), &raw mut counters, size_of_val(&counters) as u32) };
    Some(counters.PeakWorkingSetSize).filter(|&bytes| bytes > 0)
}
