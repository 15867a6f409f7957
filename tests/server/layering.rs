//! Imports run one way: down the list of modules in `src/lib.rs`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Each of these libraries belongs to one module.
const OWNERS: [(&str, &str); 4] = [("axum", "http"), ("clap", "cli"), ("wgpu", "backend"), ("llguidance", "sandbox")];

fn source_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| source_files(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(Some(path.with_extension("rs")).filter(|file| file.is_file())),
    }
}

/// The first name of each path that follows `crate::`, which may be a group in braces.
fn imports(source: &str) -> BTreeSet<&str> {
    let groups = source.split("crate::").skip(1).map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split_once("};").unwrap().0.split(',').collect(),
        None => vec![rest],
    });
    groups.flatten().flat_map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}

#[test]
fn a_module_imports_only_those_below_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = fs::read_to_string(src.join("lib.rs")).unwrap();
    let modules: Vec<&str> = root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert!(modules.starts_with(&["cli", "library", "http"]), "{modules:?}");
    for (index, &module) in modules.iter().enumerate().filter(|(_, module)| **module != "testing") {
        let files = source_files(&src.join(module));
        assert!(!files.is_empty(), "{module} has no files");
        // A test may use any module.
        for file in
            files.into_iter().filter(|file| !file.strip_prefix(&src).unwrap().to_string_lossy().contains("tests"))
        {
            let source = fs::read_to_string(&file).unwrap();
            let upward = Vec::from_iter(modules[..index].iter().filter(|above| imports(&source).contains(*above)));
            assert!(upward.is_empty(), "{} imports {upward:?}", file.display());
            for (library, owner) in OWNERS {
                assert!(
                    module == owner || !source.contains(&format!("{library}::")),
                    "{} uses {library}",
                    file.display()
                );
            }
        }
    }
}

#[test]
fn imports_are_found_in_every_form() {
    let source = "use crate::a::B;\nuse crate::{\n    c,\n    d::E\n};\nfn f() { crate::g_h::i() }";
    assert_eq!(Vec::from_iter(imports(source)), ["a", "c", "d", "g_h"]);
}
