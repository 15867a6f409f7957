//! `--serve`, `--lora` and the config file's tables. Expected values come from `tests/fixtures/make_fine_tunes.py`.

use serde_json::{Value, json};

use crate::harness::*;
use crate::weights::{save_adapter, set_weight};

const BASE: &str = "fine-tunes/base";
const SHARING: [&str; 4] = ["plain", "rslora", "patterns", "pickled"];

fn serve(name: &str, model: &str) -> String {
    format!("--serve={name}={}", fixture(model).display())
}

fn lora(name: &str) -> String {
    format!("--lora={name}={}", fixture("fine-tunes/adapters").join(name).display())
}

fn start(model: &str, named: &[String], flags: &[&str]) -> Server {
    let mut command = Server::tiny_command(model, flags);
    command.args(named);
    Server::start(command)
}

/// The model's choices for requests of several kinds, all with one prompt that fills a block of the prefix cache.
fn choices(server: &Server, model: &str) -> Vec<Value> {
    let body = json!({"model": model, "prompt": vec![5; 20], "max_tokens": 12, "seed": 1, "logprobs": 2});
    let kinds = [json!({"n": 2}), json!({"num_beams": 3}), json!({"echo": true}), json!({"guided_regex": "[a-f ]{9}"})];
    kinds.map(|kind| server.post(COMPLETIONS, merged(body.clone(), kind))["choices"].take()).into()
}

pub fn assert_adapters_are_peft_s(flags: &[&str]) {
    let (server, cases) = (start(BASE, &SHARING.map(lora), flags), expected("fine-tunes/adapters.json"));
    SHARING.iter().for_each(|name| assert_scores_of(&server, name, &cases[name], 1e-4));
}

/// The models differ in shape, so they share a KV pool whose layout is neither's own.
pub fn assert_company_changes_nothing(flags: &[&str]) {
    let named = [lora("plain"), lora("rslora"), lora("patterns"), serve("odd", "odd"), serve("wide", "wide")];
    let mut alone = vec![("base", choices(&start(BASE, &[], flags), ""))];
    for (name, flag) in ["plain", "rslora", "patterns"].into_iter().zip(&named) {
        alone.push((name, choices(&start(BASE, std::slice::from_ref(flag), flags), name)));
    }
    alone.extend(["odd", "wide"].map(|name| (name, choices(&start(name, &[], flags), ""))));
    assert!(alone.iter().all(|(_, own)| alone.iter().filter(|(_, other)| other == own).count() == 1));
    let server = &start(BASE, &named, flags);
    std::thread::scope(|scope| {
        for (name, expected) in alone.iter().cycle().take(3 * alone.len()) {
            scope.spawn(move || assert_eq!(&choices(server, name), expected, "{name} with {flags:?}"));
        }
    });
}

#[test]
fn each_adapter_gives_peft_s_log_probabilities() {
    assert_adapters_are_peft_s(&[]);
}

#[test]
fn a_reply_is_the_same_alone_or_among_other_adapters_and_models() {
    for precision in ["f32", "f16", "int12", "int8", "w8a8"] {
        assert_company_changes_nothing(&["--precision", precision]);
    }
}

#[test]
fn a_classifier_s_adapter_brings_its_head() {
    let (server, known) = (start(BASE, &[lora("classifier")], &[]), expected("fine-tunes/classifiers.json"));
    let reply = server.post("/classify", json!({"model": "classifier", "input": known["texts"]}));
    for (result, probs) in list(&reply["data"]).iter().zip(list(&known["cases"]["adapters/classifier"]["probs"])) {
        assert_close(&numbers(list(&result["probs"])), &numbers(list(probs)), 1e-4);
    }
    server.refusal("/classify", json!({"input": "a"}), 400);
}

#[test]
fn what_cannot_share_its_base_is_refused_and_can_be_served_whole() {
    let cases = expected("fine-tunes/adapters.json");
    let others = Vec::from_iter(cases.as_object().unwrap().keys().filter(|name| !SHARING.contains(&name.as_str())));
    assert_eq!(others.len(), 11);
    let server = start(BASE, &Vec::from_iter(others.iter().map(|name| lora(name).replace("--lora", "--serve"))), &[]);
    for name in others {
        let message = failure(&mut Server::tiny_command(BASE, &[&lora(name)]));
        assert!(message.contains("--serve") && message.contains(&format!("model \"{name}\"")), "{message}");
        assert_scores_of(&server, name, &cases[name], 1e-4);
    }
}

