//! Downloads files of one revision into the cache, all from the same commit.

use std::path::PathBuf;

use super::cache::{Lookup, Repository};
use super::client::{Client, Description};
use super::failure::{Failure, Outcome, with_retries};
use super::remote_file::RemoteFile;
use super::transfer::Transfer;
use crate::format::{CheckpointError, Result};

/// A file that the hub has.
pub struct Described {
    commit: String,
    name: String,
    file: RemoteFile,
}

pub struct Download<'a> {
    client: Client,
    repository: &'a Repository,
    id: &'a str,
    revision: &'a str,
    /// The first commit that the hub named. Later files come from it, even if the branch moves meanwhile.
    commit: Option<String>,
    /// The files that got a plain 404. That counts only from a server that has given the model's other files.
    absent_from_mirror: Vec<String>,
}

impl<'a> Download<'a> {
    pub fn new(repository: &'a Repository, id: &'a str, revision: &'a str) -> Result<Self> {
        let client = Client::from_environment().map_err(|failure| CheckpointError::new(id, failure.problem))?;
        Ok(Self { client, repository, id, revision, commit: None, absent_from_mirror: Vec::new() })
    }

    /// Checks that the hub has the commit that is this download's revision, by asking for a file known to be in it.
    pub fn confirm(&mut self, name: &str, is_patient: bool) -> Result<()> {
        let url = self.client.url(self.id, self.revision, name);
        let ask = || self.client.describe(&url);
        let answer = if is_patient { with_retries(ask) } else { ask() };
        match answer.map_err(|failure| CheckpointError::new(self.id, failure.problem))? {
            Some(Description { commit, file: Some(_) }) if commit == self.revision => self.commit = Some(commit),
            _ => return Err(CheckpointError::new(self.id, "the hub does not have the cached commit")),
        }
        Ok(())
    }

    pub fn get(&mut self, name: &str) -> Result<Lookup> {
        self.describe(name)?.map_or(Ok(Lookup::Absent), |described| self.store(&described).map(Lookup::Found))
    }

    /// Moves the cache's branch to the commit. This comes last, so that a failed update leaves the old model in use.
    pub fn finish(self) -> Result<()> {
        let Some(commit) = &self.commit else { return Ok(()) };
        for name in &self.absent_from_mirror {
            self.repository.mark_absent_from_mirror(commit, name);
        }
        let moved = self.repository.set_commit(self.revision, commit);
        moved.map_err(|failure| CheckpointError::new(self.id, failure.problem))
    }

    /// `None` if the hub has no such file.
    pub fn describe(&mut self, name: &str) -> Result<Option<Described>> {
        let fail = |failure: Failure| CheckpointError::new(self.id, failure.problem);
        let url = self.client.url(self.id, self.commit.as_deref().unwrap_or(self.revision), name);
        let Some(Description { commit, file }) = with_retries(|| self.client.describe(&url)).map_err(fail)? else {
            self.absent_from_mirror.push(name.to_owned());
            return Ok(None);
        };
        if *self.commit.get_or_insert_with(|| commit.clone()) != commit {
            return Err(fail(Failure::download(format!("{name} came from another commit than was asked for"), 0)));
        }
        if file.is_none() {
            self.repository.mark_absent(&commit, name);
        }
        Ok(file.map(|file| Described { commit, name: name.to_owned(), file }))
    }

    /// Returns the path of a checked copy in the cache.
    pub fn store(&self, described: &Described) -> Result<PathBuf> {
        let subject = format!("{}/{}", self.id, described.name);
        self.place(described, &subject).map_err(|failure| CheckpointError::new(&subject, failure.problem))
    }

    fn place(&self, Described { commit, name, file }: &Described, subject: &str) -> Outcome<PathBuf> {
        let (path, blob) = (self.repository.snapshot_file(commit, name), self.repository.blob(&file.etag));
        // The file is checked before locking, because a read-only cache cannot be locked.
        if file.matches(&path) {
            return Ok(path);
        }
        let lock = self.repository.lock(&file.etag, subject)?;
        // Another process may have fetched it meanwhile.
        if file.matches(&path) {
            return Ok(path);
        }
        let is_new = !file.matches(&blob);
        if is_new {
            if path.exists() || blob.exists() {
                tracing::warn!("the cached {subject} differs from the hub's, so it is downloaded again");
            }
            // Without a lock, processes must not share a partial file, and nobody will resume this one.
            let private = lock.is_none().then(|| self.repository.private_partial()).transpose()?;
            let resumable = self.repository.blob(&format!("{}.incomplete", file.etag));
            let (url, partial) = (self.client.url(self.id, commit, name), private.as_deref().unwrap_or(&resumable));
            Transfer { client: &self.client, url: &url, file, subject, partial }.run()?;
            platform::rename(partial, &blob).map_err(|error| Failure::disk(&blob, error))?;
        }
        self.repository.link(&file.etag, commit, name, is_new)?;
        Ok(path)
    }
}
