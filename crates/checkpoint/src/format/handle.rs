//! Pins each of a model's files to the version first opened, so that a concurrent update cannot give a mix of two.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use platform::text_file;
use sync_file::SyncFile;

use super::error::{CheckpointError, ParseError, Parsed, Result};

/// A model may have more shards than a process may have open files. Further ones are opened again for each use.
const MAX_HELD_FILES: usize = 64;

/// The metadata that tells one version of a file from another.
#[derive(Debug, Clone, Hash)]
pub struct Version {
    pub length: u64,
    modified: Option<SystemTime>,
    /// The device and the inode. This and the fields below are zero on systems other than Unix.
    identity: (u64, u64),
    /// The inode's change time, which shows a write even if the writer restores the modification time.
    changed: (i64, i64),
    links: u64,
}

impl Version {
    fn of(file: &Metadata) -> Self {
        #[cfg(unix)]
        let (identity, changed, links) = {
            use std::os::unix::fs::MetadataExt;
            ((file.dev(), file.ino()), (file.ctime(), file.ctime_nsec()), file.nlink())
        };
        #[cfg(not(unix))]
        let (identity, changed, links) = Default::default();
        Self { length: file.len(), modified: file.modified().ok(), identity, changed, links }
    }

    fn check(&self, now: &Metadata) -> Parsed<()> {
        let now = Self::of(now);
        // Renaming another file over this one unlinks it, which moves its change time but leaves its bytes.
        let unwritten = self.changed == now.changed || self.links != now.links;
        let same = (self.length, self.modified, self.identity) == (now.length, now.modified, now.identity);
        if same && unwritten { Ok(()) } else { Err(ParseError::Changed) }
    }
}

/// One version of a file on disk.
#[derive(Debug)]
pub struct Handle {
    path: PathBuf,
    pub version: Version,
    /// Each clone has a position of its own.
    held: Option<SyncFile>,
}

impl Handle {
    /// The same version, in a handle that opens the file for each use.
    pub fn closed(&self) -> Self {
        Self { path: self.path.clone(), version: self.version.clone(), held: None }
    }

    /// After this, a writer that is still at work fails [`Self::check`].
    pub fn wait_for_writer(&self) {
        self.version.modified.into_iter().for_each(text_file::wait_for_writer);
    }

    /// Check what was read with [`Self::check`] before using it.
    pub fn cursor(&self, position: u64) -> Parsed<SyncFile> {
        let mut cursor = self.held.clone().map_or_else(|| SyncFile::open(&self.path), Ok)?;
        cursor.seek(SeekFrom::Start(position))?;
        Ok(cursor)
    }

    /// Fails unless all that the cursor has read came from this version of the file.
    pub fn check(&self, cursor: &SyncFile) -> Parsed<()> {
        self.version.check(&cursor.metadata()?)
    }
}

thread_local! {
    static OPENED_PATHS: RefCell<Option<BTreeSet<PathBuf>>> = const { RefCell::new(None) };
}

/// Runs `work`, and also returns the path of each file that it opened through [`Handles`] on this thread.
pub fn with_opened_paths<T>(work: impl FnOnce() -> T) -> (T, BTreeSet<PathBuf>) {
    OPENED_PATHS.set(Some(BTreeSet::new()));
    (work(), OPENED_PATHS.take().unwrap_or_default())
}

/// The files opened so far for one model. Clones share the list.
#[derive(Debug, Clone, Default)]
pub struct Handles(Rc<RefCell<BTreeMap<PathBuf, Arc<Handle>>>>);

impl Handles {
    /// Opens a file, or returns the handle that the path already has.
    pub fn open(&self, path: &Path) -> Parsed<Arc<Handle>> {
        let mut handles = self.0.borrow_mut();
        if let Some(handle) = handles.get(path) {
            return Ok(Arc::clone(handle));
        }
        let file = SyncFile::open(path)?;
        OPENED_PATHS.with_borrow_mut(|paths| paths.as_mut().map(|paths| paths.insert(path.to_owned())));
        let version = Version::of(&file.metadata()?);
        let held = (handles.len() < MAX_HELD_FILES).then_some(file);
        let handle = Arc::new(Handle { path: path.to_owned(), version, held });
        handles.insert(path.to_owned(), Arc::clone(&handle));
        Ok(handle)
    }

    /// Fails if any path now names another version. Files are opened one after another, so without this a folder that
    /// is swapped meanwhile could give one model's first shard and another's second.
    pub fn check_current(&self) -> Result<()> {
        self.0.borrow().iter().try_for_each(|(path, handle)| {
            let now = path.metadata().map_err(|_| ParseError::Changed);
            now.and_then(|now| handle.version.check(&now)).map_err(|error| CheckpointError::new(path, error))
        })
    }
}
