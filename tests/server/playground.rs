//! How the page is served, and how its modules depend on each other. `tests/playground` drives it in a browser.

use std::collections::BTreeMap;
use std::path::Path;

use crate::harness::*;

/// The text of each file under `folder`, by its path within the playground. A folder's name ends with a slash.
fn files_under(folder: &str) -> BTreeMap<String, String> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/http/playground").join(folder).read_dir().unwrap();
    let mut files = BTreeMap::new();
    for path in entries.map(|entry| entry.unwrap().path()) {
        let name = format!("{folder}{}", path.file_name().unwrap().display());
        if path.is_dir() {
            files.extend(files_under(&format!("{name}/")));
        } else {
            files.insert(name, std::fs::read_to_string(path).unwrap());
        }
    }
    files
}

/// The modules that `module` imports values or types from, by their paths within the playground.
fn imports(module: &str, source: &str) -> Vec<String> {
    let folder = module.trim_end_matches(|character| character != '/');
    let resolve = |quoted: &str| match quoted.split_once('/')? {
        (".", path) => Some(format!("{folder}{path}")),
        ("..", path) => Some(path.to_owned()),
        _ => None,
    };
    source.split('"').filter(|quoted| quoted.ends_with(".js")).filter_map(resolve).collect()
}

#[test]
fn every_file_is_served_with_no_key_under_a_strict_policy() {
    let server = Server::tiny("plain", &["--api-key", "sesame"]);
    for (name, content) in files_under("") {
        let answer = server.get(&if name == "index.html" { "/".to_owned() } else { format!("/playground/{name}") });
        assert_eq!((answer.status, answer.body), (200, content), "{name}");
        assert!(!answer.headers["content-type"].to_str().unwrap().starts_with("text/plain"), "{name}");
        let policy = answer.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe") && !policy.contains('*'));
    }
    assert_eq!(server.get("/playground/../v1/models").status, 401);
}

#[test]
fn a_module_imports_only_its_own_folder_and_the_shared_one_and_never_in_a_circle() {
    let mut graph = BTreeMap::new();
    for (module, source) in files_under("").into_iter().filter(|(name, _)| name.ends_with(".js")) {
        let imported = imports(&module, &source);
        if let Some((folder, _)) = module.split_once('/') {
            let is_allowed = |path: &String| path.starts_with("shared/") || path.starts_with(&format!("{folder}/"));
            assert!(imported.iter().all(is_allowed), "{module} imports {imported:?}");
        }
        graph.insert(module, imported);
    }
    assert!(graph["write/write.js"].contains(&"shared/dom.js".to_owned()));
    // A module can be removed once all its imports have been, so only circles and their importers remain.
    while let Some(leaf) = graph.keys().find(|name| graph[*name].iter().all(|path| !graph.contains_key(path))) {
        graph.remove(&leaf.clone());
    }
    assert!(graph.is_empty(), "there is a circle among {:?}", graph.keys());
}
