//! Word tables by the command and by HTTP. Expected values come from `tests/fixtures/make_tables.py`.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::harness::*;
use crate::outputs::Desk;

const SURPRISAL: &str = "/v1/surprisal";

/// A reader's row, with the figures that it should get.
pub struct Row {
    pub item: usize,
    pub place: usize,
    pub known: Value,
}

pub fn shuffled_rows(readers: usize) -> Vec<Row> {
    let (sentences, mut rows) = (expected("tables.json")["sentences"].take(), Vec::new());
    for (item, sentence) in (0..readers).flat_map(|_| list(&sentences).iter().enumerate()) {
        rows.extend((1..).zip(list(&sentence["rows"])).map(|(place, known)| Row { item, place, known: known.clone() }));
    }
    rows.shuffle(&mut ChaCha8Rng::seed_from_u64(27));
    rows
}

pub fn as_csv(rows: &[Row]) -> String {
    let line =
        |row: &Row| format!("{},{},\"{} \"\n", row.item, row.place, text(&row.known["text"]).replace('"', "\"\""));
    format!("item,place,text\n{}", String::from_iter(rows.iter().map(line)))
}

fn score(input: &str, flags: &str) -> Ended {
    piped(local("score", "plain", &["-"]).args(flags.split_whitespace()), input)
}

fn scored(input: &str, flags: &str) -> Vec<Value> {
    json_lines(score(input, &format!("{flags} --to jsonl")).with(0))
}

/// Each pair names a figure in `got` and the same figure in `known`.
#[track_caller]
fn assert_figures<'a>(got: &[Value], known: impl IntoIterator<Item = &'a Value>, names: &[(&str, &str)]) {
    let known = Vec::from_iter(known);
    assert_eq!(got.len(), known.len());
    for (got, known, (name, known_name)) in
        got.iter().zip(known).flat_map(|(got, known)| names.iter().map(move |&pair| (got, known, pair)))
    {
        let (figure, wanted) = (got[name].as_f64(), known[known_name].as_f64());
        assert!(
            figure.zip(wanted).map_or(figure == wanted, |(a, b)| (a - b).abs() < 2e-4),
            "{name}: {got} for {known}"
        );
    }
}

const FIGURES: [(&str, &str); 4] =
    [("logprob", "logprob"), ("rank", "rank"), ("entropy", "entropy"), ("variance", "variance")];

#[test]
fn a_table_in_any_order_gets_transformers_figures_by_every_door() {
    let (server, mut rows) = (Server::tiny("plain", &[]), shuffled_rows(3));
    let request = |rows: &[Row]| {
        let input = Vec::from_iter(rows.iter().map(|row| format!(" {}", text(&row.known["text"]))));
        json!({"input": input, "group_by": Vec::from_iter(rows.iter().map(|row| row.item)), "variance": true})
    };
    let places = json!({"order_by": Vec::from_iter(rows.iter().map(|row| row.place)), "summary_only": true});
    let reply = server.post(SURPRISAL, merged(request(&rows), places));
    let command = scored(&as_csv(&rows), "--group-by item --order-by place --variance");
    for got in [list(&reply["data"]), &command] {
        assert_figures(got, rows.iter().map(|row| &row.known), &FIGURES);
    }
    assert!(command.iter().zip(list(&reply["data"])).all(|(one, other)| one["logprob"] == other["logprob"]));

    rows.sort_by_key(|row| (row.item, row.place));
    rows.dedup_by_key(|row| (row.item, row.place));
    let once = server.post(SURPRISAL, request(&rows));
    assert_eq!(once["usage"], reply["usage"]);
    for got in [list(&once["data"]), &scored(&as_csv(&rows), "--group-by item --variance")] {
        assert_figures(got, rows.iter().map(|row| &row.known), &FIGURES);
    }
    let line =
        |row: &Row| format!("{}\n", json!({"item": row.item, "text": format!(" {} ", text(&row.known["text"]))}));
    let padded = scored(&String::from_iter(rows.iter().map(line)), "--group-by item");
    assert_figures(&padded, rows.iter().map(|row| &row.known), &FIGURES[..1]);
    let lens = scored(&as_csv(&rows), "--group-by item --order-by place --layer -2");
    assert_figures(&lens, rows.iter().map(|row| &row.known), &[("logprob", "lens")]);
}

