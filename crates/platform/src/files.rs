//! What Windows does differently with files: devices, wildcards, renames and locks.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Component, Path, PathBuf, Prefix};
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};

/// Opens a file to read. Windows would say of a folder that access is denied.
pub fn open(path: &Path) -> io::Result<File> {
    if path.is_dir() { Err(io::Error::new(io::ErrorKind::IsADirectory, "that is a folder")) } else { File::open(path) }
}

/// The files that an argument stands for, in order of name. Windows' shells leave `*` and `?` to the program. As in
/// other shells, an argument that matches nothing stands for itself.
pub fn expand_wildcards(argument: &Path) -> Vec<PathBuf> {
    let pattern = argument.to_str().filter(|typed| cfg!(windows) && typed.contains(['*', '?']) && !argument.exists());
    let options = glob::MatchOptions { case_sensitive: false, ..glob::MatchOptions::new() };
    // Brackets are no wildcards on Windows.
    let found = pattern.and_then(|pattern| glob::glob_with(&pattern.replace('[', "[[]"), options).ok());
    // A folder that cannot be listed stays among them, so that opening it gives an error.
    let paths = found.into_iter().flatten().map(|path| path.unwrap_or_else(|error| error.path().to_owned()));
    Some(Vec::from_iter(paths)).filter(|paths| !paths.is_empty()).unwrap_or_else(|| vec![argument.to_owned()])
}

/// Whether it is a file on a disk. On Windows, the metadata of a pipe also says that it is a file.
#[allow(unsafe_code)]
pub fn is_regular(file: &File) -> bool {
    #[cfg(windows)]
    {
        use windows_sys::Win32::Storage::FileSystem::{FILE_TYPE_DISK, GetFileType};

        // SAFETY: the handle is open.
        if unsafe { GetFileType(std::os::windows::io::AsRawHandle::as_raw_handle(file)) } != FILE_TYPE_DISK {
            return false;
        }
    }
    file.metadata().is_ok_and(|about| about.is_file())
}

/// Whether it is a name such as Windows' `NUL`, which can be opened although it has no metadata.
pub fn names_a_device(path: &Path) -> bool {
    let Ok(path) = std::path::absolute(path) else { return false };
    let Some(Component::Prefix(prefix)) = path.components().next() else { return false };
    matches!(prefix.kind(), Prefix::DeviceNS(_)) && path.parent().is_none()
}

/// Windows refuses a rename while a virus scanner or a backup has either file open, so it is tried for two seconds.
pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    (|| std::fs::rename(&from, &to))
        .retry(ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(40))
        .when(|error| cfg!(windows) && matches!(error.raw_os_error(), Some(ACCESS_DENIED | SHARING_VIOLATION)))
        .call()
}

/// Keeps out other writers of our own until the file is closed, and leaves anyone free to read it.
#[cfg(not(windows))]
pub fn try_lock(file: &File) -> Result<(), TryLockError> {
    file.try_lock()
}

/// Windows lets nobody else read a locked byte, so the lock is on one past any end.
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
    let error = io::Error::last_os_error();
    let is_held = error.raw_os_error() == Some(ERROR_LOCK_VIOLATION.cast_signed());
    Err(if is_held { TryLockError::WouldBlock } else { TryLockError::Error(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_that_holds_bytes_is_not_a_regular_file() {
        let (reader, mut writer) = io::pipe().unwrap();
        io::Write::write_all(&mut writer, b"waiting").unwrap();
        #[cfg(unix)]
        let reader = std::os::fd::OwnedFd::from(reader);
        #[cfg(windows)]
        let reader = std::os::windows::io::OwnedHandle::from(reader);
        assert!(!is_regular(&reader.into()));
        assert!(is_regular(&tempfile::tempfile().unwrap()));
    }

    #[test]
    fn a_file_is_not_taken_for_a_device() {
        for device in ["NUL", "nul", r"\\.\NUL"] {
            assert_eq!(names_a_device(device.as_ref()), cfg!(windows), "{device}");
        }
        for file in ["null", "/", r"C:\", r"\\.\C:\results.csv"] {
            assert!(!names_a_device(file.as_ref()), "{file}");
        }
    }

    #[cfg(windows)]
    #[test]
    fn a_rename_waits_for_a_program_that_holds_the_file() {
        use std::os::windows::fs::OpenOptionsExt;

        let folder = tempfile::tempdir().unwrap();
        let [draft, path] = ["draft", "held"].map(|name| folder.path().join(name));
        std::fs::write(&draft, "new").unwrap();
        let held = File::options().write(true).create_new(true).share_mode(0).open(&path).unwrap();
        assert!(std::fs::rename(&draft, &path).is_err());
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(100));
            drop(held);
        });
        rename(&draft, &path).unwrap();
        assert_eq!(std::fs::read(path).unwrap(), b"new");
    }
}
