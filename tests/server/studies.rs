//! Groups, minimal pairs, entropy and contexts. Expected values come from `tests/fixtures/make_studies.py`.

use serde_json::{Value, json};

use crate::harness::*;

const SURPRISAL: &str = "/v1/surprisal";
const DISTIL: [&str; 4] = ["--model", "distilbert/distilgpt2", "--precision", "f32"];

fn score(model: &str, table: &str, flags: &str) -> Ended {
    piped(local("score", model, &["-", "--format", "csv"]).args(flags.split(' ')), table)
}

fn real_score(table: &str, flags: &str) -> Ended {
    let _turn = crate::gpt2::turn();
    piped(binary().args(["score", "-"]).args(DISTIL).args(flags.split(' ')), table)
}

fn assert_joins(server: &Server, cases: &[Value]) {
    for case in cases {
        let body = json!({"context": case["context"], "input": case["text"], "separator": "", "add_bos": false});
        let got = server.post(SURPRISAL, body)["data"][0].take();
        assert_eq!(json!(Vec::from_iter(list(&got["tokens"]).iter().map(|token| &token["id"]))), case["ids"], "{case}");
        assert_close(&numbers([&got["logprob"]]), &numbers([&case["logprob"]]), 1e-3);
        assert_eq!(got["text"], case["text"]);
    }
}

#[test]
fn a_table_of_words_gets_the_surprisal_of_minicons_and_the_entropy_of_transformers() {
    let known = expected("studies.json")["readings"].take();
    let all = |name: &str| numbers(list(&known).iter().flat_map(|reading| list(&reading[name])));
    let at_first_tokens = |name: &str| {
        let firsts = |reading| numbers(list(reading)).into_iter().map(|at| at as usize);
        numbers(list(&known).iter().flat_map(|each| firsts(&each["first_tokens"]).map(move |at| &each[name][at])))
    };
    let rows = list(&known)
        .iter()
        .enumerate()
        .flat_map(|(item, reading)| list(&reading["words"]).iter().map(move |word| format!("{item},{word}\n")));
    let table = format!("item,word\n{}", rows.collect::<String>());
    let grouped = real_score(&table, "--column word --group-by item --entropy");
    assert_close(&figures(grouped.with(0), "surprisal"), &all("surprisal"), 1e-3);
    assert_close(&figures(&grouped.out, "entropy"), &at_first_tokens("entropy"), 1e-3);
    assert_eq!(figures(&grouped.out, "rank"), at_first_tokens("rank"));
    assert_close(&figures(&grouped.out, "bits_per_byte")[..1], &[all("surprisal")[0] / 3.0], 1e-3);
    assert!(!grouped.errors.contains("--group-by"));
    let corrected = real_score(&table, "--column word --group-by item --bow-correction --provenance");
    assert_close(&figures(corrected.with(0), "surprisal"), &all("corrected"), 1e-3);
    let named = ["model", "precision", "bow_correction"].map(|name| column(&corrected.out, name).remove(3));
    assert_eq!(named, ["distilbert/distilgpt2", "f32", "true"]);
    assert!(score("plain", &table, "--column word").errors.contains("--group-by"));
}

#[test]
fn the_api_gives_entropy_and_rank_and_tokenises_a_text_with_its_context() {
    let (_turn, known, mut command) = (crate::gpt2::turn(), expected("studies.json"), binary());
    command.args(DISTIL);
    let (server, reading) = (Server::start(command), &known["readings"][1]);
    let sentence = Vec::from_iter(list(&reading["words"]).iter().map(text)).join(" ");
    let got = server.post(SURPRISAL, json!({"input": sentence, "entropy": true}))["data"][0].take();
    for name in ["entropy", "rank"] {
        assert_close(
            &numbers(list(&got["tokens"]).iter().map(|token| &token[name])),
            &numbers(list(&reading[name])),
            1e-3,
        );
        assert_eq!(got["words"][2][name], got["tokens"][3][name]);
    }
    let bits = numbers(list(&reading["surprisal"])).iter().sum::<f64>();
    assert_close(&numbers([&got["bits_per_byte"]]), &[bits / sentence.len() as f64], 1e-4);
    assert_joins(&server, list(&known["joins"]));
}

#[test]
fn every_kind_of_tokenizer_reads_a_text_as_it_would_after_its_context() {
    let known = expected("studies.json")["joins_by_kind"].take();
    for (kind, cases) in known.as_object().unwrap() {
        println!("{kind}");
        assert_joins(&Server::tiny(format!("tokenizer-kinds/{kind}"), &[]), list(cases));
    }
    let folder = amended(
        "plain",
        "tokenizer_config.json",
        json!({"add_prefix_space": true, "tokenizer_class": "GPT2Tokenizer"}),
    );
    let spaced = Server::tiny(folder.path(), &[]);
    let got = spaced.post(SURPRISAL, json!({"context": "The tree", "input": ".", "separator": ""}));
    assert_eq!(got["data"][0]["tokens"][0]["id"], *spaced.ids("The tree.").last().unwrap());
    assert_eq!(spaced.ids("the"), Server::tiny("plain", &[]).ids(" the"));
}