#[test]
fn words_get_transformers_figures_by_every_door_whatever_space_is_around_them() {
    let (server, known) = (Server::tiny("plain", &[]), expected("tables.json"));
    let sentences = Vec::from_iter(list(&known["sentences"]).iter().chain([&known["lines"]]));
    let input = Vec::from_iter(
        sentences
            .iter()
            .zip([" ", "\n", "", " \n\n"].iter().cycle())
            .map(|(each, end)| format!("{}{end}", text(&each["text"]))),
    );
    let lines = String::from_iter(input.iter().map(|text| format!("{}\n", json!({"text": text}))));
    let words = || sentences.iter().flat_map(|sentence| list(&sentence["words"]));
    for (fields, flags, names) in [
        (json!({"variance": true}), "--variance", &FIGURES[..]),
        (json!({"layer": 1}), "--layer 1", &[("logprob", "lens")]),
        (json!({"context_words": 2}), "--context-words 2", &[("logprob", "short")]),
        (
            json!({"context_words": 2, "bow_correction": true}),
            "--context-words 2 --bow-correction",
            &[("logprob", "short_corrected")],
        ),
    ] {
        let reply = server.post(SURPRISAL, merged(json!({"input": input, "alternatives": 2}), fields));
        let got = Vec::from_iter(list(&reply["data"]).iter().flat_map(|each| list(&each["words"]).to_vec()));
        let command = scored(&lines, &format!("{flags} --alternatives 2"));
        assert_figures(&got, words(), names);
        assert_figures(&command, words(), names);
        for ((got, row), known) in got.iter().zip(&command).zip(words()) {
            assert_eq!([&got["word"], &row["word"]], [&known["text"]; 2]);
            assert_eq!(row["alternative_2"], got["alternatives"][1]["token"]);
            assert!(flags != "--variance" || (0..2).all(|at| got["alternatives"][at]["id"] == known["best"][at]));
        }
    }
}

#[test]
fn a_row_after_its_context_joins_as_in_its_sentence() {
    let server = Server::tiny("plain", &[]);
    let cases =
        [("The gate", "."), ("The gate", "'s lamp"), ("The gate (", "old"), ("He said \"go", "\""), ("日", "本")];
    for (context, input) in cases {
        let ask =
            |more| server.post(SURPRISAL, merged(json!({"context": context, "input": input}), more))["data"].take();
        assert_eq!(ask(json!({})), ask(json!({"separator": ""})), "{input}");
        assert_ne!(ask(json!({})), ask(json!({"separator": " "})), "{input}");
    }
    let [before, after] = ["The gate", " is near."].map(|text| server.ids(text));
    let [ids, texts] =
        [json!({"context": before, "input": after}), json!({"context": "The gate", "input": " is near."})];
    assert_eq!(server.post(SURPRISAL, ids)["data"], server.post(SURPRISAL, texts)["data"]);
    for (body, field) in [
        (json!({"context": before, "input": "a"}), "context"),
        (json!({"input": [9999]}), "input"),
        (json!({"input": [after], "table": true}), "input"),
        (json!({"input": ["a"], "group_by": [1, 2]}), "group_by"),
        (json!({"input": "a", "context_words": 0, "add_bos": false}), "context_words"),
        (json!({"input": "a", "page": [2, 2]}), "page"),
        (json!({"input": "a", "layer": 3}), "layer"),
    ] {
        assert_eq!(server.refusal(SURPRISAL, body, 400)["param"], field);
    }

    let pairs = "a,b,yes,no\nThe gate,The lamps,is old.,are old.\n";
    let both = scored(pairs, "--column yes --column no --context-column a --context-column b").remove(0);
    let reply = server.post(SURPRISAL, json!({"context": ["The gate", "The lamps"], "input": ["is old.", "are old."]}));
    assert_eq!([&both["yes_logprob"], &both["no_logprob"]], [0, 1].map(|at| &reply["data"][at]["logprob"]));
    let shared = scored(pairs, "--column yes --column yes --context-column a --context-column b").remove(0);
    assert!(shared["a_logprob"] == both["yes_logprob"] && shared["b_logprob"] != shared["a_logprob"]);
    score(pairs, "--column yes --context-column a --context-column b").refused(2, "once for each --column");
}

