//! Decides what becomes of an existing output, and lets an interrupted run go on.
//!
//! The results alone cannot say how far a run got, since a text may have many rows or none. So a small file beside them
//! records a checkpoint: how many units are done, and how long the results were then.

use std::fmt::Display;
use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::tally::Tally;
use super::units::Unit;
use super::{Task, recognition, version1};
use crate::cli::digests::ModelDigest;
use crate::cli::files::{self, Destination, ResultsFile};
use crate::cli::{Error, Status};
use crate::host::Host;

const VERSION: u32 = 2;
/// The tally's limits keep a checkpoint below this.
const MAX_CHECKPOINT_BYTES: u64 = 2 << 20;
pub const OTHER_INPUT: &str = "the input is not the one that it was begun with";
pub const EDITED: &str = "it has been changed since";

/// How far a run has got.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Position {
    pub units: u64,
    /// The digest of those units.
    pub input: u128,
    pub tally: Tally,
}

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    version: u32,
    is_finished: bool,
    model: ModelDigest,
    /// The digest of the columns, and of the flags that change the results.
    flags: u128,
    result_bytes: u64,
    /// The hash of all those bytes.
    results: u64,
    position: Position,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    keeps_old_readings: bool,
}

enum Saved {
    Version1(version1::Checkpoint),
    Current(Checkpoint),
}

impl Saved {
    fn read(path: &Path) -> Result<Option<Self>, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        // Opening a named pipe would wait for its other end.
        if !path.is_file() {
            return Err("it is not a file".into());
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_CHECKPOINT_BYTES).read_to_end(&mut bytes)?;
        Ok(Some(match serde_json::from_slice::<Versioned>(&bytes)?.version {
            1 => Self::Version1(serde_json::from_slice(&bytes)?),
            VERSION => Self::Current(serde_json::from_slice(&bytes)?),
            other => return Err(format!("version {other} needs a later release").into()),
        }))
    }

    /// The number of units that were done, and the results' length then.
    fn progress(&self) -> (u64, u64) {
        match self {
            Self::Version1(saved) => (saved.position.units, saved.result_bytes),
            Self::Current(saved) => (saved.position.units, saved.result_bytes),
        }
    }
}

fn checkpoint_path(results: &Path) -> PathBuf {
    files::real_path(results).with_added_extension("resume")
}

/// Whether the run there was begun by a release that did not stop where a file has two readings.
pub fn keeps_old_readings(destination: &Destination) -> bool {
    let saved = destination.file().and_then(|results| Saved::read(&checkpoint_path(results)).ok().flatten());
    matches!(saved, Some(Saved::Version1(_) | Saved::Current(Checkpoint { keeps_old_readings: true, .. })))
}

pub struct Journal {
    results: ResultsFile,
    path: PathBuf,
    model: ModelDigest,
    flags: u128,
    /// The hash of the results' first `hashed_bytes`.
    hash: XxHash3_64,
    hashed_bytes: u64,
    keeps_old_readings: bool,
}

impl Journal {
    /// Locks the output, and skips the units that an earlier run has done. Returns its position, and a writer that adds
    /// to its results. After a refusal, no file has changed.
    pub async fn open(
        task: &Task<'_>,
        host: &Arc<Host>,
        (destination, model): (&Destination, ModelDigest),
        units: &mut impl Iterator<Item = Result<Unit, Error>>,
    ) -> Result<(Self, Position, Box<dyn Write>), Error> {
        let flags = task.flags;
        let not_a_file = || Status::Usage.error("--output is no longer a file");
        let path = checkpoint_path(destination.file().ok_or_else(not_a_file)?);
        destination.protected.check(Some(&path))?;
        let saved = if flags.overwrite { Ok(None) } else { Saved::read(&path) }.map_err(|problem| {
            format!(
                "{}: the run's checkpoint goes here, but this is none ({problem}); choose another --output, or add \
                 --overwrite to replace both",
                path.display()
            )
        })?;
        let results = destination.lock()?.ok_or_else(not_a_file)?;
        let flags_digest = task.flags_digest(host.default_model().context());
        let mut journal = Self {
            results,
            path,
            model,
            flags: flags_digest,
            hash: XxHash3_64::new(),
            hashed_bytes: 0,
            keeps_old_readings: task.keeps_old_readings,
        };
        let (position, kept_bytes) = if flags.overwrite || journal.results.length()? == 0 {
            Default::default()
        } else if flags.resume {
            journal.catch_up(saved, task, host, units).await.map_err(|problem| {
                let advice = "to start again, give --overwrite in place of --resume";
                journal.results.refusal(format_args!("cannot be resumed: {problem}; {advice}"))
            })?
        } else {
            journal.check_replaceable(saved).map(|()| Default::default())?
        };
        let out = journal.results.write_from(kept_bytes)?;
        if journal.hashed_bytes != kept_bytes {
            (journal.hash, journal.hashed_bytes) = (XxHash3_64::new(), 0);
        }
        Ok((journal, position, out))
    }