#[test]
fn an_adapter_finds_its_base_or_says_that_it_has_not() {
    let (case, named) = (&expected("fine-tunes/adapters.json")["plain"], [serve("second", BASE), lora("plain")]);
    let server = start("odd", &named, &[]);
    assert_scores_of(&server, "plain", case, 1e-4);
    assert_eq!(server.get("/v1/models/plain").json(200)["parent"], "second");
    assert!(failure(&mut Server::tiny_command("odd", &[&lora("plain")])).contains("is another model"));
    let misfit = failure(&mut Server::tiny_command("odd", &[&lora("plain"), "--base-model=odd"]));
    assert!(misfit.contains("the base that it was trained on"), "{misfit}");
}

#[test]
fn adapters_share_cached_prefixes_only_if_their_content_is_equal() {
    let folder = tempfile::tempdir().unwrap();
    for (name, seed) in [("a", 1), ("b", 2), ("copy", 1), (".partial", 3)] {
        save_adapter(&folder.path().join(name), 2, 12, seed);
    }
    let server = Server::tiny(BASE, &["--lora-dir", folder.path().to_str().unwrap()]);
    let cached = ["base", "a", "b", "copy"].map(|model| {
        let reply = server.post(COMPLETIONS, json!({"model": model, "prompt": vec![5; 20], "max_tokens": 1}));
        assert_eq!(reply["model"], model);
        reply["usage"]["prompt_tokens_details"]["cached_tokens"].clone()
    });
    assert_eq!(cached, [0, 0, 0, 16]);
    assert_eq!(server.refusal(COMPLETIONS, json!({"model": ".partial"}), 404)["code"], "model_not_found");
}

#[test]
fn a_table_gives_a_model_its_own_settings_on_every_route() {
    let (config, kinds) = (tempfile::NamedTempFile::new().unwrap(), "tokenizer-kinds/word-piece");
    let [plain, pieces, adapter] = ["plain", kinds, "fine-tunes/adapters/plain"].map(fixture);
    let tables = format!(
        "precision = 'f32'\n[defaults]\nmax_tokens = 3\n\
         [models.zed]\nmodel = {plain:?}\nprecision = 'int8'\nchat_template = 'dialogpt'\nalias = ['z']\n\
         [models.zed.defaults]\nmax_tokens = 5\n\
         [models.pieces]\nmodel = {pieces:?}\n[models.base]\nmodel = {:?}\n[models.tuned]\nlora = {adapter:?}\n",
        fixture(BASE)
    );
    std::fs::write(&config, tables).unwrap();
    let mut command = binary();
    command.env("GPT2_MODEL", "").arg("--config").arg(config.path());
    let server = Server::start(command);
    let models = server.get("/v1/models").json(200)["data"].take();
    let facts = |model: &Value| {
        json!([model["id"], model["precision"], model["chat_template"], model["defaults"]["max_tokens"]])
    };
    assert_eq!(
        json!(Vec::from_iter(list(&models).iter().map(facts))),
        json!([
            ["zed", "int8", "dialogpt", 5],
            ["z", "int8", "dialogpt", 5],
            ["pieces", "f32", "built-in", 3],
            ["base", "f32", "built-in", 3],
            ["tuned", "f32", "built-in", 3]
        ])
    );
    assert_eq!(server.post(COMPLETIONS, json!({"ignore_eos": true}))["usage"]["completion_tokens"], 5);
    let alone = Server::tiny(kinds, &[]);
    for (route, body) in [("/tokenize", json!({"prompt": "The rain"})), ("/generate", json!({"length": 4, "seed": 1}))]
    {
        assert_eq!(server.post(route, merged(body.clone(), json!({"model": "pieces"}))), alone.post(route, body));
    }
    assert_eq!(server.get("/tokenizer_info?model=pieces").body, alone.get("/tokenizer_info").body);
    for model in ["zed", "pieces", "zed"] {
        let choice = server.choice(json!({"model": model, "guided_choice": ["the"], "max_tokens": 9}));
        assert_eq!(text(&choice["text"]).trim_start(), "the");
    }
}

