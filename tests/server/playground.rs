//! How the page is served. `tests/playground` drives it in a browser.

use std::path::Path;

use crate::harness::*;

#[test]
fn every_file_is_served_with_no_key_under_a_strict_policy() {
    let server = Server::tiny("plain", &["--api-key", "sesame"]);
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/http/playground").read_dir().unwrap();
    for file in files.map(|entry| entry.unwrap().path()) {
        let name = file.file_name().unwrap().to_str().unwrap();
        let answer = server.get(&if name == "index.html" { "/".to_owned() } else { format!("/playground/{name}") });
        assert_eq!((answer.status, answer.body), (200, std::fs::read_to_string(&file).unwrap()), "{name}");
        assert!(!answer.headers["content-type"].to_str().unwrap().starts_with("text/plain"), "{name}");
        let policy = answer.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe") && !policy.contains('*'));
    }
    assert_eq!(server.get("/playground/../v1/models").status, 401);
}