    /// Refuses all but the results of a finished run.
    fn check_replaceable(&mut self, saved: Option<Saved>) -> Result<(), Error> {
        let is_own = match saved {
            Some(Saved::Current(saved)) if saved.is_finished => self.is_as_saved(&saved)?,
            // A run that has written only its header has nothing to lose.
            Some(saved) if saved.progress() != (0, self.results.length()?) => {
                return Err(self.results.refusal(
                    "a run into it is not known to have finished; add --resume to go on with that, or --overwrite to start again",
                ));
            }
            _ => recognition::is_whole_results(&self.results)?,
        };
        let problem = "it exists, and is not results as `score` left them; choose another --output, or add --overwrite";
        if is_own { Ok(()) } else { Err(self.results.refusal(problem)) }
    }

    /// Returns the earlier run's position, and the length of its results.
    async fn catch_up(
        &mut self,
        saved: Option<Saved>,
        task: &Task<'_>,
        host: &Arc<Host>,
        units: &mut impl Iterator<Item = Result<Unit, Error>>,
    ) -> Result<(Position, u64), Error> {
        let saved = saved.ok_or_else(|| format!("its checkpoint, {}, is missing", self.path.display()))?;
        let (done, kept_bytes) = saved.progress();
        if done == 0 {
            return recognition::begins_as_results(&self.results)?.then(Default::default).ok_or(EDITED.into());
        }
        let position = match saved {
            Saved::Version1(saved) => saved.catch_up(task, host, &self.results, units).await?,
            Saved::Current(saved) => {
                let flags = (saved.flags != self.flags).then(|| "other flags or columns".to_owned());
                if let Some(part) = saved.model.difference(&self.model).or(flags) {
                    return Err(format!("it was begun with {part}").into());
                }
                if !self.is_as_saved(&saved)? {
                    return Err(EDITED.into());
                }
                let mut done = units.take(done as usize);
                if done.try_fold(0, |digest, unit| unit.map(|unit| unit.digest(digest)))? != saved.position.input {
                    return Err(OTHER_INPUT.into());
                }
                saved.position
            }
        };
        // With a filter, a checkpoint may come before any row.
        if kept_bytes == 0 && !recognition::begins_as_results(&self.results)? {
            return Err(EDITED.into());
        }
        tracing::info!("resuming after {} texts", position.tally.records());
        Ok((position, kept_bytes))
    }

    /// An unfinished run may have written more since its checkpoint.
    fn is_as_saved(&mut self, saved: &Checkpoint) -> io::Result<bool> {
        self.hash_until(if saved.is_finished { u64::MAX } else { saved.result_bytes })?;
        Ok((self.hashed_bytes, self.hash.finish()) == (saved.result_bytes, saved.results))
    }

    fn hash_until(&mut self, end: u64) -> io::Result<()> {
        let mut reader = self.results.read(self.hashed_bytes..end)?;
        while let piece @ [_, ..] = reader.fill_buf()? {
            self.hash.write(piece);
            let length = piece.len();
            self.hashed_bytes += length as u64;
            reader.consume(length);
        }
        Ok(())
    }

    /// The results must have been flushed. They reach the disk first, and the checkpoint is replaced whole.
    pub fn save(&mut self, position: &Position, is_finished: bool) -> io::Result<()> {
        self.hash_until(u64::MAX)?;
        let checkpoint = serde_json::to_vec(&Checkpoint {
            version: VERSION,
            is_finished,
            model: self.model.clone(),
            flags: self.flags,
            result_bytes: self.hashed_bytes,
            results: self.hash.finish(),
            position: position.clone(),
            keeps_old_readings: self.keeps_old_readings,
        })?;
        let write = |file: &mut File| file.write_all(&checkpoint).and_then(|()| file.sync_data());
        let saved = self.results.sync().and_then(|()| files::replace(&self.path, write));
        saved.map(drop).map_err(|error| io::Error::new(error.kind(), self.about(&error)))
    }

    pub fn remove(self) -> Result<(), Error> {
        Ok(std::fs::remove_file(&self.path).map_err(|error| self.about(&error))?)
    }

    fn about(&self, problem: &dyn Display) -> String {
        format!("{}: {problem}", self.path.display())
    }
}
