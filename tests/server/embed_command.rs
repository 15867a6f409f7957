//! `embed`. Expected values come from `tests/fixtures/make_tables.py`.

use serde_json::{Value, json};

use crate::harness::*;
use crate::outputs::Desk;
use crate::tables::{as_csv, shuffled_rows};

const WIDTH: usize = 48;

struct Written {
    /// As NumPy's header spells it.
    shape: String,
    vectors: Vec<Vec<f64>>,
    table: String,
    errors: String,
}

fn embed(name: &str, input: &str, flags: &str, code: i32) -> Written {
    let desk = Desk::new(0);
    desk.write(name, input);
    let ended = desk.run(&format!("embed {name} -o out.npy --precision f32 {flags}"));
    assert_eq!(ended.with(code), "");
    let npy = desk.read("out.npy");
    let (header, data) = npy.split_at(10 + usize::from(u16::from_le_bytes([npy[8], npy[9]])));
    let fields = header.strip_prefix(b"\x93NUMPY\x01\x00").map(|rest| str::from_utf8(&rest[2..]).unwrap()).unwrap();
    let shape = fields.strip_prefix("{'descr': '<f4', 'fortran_order': False, 'shape': (").unwrap().split(')').next();
    assert!(header.len() % 64 == 0 && fields.ends_with('\n'));
    let floats = Vec::from_iter(data.as_chunks().0.iter().map(|&bytes| f64::from(f32::from_le_bytes(bytes))));
    let (vectors, table) = (floats.chunks(WIDTH).map(<[_]>::to_vec).collect(), desk.read("out.rows.csv"));
    Written {
        shape: shape.unwrap().to_owned(),
        vectors,
        table: String::from_utf8(table).unwrap(),
        errors: ended.errors,
    }
}

#[track_caller]
fn assert_vectors<'a>(written: &Written, known: impl Iterator<Item = &'a Value>) {
    let known = Vec::from_iter(known.map(|vector| numbers(list(vector))));
    assert_eq!(written.shape, format!("{}, {WIDTH}", known.len()));
    assert_eq!(figures(&written.table, "vector"), Vec::from_iter((0..known.len()).map(|row| row as f64)));
    written.vectors.iter().zip(known).for_each(|(got, known)| assert_close(&got[..known.len()], &known, 1e-4));
}

#[test]
fn a_word_table_and_its_sentences_get_transformers_states() {
    let mut rows = shuffled_rows(2);
    for pooling in ["mean", "last"] {
        let flags = format!("--group-by item --order-by place --layer 1 --pooling {pooling}");
        let written = embed("a.csv", &as_csv(&rows), &flags, 0);
        assert_vectors(&written, rows.iter().map(|row| &row.known[pooling]));
        assert_eq!(figures(&written.table, "place"), Vec::from_iter(rows.iter().map(|row| row.place as f64)));
    }
    rows.sort_by_key(|row| (row.item, row.place));
    rows.dedup_by_key(|row| (row.item, row.place));
    assert_vectors(
        &embed("a.csv", &as_csv(&rows), "--group-by item --layer -2", 0),
        rows.iter().map(|row| &row.known["mean"]),
    );

    let sentences = expected("tables.json")["sentences"].take();
    let lines = Vec::from_iter(list(&sentences).iter().map(|sentence| text(&sentence["text"]))).join("\n");
    let (written, words) = (embed("a.txt", &lines, "--format text --pooling words --layer 1", 0), || {
        list(&sentences).iter().flat_map(|sentence| list(&sentence["words"]))
    });
    assert_vectors(&written, words().map(|word| &word["mean"]));
    assert_eq!(column(&written.table, "word"), Vec::from_iter(words().map(|word| text(&word["text"]))));
}

#[test]
fn pairs_contexts_layers_and_long_texts_get_the_apis_vectors() {
    let server = Server::tiny("plain", &[]);
    let api = |body: Value| numbers(list(&server.post("/v1/embeddings", body)["data"][0]["embedding"]));
    let pairs =
        embed("a.csv", "a,b\nIt fell.,It rose.\nSo it is.,\n", "--column a --column b --layer 0,2 --normalize", 0);
    assert_eq!((&*pairs.shape, column(&pairs.table, "column").concat()), ("4, 2, 48", "abab".to_owned()));
    assert_close(&pairs.vectors[3], &api(json!({"input": "It rose.", "normalize": true})), 1e-6);
    assert!(pairs.vectors[7].iter().all(|value| value.is_nan()));

    let tokens = embed("a.csv", "before,text\nThe gate,is old.\n", "--context-column before --pooling tokens", 0);
    assert_eq!(column(&tokens.table, "token").concat().trim_start(), "is old.");
    assert_close(tokens.vectors.last().unwrap(), &api(json!({"input": "The gate is old.", "pooling": "last"})), 1e-6);

    let long = "é ".repeat(1500);
    let refused = embed("a.txt", &format!("{long}\nIt fell."), "", 3);
    assert!(refused.errors.contains("line 1: left out") && refused.errors.contains("--truncate-prompt-tokens"));
    assert_eq!((&*refused.shape, column(&refused.table, "row")), ("1, 48", vec!["2".to_owned()]));
    let cut = embed("a.txt", &format!("It fell. {long}"), "--truncate-prompt-tokens 2 --truncation-side right", 0);
    assert_close(&cut.vectors[0], &api(json!({"input": server.ids("It fell.")[..2]})), 1e-6);

    // With this many layers, the vectors are more than the smallest plan's whole budget.
    let least = least_limit(local("embed", "plain", &["-", "-o", "never.npy"]));
    let layers = ["2"; 64].join(",");
    let paged = embed("a.txt", &long, &format!("--pooling words --layer {layers} --memory-limit {least}MiB"), 0);
    let whole = embed("a.txt", &long, "--pooling words", 0);
    assert!(paged.table == whole.table && paged.vectors.iter().step_by(64).eq(&whole.vectors));
}

#[test]
fn no_file_is_replaced_unasked_and_no_input_ever() {
    let desk = Desk::new(2);
    desk.write("old.npy", "vectors");
    desk.write("kept.rows.csv", "text\nIt fell.\n");
    for (arguments, code, reason) in [
        ("in.jsonl -o old.npy", 2, "--overwrite"),
        ("in.jsonl -o kept.npy", 2, "--overwrite"),
        ("kept.rows.csv -o kept.npy --overwrite", 2, "that is the input"),
        ("in.jsonl -o new.npy --rows model/config.json --overwrite", 2, "a model's files"),
        ("in.jsonl -o new.npy --rows ./new.npy", 2, "other file"),
        ("in.jsonl -o new.npy --rows NEW.NPY", 2, "other file"),
        ("in.jsonl -o new.csv", 2, ".npy"),
        ("in.jsonl -o new.npy --one-text --separator=", 2, "white space"),
        ("in.jsonl -o old.npy --overwrite --layer 3", 2, "--layer"),
        ("in.jsonl -o old.npy --overwrite --column none", 1, "no column"),
    ] {
        desk.refuses(&format!("embed {arguments}"), code, reason);
    }
    desk.run("embed in.jsonl -o old.npy --overwrite --rows old.jsonl").refused(0, "wrote 2 vectors");
    assert_eq!(
        (desk.read("old.npy").len(), json_lines(str::from_utf8(&desk.read("old.jsonl")).unwrap()).len()),
        (128 + 8 * WIDTH, 2)
    );
}
