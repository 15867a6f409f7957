//! Where `score` and `batch` write: a file, which one run holds at a time, or a stream.
//!
//! `fs-err` puts only a file's name in I/O errors. Standard output needs that too, so `Named` wraps both.

use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use same_file::Handle;

use super::protected::Protected;
use super::records::{Compression, Source};
use super::{Error, Status};

/// How often a run's progress is made safe, which is the most work that an interruption costs.
pub const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// Held while a draft exists, so that a signal need not leave one behind.
pub static DRAFTING: Mutex<()> = Mutex::new(());

/// The value of `--output`, checked against all that the run reads.
pub struct Destination {
    /// `None` is standard output.
    pub path: Option<PathBuf>,
    /// The compression that its name asks for.
    pub compression: Option<Compression>,
    pub protected: Protected,
    has_piped_input: bool,
}

impl Destination {
    /// Call this before any input is opened.
    pub fn new(output: Option<&Path>, inputs: &[Source]) -> Result<Self, Error> {
        let (output, protected) = (output.filter(|&path| path != "-"), Protected::new(inputs));
        let refuse = |problem: &str| Err(Status::Usage.error(format!("{}: {problem}", name(output))));
        protected.check(output)?;
        if output.is_some_and(Path::is_dir) {
            return refuse("that is a folder");
        }
        if output.and_then(Path::parent).is_some_and(|folder| folder != "" && !folder.is_dir()) {
            return refuse("there is no such folder");
        }
        let (compression, plain) = Compression::of_name(output.unwrap_or("".as_ref()));
        let extension = plain.extension().unwrap_or_default();
        if ["bz2", "xz", "lz4", "zip", "7z"].iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            return refuse("the results can be compressed only as .gz or .zst");
        }
        output.map(|path| protected.check_piped(path)).transpose()?;
        let has_piped_input = !inputs.iter().all(Source::is_rereadable);
        Ok(Self { path: output.map(Path::to_owned), compression, protected, has_piped_input })
    }

    /// The path, unless it is a pipe or a device, which cannot be read back.
    pub fn file(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| path.is_file() || !path.exists())
    }

    /// Opens or creates the file as it is. Returns `None` for a stream.
    pub fn lock(&self) -> Result<Option<ResultsFile>, Error> {
        let Some(path) = self.file() else { return Ok(None) };
        let fail = |problem: &dyn Display| format!("{}: {problem}", path.display());
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.map_err(|error| fail(&error))?;
        // Some network file systems have no locks, which is no reason to stop.
        let is_held = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if is_held || Handle::from_file(file.try_clone()?)? != Handle::from_path(path)? {
            return Err(fail(&"another run is writing to it").into());
        }
        Ok(Some(ResultsFile { file, path: path.to_owned(), may_feed_input: self.has_piped_input }))
    }

    /// Opens standard output, a pipe or a device.
    pub fn stream(&self) -> Result<Box<dyn Write>, Error> {
        let name = name(self.path.as_deref());
        let Some(path) = &self.path else { return Ok(Box::new(Named(name, io::stdout()))) };
        let stream = File::options().write(true).open(path).map_err(|error| format!("{name}: {error}"))?;
        Ok(Box::new(Named(name, stream)))
    }
}

pub fn name(output: Option<&Path>) -> String {
    output.map_or("standard output".to_owned(), |path| path.display().to_string())
}

/// The file that a link leads to, which may be in another folder, as with /dev/stdout.
pub fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().ok().filter(|_| path.is_symlink()).unwrap_or_else(|| path.to_owned())
}

/// Puts a new file at `path` once `prepare` has readied it. Its draft has a fresh name, so no link is followed.
pub fn replace(path: &Path, prepare: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<File> {
    let (_drafting, folder) = (DRAFTING.lock(), std::path::absolute(path)?.with_file_name(""));
    let draft = tempfile::Builder::new().prefix(".gpt2-").make_in(folder, |draft| File::create_new(draft))?;
    let (mut file, draft) = draft.into_parts();
    prepare(&mut file)?;
    std::fs::rename(&draft, path).map(|()| file)
}

/// A locked file of results. Its readers and its writer share one position, so use one of them at a time.
pub struct ResultsFile {
    file: File,
    path: PathBuf,
    may_feed_input: bool,
}

impl ResultsFile {
    /// An error that leaves the file as it is.
    pub fn refusal(&self, problem: impl Display) -> Error {
        format!("{}: {problem}", self.path.display()).into()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn read(&self, range: std::ops::Range<u64>) -> io::Result<io::BufReader<io::Take<File>>> {
        let mut file = self.file.try_clone()?;
        file.seek(SeekFrom::Start(range.start))?;
        Ok(io::BufReader::new(file.take(range.end.saturating_sub(range.start))))
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// Drops all past `bytes`, and returns a writer that adds to the rest.
    pub fn write_from(&mut self, bytes: u64) -> Result<Box<dyn Write>, Error> {
        self.cut(bytes).map_err(|error| self.refusal(error))?;
        Ok(Box::new(Named(name(Some(&self.path)), self.file.try_clone()?)))
    }

    fn cut(&mut self, bytes: u64) -> io::Result<()> {
        let old = self.file.metadata()?;
        if bytes == 0 && old.len() > 0 && self.may_feed_input {
            // A filter at the pipe's other end may still be reading the old file, which must not end under it.
            self.file = replace(&real_path(&self.path), |new| {
                let _ = new.try_lock();
                new.set_permissions(old.permissions())
            })?;
        } else if bytes < old.len() {
            self.file.set_len(bytes)?;
        }
        self.file.seek(SeekFrom::End(0)).map(drop)
    }
}

/// A writer whose errors name the output.
struct Named<W>(String, W);

impl<W> Named<W> {
    fn explain(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.0))
    }
}

impl<W: Write> Write for Named<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes).map_err(|error| self.explain(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush().map_err(|error| self.explain(error))
    }
}
