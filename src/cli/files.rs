//! Guards the files that a command is given.

use std::path::Path;

use super::{Error, Status};

/// `None` is standard output. It refuses, before any work, a file that is the input or has no folder.
pub fn output_path<'a>(input: &Path, output: Option<&'a Path>) -> Result<Option<&'a Path>, Error> {
    let Some(output) = output.filter(|&path| path != "-") else { return Ok(None) };
    let refuse = |problem: &str| Err(Status::Usage.error(format!("--output {}: {problem}", output.display())));
    // Opening a named pipe to compare it would wait for its other end.
    let handle = |path: &Path| path.is_file().then(|| same_file::Handle::from_path(path).ok()).flatten();
    let source = if input == "-" { same_file::Handle::stdin().ok() } else { handle(input) };
    if source.is_some() && source == handle(output) {
        return refuse("that is the input");
    }
    if output.is_dir() {
        return refuse("that is a folder");
    }
    if output.parent().is_some_and(|folder| folder != "" && !folder.is_dir()) {
        return refuse("there is no such folder");
    }
    Ok(Some(output))
}
