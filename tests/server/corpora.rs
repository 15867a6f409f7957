//! `score` on many files, compressed files and long runs.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use crate::harness::*;
use crate::outputs::unpack;

fn corpus(ids: std::ops::Range<usize>) -> String {
    ids.map(|id| format!("{}\n", json!({"id": id, "text": format!("The rain fell {id} times.")}))).collect()
}

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

fn command(folder: &TempDir, flags: &str) -> Command {
    let mut command = local("score", "plain", &Vec::from_iter(flags.split(' ')));
    command.current_dir(folder);
    command
}

fn score(folder: &TempDir, flags: &str) -> Ended {
    piped(&mut command(folder, flags), "")
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn compressed_files_give_the_plain_files_results() {
    let (first, second) = (corpus(0..3), corpus(3..5));
    let members = [gzip(&corpus(0..1)), gzip(&corpus(1..3))].concat();
    let zstd = zstd::encode_all(second.as_bytes(), 19).unwrap();
    let folder = folder(&[
        ("all.jsonl", (first + &second).as_bytes()),
        ("a.jsonl.gz", &members),
        ("b.jsonl.zst", &zstd),
        ("cut.jsonl.gz", &members[..members.len() - 9]),
        ("cut.jsonl.zst", &zstd[..zstd.len() - 3]),
        ("table.parquet", b"PAR1\x15\x04\x15\0"),
    ]);
    let plain = score(&folder, "all.jsonl --by totals");
    for name in ["out.csv.gz", "out.csv.zst"] {
        score(&folder, &format!("a.jsonl.gz b.jsonl.zst --by totals -o {name}")).with(0);
        let table = unpack(&folder.path().join(name));
        assert_eq!(column(&table, "logprob"), column(plain.with(0), "logprob"));
        assert_eq!(cells(&table)[4][..3], ["b.jsonl.zst", "1", "3"]);
    }
    assert_eq!(piped(&mut command(&folder, "- --by totals"), &members).with(0).lines().count(), 4);
    for (name, reason) in [
        ("cut.jsonl.gz", "cut short"),
        ("cut.jsonl.zst", "cut short"),
        ("table.parquet", "read_parquet"),
        ("none", "none: "),
    ] {
        score(&folder, &format!("all.jsonl {name} --skip-bad-lines")).refused(1, reason);
    }
}

#[test]
fn bad_lines_are_skipped_and_counted_and_take_no_good_ones_with_them() {
    let lines = [corpus(0..1).as_bytes(), b"{\"text\": \n\xff\n{\"id\": 9}\n", corpus(1..2).as_bytes()].concat();
    let table = b"id,text\n1,\xff\n2,\"never closed\n3,fine\n4,too,many\n5,\"quoted\"\n6,\"open\n7,last\n";
    let folder = folder(&[("a.jsonl", &lines), ("a.csv", table), ("none.jsonl", b"{}\n")]);
    score(&folder, "a.jsonl").refused(1, "line 2");
    for (name, rows, count) in [("a.jsonl", &["1", "5"][..], 3), ("a.csv", &["3", "5", "7"], 4)] {
        let ended = score(&folder, &format!("{name} --by totals --skip-bad-lines --isolated"));
        assert_eq!(column(ended.with(0), "row"), rows);
        assert!(ended.errors.contains(&format!("skipped {count} bad lines")), "{}", ended.errors);
    }
    score(&folder, "none.jsonl --skip-bad-lines --to jsonl").refused(1, "no line could be read");
    assert!(score(&folder, "a.jsonl none.jsonl --skip-bad-lines").errors.contains("none.jsonl: not one line"));
    score(&folder, "a.jsonl -o out.csv.xz").refused(2, ".gz or .zst");
}

#[test]
fn a_range_of_perplexity_keeps_whole_records() {
    let folder = folder(&[("a.jsonl", (corpus(0..9) + "{\"text\": \"\"}").as_bytes())]);
    let all = json_lines(score(&folder, "a.jsonl --by totals --to jsonl").with(0));
    let mut sorted = numbers(all[..9].iter().map(|record| &record["perplexity"]));
    sorted.sort_by(f64::total_cmp);
    let range = sorted[1].midpoint(sorted[2])..sorted[5].midpoint(sorted[6]);
    let kept =
        score(&folder, &format!("a.jsonl --to jsonl --min-perplexity {} --max-perplexity {}", range.start, range.end));
    let within = all.into_iter().filter(|record| record["perplexity"].as_f64().is_some_and(|own| range.contains(&own)));
    assert_eq!(json_lines(kept.with(0)), Vec::from_iter(within));
    assert!(kept.errors.contains("kept 4 of 10 texts"), "{}", kept.errors);
}

#[test]
fn a_killed_run_resumes_with_nothing_lost_or_doubled() {
    let whole = corpus(0..40) + "bad\n" + &corpus(40..60);
    let folder = folder(&[("a.jsonl", whole.as_bytes()), ("other.jsonl", corpus(1..60).as_bytes())]);
    let truth = score(&folder, "a.jsonl --skip-bad-lines --bom");
    for name in ["out.csv", "out.csv.gz", "out.csv.zst"] {
        let (path, flags) = (folder.path().join(name), format!("--skip-bad-lines --bom -o {name}"));
        let mut run =
            command(&folder, &format!("- {flags}")).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = whole.split_inclusive('\n');
        eventually("a checkpoint past the start", || {
            run.stdin.as_mut().unwrap().write_all(lines.next().unwrap_or_default().as_bytes()).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(150));
            let saved = std::fs::read_to_string(path.with_added_extension("resume")).unwrap_or_default();
            saved.contains("\"units\":") && !saved.contains("\"units\":0")
        });
        run.kill().and_then(|()| run.wait()).unwrap();
        std::fs::File::options().append(true).open(&path).unwrap().write_all(b"7,half a ro").unwrap();
        let interrupted = std::fs::read(&path).unwrap();
        score(&folder, &format!("other.jsonl {flags} --resume")).refused(1, "the input is not");
        score(&folder, &format!("a.jsonl {flags} --resume --bow-correction")).refused(1, "other flags");
        assert_eq!(std::fs::read(&path).unwrap(), interrupted);
        for _ in 0..2 {
            let ended = score(&folder, &format!("a.jsonl {flags} --resume"));
            assert!(
                ended.errors.contains("resuming after") && ended.errors.contains("skipped 1 bad line"),
                "{}",
                ended.errors
            );
            assert_eq!(unpack(&path), truth.with(0));
        }
        std::fs::write(&path, "edited").unwrap();
        score(&folder, &format!("a.jsonl {flags} --resume")).refused(1, "changed since");
        score(&folder, &format!("a.jsonl {flags}")).refused(1, "add --overwrite");
        score(&folder, &format!("a.jsonl {flags} --overwrite")).with(0);
        assert!(unpack(&path) == truth.out && !path.with_added_extension("resume").exists());
        score(&folder, &format!("a.jsonl {flags} --resume")).refused(1, "its checkpoint");
    }
}

#[test]
fn memory_is_flat_at_ten_times_the_rows() {
    let padding = "p".repeat(2000);
    let [few, many] = [1000, 10_000].map(|count| {
        let lines: String =
            (0..count).map(|id| format!("{}\n", json!({"text": format!("a {id}"), "pad": padding}))).collect();
        let folder = folder(&[("a.jsonl.gz", &gzip(&lines))]);
        let mut run =
            command(&folder, "a.jsonl.gz --by totals -o out.jsonl.zst").stderr(Stdio::null()).spawn().unwrap();
        let mut peak = 0;
        while run.try_wait().unwrap().is_none() {
            peak = peak.max(peak_resident_bytes(&run).unwrap_or(0));
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        assert_eq!(unpack(&folder.path().join("out.jsonl.zst")).lines().count(), count);
        peak
    });
    // The further rows hold 18 MB.
    assert!(many < few + (4 << 20), "{few} bytes, and then {many}");
}
