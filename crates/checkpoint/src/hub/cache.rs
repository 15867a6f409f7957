//! One repository's folder in the cache, laid out as `huggingface_hub` lays it out.
//!
//! ```text
//! .locks/models--OWNER--NAME/ETAG.lock    held while that blob is written
//! models--OWNER--NAME/
//!     blobs/ETAG                          a file's content, or ETAG.incomplete while it downloads
//!     snapshots/COMMIT/FILE               a relative link to a blob, or the content where links are impossible
//!     refs/REVISION                       the commit of a branch or a tag
//!     .no_exist/COMMIT/FILE               empty; that commit has no such file
//!     .no_exist/COMMIT/FILE.mirror        the same, from a plain 404, which Python does not trust and so must not read
//!     .no_exist/COMMIT/.by-hand           empty; that snapshot was there before anything was downloaded
//!     trees/COMMIT.json                   every file of a commit, which `snapshot_download` lists and we only read
//! ```

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::failure::{Failure, Outcome};
use super::{lock, settings};
use crate::format::{Folder, stays_inside};

const MODELS: &str = "models--";
const SNAPSHOTS: &str = "snapshots";
const BLOBS: &str = "blobs";
const ABSENCES: &str = ".no_exist";
const MIRROR_SUFFIX: &str = ".mirror";
const BY_HAND: &str = ".by-hand";

/// A path in a folder such as `.../models--OWNER--NAME/snapshots/COMMIT`, on this machine or another.
pub struct SnapshotPath {
    pub id: String,
    pub commit: String,
    /// Whether it is that folder itself.
    pub is_root: bool,
}

impl SnapshotPath {
    pub fn parse(path: &str) -> Option<Self> {
        let parts = Vec::from_iter(path.split(['/', '\\']).filter(|part| !part.is_empty()));
        parts.windows(3).rev().enumerate().find_map(|(depth, window)| {
            let [repository, SNAPSHOTS, commit] = *window else { return None };
            let id = repository.strip_prefix(MODELS)?.replace("--", "/");
            Some(Self { id, commit: commit.to_owned(), is_root: depth == 0 })
        })
    }
}

/// Whether the path, or the file that it links to, is inside any model's folder in a hub cache.
pub fn is_in_hub_cache(path: &Path) -> bool {
    let is_repository = |folder: &Path| {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(MODELS.as_bytes()))
            && folder.join(SNAPSHOTS).is_dir()
    };
    let folder = std::path::absolute(path).and_then(|path| path.with_file_name("").canonicalize());
    [path.canonicalize(), folder].iter().flatten().any(|real| real.ancestors().any(is_repository))
}

/// What is known of one of a commit's files.
pub enum Lookup {
    Found(PathBuf),
    /// The commit has no such file.
    Absent,
    /// The commit has it, and the cache does not.
    Uncached,
    Unknown,
}

#[derive(Default, Deserialize)]
struct Tree {
    format_version: u32,
    files: HashMap<String, IgnoredAny>,
}

/// What the cache knows of one commit.
pub struct Inventory {
    pub commit: String,
    repository: PathBuf,
    tree: Option<Tree>,
}

impl Inventory {
    fn path(&self, folder: &str, file: &str) -> PathBuf {
        self.repository.join(folder).join(&self.commit).join(file)
    }

    pub fn look_up(&self, file: &str) -> Lookup {
        let path = self.path(SNAPSHOTS, file);
        let is_marked = |suffix: &str| self.path(ABSENCES, &format!("{file}{suffix}")).is_file();
        match &self.tree {
            _ if path.is_file() => Lookup::Found(path),
            // The link's blob has been deleted.
            _ if path.is_symlink() => Lookup::Uncached,
            Some(tree) if tree.files.contains_key(file) => Lookup::Uncached,
            Some(_) => Lookup::Absent,
            None if is_marked("") || is_marked(MIRROR_SUFFIX) => Lookup::Absent,
            None => Lookup::Unknown,
        }
    }

    /// Whether the snapshot was copied as a whole, which leaves no record of absent files. Only a download of the
    /// whole repository brings `.gitattributes`.
    pub fn is_whole_copy(&self) -> bool {
        self.path(SNAPSHOTS, ".gitattributes").is_file() || self.was_placed_by_hand()
    }

    fn was_placed_by_hand(&self) -> bool {
        let has_downloads = [BLOBS, ABSENCES].iter().any(|folder| self.repository.join(folder).exists());
        !has_downloads || self.path(ABSENCES, BY_HAND).is_file()
    }