#[test]
fn an_added_token_with_a_space_is_two_words() {
    let mut added = expected("odd/tokenizer.json")["added_tokens"].take();
    let token = merged(added[0].clone(), json!({"id": 384, "content": "New York", "special": false}));
    added.as_array_mut().unwrap().push(token);
    let folder = amended("odd", "tokenizer.json", json!({"added_tokens": added}));
    let got = Server::tiny(folder.path(), &[]).post(SURPRISAL, json!({"input": "in New York now"}))["data"][0].take();
    assert!(list(&got["tokens"]).iter().any(|token| token["token"] == "New York"), "{got}");
    let words = list(&got["words"]);
    assert_eq!(Vec::from_iter(words.iter().map(|word| &word["word"])), ["in", "New", "York", "now"]);
    assert_close(&[numbers(words.iter().map(|word| &word["logprob"])).iter().sum()], &numbers([&got["logprob"]]), 1e-9);
    assert_eq!(words[2]["logprob"], 0.0);
}

#[test]
fn a_long_group_is_scored_as_one_text_and_a_scattered_one_is_refused() {
    let words = Vec::from_iter(["The", "rain", "fell", "on", "the", "river,", "é"].into_iter().cycle().take(1500));
    let note = "n".repeat(200);
    let table =
        format!("story,word,note\n{}", words.iter().map(|word| format!("1,\"{word}\",{note}\n")).collect::<String>());
    let whole = score("plain", &format!("text\n\"{}\"\n", words.join(" ")), "--bow-correction");
    let grouped = score("plain", &table, "--column word --group-by story --bow-correction --allow-repeats");
    assert_close(&figures(grouped.with(0), "surprisal"), &figures(whole.with(0), "surprisal"), 1e-4);
    let syllables =
        format!("n,text,note\n{}", String::from_iter((0..4200).map(|n| format!("{n},{},\n", ["a", "é"][n % 2]))));
    let logprobs =
        |table: &str, flags: &str| figures(score("plain", table, flags).with(0), "logprob").iter().sum::<f64>();
    let whole = logprobs(&format!("text\n{}\n", ["a-é"; 2100].join("-")), "--bow-correction");
    for flags in ["--one-text --allow-repeats", "--order-by n"] {
        assert_close(&[logprobs(&syllables, &format!("{flags} --separator - --bow-correction"))], &[whole], 1e-6);
    }
    let by_reader = "who,item,text\na,1,The\na,1,\na,1,rain\na,2,So\nb,1,The\nb,1,rain\n";
    let both = column(score("plain", by_reader, "--group-by who item --add-bos false").with(0), "surprisal");
    assert_eq!(both, ["", "", &both[5], "", "", &both[5]]);
    assert!(!both[5].is_empty());
    for (table, reason) in [
        (by_reader, "line 6: this row's group comes again"),
        ("item,text\n1,a\n,b\n", "line 3: this row lacks a value"),
    ] {
        let ended = score("plain", table, "--group-by item");
        assert!(ended.code == Some(1) && ended.errors.contains(reason), "{}", ended.errors);
    }
}

#[test]
fn minimal_pairs_get_the_totals_of_minicons_and_an_accuracy() {
    let known = expected("studies.json")["pairs"].take();
    let rows = list(&known).iter().map(|pair| format!("{},{},{}\n", pair["good"], pair["bad"], pair["kind"]));
    let table = format!("good,bad,kind\n{}Alone.,,anaphor\n", rows.collect::<String>());
    let ended = real_score(&table, "--column good --column bad --accuracy-by kind");
    let [good, bad] = [0, 1].map(|side| numbers(list(&known).iter().map(|pair| &pair["logprobs"][side])));
    assert_close(&figures(ended.with(3), "good_logprob"), &good, 1e-3);
    assert_close(&figures(&ended.out, "bad_logprob"), &bad, 1e-3);
    let differences = Vec::from_iter(good.iter().zip(&bad).map(|(good, bad)| (good - bad) / 2_f64.ln()));
    assert_close(&figures(&ended.out, "difference"), &differences, 1e-3);
    assert_eq!(column(&ended.out, "correct"), ["1", "0", "1"]);
    for line in ["66.7% (2 of 3)\n", "50.0% (1 of 2)  agreement", "100.0% (1 of 1)  anaphor", "line 5: left out: `bad`"]
    {
        assert!(ended.errors.contains(line), "{}", ended.errors);
    }
    for (flags, reason) in
        [("--column good --column bad --by words", "--by words"), ("--column good --accuracy-by kind", "two --column")]
    {
        score("plain", &table, flags).refused(2, reason);
    }
}
