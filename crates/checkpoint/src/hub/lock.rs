//! The advisory lock that `huggingface_hub` takes on a blob: `flock` on Unix, and `LockFileEx` on Windows.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use same_file::Handle;

/// Waits until no other process holds the lock. Returns `None` on a file system that has no locks.
/// The lock is released with the handle, or by the system when the process dies, so it is never stale.
pub fn acquire(path: &Path, subject: &str) -> io::Result<Option<Handle>> {
    loop {
        let file = open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                tracing::info!("waiting for another process that is downloading {subject}");
                file.lock()?;
            }
            Err(TryLockError::Error(_)) => return Ok(None),
        }
        // Some versions of Python's filelock delete the file on release, and a lock on that excludes nobody.
        let held = Handle::from_file(file)?;
        if Handle::from_path(path).is_ok_and(|current| current == held) {
            return Ok(Some(held));
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    let created = File::options().read(true).write(true).create(true).truncate(false).open(path);
    // Another user's file can be locked without being writable.
    let file = created.or_else(|error| File::open(path).map_err(|_| error))?;
    // Python must be able to write the file to lock it, and users may share a cache. Only the owner can set this.
    #[cfg(unix)]
    let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o664));
    Ok(file)
}
