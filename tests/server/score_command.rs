use serde_json::{Value, json};

use crate::harness::*;

const CLEAN: &str = "id,text,note\n1,\"The café, at noon.\",a\n2,\"She said \"\"go\"\"\nand left.\",b\n";

fn score(name: &str, bytes: impl AsRef<[u8]>, flags: &[&str]) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    piped(local("score", "plain", flags).arg(name).current_dir(&folder), "")
}

#[test]
fn tokens_and_totals_are_transformers() {
    let expected = expected("wide/expected.json");
    let (line, truth) = (json!({"text": expected["long_text"]}).to_string(), numbers(list(&expected["stride_40"])));
    let run = |by| {
        let flags = ["-", "--by", by, "--to", "jsonl", "--stride", "40", "--add-bos", "false"];
        json_lines(piped(&mut local("score", "wide", &flags), &line).with(0))
    };
    let tokens = run("tokens");
    assert!(tokens[0]["logprob"].is_null());
    assert_close(&numbers(tokens[1..].iter().map(|token| &token["logprob"])), &truth, 2e-4);
    let (totals, sum) = (run("totals").remove(0), truth.iter().sum::<f64>());
    let got = numbers([&totals["surprisal"], &totals["perplexity"]]);
    assert_close(&got, &[-sum / 2_f64.ln(), (-sum / truth.len() as f64).exp()], 0.02);
}

#[test]
fn words_are_the_apis_and_keep_their_rows_columns() {
    let body = json!({"input": "is near.", "context": "The café", "bow_correction": true});
    let expected = Server::tiny("plain", &[]).post("/v1/surprisal", body)["data"][0]["words"].take();
    let file = "word\tbefore\tTarget\nw\tThe café\tis near.\n";
    let ended = score("a.tsv", file, &["--column", "target", "--context-column", "before", "--bow-correction"]);
    let rows = cells(ended.with(0));
    assert_eq!(rows[0], ["row", "input_word", "before", "position", "word", "start", "end", "logprob", "surprisal"]);
    assert_eq!(rows[2][..7], ["1", "w", "The café", "2", "near.", "3", "8"]);
    let got: Vec<f64> = column(&ended.out, "surprisal").iter().map(|bits| bits.parse().unwrap()).collect();
    assert_close(&got, &numbers(list(&expected).iter().map(|word| &word["surprisal"])), 1e-9);
}

#[test]
fn files_as_spreadsheets_save_them_give_the_clean_files_result() {
    let clean = score("a.csv", CLEAN, &[]).with(0).to_owned();
    assert_eq!(column(&clean, "word"), ["The", "café,", "at", "noon.", "She", "said", "\"go\"", "and", "left."]);
    let second = "\"She said \"\"go\"\"\nand left.\"";
    let tabs = format!("\u{feff}id\ttext\tnote\n1\tThe café, at noon.\ta\n2\t{second}\tb\n").replace('\n', "\r\n");
    let windows: Vec<u8> = CLEAN.chars().map(|character| character as u8).collect();
    let forms: [(&str, Vec<u8>, &[&str]); 14] = [
        ("a.csv", format!("\u{feff}{CLEAN}").replace('\n', "\r\n").into(), &[]),
        ("A.CSV", CLEAN.replace('\n', "\r").trim_end().into(), &[]),
        ("a.txt", tabs.encode_utf16().flat_map(u16::to_le_bytes).collect(), &[]),
        ("a.tsv", tabs.encode_utf16().flat_map(u16::to_be_bytes).collect(), &[]),
        ("a.csv", format!("sep=;\nid;text;note\n1;The café, at noon.;a\n2;{second};b\n").into(), &[]),
        ("a.csv", format!("My study,,\n,,\n\n{}\n,,\n", CLEAN.replace(",a\n", ",a\n,,\n\n")).into(), &[]),
        ("a.csv", format!("Text\n{CLEAN}").into(), &[]),
        ("a.csv", CLEAN.replace("text", " TEXT ").into(), &[]),
        ("a.csv", CLEAN.replace("note\n", "note,,\n").replace(",a\n", ",a,,\n").into(), &[]),
        ("a.csv", windows, &["--encoding", "windows-1252"]),
        ("a.txt", format!("My study\n{CLEAN}").into(), &[]),
        ("a.csv", CLEAN.replace(",a\n", ",a\nid,text,note\n").into(), &[]),
        ("a.csv", format!("Kind,text,new\n{CLEAN}").into(), &["--header-line", "2"]),
        ("export", CLEAN.into(), &[]),
    ];
    for (index, (name, bytes, flags)) in forms.into_iter().enumerate() {
        assert_eq!(score(name, bytes, flags).with(0), clean, "form {index}");
    }
    for preamble in ["", "sep=,\n", "#TYPE System.Management.Automation.PSCustomObject\n"] {
        assert_eq!(piped(&mut local("score", "plain", &["-"]), format!("{preamble}{CLEAN}")).with(0), clean);
    }
    for table in ["\"text\",\"id\"\n\"A dog, a cat.\",\"1\"\n", "text;id\nA dog, a cat.;1\n"] {
        let ended = piped(&mut local("score", "plain", &["-"]), format!("My study\n{table}"));
        assert!(ended.errors.contains("line 2: this looks like a table's header"), "{}", ended.errors);
        ended.with(1);
    }
    let quoted = "My study\n\"A title,text,and more\"\n";
    let as_text = piped(&mut local("score", "plain", &["-", "--format", "text"]), quoted);
    assert_eq!(piped(&mut local("score", "plain", &["-"]), quoted).with(0), as_text.with(0));
}

