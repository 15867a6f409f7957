//! What differs from one operating system to the next.

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv6Addr, TcpListener, TcpStream};
use std::path::MAIN_SEPARATOR;

use serde_json::json;

use crate::harness::*;
use crate::site::{Site, answer, reload};
use crate::weights::set_weight;

#[test]
fn paths_may_have_spaces_accents_and_either_separator() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("Mes modèles, 日本語 (2)");
    copy_fixture("plain", &folder.join("été 1"));
    fs::write(folder.join("à lire.txt"), "Ça va.\r\n").unwrap();
    let expected = piped(&mut local("score", "plain", &["-"]), "Ça va.\n");
    for separator in ['/', MAIN_SEPARATOR] {
        let typed = |name: &str| folder.join(name).to_str().unwrap().replace(MAIN_SEPARATOR, &separator.to_string());
        let (model, output) = (format!("{}{separator}", typed("été 1")), typed("résultats.csv"));
        success(&mut local("score", "plain", &[&typed("à lire.txt"), "--model", &model, "-o", &output, "--overwrite"]));
        let results = fs::read_to_string(output).unwrap();
        assert_eq!(column(&results, "surprisal"), column(expected.with(0), "surprisal"));
        assert_eq!(Server::tiny(&model, &[]).get("/v1/models").json(200)["data"][0]["id"], "été 1");
    }
}

#[test]
fn a_folder_in_place_of_a_file_is_called_one() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().to_str().unwrap();
    for (command, flags) in [("score", &[folder][..]), ("batch", &[folder]), ("generate", &["a", "--config", folder])] {
        assert!(failure(&mut local(command, "plain", flags)).contains("that is a folder"), "{command}");
    }
}

#[cfg(windows)]
#[test]
fn wildcards_are_expanded_and_no_result_goes_to_a_hidden_stream() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["b[1].TXT", "a[1].txt", "a1.txt", "c[1].csv"] {
        fs::write(folder.path().join(name), format!("The file {name}")).unwrap();
    }
    let score = |flags: &[&str]| {
        let mut command = local("score", "plain", &[flags, &["--by=totals"]].concat());
        command.current_dir(&folder);
        command
    };
    assert_eq!(column(&success(&mut score(&["?[1].t*"])), "file"), ["a[1].txt", "b[1].TXT"]);
    assert!(failure(&mut score(&["*.jsonl"])).contains("*.jsonl"));
    assert!(failure(&mut score(&["a1.txt", "-o", "at 12:30.csv"])).contains("colon"));
}

#[test]
fn a_served_models_files_can_be_replaced_and_deleted() {
    let site = Site::new();
    let (server, weights, newer) = (site.start(&[]), site.path("bot/model.safetensors"), site.path("newer"));
    let before = answer(&server, "bot");
    fs::copy(&weights, &newer).unwrap();
    set_weight(&newer, "h.0.mlp.c_fc.weight", 9.0);
    fs::rename(&newer, &weights).unwrap();
    assert_eq!(answer(&server, "bot"), before);

    // Another program, such as a trainer, may have the new file open.
    let held = File::options().append(true).open(&weights).unwrap();
    assert_eq!(reload(&server, 200)["replaced"], json!(["bot", "a"]));
    drop(held);
    let after = answer(&server, "bot");
    assert!(after != before && after == answer(&site.start(&[]), "bot"));
    fs::rename(site.path("bot"), site.path("old")).unwrap();
    fs::remove_dir_all(site.path("old")).unwrap();
    assert_eq!(answer(&server, "bot"), after);
}

#[test]
fn localhost_is_answered_on_both_loopbacks_and_never_by_another_program() {
    let other_program = TcpListener::bind((Ipv6Addr::LOCALHOST, 0));
    let has_ipv6 = other_program.is_ok();
    if let Ok(taken) = &other_program {
        let port = taken.local_addr().unwrap().port().to_string();
        assert!(failure(&mut Server::tiny_command("plain", &["--port", &port])).contains("another program listens"));
    }
    for flags in [&[][..], &["--host=localhost"], &["--host=0.0.0.0"]] {
        let server = Server::tiny("plain", flags);
        let port = server.connect().peer_addr().unwrap().port();
        let reply = TcpStream::connect((Ipv6Addr::LOCALHOST, port)).map(|mut stream| {
            write!(stream, "GET /v1/models HTTP/1.1\r\nHost: [::1]:{port}\r\nConnection: close\r\n\r\n").unwrap();
            std::io::read_to_string(stream).unwrap()
        });
        // A machine without IPv6 must still be served.
        assert_eq!(reply.is_ok_and(|reply| reply.starts_with("HTTP/1.1 200")), has_ipv6, "{flags:?}");
        server.get("/v1/models").json(200);
    }
    if has_ipv6 {
        // The request goes over IPv4.
        Server::tiny("plain", &["--host=::"]).get("/v1/models").json(200);
    }
}

#[test]
fn the_memory_that_the_server_reports_is_what_the_system_sees() {
    let server = Server::tiny("wide", &["--memory-limit=300MiB"]);
    let (reported, peak) = (server.metric("process_resident_memory_bytes"), server.peak_resident_bytes() as f64);
    let pool = server.metric("gpt2_memory_planned_bytes{part=\"kv_pool\"}");
    assert!(reported > pool && (reported / peak - 1.0).abs() < 0.2, "{reported} with a peak of {peak}");
}

#[cfg(all(unix, feature = "gpu"))]
#[test]
fn a_gpu_starts_in_a_process_with_a_small_stack() {
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"ulimit -s 128 && exec "$@""#, "sh"]).arg(binary().get_program());
    command.args(["generate", "a", "--device=gpu", "--guided-regex=yes", "--model"]);
    assert!(success(command.arg(fixture("plain"))).contains("yes"));
}

#[cfg(windows)]
#[test]
#[ignore = "it needs a console, which .ci/windows gives it"]
#[allow(unsafe_code)]
fn a_console_shows_any_letter_whatever_its_code_page() {
    use std::os::windows::io::{AsRawHandle, FromRawHandle};
    use std::ptr::null;

    use windows_sys::Win32::Foundation::{GENERIC_READ, GENERIC_WRITE};
    use windows_sys::Win32::System::Console::*;

    const SHARED: u32 = 3;
    // SAFETY: null pointers ask for the defaults, and the new handle has no other owner.
    let screen = unsafe {
        assert_ne!(SetConsoleOutputCP(437), 0);
        let access = GENERIC_READ | GENERIC_WRITE;
        File::from_raw_handle(CreateConsoleScreenBuffer(access, SHARED, null(), CONSOLE_TEXTMODE_BUFFER, null()))
    };
    let mut command = local("generate", "plain", &["a", "--guided-regex", "Łódź и Ελλάδα", "--max-tokens=60"]);
    assert!(command.stdout(screen.try_clone().unwrap()).status().unwrap().success());
    let (mut cells, mut count) = ([0; 80], 0);
    // SAFETY: the length is that of the array.
    unsafe {
        ReadConsoleOutputCharacterW(screen.as_raw_handle(), cells.as_mut_ptr(), 80, COORD::default(), &mut count)
    };
    let shown = String::from_utf16_lossy(&cells);
    assert!(shown.contains("Łódź и Ελλάδα"), "{shown}");
}
