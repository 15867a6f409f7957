//! The limits that a sandbox process has the kernel put on it, on Windows. The process joins a job object of its own.
#![allow(unsafe_code)]

use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::process::ExitStatus;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use windows_sys::Win32::Foundation::ERROR_NOT_ENOUGH_QUOTA;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION, JOB_OBJECT_LIMIT_JOB_TIME,
    JOB_OBJECT_LIMIT_PRESERVE_JOB_TIME, JOB_OBJECT_LIMIT_PROCESS_MEMORY, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectExtendedLimitInformation, SetInformationJobObject,
};
use windows_sys::Win32::System::ProcessStatus::{GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

/// A job counts time in ticks of this length.
const TICK_NANOSECONDS: u128 = 100;

static JOB: Mutex<Option<Job>> = Mutex::new(None);

struct Job {
    handle: OwnedHandle,
    /// Each change replaces all the limits, so this one is sent again with the others.
    committed_bytes: Option<usize>,
}

fn checked(succeeded: windows_sys::core::BOOL) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Job {
    fn join() -> io::Result<Self> {
        // SAFETY: null pointers ask for a job with no name, and the call returns a new handle or null.
        let created = unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(std::ptr::null(), std::ptr::null())) };
        let handle = OwnedHandle::try_from(created).map_err(|_| io::Error::last_os_error())?;
        // SAFETY: both handles are open.
        checked(unsafe { AssignProcessToJobObject(handle.as_raw_handle(), GetCurrentProcess()) })?;
        Ok(Self { handle, committed_bytes: None })
    }
}

/// Sets the limits that are given, and keeps the others.
fn update(committed_bytes: Option<usize>, more_time: Option<Duration>) -> io::Result<()> {
    let mut joined = JOB.lock().unwrap_or_else(PoisonError::into_inner);
    let job = match &mut *joined {
        Some(job) => job,
        none => none.insert(Job::join()?),
    };
    job.committed_bytes = committed_bytes.or(job.committed_bytes);
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
        | job.committed_bytes.map_or(0, |_| JOB_OBJECT_LIMIT_PROCESS_MEMORY)
        | more_time.map_or(JOB_OBJECT_LIMIT_PRESERVE_JOB_TIME, |_| JOB_OBJECT_LIMIT_JOB_TIME);
    limits.ProcessMemoryLimit = job.committed_bytes.unwrap_or(0);
    // Windows adds the time that the job has used so far.
    limits.BasicLimitInformation.PerJobUserTimeLimit =
        (more_time.unwrap_or_default().as_nanos() / TICK_NANOSECONDS) as i64;
    let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
    // SAFETY: the handle is open, and the structure is the one that the class names.
    checked(unsafe { SetInformationJobObject(job.handle.as_raw_handle(), class, (&raw const limits).cast(), size) })
}

/// Makes an abort end the process with no error report. Rust aborts when it runs out of memory or stack.
pub fn exit_quietly_on_abort() -> io::Result<()> {
    update(None, None)
}

/// The committed memory, which [`limit_data`] limits.
pub fn data_bytes() -> Option<usize> {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    // SAFETY: the size is that of the structure.
    let succeeded =
        unsafe { GetProcessMemoryInfo(GetCurrentProcess(), &raw mut counters, size_of_val(&counters) as u32) };
    checked(succeeded).ok().map(|()| counters.PagefileUsage)
}

/// Limits this process's committed memory to `bytes`.
pub fn limit_data(bytes: usize) -> io::Result<()> {
    update(Some(bytes), None)
}

/// Makes the system kill this process once it has used `time` more CPU time. Windows checks only every few seconds.
pub fn limit_cpu_time(time: Duration) -> io::Result<()> {
    update(None, Some(time))
}

/// Whether a child was ended by [`limit_cpu_time`].
pub fn ran_out_of_cpu_time(status: ExitStatus) -> bool {
    status.code() == Some(ERROR_NOT_ENOUGH_QUOTA.cast_signed())
}
