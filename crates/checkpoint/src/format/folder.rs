//! A folder of model files, on disk or inside a tar archive, which is read in place.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::archive;
use super::blob::Blob;
use super::error::{CheckpointError, Result, quoted};
use super::handle::Handles;

const MAX_ENTRIES: usize = 10_000;
const LFS_POINTER_START: &[u8] = b"version https://git-lfs";

#[derive(Debug, Clone)]
pub struct Folder {
    pub path: PathBuf,
    /// Every file of the archive that this folder is in.
    members: Option<Arc<BTreeMap<PathBuf, Blob>>>,
    /// The open files, shared with every folder reached from this one.
    handles: Handles,
}

/// Whether a relative path stays inside the folder that it is joined to, on any system.
pub fn stays_inside(name: &str) -> bool {
    let ordinary = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    !name.is_empty() && Path::new(&name.replace('\\', "/")).components().all(ordinary)
}

impl Folder {
    pub fn on_disk(path: &Path) -> Self {
        let path = if path.as_os_str().is_empty() { ".".into() } else { path.to_owned() };
        Self { path, members: None, handles: Handles::default() }
    }

    pub fn in_archive(tar: &Blob) -> Result<Self> {
        let mut members = BTreeMap::new();
        for member in tar.parse(|input| archive::members(input, MAX_ENTRIES))? {
            if !stays_inside(&member.name) {
                let name = quoted(&member.name);
                return Err(tar.error(format!("the path {name} leaves the archive; pack it again with relative paths")));
            }
            let end = member.start.saturating_add(member.length);
            if end > tar.length {
                return Err(tar.cut_off(end));
            }
            let path: PathBuf = tar.path.join(&member.name).components().collect();
            members.insert(path.clone(), tar.part(&path, member.start, member.length));
        }
        Ok(Self { path: tar.path.to_path_buf(), members: Some(Arc::new(members)), handles: Handles::default() })
    }

    /// A view of the folder for probing files that may not be the model's. They are neither kept open nor checked.
    pub fn untracked(&self) -> Self {
        Self { handles: Handles::default(), ..self.clone() }
    }

    /// Runs `open`, and fails if any file that it opened was replaced or rewritten before it finished.
    pub fn open_consistently<T>(&self, open: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let opened = open(self);
        self.handles.check_current().and(opened)
    }

    pub fn is_on_disk(&self) -> bool {
        self.members.is_none()
    }

    pub fn error(&self, problem: impl Display) -> CheckpointError {
        CheckpointError::new(&self.path, problem)
    }

    pub fn child(&self, name: &str) -> Self {
        Self { path: self.path.join(name), ..self.clone() }
    }

    pub fn parent(&self) -> Self {
        let inside = self.members.as_ref().and(self.path.parent());
        inside.map_or_else(|| self.child(".."), |path| Self { path: path.to_owned(), ..self.clone() })
    }

    /// The names of its files and folders in order, without hidden ones.
    pub fn names(&self) -> Vec<String> {
        let names: BTreeSet<_> = match &self.members {
            Some(members) => {
                let inside =
                    members.range(self.path.clone()..).map_while(|(path, _)| path.strip_prefix(&self.path).ok());
                let inside = inside.filter_map(|path| path.iter().next());
                inside.map(ToOwned::to_owned).collect()
            }
            None => {
                let entries = std::fs::read_dir(&self.path).into_iter().flatten().flatten();
                entries.take(MAX_ENTRIES).map(|entry| entry.file_name()).collect()
            }
        };
        names.into_iter().filter_map(|name| name.into_string().ok()).filter(|name| !name.starts_with('.')).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        let path = self.path.join(name);
        self.members.as_ref().map_or_else(|| path.is_file(), |members| members.contains_key(&path))
    }

    fn find(&self, name: &str) -> Result<Option<Blob>> {
        let path = self.path.join(name);
        match &self.members {
            Some(members) => Ok(members.get(&path).cloned()),
            // Opening a named pipe would hang.
            None if !path.is_file() => Ok(None),
            None => {
                let file = self.handles.open(&path).map_err(|error| CheckpointError::new(&path, error))?;
                Ok(Some(Blob::on_disk(&path, file)))
            }
        }
    }

    /// `name` may come from another file, and is refused if it points elsewhere.
    pub fn file(&self, name: &str) -> Result<Option<Blob>> {
        if !stays_inside(name) {
            let name = quoted(name);
            return Err(self.error(format!("the path {name} leaves the model's folder; keep all its files inside")));
        }
        let Some(blob) = self.find(name)? else { return Ok(None) };
        if blob.head(LFS_POINTER_START.len() as u64)? == LFS_POINTER_START {
            return Err(blob.error("this is a Git LFS pointer, not the file itself; run `git lfs pull`"));
        }
        Ok(Some(blob))
    }

    pub fn require(&self, name: &str, remedy: &str) -> Result<Blob> {
        self.file(name)?.ok_or_else(|| CheckpointError::new(self.path.join(name), format!("not found; {remedy}")))
    }

    /// Parses a JSON file, or returns the default if it is absent.
    pub fn json<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        self.file(name)?.map_or_else(|| Ok(T::default()), |blob| blob.json())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::SystemTime;

    use super::*;

    fn write_long_ago(path: &Path) {
        std::fs::write(path, "old").unwrap();
        File::options().write(true).open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }

    fn replace(path: &Path) {
        std::fs::write(path.with_added_extension("new"), "new").unwrap();
        std::fs::rename(path.with_added_extension("new"), path).unwrap();
    }

    #[track_caller]
    fn assert_changed<T>(outcome: Result<T>, name: &str) {
        let message = outcome.err().expect("the file was read").to_string();
        assert!(message.contains(&format!("{name}: changed while")), "{message}");
    }

    #[test]
    fn a_file_replaced_before_the_rest_are_open_is_an_error() {
        let root = tempfile::tempdir().unwrap();
        let shards = ["first", "second"].map(|name| root.path().join(name));
        shards.iter().for_each(|shard| write_long_ago(shard));
        let opened = Folder::on_disk(root.path()).open_consistently(|folder| {
            folder.require("first", "")?;
            shards.iter().for_each(|shard| replace(shard));
            folder.require("second", "")
        });
        assert_changed(opened, "first");
    }

    #[test]
    fn a_file_that_is_not_held_open_is_still_checked() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::on_disk(root.path());
        let open = |number: u32| {
            write_long_ago(&root.path().join(number.to_string()));
            folder.require(&number.to_string(), "").unwrap()
        };
        let files = Vec::from_iter((0..100).map(open));
        assert_eq!(files[99].head(3).unwrap(), b"old");
        files.iter().for_each(|file| replace(&file.path));
        assert_eq!(files[0].head(3).unwrap(), b"old");
        assert_changed(files[99].head(3), "99");
    }
}
