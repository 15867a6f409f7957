//! A seeded simulation of reloads: random catalogues, limits, failures and open requests.

mod toy;

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::toy::{FAULT, Files, Toy};
use super::*;
use crate::host::roster::{Key, Listed, Roster, Source};
use crate::memory::MIB;
use crate::settings::{ModelSettings, NamedModel};
use crate::testing::{self, heap};

const SEEDS: u64 = 400;
const RELOADS: usize = 10;
/// Far more calls than any of these reloads needs.
const MOST_TICKS: u64 = 5000;

fn whole(name: Option<&str>, source: &str, aliases: Vec<String>) -> Listed {
    let settings = ModelSettings { source: source.into(), aliases, ..Default::default() };
    Listed { key: name.map(Into::into), source: Source::Whole(settings) }
}

fn adapter(name: &str, aliases: Vec<String>) -> Listed {
    let named = NamedModel { name: name.into(), source: name.into(), is_lora: true, aliases, ..Default::default() };
    Listed { key: Some(name.into()), source: Source::Lora(named) }
}

/// Changes some files, and lists some of a few names. Whole models often share a source, and aliases move about.
fn next_roster(toy: &mut Toy) -> Roster {
    let Toy { random, disk, .. } = toy;
    for source in ["x", "y", "z"] {
        if !disk.contains_key(source) || random.random_bool(0.4) {
            let (revision, layers, tokenizer) =
                (random.random_range(0..3), random.random_range(1..5), random.random_range(0..4));
            disk.insert(source.into(), Files::Whole { revision, layers, tokenizer });
        }
    }
    let mut aliases = vec!["live", "stable", "next"];
    aliases.shuffle(random);
    let mut take_alias =
        |random: &mut ChaCha8Rng| Vec::from_iter(aliases.pop_if(|_| random.random_bool(0.4)).map(Into::into));
    let mut listed = Vec::new();
    for (name, usual_source) in [(None, "x"), (Some("a"), "x"), (Some("b"), "y"), (Some("c"), "z")] {
        if random.random_bool(0.6) || name == Some("c") && listed.is_empty() {
            let source = if random.random_bool(0.8) { usual_source } else { "y" };
            listed.push(whole(name, source, take_alias(random)));
        }
    }
    let bases = Vec::from_iter(listed.iter().map(|model| model.key.clone()));
    for name in ["p", "q", "r", "s"] {
        let has_base = matches!(disk.get(name), Some(Files::Adapter { base, .. }) if bases.contains(base));
        if !has_base || random.random_bool(0.3) {
            let (revision, bytes) = (random.random(), random.random_range(1..8) * MIB / 4);
            disk.insert(name.into(), Files::Adapter { revision, bytes, base: bases.choose(random).unwrap().clone() });
        }
        if random.random_bool(0.7) {
            listed.push(adapter(name, take_alias(random)));
        }
    }
    Roster::of(listed).unwrap()
}

fn reload(toy: &mut Toy, running: &mut Running, roster: &Roster, trouble: f64) -> Changes {
    toy.begin_reload(trouble);
    Reload::new(running, roster, toy).finish()
}

/// Ends all requests, after which nothing may be held but what serves, and the plan is a fresh start's.
fn check_settled(toy: &mut Toy, running: &mut Running) {
    toy.begin_reload(0.0);
    toy.requests.clear();
    assert!(settle(running, toy).unwrap());
    let serving = Vec::from_iter(toy.catalogue.iter().filter(|entry| entry.status == Status::Serving));
    let mut fresh = Ledger::new(running.ledger.fixed.clone());
    serving.iter().for_each(|entry| fresh.hold(&entry.version.pieces()));
    toy.catalogue.iter().for_each(|entry| fresh.hold(&[Piece::name(&entry.version.key)]));
    assert_eq!(toy.loaded.len(), serving.len());
    assert!(toy.memory.keys().all(|&id| fresh.holds(id)), "a piece has leaked");
    if !serving.is_empty() {
        let plan = fresh.inputs(&[], &[]).plan(toy.plan.limit, None).unwrap();
        assert_eq!(toy.plan.to_string(), plan.to_string());
    }
}

fn check_outcome(toy: &Toy, roster: &Roster, before: &[Served], changes: &Changes) {
    let entry = |key: &Key| toy.catalogue.iter().find(|entry| entry.version.key == *key);
    let answers = |name: &String| toy.catalogue.iter().filter(|entry| entry.names.contains(name)).count();
    for entry in &toy.catalogue {
        assert!(matches!(entry.status, Status::Serving | Status::Lost), "requests still wait for {entry:?}");
        assert!(entry.names.iter().all(|name| answers(name) == 1), "{entry:?} shares a name");
    }
    for old in before.iter().filter(|old| old.status == Status::Serving) {
        let is_lost = entry(&old.version.key).is_some_and(|entry| entry.status == Status::Lost);
        assert!(!is_lost || toy.may_lose, "{old:?} was lost: {changes:?}");
        assert!(entry(&old.version.key).is_some() || roster.position(&old.version.key).is_none());
        assert!(old.names.iter().all(|name| roster.owner(name).is_none() || answers(name) == 1), "{old:?} lost a name");
    }
    if changes.errors.is_empty() {
        let wanted = roster.listed.iter().map(|listed| toy.read(listed, roster, &[]).unwrap().0);
        let served = toy
            .catalogue
            .iter()
            .map(|entry| (entry.version.stamp, HashSet::from_iter(entry.names.clone()), entry.status));
        let wanted =
            wanted.map(|version| (version.stamp, HashSet::<String>::from_iter(version.names), Status::Serving));
        assert_eq!(Vec::from_iter(served), Vec::from_iter(wanted));
    }
}

