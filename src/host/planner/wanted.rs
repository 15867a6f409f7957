//! What one reload wants, and how far it has got. Each model of the roster has one turn.

use std::collections::{BTreeSet, HashMap};

use super::running::Running;
use super::version::Version;
use crate::host::roster::{Key, Roster};

pub struct Wanted<'a> {
    pub roster: &'a Roster,
    /// The positions in the roster of the models that have yet to have a turn.
    pub pending: BTreeSet<usize>,
    /// The same for the dependents of a replacement in place. Requests are waiting for them, so they go first.
    pub urgent: BTreeSet<usize>,
    pub turn: Option<Turn>,
    /// The served models whose names or status the last turn may have outdated.
    pub to_review: Vec<Key>,
    /// For each model, the served models that have a name or the place of the default to hand on to it.
    predecessors: HashMap<Key, Vec<Key>>,
}

/// What is known so far of the version that is to be loaded next.
pub struct Turn {
    pub version: Version,
    /// What building its tokenizer takes for a moment. `None` until that has been measured.
    pub parsing_bytes: Option<usize>,
    /// Whether its tokenizer, template and defaults have been read.
    pub has_text: bool,
    /// The next versions of the models that are freed with the old version. `None` until all have been checked.
    pub dependents: Option<Vec<Version>>,
}

impl<'a> Wanted<'a> {
    pub fn new(running: &Running, roster: &'a Roster) -> Self {
        let (urgent, turn, predecessors) = Default::default();
        let (pending, to_review) = ((0..roster.listed.len()).collect(), running.order.clone());
        let mut this = Self { roster, pending, urgent, turn, to_review, predecessors };
        for key in &running.order {
            for successor in this.successors(running, key) {
                this.predecessors.entry(successor.clone()).or_default().push(key.clone());
            }
        }
        this
    }

    pub fn next(&self) -> Option<usize> {
        self.urgent.first().or(self.pending.first()).copied()
    }

    pub fn awaits_turn(&self, key: &Key) -> bool {
        self.roster.position(key).is_some_and(|index| self.pending.contains(&index) || self.urgent.contains(&index))
    }

    pub fn predecessors(&self, key: &Key) -> &[Key] {
        self.predecessors.get(key).map_or(&[], Vec::as_slice)
    }

    /// The models that have yet to take over one of this served model's names, or its place as the default.
    pub fn successors(&self, running: &Running, key: &Key) -> BTreeSet<&'a Key> {
        let owners = running.served[key].names.iter().filter_map(|name| self.pending_owner(running, name));
        let next_default = Some(self.roster.default_key()).filter(|&next| next != key);
        owners.chain(next_default.filter(|_| running.order.first() == Some(key))).collect()
    }

    /// The model that is to answer to this name, if it does not yet.
    pub fn pending_owner(&self, running: &Running, name: &String) -> Option<&'a Key> {
        let has_name = |owner| running.served.get(owner).is_some_and(|served| served.names.contains(name));
        self.roster.owner(name).filter(|&owner| !has_name(owner))
    }
}