#[test]
fn both_doors_stop_at_the_same_tables_and_name_the_way_on() {
    let server = Server::tiny("plain", &[]);
    // Each has rows of item, place and word; how many of the first two columns are used; the stop; and any way on.
    let cases = [
        ("1 1 The|1 2 dog|1 3 ran", 0, "is a single word", Some(("isolated", json!(true)))),
        ("1 1 The|1 2 dog|1 3 ran", 0, "is a single word", Some(("one_text", json!(true)))),
        ("1 1 The|1 2 dog|1 1 The|1 2 dog", 1, "repeats itself", Some(("allow_repeats", json!(true)))),
        ("1 1 The|1 1 The|1 2 dog|1 2 dog", 1, "repeats each", Some(("allow_repeats", json!(true)))),
        ("1 1 The|2 1 A|1 2 dog", 1, "comes again", None),
        ("1 1 The|1 2 NA", 1, "\"NA\" may mark", Some(("missing", json!("text")))),
        ("1 1 The|1 2 #N/A|1 3 dog", 2, "may mark", Some(("missing", json!("empty")))),
        ("1 1 The|1 3 dog", 2, "place 3 follows place 1", Some(("allow_gaps", json!(true)))),
        ("1 1 The|1 2 dog|2 2 cat", 2, "begins at place 2", Some(("allow_gaps", json!(true)))),
        ("1 0 The|1 1 dog|2 1 cat", 2, "begins at place 1", None),
        ("1 3 dog|1 4 ran|2 3 cat|2 4 sat", 2, "begins at place 3", None),
        ("1 1 The|1 2 dog|2 4 cat", 2, "begins at place 4", None),
        ("1 1 The|1 2 dog|1 2.5 !|1.0 7 ran", 2, "place 7 follows place 2", None),
        ("1 1 The|NA 1 dog", 2, "lacks a value", Some(("missing", json!("text")))),
        ("1 1 The|1 2 dog|1 2.0 cat", 2, "\"cat\" is at place 2", None),
        ("1 1 The|1 w2 dog", 2, "must be a plain number", None),
        ("1 1 The| 2 dog", 2, "lacks a value", None),
    ];
    for (rows, used, reason, way_on) in cases {
        let cells = |at: usize| Vec::from_iter(rows.split('|').map(|row| row.split(' ').nth(at).unwrap()));
        let body = json!({"table": true, "input": cells(2), "group_by": (used > 0).then(|| cells(0)), "order_by": (used > 1).then(|| cells(1))});
        let table = format!("item,place,text\n{}\n", rows.replace(' ', ",").replace('|', "\n"));
        let flags = ["--by totals", "--group-by item", "--group-by item --order-by place"][used];
        let (stopped, refusal) =
            (score(&table, flags), server.refusal(SURPRISAL, merged(body.clone(), json!({"check_only": true})), 400));
        assert!(stopped.code == Some(1) && stopped.errors.contains(reason), "{rows}: {}", stopped.errors);
        assert!(text(&refusal["message"]).contains(reason), "{refusal}");
        let Some((field, value)) = way_on else { continue };
        let flag = format!("--{}", field.replace('_', "-"));
        assert!(stopped.errors.contains(&flag) && text(&refusal["message"]).contains(field));
        let got = scored(&table, &format!("{flags} {flag} {}", value.as_str().unwrap_or_default()));
        assert_figures(&got, list(&server.post(SURPRISAL, merged(body, json!({field: value})))["data"]), &FIGURES[..1]);
    }
    let errors = score("n,text\n1,The\n2,dog\n2,cat\n", "--order-by n").errors;
    assert!(errors.contains("line 4") && errors.contains("line 3"), "{errors}");
    let logprobs = |table: &str, flags| Vec::from_iter(scored(table, flags).iter().map(|row| row["logprob"].clone()));
    let [first, second] = logprobs("n,text\n7,The\n8,dog\n", "--order-by n").try_into().unwrap();
    let lacking = logprobs("n,text\n0.5,The\n2,NA\n10.5,dog\n10.5,\n", "--order-by n --missing empty");
    assert_eq!(logprobs("item,n,text\n1,1,The\n1,2,dog\n2,3,The\n", "--group-by item --order-by n")[2], first);
    assert_eq!(logprobs("before,text\nThe,NA\n", "--context-column before --by totals --missing empty"), [Value::Null]);
    assert_eq!(logprobs("Study,RT1,June\nn,text\n1,text\n", "--order-by n").len(), 1);
    assert_eq!(lacking, [first, Value::Null, second, Value::Null]);
}

