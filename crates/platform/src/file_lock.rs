//! A lock that keeps out other writers of our own, and leaves anyone free to read the file.

use std::fs::{File, TryLockError};

/// The lock lasts until the file is closed.
#[cfg(not(windows))]
pub fn try_lock(file: &File) -> Result<(), TryLockError> {
    file.try_lock()
}

/// The lock lasts until the file is closed. Windows lets nobody else read a locked byte, so it is on one past any end.
#[cfg(windows)]
#[allow(unsafe_code)]
pub fn try_lock(file: &File) -> Result<(), TryLockError> {
    use std::os::windows::io::AsRawHandle;

    use windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION;
    use windows_sys::Win32::Storage::FileSystem::LockFile;

    // SAFETY: the handle is open. The offset and the length are each given as a low half and a high half.
    if unsafe { LockFile(file.as_raw_handle(), 0, 1 << 30, 1, 0) } != 0 {
        return Ok(());
    }
    let error = std::io::Error::last_os_error();
    let is_held = error.raw_os_error() == Some(ERROR_LOCK_VIOLATION.cast_signed());
    Err(if is_held { TryLockError::WouldBlock } else { TryLockError::Error(error) })
}
