use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::harness::*;

const PAGE: &str = "https://app.example";

#[test]
fn a_key_guards_everything_but_health_and_metrics_and_is_never_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}# the team's\r\n\r\n sesame-3 \r\n").unwrap();
    let mut command = Server::tiny_command("plain", &["--api-key-file", file.path().to_str().unwrap()]);
    command.env("GPT2_API_KEY", "sesame-1,sesame-2").env("RUST_LOG", "trace");
    let server = Server::start(command);
    let status =
        |method: &str, path: &str, key: &str| server.send_with(method, path, &[("authorization", key)], b"{}").status;
    for key in ["Bearer sesame-1", "bearer sesame-2", "Bearer sesame-3"] {
        assert_eq!(status("POST", COMPLETIONS, key), 200);
    }
    for key in
        ["", "Bearer ", "Bearer sesame-", "Bearer sesame-11", "sesame-1", "Basic sesame-1", "Bearer # the team's"]
    {
        assert_eq!(status("POST", COMPLETIONS, key), 401, "{key}");
    }
    let document = server.send_with("GET", "/openapi.json", &[("authorization", "Bearer sesame-1")], b"").json(200);
    for path in document["paths"].as_object().unwrap().keys().map(String::as_str).chain([
        "/openapi.json",
        "/absent",
        "/health/",
    ]) {
        let expected = match path {
            "/" | "/health" | "/health/live" | "/metrics" => 200,
            "/admin/reload" => 404,
            _ => 401,
        };
        assert_eq!(server.get(&path.replace(['{', '}'], "")).status, expected, "{path}");
        if document["paths"][path]["post"].is_object() && expected != 404 {
            assert_eq!(status("POST", &path.replace(['{', '}'], ""), ""), 401, "{path}");
        }
    }
    let refused = server.send("POST", CHAT, &vec![b' '; 1 << 20]);
    assert_eq!(refused.json(401)["error"]["code"], "invalid_api_key");
    assert_eq!(refused.headers["www-authenticate"], "Bearer");
    assert!(!server.get("/metrics").body.contains("sesame") && !server.stop().contains("sesame"));
    assert!(!success(binary().env("GPT2_API_KEY", "sesame").arg("--help")).contains("sesame"));
}

#[test]
fn a_key_or_an_origin_that_cannot_work_stops_the_start() {
    let empty = tempfile::NamedTempFile::new().unwrap();
    let start = |flags: &[&str]| failure(&mut Server::tiny_command("plain", flags));
    assert!(failure(Server::tiny_command("plain", &[]).env("GPT2_API_KEY", "")).contains("--api-key"));
    assert!(start(&["--api-key-file", empty.path().to_str().unwrap()]).contains("holds no key"));
    assert!(!start(&["--api-key", "open sesame"]).contains("sesame"));
    assert!(start(&["--cors-origin", "example.com"]).contains("is not an origin"));
}

#[test]
fn listening_beyond_loopback_without_a_key_is_warned_of() {
    let warns = |flags: &[&str]| Server::tiny("plain", flags).log.contains("set --api-key");
    assert!(warns(&["--host", "0.0.0.0"]) && !warns(&[]) && !warns(&["--host", "0.0.0.0", "--api-key", "k"]));
}

#[test]
fn cors_is_off_until_origins_are_named() {
    let allowed = |server: &Server, method: &str, origin: &str| {
        let headers = [
            ("origin", origin),
            ("access-control-request-method", "POST"),
            ("access-control-request-headers", "authorization"),
        ];
        let answer = server.send_with(method, COMPLETIONS, &headers, b"");
        (answer.status, answer.headers.get("access-control-allow-origin").is_some_and(|allowed| allowed == origin))
    };
    assert_eq!(allowed(&Server::tiny("plain", &[]), "OPTIONS", PAGE), (403, false));
    let server = Server::tiny("plain", &["--cors-origin", "HTTPS://app.example:443/", "--api-key", "k"]);
    assert_eq!(allowed(&server, "OPTIONS", PAGE), (200, true));
    assert_eq!(allowed(&server, "POST", PAGE), (401, true));
    assert_eq!(allowed(&server, "OPTIONS", "https://app.example.net"), (403, false));
    let open = Server::tiny("plain", &["--cors-origin", "*"]);
    let answer = open.send_with("POST", COMPLETIONS, &[("origin", PAGE)], json!({}).to_string().as_bytes());
    assert_eq!(answer.headers["access-control-allow-origin"], "*");
}

