//! Chooses the next steps of a reload. What shrinks goes before what grows, so the limit holds throughout, and all that
//! can be checked or waited for goes before an old version is freed.

use std::collections::BTreeSet;

use checkpoint::quoted;

use super::running::{Running, Status};
use super::version::{Piece, Version};
use super::wanted::{Turn, Wanted};
use crate::host::roster::Key;
use crate::memory::{Mebibytes, Plan};

#[derive(Debug)]
pub enum Step {
    /// Opens the files of the model at this position in the roster, and so begins its turn.
    Open(usize),
    /// Refuses weights that are still being copied, and finds what the tokenizer will take.
    Measure,
    /// Builds the tokenizer, and chooses the template and the defaults.
    ReadText,
    /// Reads the new version, and the next versions of these dependents, to find what loading would refuse.
    Check(Vec<Key>),
    /// Finds which of the adapters' tokenizers are copies, in this much room that the weights have yet to fill.
    CompareTokenizers(usize),
    /// Loads the new version, serves it under these names, and retires the old one.
    Load(Vec<String>),
    EndTurn,
    /// Ends the turn with this error.
    Refuse(String),

    /// Counts these pieces in every plan, and keeps any that are in memory, until the turn and its dependents' are over.
    Reserve(Vec<Piece>),
    /// Waits until requests hold no more than this much of the budget, and keeps them to that.
    ShrinkBudget(usize),
    /// Waits until requests use only the budget and the KV blocks that this plan keeps.
    Vacate(Box<Plan>),
    /// Moves to a plan that has been vacated for.
    Arrange(Box<Plan>),
    /// Waits for the last request of any retired version, and frees that version.
    AwaitRetired,
    /// Waits for the last requests of these withdrawn models.
    Drain(Vec<Key>),
    /// Frees these drained models, and gives the dependents the next turns. Only this step cannot be undone.
    Free(Vec<Key>),

    Publish {
        key: Key,
        names: Vec<String>,
        status: Status,
    },
    Remove(Key),
    /// Sorts the catalogue, and so chooses the default.
    Order(Vec<Key>),
}

/// The steps up to the next one whose outcome decides what follows. There are none once the reload is over.
pub fn plan(running: &Running, wanted: &Wanted) -> Vec<Step> {
    let Some(turn @ Turn { version: new, .. }) = &wanted.turn else { return between_turns(running, wanted) };
    let is_unchanged = running.serving(&new.key).is_some_and(|old| old.stamp == new.stamp)
        && new.names.iter().all(|name| running.served[&new.key].names.contains(name));
    if is_unchanged {
        return vec![Step::EndTurn];
    }
    if new.adapter.as_ref().is_some_and(|adapter| running.serving(&adapter.base).is_none()) {
        return vec![Step::Refuse("its base model is not being served".to_owned())];
    }
    let Some(parsing_bytes) = turn.parsing_bytes else { return measure(running, wanted, new) };
    let text_first = if turn.has_text { None } else { read_text_first(running, new, parsing_bytes) };
    text_first.unwrap_or_else(|| make_room_and_load(running, wanted, turn))
}

/// Tidies up after the last turn, and then begins the next.
fn between_turns(running: &Running, wanted: &Wanted) -> Vec<Step> {
    let (default, next_default) = (running.order.first(), wanted.roster.default_key());
    let sorted = |default: Option<&Key>| {
        let mut keys = Vec::from_iter(running.served.keys().cloned());
        keys.sort_by_cached_key(|key| (Some(key) != default, wanted.roster.position(key).unwrap_or(usize::MAX)));
        keys
    };
    if default != Some(next_default) && running.serving(next_default).is_some() {
        return vec![Step::Order(sorted(Some(next_default)))];
    }
    let mut steps = Vec::from_iter(wanted.to_review.iter().filter_map(|key| review(running, wanted, key)));
    if steps.is_empty() {
        let last_order = || Some(sorted(default)).filter(|order| *order != running.order).map(Step::Order);
        steps.extend(wanted.next().map(Step::Open).or_else(last_order));
    }
    steps
}

/// A model that is no longer listed stays until it has handed on its names, and its place if it is the default.
fn review(running: &Running, wanted: &Wanted, key: &Key) -> Option<Step> {
    let served = running.served.get(key)?;
    let successors = wanted.successors(running, key);
    let is_expected = match wanted.roster.position(key) {
        Some(_) => wanted.awaits_turn(key),
        None if successors.is_empty() => return Some(Step::Remove(key.clone())),
        None => successors.into_iter().any(|successor| wanted.awaits_turn(successor)),
    };
    let status = match served.status {
        Status::Withdrawn => Status::Serving,
        Status::Freed if !is_expected => Status::Lost,
        status => status,
    };
    let names = kept_names(running, wanted, &served.version, served.names.clone());
    (status != served.status || names != served.names).then(|| Step::Publish { key: key.clone(), names, status })
}

