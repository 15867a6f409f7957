//! A file of results, which one run holds at a time.

use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use same_file::Handle;

use super::error::Error;

/// Held while a draft exists.
static DRAFTING: Mutex<()> = Mutex::new(());

/// Waits briefly for any draft to be finished, and lets no other begin, so that exiting leaves none behind.
pub fn hold_off_drafts() -> impl Sized {
    DRAFTING.try_lock_for(Duration::from_secs(1))
}

/// Puts a new file at `path` once `prepare` has readied it. Its draft has a fresh name, so no link is followed.
pub fn replace(path: &Path, prepare: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<File> {
    let (_drafting, folder) = (DRAFTING.lock(), std::path::absolute(path)?.with_file_name(""));
    let mut draft = tempfile::Builder::new().prefix(".gpt2-").make_in(folder, |draft| File::create_new(draft))?;
    prepare(draft.as_file_mut())?;
    // On Windows, `persist` cannot replace a file that is open, as a filter's may be.
    platform::rename(&draft, path).map(|()| draft.into_file())
}

/// The file that a link leads to, which may be in another folder, as with /dev/stdout.
pub fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().ok().filter(|_| path.is_symlink()).unwrap_or_else(|| path.to_owned())
}

/// Its readers and its writer share one position, so use one of them at a time.
pub struct ResultsFile {
    file: File,
    pub path: PathBuf,
}

impl ResultsFile {
    /// Opens or creates the file as it is.
    pub fn lock(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        // Some network file systems have no locks, which is no reason to stop.
        let is_held = matches!(platform::try_lock(&file), Err(TryLockError::WouldBlock));
        if is_held || Handle::from_file(file.try_clone()?)? != Handle::from_path(path)? {
            return Err(io::Error::other("another run is writing to it"));
        }
        Ok(Self { file, path: path.to_owned() })
    }

    pub fn error(&self, problem: impl Display) -> Error {
        format!("{}: {problem}", self.path.display()).into()
    }

    pub fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn read(&self, range: Range<u64>) -> io::Result<BufReader<io::Take<File>>> {
        let mut file = self.file.try_clone()?;
        file.seek(SeekFrom::Start(range.start))?;
        Ok(BufReader::new(file.take(range.end.saturating_sub(range.start))))
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// Drops all past `bytes`, and returns a writer that adds to the rest.
    pub fn cut(&mut self, bytes: u64, may_feed_input: bool) -> io::Result<File> {
        let old = self.file.metadata()?;
        if bytes == 0 && old.len() > 0 && may_feed_input {
            // A filter at the pipe's other end may still be reading the old file, which must not end under it.
            self.file = replace(&real_path(&self.path), |new| {
                let _ = platform::try_lock(new);
                // On Windows, some file systems cannot replace a file that is open.
                if cfg!(windows) {
                    self.file = new.try_clone()?;
                }
                new.set_permissions(old.permissions())
            })?;
        } else if bytes < old.len() {
            self.file.set_len(bytes)?;
        }
        self.file.seek(SeekFrom::End(0))?;
        self.file.try_clone()
    }
}