#[test]
fn pages_and_layers_add_up_to_the_whole() {
    let (server, story) = (Server::tiny("plain", &[]), expected("tables.json")["sentences"].take());
    let story = Vec::from_iter(list(&story).iter().map(|each| text(&each["text"]))).join("\n") + "\n";
    let body = json!({"input": story, "context": "So:", "bow_correction": true, "stride": 100, "layer": "all"});
    let (whole, plain) =
        (server.post(SURPRISAL, body.clone()), server.post(SURPRISAL, merged(body.clone(), json!({"layer": null}))));
    assert_eq!(Vec::from_iter(list(&whole["data"]).iter().map(|entry| &entry["layer"])), [0, 1, 2]);
    assert_eq!(whole["data"][2]["tokens"], plain["data"][0]["tokens"]);
    assert!(list(&plain["data"][0]["tokens"]).len() > 256);
    let words = list(&plain["data"][0]["words"]).len();
    let page = |from: usize| server.post(SURPRISAL, merged(body.clone(), json!({"page": [from, from + 9]})));
    let pages = Vec::from_iter((0..words + 9).step_by(9).map(page));
    assert_eq!(pages[0]["page_end"], words);
    for name in ["tokens", "words"] {
        let joined = Vec::from_iter(pages.iter().flat_map(|page| list(&page["data"][1][name]).to_vec()));
        assert_eq!(joined, list(&whole["data"][1][name]));
    }

    // So many alternatives make the command go in pages.
    let line = json!({"text": story}).to_string();
    let table = as_csv(&shuffled_rows(1));
    for (input, flags) in [(&line, "--by words"), (&line, "--by tokens"), (&table, "--group-by item --order-by place")]
    {
        let paged = scored(input, &format!("{flags} --layer all --alternatives 100"));
        let last_layer = Vec::from_iter(paged.into_iter().filter(|row| row["layer"] == 2));
        let names = ["logprob", "position", "start", "end"].map(|name| (name, name));
        assert_figures(&last_layer, &scored(input, flags), &names);
    }
    let long = json!({"text": story.repeat(8)}).to_string();
    let totals = scored(&long, "--by totals --layer all");
    assert_figures(
        &totals[2..],
        &scored(&long, "--by totals"),
        &[("logprob", "logprob"), ("perplexity", "perplexity")],
    );
}

#[test]
fn readers_files_are_one_table_whose_run_can_be_resumed() {
    let desk = Desk::new(0);
    desk.write("a.csv", "item,n,text\n1,1,The\n1,3,fell\n");
    desk.write("b.csv", "item,n,text\n1,2,rain\n1,1,The\n");
    let arguments = "score a.csv b.csv --group-by item --order-by n --resume -o out.csv";
    desk.run(arguments).with(0);
    desk.write("whole.txt", "The rain fell");
    let [the, rain, fell] = figures(desk.run("score whole.txt").with(0), "logprob").try_into().unwrap();
    assert_eq!(figures(&String::from_utf8(desk.read("out.csv")).unwrap(), "logprob"), [the, fell, rain, the]);
    desk.run(arguments).refused(0, "resuming after 4");
    desk.write("b.csv", "item,n,text\n1,2,rain\n1,1,The\n1,0,So\n");
    desk.refuses(arguments, 1, "the input is not");
}