/// An alias stays with its model until the model that is to have it is served.
fn kept_names(running: &Running, wanted: &Wanted, version: &Version, mut names: Vec<String>) -> Vec<String> {
    names.retain(|name| match wanted.roster.owner(name) {
        _ if *name == version.names[0] => true,
        Some(owner) => *owner == version.key || wanted.pending_owner(running, name).is_some(),
        None => version.names.contains(name),
    });
    names
}

/// On a busy server the room for probing comes from the KV pool if it can, since the budget is slow to come free.
fn measure(running: &Running, wanted: &Wanted, new: &Version) -> Vec<Step> {
    let in_memory = new.pieces().into_iter().filter(|piece| running.ledger.holds(piece.id));
    let mut steps = vec![Step::Reserve(in_memory.collect())];
    let is_freed = |key| running.served.get(key).is_some_and(|served| served.status == Status::Freed);
    let is_awaited =
        is_freed(&new.key) || wanted.predecessors(&new.key).iter().any(is_freed) || !wanted.urgent.is_empty();
    // A dependent has been checked, and must not wait for anything now that its requests do.
    if new.probing_bytes > running.idle_bytes()
        && !is_awaited
        && let Some(plan) = running.plan_leaving(&[], &[], new.probing_bytes)
    {
        steps.extend([Step::Vacate(plan.into()), Step::Arrange(plan.into())]);
    }
    steps.push(Step::Measure);
    steps
}

/// The tokenizer is built before anything else if there is room, so that a mistake in it leaves the old version
/// serving. `None` if it must be built in the room that the weights will take, as at start-up.
fn read_text_first(running: &Running, new: &Version, parsing_bytes: usize) -> Option<Vec<Step>> {
    if parsing_bytes == 0 {
        return Some(vec![Step::ReadText]);
    }
    let tokenizer = new.tokenizer.as_slice();
    if let Some(plan) = running.plan_leaving(&[], tokenizer, parsing_bytes) {
        return Some(vec![Step::Vacate(plan.into()), Step::Arrange(plan.into()), Step::ReadText]);
    }
    new.adapter.as_ref()?;
    if running.plan_leaving(&running.retired_pieces(), tokenizer, parsing_bytes).is_some() {
        return Some(vec![Step::AwaitRetired]);
    }
    let [with, without] = [tokenizer, &[]].map(|added| running.ledger.inputs(&[], added).extra_bytes);
    Some(vec![Step::Refuse(format!(
        "its tokenizer's files are new, and reading them takes {} for a moment, which the memory limit does not leave; \
         restart the server, or if they are a copy of its base's, delete them",
        Mebibytes(with - without + parsing_bytes)
    ))])
}

