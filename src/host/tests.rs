//! What a reload costs on real files.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use super::{Caller, Loader};
use crate::settings::HostSettings;
use crate::testing::{self, heap};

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
