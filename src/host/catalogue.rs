//! The served models, by the names that requests give them.

use std::sync::Arc;
use std::time::SystemTime;

use super::roster::Key;
use crate::engine::VariantStats;
use crate::service::{Identity, ServedModel};

#[derive(Clone)]
pub enum State {
    Ready(Arc<ServedModel>),
    /// Its old weights are making room for its new ones, and its requests wait.
    Replacing,
    /// Its new weights did not load after the old ones were freed.
    Failed,
}

#[derive(Clone)]
pub struct Entry {
    pub(super) key: Key,
    /// The model's name, and then its aliases.
    pub names: Vec<String>,
    /// The identity of the version that was loaded last.
    pub identity: Arc<Identity>,
    pub loaded_at: SystemTime,
    pub stats: Arc<VariantStats>,
    pub state: State,
}

impl Entry {
    pub fn model(&self) -> Option<&Arc<ServedModel>> {
        if let State::Ready(model) = &self.state { Some(model) } else { None }
    }
}

/// The default model is the first.
#[derive(Clone, Default)]
pub struct Catalogue(pub Vec<Arc<Entry>>);

impl Catalogue {
    /// No name means the default. The model from `--model` also answers to its source and to the last part of its name.
    pub fn find(&self, name: Option<&str>) -> Option<&Arc<Entry>> {
        let Some(name) = name else { return self.0.first() };
        let is_nickname = |entry: &&Arc<Entry>| {
            entry.key.is_none() && (name == entry.identity.source || entry.names[0].rsplit('/').next() == Some(name))
        };
        let mut entries = self.0.iter();
        entries
            .clone()
            .find(|entry| entry.names.iter().any(|known| known == name))
            .or_else(|| entries.find(is_nickname))
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Arc<Entry>> {
        self.0.iter().find(|entry| entry.key == *key)
    }

    /// Replaces the entry that has this key, or adds one at the end.
    pub(super) fn put(&mut self, entry: Entry) {
        match self.0.iter_mut().find(|old| old.key == entry.key) {
            Some(old) => *old = Arc::new(entry),
            None => self.0.push(Arc::new(entry)),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.0.iter().flat_map(|entry| entry.names.iter().map(move |name| (&**name, &**entry)))
    }
}
