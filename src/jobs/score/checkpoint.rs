//! The results alone cannot say how far a run got, since a text may have many rows or none. So a small file beside them
//! records a checkpoint: how many units are done, and how long the results were then.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::tally::Tally;
use crate::jobs::Error;
use crate::jobs::digests::ModelDigest;
use crate::jobs::results::{self, ResultsFile};

/// Version 3 has the fields of version 2, but its figures follow today's rules for joining rows and for words.
pub const VERSION: u32 = 3;
/// The tally's limits keep a checkpoint below this.
const MAX_CHECKPOINT_BYTES: u64 = 2 << 20;

/// How far a run has got.
#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    pub units: u64,
    /// The digest of those units.
    pub input: u128,
    pub tally: Tally,
}

/// The fields that version 1 lacks take their defaults, and those that only it has are never written.
#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub version: u32,
    #[serde(default)]
    pub is_finished: bool,
    #[serde(default)]
    pub model: ModelDigest,
    /// The digest of the columns, and of the flags that change the results.
    #[serde(default)]
    pub flags: u128,
    pub result_bytes: u64,
    /// The hash of all those bytes.
    #[serde(default)]
    pub results: u64,
    pub position: Position,
    /// In version 1, the digest of the model, the flags that change the results, and the columns.
    #[serde(default, skip_serializing)]
    pub settings: u128,
    /// In version 1, the digest of the results' end.
    #[serde(default, skip_serializing)]
    pub result_end: u128,
    /// The state from which the next `results` is computed.
    #[serde(skip)]
    pub hash: ResultsHash,
}

impl Checkpoint {
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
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
        match serde_json::from_slice::<Versioned>(&bytes)?.version {
            1..=VERSION => Ok(Some(serde_json::from_slice(&bytes)?)),
            other => Err(format!("version {other} needs a later release").into()),
        }
    }

    /// The results reach the disk first, and the checkpoint at `path` is replaced whole.
    pub fn save(&mut self, path: &Path, results: &ResultsFile) -> io::Result<()> {
        self.hash.extend(results, u64::MAX)?;
        (self.version, self.result_bytes, self.results) = (VERSION, self.hash.bytes, self.hash.state.finish());
        let json = serde_json::to_vec(self)?;
        results.sync()?;
        results::replace(path, |file| file.write_all(&json).and_then(|()| file.sync_data())).map(drop)
    }

    /// Returns the hash of the results, if they are as they were. An unfinished run may have written more since.
    pub fn verify(&self, results: &ResultsFile) -> io::Result<Option<ResultsHash>> {
        let mut hash = ResultsHash::default();
        hash.extend(results, if self.is_finished { u64::MAX } else { self.result_bytes })?;
        Ok(((hash.bytes, hash.state.finish()) == (self.result_bytes, self.results)).then_some(hash))
    }
}

/// The hash of the results' first `bytes`.
#[derive(Default)]
pub struct ResultsHash {
    state: XxHash3_64,
    bytes: u64,
}

impl ResultsHash {
    fn extend(&mut self, results: &ResultsFile, end: u64) -> io::Result<()> {
        let mut reader = results.read(self.bytes..end)?;
        while let piece @ [_, ..] = reader.fill_buf()? {
            self.state.write(piece);
            let length = piece.len();
            self.bytes += length as u64;
            reader.consume(length);
        }
        Ok(())
    }
}