#[test]
fn a_file_that_could_be_misread_is_refused_before_any_work() {
    let faults: [(&str, &[u8], &str); 20] = [
        ("a.csv", b"id,text\n1,fine\n2,one, two\n", "a.csv, line 3: the header has 2 cells and this row 3"),
        ("a.csv", b"text,id\none\ntwo,1\n", "line 2: the header has 2 cells and this row 1"),
        ("a.csv", b"id,text\n1,\"never closed\n2,more\n", "line 2: a quoted cell does not end"),
        ("a.tsv", b"id\ttext\n1\t\"Yes,\" she said\n", "--no-quoting"),
        ("a.csv", b"id;stimulus\n1;a\n", "name one with --column (found `id`, `stimulus`)"),
        ("a.csv", b"Text,TEXT\na,b\n", "more than one column"),
        ("a.txt", b"fine\ncaf\xe9\n", "line 2: not UTF-8"),
        ("a.txt", b"a\0b\0", "UTF-16"),
        ("a.csv", b"item,type,stimulus\n1,word,cat\n2,sentence,A dog.\n", "line 1: no column is named"),
        ("a.csv", b"word\nThe\nsentence\nends\n", "--header-line 3"),
        ("a.csv", b"Modality:,text\nitem,sentence\n1,A dog.\n", "--header-line"),
        ("a.txt", b"item\tstimulus\n1\tA dog.\n", "looks like a table"),
        ("a.txt", b"\"item\" \"sentence\"\n\"1\" \"A dog.\"\n", "looks like a table"),
        ("a.tsv", b"sentence\n1\tA dog.\n", "row.names"),
        ("a.csv", b"item,sentence\n1, \"A dog.\"\n", "a space stands before"),
        ("a", b"{\"text\": \"a\\ud83d\"}\n", "half of a surrogate pair"),
        ("a", b"[{\"text\": \"a\"}]\n", "lines=True"),
        ("a.xlsx", b"PK\x03\x04", "workbook"),
        ("a.jsonl", b"{\"text\": \"a\"}\n{\"text\": \"b\"\n", "line 2: each line must be one whole JSON object"),
        ("a.jsonl", b"{\"text\": [\"a\"]}\n", "must be a string"),
    ];
    faults.into_iter().for_each(|(name, bytes, reason)| score(name, bytes, &[]).refused(1, reason));
    score("a.txt", "a".repeat(3 << 20), &[]).refused(1, "line 1: longer than");
    score("a.txt", "a", &["--output", "./a.txt"]).refused(2, "that is the input");
    score("a.txt", "a", &["--format", "text", "--column", "a"]).refused(1, "no columns");
}

#[test]
fn prose_is_not_taken_for_a_table() {
    let texts = |name, file: &str, flags: &[&str]| {
        column(score(name, file, &[flags, &["--by", "totals"]].concat()).with(0), "text")
    };
    let prose = "Words, text, and more\ntext\n\n\"Yes,\" she said\n\n";
    assert_eq!(texts("a", prose, &[]), ["Words, text, and more", "text", "\"Yes,\" she said"]);
    assert_eq!(texts("a", prose, &["--split", "paragraphs"]), ["Words, text, and more\ntext", "\"Yes,\" she said"]);
    assert_eq!(texts("a", prose, &["--split", "none"]), [prose.trim_end()]);
    assert_eq!(texts("a.csv", "text\none, two\n\"three, four\"\n", &[]), ["one, two", "three, four"]);
    assert_eq!(texts("a.txt", "1,000 came.\nSo,they left", &[]), ["1,000 came.", "So,they left"]);
    for marked in ["<|startoftext|>A fox ran off.<|endoftext|>", "<|text|>A fox<|sentence|>It ran."] {
        assert_eq!(texts("a.txt", &format!("{marked}\n").repeat(3), &[]), [marked; 3]);
    }
    assert_eq!(texts("a.csv", "id,text\n1,\"Roses are red\nviolets, blue\"\n", &[]).len(), 1);
    assert_eq!(texts("a.csv", "Study 1, June\nid,text\n1,one\n", &[]), ["one"]);
    assert_eq!(texts("a.csv", "Stimuli for study 1\ntext\none\n", &[]), ["one"]);
    assert_eq!(texts("a.csv", "My study\n\ntext\none\n", &[]), ["one"]);
    assert_eq!(texts("a.csv", "\"RT\n(ms)\",text\n300,one\n", &[]), ["one"]);
    assert_eq!(texts("a.tsv", "Sentence, as shown\ttext\na, b\tone\n", &[]), ["one"]);
    assert_eq!(texts("a.tsv", "id\ttext\n1\t\"Yes.\"\n", &["--no-quoting"]), ["\"Yes.\""]);
}

