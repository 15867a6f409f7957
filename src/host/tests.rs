//! Reloads of real files, beside a real worker.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use backend::Batch;
use serde_json::json;

use super::{Caller, Loader};
use crate::memory::{MIB, Reservation};
use crate::params::{Overrides, ProtocolDefaults};
use crate::service::{Generation, Input, Prompt, Reply};
use crate::settings::{HostSettings, NamedModel};
use crate::testing::{self, Hooked, heap};

fn source(name: &str) -> String {
    testing::fixture(name).to_str().unwrap().to_owned()
}

/// The allocations that reloading this many changed adapters makes, without and with a change to their base.
fn allocations_to_reload(count: usize) -> [usize; 2] {
    let folder = tempfile::tempdir().unwrap();
    let (base, adapters) = (folder.path().join("base"), folder.path().join("adapters"));
    std::fs::create_dir(&base).unwrap();
    for file in testing::fixture("fine-tunes/base").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), base.join(file.file_name())).unwrap();
    }
    let (plain, mut weights) = (testing::fixture("fine-tunes/adapters/plain"), Vec::new());
    for adapter in (0..count).map(|index| adapters.join(format!("a{index}"))) {
        std::fs::create_dir_all(&adapter).unwrap();
        for name in ["adapter_config.json", "adapter_model.safetensors"] {
            std::fs::copy(plain.join(name), adapter.join(name)).unwrap();
        }
        weights.push(adapter.join("adapter_model.safetensors"));
    }
    let mut settings =
        HostSettings { threads: 1, lora_dirs: vec![adapters], ..HostSettings::new(base.to_str().unwrap()) };
    settings.model.base = Some("base".to_owned());
    let (mut loader, _worker) = Loader::start(&settings, Caller::Library, None).unwrap();
    [false, true].map(|changes_base| {
        weights.extend(changes_base.then(|| base.join("model.safetensors")));
        let date = SystemTime::now() - Duration::from_secs(1);
        weights.iter().for_each(|file| File::options().write(true).open(file).unwrap().set_modified(date).unwrap());
        let before = heap::ALLOCATIONS.load(Relaxed);
        let changes = loader.reload(&settings, Duration::from_secs(60));
        assert!(changes.replaced.len() == weights.len() && loader.settle().unwrap(), "{:?}", changes.errors);
        heap::ALLOCATIONS.load(Relaxed) - before
    })
}

#[test]
fn reloading_a_thousand_changed_adapters_is_ten_times_the_work_of_a_hundred() {
    heap::run_alone(|| {
        let [few, many] = [100, 1000].map(allocations_to_reload);
        println!("{few:?} and {many:?}");
        assert!(many[0] < 11 * few[0] && many[1] < 11 * few[1], "{few:?} and {many:?}");
    });
}

/// A model of another shape needs the whole KV pool to be vacated, and no new sequence starts meanwhile.
#[test]
fn a_reload_that_waits_for_kv_blocks_gives_up_and_the_pool_serves_on() {
    static IS_SLOW: AtomicBool = AtomicBool::new(true);
    let pause = |_: &Batch| {
        std::thread::sleep(Duration::from_millis(if IS_SLOW.load(Relaxed) { 200 } else { 0 }));
        Ok(())
    };
    let mut settings = HostSettings { threads: 1, speculation: false, ..HostSettings::new(&source("plain")) };
    let wrap = Box::new(move |backend| Box::new(Hooked(backend, pause)) as _);
    let (mut loader, _worker) = Loader::start(&settings, Caller::Library, Some(wrap)).unwrap();
    let (host, runtime) = (Arc::clone(&loader.host), super::runtime(1).unwrap());
    let generate = |max_tokens: usize| {
        let fields = json!({"max_tokens": max_tokens, "ignore_eos": true});
        let overrides = Overrides::from_values(fields.as_object().unwrap()).unwrap();
        let input = Input::Prompts("prompt", vec![Prompt::Text("a".to_owned())]);
        let generation = Generation { streamed: true, ..Generation::new(input, overrides, ProtocolDefaults::new(0)) };
        runtime.block_on(host.run(generation, 1)).unwrap()
    };
    let read_whole = |mut reply: Reply| while runtime.block_on(reply.next()).unwrap().is_some() {};
    let mut long = generate(200);
    runtime.block_on(long.next()).unwrap();

    settings.named.push(NamedModel { name: "wide".to_owned(), source: source("wide"), ..NamedModel::default() });
    let errors = loader.reload(&settings, Duration::from_millis(500)).errors;
    assert!(errors.len() == 1 && errors[0].contains("open requests still hold"), "{errors:?}");
    read_whole(generate(2));
    IS_SLOW.store(false, Relaxed);
    assert_eq!(loader.reload(&settings, Duration::from_secs(60)).added, ["wide"]);
    read_whole(long);

    // Giving the other model's room back to the pool waits in the same way, and is not tried again at once.
    IS_SLOW.store(true, Relaxed);
    let mut long = generate(200);
    runtime.block_on(long.next()).unwrap();
    settings.named.clear();
    assert_eq!(loader.reload(&settings, Duration::from_millis(500)).removed, ["wide"]);
    assert!(!loader.settle().unwrap() && loader.next_settling > Instant::now());
    IS_SLOW.store(false, Relaxed);
}

/// With a batch of one the pool has nothing to spare, so both the probing and the new weights need the budget.
#[test]
fn a_reload_gets_its_room_from_a_budget_that_never_has_that_much_free() {
    const REQUEST_BYTES: usize = 32 * 1024;
    let (memory_limit, plain) = (Some(64 * MIB), HostSettings::new(&source("plain")));
    let mut settings = HostSettings { threads: 1, max_batch: 1, memory_limit, ..plain };
    let (mut loader, _worker) = Loader::start(&settings, Caller::Library, None).unwrap();
    let (budget, before) = (Arc::clone(&loader.host.budget), loader.host.plan().request_bytes);
    let request = || Some(Reservation::new(&budget)).filter(|memory| memory.grow(REQUEST_BYTES).is_ok());
    let mut crowd = Vec::from_iter(std::iter::from_fn(request));
    settings.named.push(NamedModel { name: "wide".to_owned(), source: source("wide"), ..NamedModel::default() });
    let changes = std::thread::scope(|scope| {
        let reloading = scope.spawn(|| loader.reload(&settings, Duration::from_secs(30)));
        while !reloading.is_finished() {
            // One request ends, and a moment later new ones take all that is free.
            crowd.pop();
            std::thread::sleep(Duration::from_millis(3));
            crowd.extend(std::iter::from_fn(request));
        }
        reloading.join().unwrap()
    });
    assert_eq!(changes.added, ["wide"], "{:?}", changes.errors);
    assert!(before - budget.total() > 4 * REQUEST_BYTES);
}

#[test]
fn a_tokenizers_first_files_stay_known_for_a_rollback() {
    let folder = tempfile::tempdir().unwrap();
    for file in testing::fixture("plain").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let config = folder.path().join("tokenizer_config.json");
    std::fs::write(&config, std::fs::read_to_string(&config).unwrap().replacen('{', r#"{"note": 1,"#, 1)).unwrap();
    let (mut loader, _worker) = Loader::start(&HostSettings::new(&source("plain")), Caller::Library, None).unwrap();
    let changes = loader.reload(&HostSettings::new(folder.path().to_str().unwrap()), Duration::from_secs(60));
    let inventory = &loader.executor.inventory;
    assert!(changes.errors.is_empty() && inventory.tokenizers.len() == 1, "{changes:?}");
    assert!(inventory.tokenizer(inventory.tokenizers[0].piece.id).is_some());
}
