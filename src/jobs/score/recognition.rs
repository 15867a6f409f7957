//! Tells `score`'s own results from any other file, where no checkpoint does.

use std::io::{self, Read};

use super::measures;
use crate::jobs::ResultsFile;
use crate::jobs::records::{Compression, Written};

/// Whether the file has no text, or begins as results do. It may end anywhere.
pub fn begins_as_results(file: &ResultsFile) -> io::Result<bool> {
    let (text, _) = Written::read(file.read(0..u64::MAX)?);
    Ok(text.is_empty() || text.begins_with_column("row") || text.begins_with_column("file"))
}

/// Whether the file has no text, or has the results' columns from first to last and ends with a whole row.
pub fn is_whole_results(file: &ResultsFile) -> io::Result<bool> {
    let (text, outcome) = Written::read(file.read(0..u64::MAX)?);
    if outcome.is_err() || text.is_empty() {
        return Ok(outcome.is_ok());
    }
    let (names, length, mut last) = (text.names(), file.length()?, [0]);
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let is_compressed = Compression::of_content(&mut file.read(0..length)?)?.is_some();
    file.read(length - 1..length)?.read_exact(&mut last)?;
    Ok(matches!(names[..], ["row", ..] | ["file", "row", ..])
        && measures::ends_with_measures(&names)
        && (is_compressed || last == *b"\n"))
}
