//! The version of a file of results, which its first id shows. A run keeps its version to the end.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use super::stored::LINE_START;
use crate::jobs::records::unpacked;

#[derive(Clone, Copy, PartialEq, PartialOrd, Default)]
pub enum Version {
    /// A model's own generation settings did not apply.
    One,
    /// The default precision was f16.
    Two,
    #[default]
    Three,
}

impl Version {
    /// Its user may have compressed the file since it was written.
    pub fn of_file(path: &Path) -> Option<Self> {
        let mut start = [0; LINE_START.len() + 2];
        File::open(path).and_then(|file| unpacked(BufReader::new(file))?.read_exact(&mut start)).ok()?;
        match start.strip_prefix(LINE_START.as_bytes())? {
            [digit, _] if digit.is_ascii_hexdigit() => Some(Self::One),
            mark => [Self::Two, Self::Three].into_iter().find(|version| version.mark().as_bytes() == mark),
        }
    }

    /// What a new id has in place of its first digits. The ids that version 1 wrote have only digits.
    pub fn mark(self) -> &'static str {
        if self == Self::Three { "v3" } else { "v2" }
    }
}