#[test]
fn what_cannot_be_seen_is_trimmed_or_warned_of() {
    let (clean, spaced) = (score("a.txt", "A b.", &[]), " A b.\t ");
    assert_eq!(score("a.txt", spaced, &[]).with(0), clean.with(0));
    assert_ne!(score("a.txt", spaced, &["--no-trim"]).with(0), clean.out);
    let errors = score("a.txt", "a b\na\u{a0}b\ncafe\u{301}\na\u{a0}b", &[]).errors;
    assert!(errors.contains("line 2: a no-break space") && errors.contains("line 3: an accent"), "{errors}");
    assert!(!errors.contains("line 4") && !clean.errors.contains("warning"));
}

#[test]
fn a_file_with_two_readings_stops_until_a_flag_chooses() {
    let cases: [(&str, &str, &[&str], &[&str]); 10] = [
        ("a.csv", "item,text\n1,The\n1,dog\n1,ran\n", &[], &["--isolated"]),
        ("a.txt", "The\ndog\nran\n", &[], &["--one-text"]),
        ("a.jsonl", "{\"text\": NaN}\n", &["--by=totals"], &["--missing", "empty"]),
        ("a.tsv", "note\ttext\n\"a\tIt ran.\nb\"\tIt sat.\n", &[], &["--no-quoting"]),
        ("a.csv", "text,size\nIt ran.,\"a\nIt hid.,b\nIt sat.,3\"\n", &[], &["--no-quoting"]),
        ("a.tsv", "text\n\"Go, he said.\nIt ran.\"\n", &[], &["--no-quoting"]),
        ("a.tsv", "gj04\t\tIt ran.\n", &["--column=3"], &["--no-header"]),
        ("a.csv", "id,text\n1, NA\n", &[], &["--missing", "text"]),
        ("a.tsv", "id\ttext\n1\t\"Stop\n2\tnow.\"\n", &[], &["--quoting"]),
        ("a.txt", "My study\nitem,stimulus\n1,A dog.\n", &[], &["--format", "text"]),
    ];
    for (name, file, flags, choice) in cases {
        let stopped = score(name, file, flags);
        stopped.refused(1, choice[0]);
        assert_eq!(stopped.out, "");
        assert!(score(name, file, &[flags, choice].concat()).with(0).lines().count() > 1, "{file}");
    }
    for (name, file) in [("a.txt", "It ran.\nNA\nIt sat.\n"), ("a.txt", "It ran.\nSo,then\nIt sat.\n")] {
        assert_eq!(column(score(name, file, &["--by=totals"]).with(0), "row"), ["1", "2", "3"]);
    }
}