    /// A download hides that a snapshot was placed by hand, and one that fails must leave that snapshot usable.
    pub fn record_origin(&self) {
        if self.was_placed_by_hand() {
            mark(&self.path(ABSENCES, BY_HAND));
        }
    }
}

pub struct Repository {
    folder: PathBuf,
    locks: PathBuf,
}

impl Repository {
    pub fn new(cache: &Path, id: &str) -> Self {
        let name = format!("{MODELS}{}", id.replace('/', "--"));
        Self { folder: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    /// The commit that the cache holds for a branch or a tag. Any other revision is taken to be a commit.
    fn commit_of(&self, revision: &str) -> String {
        let named = fs::read_to_string(self.folder.join("refs").join(revision)).unwrap_or_default();
        if stays_inside(named.trim()) { named.trim() } else { revision }.to_owned()
    }

    pub fn inventory(&self, revision: &str) -> Inventory {
        let commit = self.commit_of(revision);
        let tree = Folder::on_disk(&self.folder.join("trees")).json::<Tree>(&format!("{commit}.json"));
        Inventory { commit, repository: self.folder.clone(), tree: tree.ok().filter(|tree| tree.format_version == 1) }
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> Outcome<()> {
        // A cache that is up to date may be read-only.
        if self.commit_of(revision) == commit {
            return Ok(());
        }
        let path = self.folder.join("refs").join(revision);
        replace(&path, |draft| File::create_new(draft)?.write_all(commit.as_bytes()))
            .map_err(|error| Failure::disk(&path, error))
    }

    pub fn snapshot_file(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(SNAPSHOTS).join(commit).join(file)
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.folder.join(BLOBS).join(etag)
    }

    /// A file to download into that no other process shares, and that is deleted when it is dropped.
    pub fn private_partial(&self) -> Outcome<tempfile::TempPath> {
        let blobs = self.folder.join(BLOBS);
        let draft = tempfile::Builder::new().suffix(".incomplete").make_in(&blobs, |path| File::create_new(path));
        draft.map(tempfile::NamedTempFile::into_temp_path).map_err(|error| Failure::disk(&blobs, error))
    }

    pub fn mark_absent(&self, commit: &str, file: &str) {
        mark(&self.folder.join(ABSENCES).join(commit).join(file));
    }

    pub fn mark_absent_from_mirror(&self, commit: &str, file: &str) {
        self.mark_absent(commit, &format!("{file}{MIRROR_SUFFIX}"));
    }

    pub fn lock(&self, etag: &str, subject: &str) -> Outcome<Option<same_file::Handle>> {
        let (blob, path) = (self.blob(etag), self.locks.join(format!("{etag}.lock")));
        create_parent(&blob).map_err(|error| Failure::disk(&self.folder, error))?;
        create_parent(&path).and_then(|_| lock::acquire(&path, subject)).map_err(|error| Failure::disk(&path, error))
    }

    /// Puts a blob into a snapshot. Without links, a new blob is moved, and one that others may point to is copied.
    pub fn link(&self, etag: &str, commit: &str, file: &str, is_new: bool) -> Outcome<()> {
        #[cfg(unix)]
        use std::os::unix::fs::symlink;
        #[cfg(windows)]
        use std::os::windows::fs::symlink_file as symlink;

        let (blob, path) = (self.blob(etag), self.snapshot_file(commit, file));
        let depth = Path::new(file).components().filter(|part| *part != Component::CurDir).count();
        let target: PathBuf = std::iter::repeat_n("..", depth + 1).chain([BLOBS, etag]).collect();
        let placed = if settings::uses_symlinks() && replace(&path, |draft| symlink(&target, draft)).is_ok() {
            Ok(())
        } else if is_new {
            create_parent(&path).and_then(|_| platform::rename(&blob, &path))
        } else {
            replace(&path, |draft| fs::copy(&blob, draft).map(drop))
        };
        placed.map_err(|error| Failure::disk(&path, error))
    }
}

/// A failure is ignored, because a cache may be read-only, and the next start then only asks the hub again.
fn mark(path: &Path) {
    let _ = create_parent(path).and_then(|_| File::create_new(path));
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).map(|()| parent)
}

/// Creates a file under a temporary name and renames it, so that a reader sees the old file or the whole new one.
fn replace(path: &Path, create: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    platform::rename(tempfile::Builder::new().make_in(create_parent(path)?, create)?.path(), path)
}
