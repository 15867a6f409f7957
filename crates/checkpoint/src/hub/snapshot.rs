//! A cached commit of a model. Python fetches only the files that a program asks for, so it may have gaps.

use std::path::Path;

use super::cache::{Inventory, Lookup, Repository};
use super::download::Download;
use super::gather::{Gap, Gathered, Need, Survey, Wanted, gather};
use super::reference::Reference;
use crate::format::{CheckpointError, Result};

const MAX_FILES_SHOWN: usize = 3;

pub struct Snapshot<'a> {
    repository: Repository,
    reference: Reference<'a>,
    wanted: Wanted,
    inventory: Inventory,
    survey: Survey,
}

impl<'a> Snapshot<'a> {
    /// `None` unless the cache has the weights under this name, or the tokenizer if only that is wanted.
    pub fn find(cache: &Path, name: &str, reference: Reference<'a>, wanted: Wanted) -> Option<Self> {
        let repository = Repository::new(cache, name);
        let inventory = repository.inventory(reference.revision);
        let survey = gather(reference, wanted, &mut |file| Ok(inventory.look_up(file))).ok()?;
        Some(Self { repository, reference, wanted, inventory, survey })
    }

    pub fn path(self) -> std::path::PathBuf {
        self.survey.gathered.path
    }

    pub fn has_gaps(&self) -> bool {
        !self.survey.gaps.is_empty()
    }

    /// Returns the folder to download a newer commit into.
    pub fn prepare_update(self) -> Repository {
        self.inventory.record_origin();
        self.repository
    }

    /// Fills the gaps from the same commit, so that a cached model stays the model that it was.
    pub fn complete(mut self) -> Result<Gathered> {
        if !self.has_gaps() {
            return Ok(self.survey.gathered);
        }
        match self.fill_gaps() {
            Ok(()) => Ok(self.survey.gathered),
            Err(error) => self.use_as_it_is(&format!("the rest could not be fetched ({error})")),
        }
    }

    /// Even if this fails, the survey gains what the hub has said, which a read-only cache cannot record.
    fn fill_gaps(&mut self) -> Result<()> {
        let mut download = Download::new(&self.repository, self.reference.id, &self.inventory.commit)?;
        // A model that can start as it is does not wait for a hub that is down or busy.
        download.confirm(&self.survey.cached_file, self.doubts().next().is_some())?;
        self.inventory.record_origin();
        let mut failure = None;
        let survey = gather(self.reference, self.wanted, &mut |file| {
            let cached = self.inventory.look_up(file);
            if failure.is_some() || matches!(cached, Lookup::Found(_) | Lookup::Absent) {
                return Ok(cached);
            }
            let fetched = match download.describe(file) {
                Ok(None) => Ok(Lookup::Absent),
                Ok(Some(remote)) => download.store(&remote).map(Lookup::Found).map_err(|why| (why, Lookup::Uncached)),
                Err(why) => Err((why, cached)),
            };
            Ok(fetched.unwrap_or_else(|(why, known)| {
                failure = Some(why);
                known
            }))
        });
        let surveyed = survey.map(|survey| self.survey = survey);
        failure.map_or(surveyed, Err)?;
        download.finish()
    }

    /// The gaps that could change the model's answers.
    fn doubts(&self) -> impl Iterator<Item = &Gap> {
        // OpenAI's models have no template, no added token and no generation setting of their own.
        let trusts_silence = self.reference.is_official() || self.inventory.is_whole_copy();
        self.survey.gaps.iter().filter(move |gap| match gap.need {
            Need::Usual => gap.exists || !trusts_silence,
            Need::Unusual => gap.exists,
            Need::Spare => false,
        })
    }

    /// Fails if a gap could change the answers. `reason` says why the gaps cannot be filled.
    pub fn use_as_it_is(self, reason: &str) -> Result<Gathered> {
        let (lacking, unknown): (Vec<_>, Vec<_>) = self.doubts().partition(|gap| gap.exists);
        let problem = match (&lacking[..], &unknown[..]) {
            ([], []) => {
                if self.has_gaps() {
                    let (id, files) = (self.reference.id, names(&self.survey.gaps));
                    tracing::info!("the cached {id} is used without {files}, as in transformers, because {reason}");
                }
                return Ok(self.survey.gathered);
            }
            ([], _) => format!("does not show whether this model has {}", names(unknown)),
            _ => format!("lacks this model's {}", names(lacking)),
        };
        Err(CheckpointError::new(
            self.reference.id,
            format!(
                "the cache {problem}, which could change its answers, and {reason}; run `gpt2-server pull` where \
                 there is a network, or use only the cached files by giving their path, {}",
                self.survey.gathered.path.display()
            ),
        ))
    }
}

fn names<'a>(gaps: impl IntoIterator<Item = &'a Gap>) -> String {
    let mut names: Vec<&str> = gaps.into_iter().map(|gap| gap.file.as_str()).take(MAX_FILES_SHOWN + 1).collect();
    if let Some(more) = names.get_mut(MAX_FILES_SHOWN) {
        *more = "...";
    }
    names.join(", ")
}