#[test]
fn mistakes_in_naming_models_are_named() {
    for (flags, reason) in [
        (vec![serve("a", "odd"), serve("a", "wide")], "two models are named \"a\""),
        (vec![serve("plain", "odd")], "two models are named \"plain\""),
        (vec![serve("a", "odd"), "--alias=a".to_owned()], "two models are named"),
        (vec![serve("a\nb", "odd")], "cannot name a model"),
        (vec!["--serve=odd".to_owned()], "poet=./my-poet"),
        (vec![serve("a", "odd").replace("--serve", "--lora")], "not an adapter"),
        (vec![format!("--lora-dir={}", fixture("fine-tunes/adapters/plain").display())], "use --lora"),
        (vec![serve("a", "odd"), "--memory-limit=1MiB".to_owned()], "these models"),
    ] {
        let message = failure(Server::tiny_command("plain", &[]).args(flags));
        assert!(message.contains(reason), "{message}");
    }
    let config = tempfile::NamedTempFile::new().unwrap();
    for (table, reason) in [
        ("precision = 'f16'", "either `model` or `lora`"),
        ("model = 'a'\nport = 1", "unknown key `port`"),
        ("model = 'a'\nprecision = 'f8'", "f32, f16"),
        ("lora = 'a'\nprecision = 'f16'", "its base's `precision`"),
    ] {
        std::fs::write(&config, format!("[models.a]\n{table}")).unwrap();
        let message = failure(binary().arg("--config").arg(config.path()));
        assert!(message.contains("[models.a]") && message.contains(reason), "{message}");
    }
}

#[test]
fn the_fingerprint_follows_the_weights_and_the_arithmetic_and_not_the_name() {
    let changed = amended("plain", "config.json", json!({}));
    set_weight(&changed.path().join("model.safetensors"), "h.0.mlp.c_fc.weight", 0.125);
    let named = [serve("twin", "plain"), format!("--serve=chang\"ed={}", changed.path().display())];
    let server = start("plain", &named, &[]);
    let of =
        |server: &Server, model: &str| server.post(COMPLETIONS, json!({"model": model}))["system_fingerprint"].take();
    let own = of(&server, "plain");
    assert_eq!([&own; 2], [&of(&server, "twin"), &of(&Server::tiny("plain", &[]), "")]);
    assert!(own != of(&server, "chang\"ed") && own != of(&Server::tiny("plain", &["--precision=f16"]), ""));
    let ends_sooner = amended("plain", "generation_config.json", json!({"eos_token_id": [0, 200]}));
    assert_ne!(own, of(&Server::tiny(&ends_sooner, &[]), ""));

    let info = server.get("/info").json(200);
    assert_eq!(info["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!([&info["models"][0]["fingerprint"], &info["models"][0]["source"]], [&own, &json!(fixture("plain"))]);
    assert_eq!(
        server.events(CHAT, json!({"messages": [{"role": "user", "content": "a"}]}))[0]["system_fingerprint"],
        own
    );
    assert!(server.get("/metrics").body.contains(&format!("fingerprint={own}}} 1")));
    let requests = ["plain", "twin", r#"chang\"ed"#]
        .map(|name| server.metric(&format!("gpt2_model_requests_total{{model=\"{name}\"}}")));
    assert_eq!(requests, [2.0, 1.0, 1.0]);
}

#[test]
fn a_crowd_at_one_model_leaves_another_a_place_in_the_queue_and_the_batch() {
    let server = start("plain", &[serve("odd", "odd")], &["--max-batch=2", "--max-queue=8"]);
    let mut crowd = Vec::new();
    for count in 1..=7 {
        crowd.push(server.open(&merged(endless(true), json!({"n": 2}))));
        eventually("it is queued", || server.metric("gpt2_model_requests_total{model=\"plain\"}") == f64::from(count));
    }
    assert_eq!(server.refusal(COMPLETIONS, json!({}), 429)["code"], "queue_full");
    server.post(COMPLETIONS, json!({"model": "odd"}));
}

#[test]
fn batch_routes_each_line_and_resumes_only_on_the_same_models() {
    let folder = tempfile::tempdir().unwrap();
    let (results, body) = (folder.path().join("results"), json!({"model": "other", "prompt": "a", "temperature": 0}));
    let line = json!({"custom_id": "a", "url": COMPLETIONS, "body": body}).to_string();
    let run = |other: &str| piped(local("batch", "plain", &[&serve("other", other), "-", "-o"]).arg(&results), &line);
    run("odd").with(0);
    let result = &json_lines(&std::fs::read_to_string(&results).unwrap())[0]["response"]["body"];
    assert_eq!(result["choices"][0], Server::tiny("odd", &["--alias=other"]).choice(body));
    run("odd").with(0);
    run("wide").refused(1, "not the result of request 1");
}