#[test]
fn random_reloads_keep_to_the_limit_keep_old_models_serving_and_end() {
    let shape = testing::checkpoint("plain").architecture;
    let [mut clean, mut overdue, mut too_large, mut in_place] = [0; 4];
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let spare_bytes = random.random_range(0..if seed % 8 == 0 { 200 } else { 24 } * MIB);
        let (mut toy, mut running) = Toy::new(random, shape, spare_bytes);
        toy.disk.insert("x".into(), Files::Whole { revision: 0, layers: 1, tokenizer: 0 });
        let first = Roster::of(vec![whole(None, "x", Vec::new())]).unwrap();
        assert_eq!(reload(&mut toy, &mut running, &first, 0.0).added, ["main"]);
        for _ in 0..RELOADS {
            let (roster, before, began) = (next_roster(&mut toy), toy.catalogue.clone(), toy.clock);
            let trouble = *[0.0, 0.0, 0.02, 0.1].choose(&mut toy.random).unwrap();
            toy.is_busy = toy.random.random();
            let changes = reload(&mut toy, &mut running, &roster, trouble);
            assert!(toy.clock - began < MOST_TICKS);
            check_outcome(&toy, &roster, &before, &changes);
            assert_eq!((toy.plan.to_string(), toy.budget), (running.plan.to_string(), running.plan.request_bytes));
            let count = |text: &str| changes.errors.iter().filter(|error| error.contains(text)).count();
            assert!(trouble > 0.0 || count(FAULT) == 0);
            assert!(
                trouble > 0.0 || spare_bytes < 150 * MIB || changes.errors.len() == count("still hold"),
                "{changes:?}"
            );
            clean += usize::from(changes.errors.is_empty());
            overdue += count("still hold");
            too_large += count("cannot hold");
            match toy.random.random_bool(0.5) {
                true => check_settled(&mut toy, &mut running),
                false => _ = settle(&mut running, &mut toy),
            }
        }
        in_place += toy.replacements_in_place;
    }
    println!("{clean} clean reloads, {overdue} overdue waits, {too_large} too large, {in_place} replaced in place");
    assert!([clean, overdue, too_large, in_place].iter().all(|&count| count > SEEDS as usize / 4));
}

#[test]
fn a_busy_server_probes_a_new_version_in_room_from_the_kv_pool() {
    let (random, shape) = (ChaCha8Rng::seed_from_u64(1), testing::checkpoint("plain").architecture);
    let (mut toy, mut running) = Toy::new(random, shape, 8 * MIB);
    let roster = Roster::of(vec![whole(None, "x", Vec::new())]).unwrap();
    for (revision, is_busy) in [(0, false), (1, true)] {
        toy.disk.insert("x".into(), Files::Whole { revision, layers: 1, tokenizer: 0 });
        toy.is_busy = is_busy;
        assert_eq!((reload(&mut toy, &mut running, &roster, 0.0).errors.len(), toy.claims), (0, 0));
        check_settled(&mut toy, &mut running);
        assert_eq!(toy.plan.spare_bytes(), 0);
    }
}

/// The calls and the allocations that replacing this many adapters takes.
fn work_to_replace(count: usize, changes_base: bool, is_tight: bool) -> [usize; 2] {
    const ADAPTER_BYTES: usize = MIB / 8;
    let (random, shape) = (ChaCha8Rng::seed_from_u64(1), testing::checkpoint("plain").architecture);
    let names = Vec::from_iter((0..count).map(|index| format!("a{index}")));
    let adapters = names.iter().map(|name| adapter(name, Vec::new()));
    let roster = Roster::of([whole(None, "x", Vec::new())].into_iter().chain(adapters).collect()).unwrap();
    let needed = count * (ADAPTER_BYTES + crate::host::name_bytes::USUAL_NAME_BYTES);
    // The first limit leaves room to parse a tokenizer, and nothing else: a second version does not fit in that.
    let (mut toy, mut running) =
        Toy::new(random, shape, if is_tight { needed - toy::PARSING_BYTES } else { needed + 256 * MIB });
    let mut write = |toy: &mut Toy, revision: u32| {
        let base = Files::Whole { revision: revision * u32::from(changes_base), layers: 1, tokenizer: 0 };
        toy.disk.insert("x".into(), base);
        toy.disk.extend(
            names.iter().map(|name| (name.clone(), Files::Adapter { revision, bytes: ADAPTER_BYTES, base: None })),
        );
        let (clock, allocations) = (toy.clock, heap::ALLOCATIONS.load(Relaxed));
        let changes = reload(toy, &mut running, &roster, 0.0);
        assert_eq!(changes.errors, [""; 0]);
        [(toy.clock - clock) as usize, heap::ALLOCATIONS.load(Relaxed) - allocations]
    };
    write(&mut toy, 0);
    let work = write(&mut toy, 1);
    assert_eq!(toy.replacements_in_place > count / 2, is_tight);
    work
}

#[test]
fn ten_times_the_adapters_take_ten_times_the_work_with_or_without_room_for_both_versions() {
    heap::run_alone(|| {
        for (changes_base, is_tight) in [(false, false), (true, false), (false, true), (true, true)] {
            let [few, many] = [100, 1000].map(|count| work_to_replace(count, changes_base, is_tight));
            println!("{few:?} and {many:?}");
            assert!(many[0] < 12 * few[0] && many[1] < 12 * few[1], "{few:?} and {many:?}");
        }
    });
}