#[test]
fn a_page_of_another_origin_is_refused_before_any_work() {
    let server = Server::tiny("plain", &["--cors-origin", "https://friend.example"]);
    let send = |method, path, headers: &[(&str, &str)]| server.send_with(method, path, headers, b"{}");
    let (site, host) = (|value| ("sec-fetch-site", value), ("host", "localhost:8000"));
    let link = [site("cross-site"), ("sec-fetch-mode", "navigate"), ("sec-fetch-dest", "document")];
    let refused: [(_, _, &[_]); 10] = [
        ("POST", COMPLETIONS, &[("origin", PAGE), ("content-type", "text/plain")]),
        ("POST", COMPLETIONS, &[("origin", "null")]),
        ("POST", COMPLETIONS, &[("origin", "http://localhost:8001"), host]),
        ("POST", COMPLETIONS, &[("origin", "https://localhost:8000"), host, site("cross-site")]),
        ("POST", "/", &link),
        ("GET", "/generate", &link),
        ("GET", "/generate", &[site("same-site")]),
        ("GET", "/", &[site("cross-site"), ("sec-fetch-mode", "navigate"), ("sec-fetch-dest", "iframe")]),
        ("GET", "/health", &[site("cross-site")]),
        ("GET", "/absent", &[("origin", PAGE)]),
    ];
    for (method, path, headers) in refused {
        let answer = send(method, path, headers);
        assert!(answer.status == 403 && answer.body.contains("--cors-origin"), "{path} {headers:?}: {}", answer.body);
    }
    assert_eq!(server.metric("gpt2_prompt_tokens_total"), 0.0);
    let allowed: [(_, _, &[_]); 6] = [
        ("GET", "/", &link),
        ("GET", "/info", &[site("none")]),
        ("POST", COMPLETIONS, &[("origin", "http://localhost:8000"), host]),
        ("POST", COMPLETIONS, &[("origin", "https://localhost"), ("host", "LOCALHOST:443")]),
        ("POST", COMPLETIONS, &[("origin", "https://before-a-proxy.example"), site("same-origin")]),
        ("POST", COMPLETIONS, &[("origin", "https://friend.example"), site("cross-site")]),
    ];
    for (method, path, headers) in allowed {
        assert_eq!(send(method, path, headers).status, 200, "{path} {headers:?}");
    }
}

#[test]
fn on_loopback_with_no_key_only_loopback_names_are_answered() {
    let status = |server: &Server, host: &str| {
        let answer = server.send_with("GET", "/info", &[("host", host), ("authorization", "Bearer k")], b"");
        assert_eq!(answer.status == 403, answer.body.contains("--allow-host"));
        answer.status
    };
    let server = Server::tiny("plain", &["--allow-host", "GPT2.example"]);
    for host in ["localhost", "LocalHost.:1", "a.localhost:8000", "127.8.0.1:80", "[::1]:8000", "gpt2.example:8000"] {
        assert_eq!(status(&server, host), 200, "{host}");
    }
    for host in ["page.example:8000", "localhost.page.example", "127.0.0.1.page.example", "0.0.0.0", "a@localhost"] {
        assert_eq!(status(&server, host), 403, "{host}");
    }
    let (mut stream, mut reply) = (server.connect(), String::new());
    stream.write_all(b"GET http://page.example/info HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.0 403"), "{reply}");
    for flags in [["--api-key", "k"], ["--host", "0.0.0.0"], ["--allow-host", "*"]] {
        assert_eq!(status(&Server::tiny("plain", &flags), "page.example"), 200, "{flags:?}");
    }
    assert!(failure(&mut Server::tiny_command("plain", &["--allow-host", "http://a"])).contains("--allow-host"));
}

#[test]
fn a_prefix_is_reused_only_under_the_same_key_and_salt() {
    let server = Server::tiny("plain", &["--api-key", "a,b"]);
    let prompt = "The rain in the river, and the PIN is 73 and so on. ".repeat(3);
    let cached_by = |key: &str, path: &str, body: Value| {
        let key = format!("Bearer {key}");
        let before = server.metric("gpt2_cached_tokens_total");
        server.send_with("POST", path, &[("authorization", &key)], body.to_string().as_bytes()).json(200);
        server.metric("gpt2_cached_tokens_total") - before
    };
    let bodies = [
        (COMPLETIONS, json!({"prompt": prompt, "max_tokens": 1})),
        (COMPLETIONS, json!({"prompt": format!("1 {prompt}"), "max_tokens": 2, "num_beams": 2})),
        (CHAT, json!({"messages": [{"role": "user", "content": prompt}], "max_tokens": 1})),
        ("/v1/responses", json!({"input": format!("2 {prompt}"), "max_output_tokens": 1})),
        ("/v1/suggestions", json!({"prompt": format!("3 {prompt}")})),
        ("/v1/surprisal", json!({"context": format!("4 {prompt}"), "input": "a"})),
        ("/v1/embeddings", json!({"input": format!("5 {prompt}"), "pooling": "last"})),
        ("/generate", json!({"prefix": format!("6 {prompt}"), "length": 1})),
        ("/generate", json!({"inputs": format!("7 {prompt}"), "parameters": {"max_new_tokens": 1}})),
    ];
    for (path, body) in bodies {
        let salted = |salt: &str| merged(body.clone(), json!({"cache_salt": salt}));
        let callers =
            [("a", body.clone()), ("b", body.clone()), ("a", salted("x")), ("a", salted("y")), ("b", salted("x"))];
        for is_repeat in [false, true] {
            for (key, body) in callers.clone() {
                assert_eq!(cached_by(key, path, body.clone()) > 0.0, is_repeat, "{key} {path} {body}");
            }
        }
    }
}

#[test]
fn without_a_key_the_metrics_name_no_model() {
    let server = Server::tiny("plain", &["--api-key", "k", "--admin-key", "admin"]);
    let page = |key: &str| server.send_with("GET", "/metrics", &[("authorization", key)], b"").body;
    for page in ["", "Bearer wrong"].map(page) {
        assert!(!page.contains("plain") && !page.contains("fp_") && !page.contains("gpt2_model_"), "{page}");
        assert!(page.contains("\nvllm:num_requests_waiting 0") && page.ends_with("# EOF\n"), "{page}");
    }
    for page in ["Bearer k", "Bearer admin"].map(page) {
        assert!(page.contains("gpt2_model_info{model=\"plain\"") && page.contains("\nvllm:num_requests_waiting 0"));
    }
}
