//! Signals the program and measures it from outside, on Windows.
#![allow(unsafe_code)]

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::process::Child;
use std::ptr::{null, null_mut, without_provenance};

use windows_sys::Win32::Foundation::HMODULE;
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT};
use windows_sys::Win32::System::ProcessStatus::{GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::{CreateRemoteThread, LPTHREAD_START_ROUTINE};

#[link(name = "kernel32")]
unsafe extern "system" {
    fn GetModuleHandleA(name: *const std::ffi::c_char) -> HMODULE;
    fn GetProcAddress(module: HMODULE, name: *const std::ffi::c_char) -> LPTHREAD_START_ROUTINE;
}

/// A console delivers a key to each of its processes as a new thread in `CtrlRoutine`. This does so for one of them.
fn press(process: &Child, event: u32) {
    // SAFETY: the routine takes an event's number, and system libraries lie at one address in every process.
    let thread = unsafe {
        let routine = GetProcAddress(GetModuleHandleA(c"kernelbase".as_ptr()), c"CtrlRoutine".as_ptr());
        assert!(routine.is_some());
        let (process, event) = (process.as_raw_handle(), without_provenance(event as usize));
        HandleOrNull::from_raw_handle(CreateRemoteThread(process, null(), 0, routine, event, 0, null_mut()))
    };
    OwnedHandle::try_from(thread).unwrap();
}

pub fn interrupt(process: &Child) {
    press(process, CTRL_C_EVENT);
}

pub fn terminate(process: &Child) {
    press(process, CTRL_BREAK_EVENT);
}

pub fn peak_resident_bytes(process: &Child) -> Option<usize> {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    // SAFETY: the handle is open, and the size is that of the structure.
    unsafe { GetProcessMemoryInfo(process.as_raw_handle(), &raw mut counters, size_of_val(&counters) as u32) };
    Some(counters.PeakWorkingSetSize).filter(|&bytes| bytes > 0)
}