/// Tries, in this order: to shrink the KV pool, to wait for retired versions, and to replace the old version in place.
fn make_room_and_load(running: &Running, wanted: &Wanted, turn: &Turn) -> Vec<Step> {
    let new = &turn.version;
    let footprint = new.needs.backend.footprint(&new.needs.architecture, running.ledger.fixed.capacity());
    let unfilled_bytes = if running.ledger.holds(new.weights) { 0 } else { footprint.weight_bytes };
    let late_parsing_bytes = turn.parsing_bytes.filter(|_| !turn.has_text).unwrap_or(0);
    let scratch = [Piece::scratch(late_parsing_bytes.saturating_sub(unfilled_bytes))];
    let load_after = |mut steps: Vec<Step>, plan: Plan| {
        let old_names = running.served.get(&new.key).into_iter().flat_map(|old| &old.names);
        let names = new.names.iter().chain(old_names.filter(|name| !new.names.contains(name))).cloned().collect();
        steps.push(Step::Arrange(plan.into()));
        steps.extend((!turn.has_text).then_some(Step::ReadText));
        steps.extend((unfilled_bytes > plan.spare_bytes()).then_some(Step::CompareTokenizers(unfilled_bytes)));
        steps.extend([Step::Load(kept_names(running, wanted, new, names)), Step::EndTurn]);
        steps
    };
    let load_beside = |plan: Plan| load_after(vec![Step::Reserve(new.pieces()), Step::Vacate(plan.into())], plan);

    let needed = [&new.pieces()[..], &scratch].concat();
    if let Some(plan) = running.plan_beside(&[], &needed) {
        return load_beside(plan);
    }
    let retired = running.retired_pieces();
    if running.plan_beside(&retired, &needed).is_some() {
        return vec![Step::AwaitRetired];
    }

    let outgoing = outgoing(running, wanted, new);
    let released = Vec::from_iter(outgoing.iter().flat_map(|key| running.served[key].version.pieces()));
    let incoming = Vec::from_iter([new].into_iter().chain(turn.dependents.iter().flatten()).flat_map(Version::pieces));
    let needed = [&incoming[..], &scratch].concat();
    let Ok(plan) = running.plan_afresh(&released, &needed) else {
        let without_retired = running.plan_afresh(&[released, retired].concat(), &needed);
        return vec![without_retired.map_or_else(Step::Refuse, |_| Step::AwaitRetired)];
    };
    if running.ledger.freed_by(&released, &needed).is_empty() {
        // Nothing has to go, and the room comes from the request budget.
        return load_beside(plan);
    }
    if turn.dependents.is_none() {
        return vec![dependents(running, wanted, new, &outgoing).map_or_else(Step::Refuse, Step::Check)];
    }
    let withdraw = |key: &Key| Step::Publish {
        key: key.clone(),
        names: running.served[key].names.clone(),
        status: Status::Withdrawn,
    };
    // Requests that wait for a withdrawn model keep their part of the budget, so the budget shrinks first.
    let mut steps = vec![Step::Reserve(incoming), Step::ShrinkBudget(plan.request_bytes)];
    steps.extend(outgoing.iter().map(withdraw));
    steps.extend([Step::Drain(outgoing.clone()), Step::Vacate(plan.into()), Step::Free(outgoing)]);
    load_after(steps, plan)
}

/// The serving models that must let go for a model's old version to be freed: itself, the unlisted ones that it
/// succeeds, other names for the same files, and then the adapters on any of those.
fn outgoing(running: &Running, wanted: &Wanted, new: &Version) -> Vec<Key> {
    let is_succeeded = |old: &&Version| {
        wanted.roster.position(&old.key).is_none()
            && wanted.successors(running, &old.key).into_iter().all(|successor| *successor == new.key)
    };
    let (old, predecessors) = (running.serving(&new.key), wanted.predecessors(&new.key));
    let succeeded = predecessors.iter().filter_map(|key| running.serving(key)).filter(is_succeeded);
    let (mut adapters, mut whole): (Vec<_>, Vec<_>) = succeeded.chain(old).partition(|old| old.adapter.is_some());
    if !whole.is_empty() {
        let serving = || running.served.keys().filter_map(|key| running.serving(key));
        let is_twin = |other: &&Version| {
            old.is_some_and(|old| old.adapter.is_none() && old.weights == other.weights && old.key != other.key)
                && other.adapter.is_none()
                && wanted.roster.have_same_source(&new.key, &other.key)
        };
        whole.extend(serving().filter(is_twin));
        let is_on_whole = |other: &&Version| {
            other.adapter.as_ref().is_some_and(|adapter| whole.iter().any(|base| base.key == adapter.base))
        };
        adapters.retain(|adapter| !is_on_whole(adapter));
        adapters.extend(serving().filter(is_on_whole));
    }
    whole.into_iter().chain(adapters).map(|version| version.key.clone()).collect()
}

/// The other models whose next versions must load for all the names of the `outgoing` ones to be answered again.
fn dependents(running: &Running, wanted: &Wanted, new: &Version, outgoing: &[Key]) -> Result<Vec<Key>, String> {
    let roster = wanted.roster;
    let mut positions = BTreeSet::from_iter(outgoing.iter().filter_map(|key| roster.position(key)));
    for unlisted in outgoing.iter().filter(|key| roster.position(key).is_none()) {
        for successor in wanted.successors(running, unlisted).into_iter().filter(|&successor| *successor != new.key) {
            // What another whole model needs is known only in its own turn.
            if roster.get(successor).is_some_and(|listed| listed.whole().is_some()) {
                let name = quoted(&running.served[unlisted].names[0]);
                return Err(format!(
                    "replacing it would lose {name}, whose alias is for a model that is not served yet"
                ));
            }
            positions.extend(roster.position(successor));
        }
    }
    let keys = positions.into_iter().map(|position| roster.listed[position].key.clone());
    Ok(keys.filter(|key| *key != new.key).collect())
}