#[test]
fn formulas_stay_text_in_a_table_and_json_keeps_every_value() {
    let file = concat!(
        r#"{"=head": "@cmd", "big": 123456789012345678901234567890, "text": "=1+1 -5 +a @b"}"#,
        "\n",
        r#"{"text": null, "late": "-1.5", "big": [1, {"a": 2}]}"#,
    );
    let words = score("a.jsonl", file, &[]);
    assert_eq!(column(words.with(0), "word"), ["'=1+1", "'-5", "'+a", "'@b"]);
    assert_eq!(column(&words.out, "'=head")[0], "'@cmd");
    let totals = score("a.jsonl", file, &["--by", "totals"]);
    assert_eq!(column(totals.with(0), "late"), ["", "-1.5"]);
    assert_eq!(column(&totals.out, "big"), ["123456789012345678901234567890", r#"[1, {"a": 2}]"#]);
    let lines = score("a.jsonl", file, &["--by", "totals", "--to", "jsonl"]);
    assert!(lines.with(0).starts_with(r#"{"row":1,"=head":"@cmd","big":123456789012345678901234567890,"text":"=1+1 "#));
    assert_eq!(json_lines(&lines.out)[1]["perplexity"], Value::Null);
}

#[test]
fn json_lines_are_read_as_python_writes_them() {
    let line = r#""x":-Infinity,"y":[NaN, Infinity],"z":"\ud83d\\","text":"NaN \"Infinity\"""#;
    let ended = score("a.jsonl", format!("{{{line}}}"), &["--by=totals", "--to=jsonl"]);
    assert!(ended.with(0).starts_with(&format!(r#"{{"row":1,{line},"scored_tokens":"#)), "{}", ended.out);
}

#[test]
fn a_table_with_no_header_has_numbered_columns() {
    let named = score(
        "a.csv",
        "column_1,column_2,column_3\ngj04,,\"It ran, and sat.\"\ngj04,*,Ran it.\n",
        &["--column=column_3"],
    );
    for (name, file) in
        [("a.tsv", "gj04\t\tIt ran, and sat.\ngj04\t*\tRan it.\n"), ("a", "\ngj04;;It ran, and sat.\ngj04;*;Ran it.")]
    {
        assert_eq!(score(name, file, &["--no-header", "--column=3"]).with(0), named.with(0));
        score(name, file, &["--no-header"]).refused(1, "from 1 to 3");
    }
}

#[test]
fn wide_records_keep_every_cell_under_a_name_of_its_own() {
    let members: String = (0..4000).map(|number| format!(r#""m{number}": {number}, "#)).collect();
    let wide = score("a.jsonl", format!(r#"{{{members}"text": "a"}}"#), &[]);
    assert_eq!(column(wide.with(0), "m3999"), ["3999"]);
    score("a.jsonl", format!(r#"{{{members}"text": "a", "m7": 0}}"#), &[]).refused(1, "\"m7\" is there twice");

    let table = format!("input_a_5,input_a_6,a,a,a,a,a,text\n{}b\n", "\"one\n\"\"two\"\"\n\",".repeat(7));
    let rows = cells(score("a.csv", table, &[]).with(0));
    assert_eq!(rows[0][1..8], ["input_a_5", "input_a_6", "a", "input_a", "input_a_7", "input_a_8", "input_a_9"]);
    assert_eq!(rows[1][1..8], ["one\n\"two\"\n"; 7]);
}

#[test]
fn no_file_is_harmed_by_a_mistake() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.csv");
    std::fs::write(&path, CLEAN).unwrap();
    let command = |flags: &[&str]| {
        let mut command = local("score", "plain", flags);
        command.current_dir(&folder);
        command
    };
    piped(&mut command(&["-", "-o", "a.csv", "--stride", "0"]), "a").refused(2, "--stride");
    let appended = std::fs::File::options().append(true).open(&path).unwrap();
    assert_eq!(command(&["a.csv"]).stdout(appended).status().unwrap().code(), Some(2));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), CLEAN);
    assert!(
        piped(&mut command(&["-", "--bom"]), "id,id,text\n").with(0).starts_with("\u{feff}row,id,input_id,position")
    );
}

#[test]
fn texts_that_crowd_the_memory_take_turns_and_one_that_never_fits_is_left_out() {
    let refusal = score("a.txt", "a", &["--memory-limit", "1MiB"]).errors;
    let smallest = refusal.split("works is ").nth(1).unwrap().split('.').next().unwrap();
    // In the smallest plan, the middling texts go in pages, and not even the large one's tokens do.
    let (middling, large) = ("é ".repeat(4000), "😀 ".repeat(400_000));
    let file = [&middling, "a b", &middling, &middling, &middling, &large, &middling, "c"].join("\n");
    let ended = score("a.txt", file, &["--memory-limit", smallest]);
    let mut rows = column(ended.with(3), "row");
    assert_eq!(rows.len(), 5 * 4000 + 3);
    rows.dedup();
    assert_eq!(rows, ["1", "2", "3", "4", "5", "7", "8"]);
    assert!(
        ended.errors.contains("a.txt, line 6: left out") && ended.errors.contains("--memory-limit"),
        "{}",
        ended.errors
    );
}

#[test]
fn memory_does_not_grow_with_the_input() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::Stdio;

    let mut command = local("score", "plain", &["-", "--by", "totals", "--format", "csv"]);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, results) = (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()));
    let writer = std::thread::spawn(move || {
        writeln!(input, "text,padding").unwrap();
        (0..6000).for_each(|row| writeln!(input, "Row {row},{}", "x".repeat(8000)).unwrap());
        input
    });
    let peaks = results.lines().skip(1000).step_by(5000).take(2).map(|_| peak_resident_bytes(&process).unwrap());
    let [early, late] = peaks.collect::<Vec<_>>()[..] else { panic!("results are missing") };
    drop(writer.join().unwrap());
    assert!(process.wait().unwrap().success());
    assert!(late < early + (4 << 20), "{early} grew to {late} over 40 MB of input");
}
