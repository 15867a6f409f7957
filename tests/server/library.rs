use gpt2_server::{Model, Pooling, Request};
use serde_json::json;

use crate::harness::*;
use crate::insides::assert_vectors;

fn model(settings: &[(&str, &str)]) -> Result<Model, gpt2_server::Error> {
    Model::load(fixture("plain").to_str().unwrap(), settings)
}

#[test]
fn many_threads_get_the_servers_answers() {
    let (model, server) = (model(&[("precision", "f32"), ("no_draft", "true")]).unwrap(), Server::tiny("plain", &[]));
    std::thread::scope(|scope| {
        for seed in 0..6 {
            let (model, server) = (&model, &server);
            scope.spawn(move || {
                let request =
                    Request::new("The gate", 40).temperature(0.9).top_k(50).top_p(0.9).repetition_penalty(1.2);
                let got: Result<String, _> = model.generate(request.seed(seed).stop("e")).unwrap().collect();
                let body = json!({"prompt": "The gate", "max_tokens": 40, "temperature": 0.9, "top_k": 50, "top_p": 0.9,
                    "repetition_penalty": 1.2, "seed": seed, "stop": "e"});
                assert_eq!(got.unwrap(), server.choice(body)["text"]);
            });
        }
    });
    let sentence = "The café is near.";
    for (words, layer) in [(model.score(sentence), None), (model.score_at_layer(sentence, 1), Some(1))] {
        let (words, expected) =
            (words.unwrap(), server.post("/v1/surprisal", json!({"input": sentence, "layer": layer})));
        assert_eq!(words.iter().map(|word| &word.text).collect::<Vec<_>>(), ["The", "café", "is", "near."]);
        let expected = numbers(list(&expected["data"][0]["words"]).iter().map(|word| &word["surprisal"]));
        assert_close(&words.iter().map(|word| word.surprisal.unwrap()).collect::<Vec<_>>(), &expected, 1e-9);
    }
}

#[test]
fn it_gives_transformers_layers_and_distribution() {
    let (model, expected) =
        (Model::load(fixture("odd").to_str().unwrap(), &[("precision", "f32")]).unwrap(), expected("insides.json"));
    let words = model.embed(text(&expected["long"]), Pooling::Words, &[0, -2]).unwrap();
    assert_vectors(&words.iter().map(|word| json!(word.layers[1])).collect(), &expected["long_words"]["45"], 1e-4);
    assert!(words.iter().map(|word| &word.text).eq(text(&expected["long"]).split_whitespace()));
    assert_eq!(model.embed(&"a ".repeat(5000), Pooling::Words, &[0]).unwrap()[4999].characters, 9998..9999);
    let mut next = model.next_tokens(text(&expected["text"])).unwrap();
    assert!(next.is_sorted_by(|a, b| a.logprob >= b.logprob));
    next.sort_by_key(|token| token.id);
    assert_vectors(&next.iter().map(|token| token.logprob).collect(), &expected["next"], 1e-4);
}

#[tokio::test]
async fn it_works_inside_a_callers_runtime() {
    let model = model(&[]).unwrap();
    assert_eq!(model.score(&"a long text ".repeat(1000)).unwrap().len(), 3000);
    let stream = model.generate(Request::new("The", 200).seed(1)).unwrap();
    drop(model);
    assert!(stream.map(Result::unwrap).count() > 0);
}

#[test]
fn mistakes_are_errors_that_name_the_cause() {
    let refusal = |settings| model(settings).err().unwrap().to_string();
    assert!(refusal(&[("precision", "f8")]).contains("f32, f16, int12, int8"));
    assert!(refusal(&[("port", "1")]).contains("--port"));
    assert!(refusal(&[("alias", "a")]).contains("--alias is not"));
    assert!(refusal(&[("max_batch", "0")]).contains("1..=1024"));
    assert!(refusal(&[("max_batch", "1"), ("max-batch", "2")]).contains("--max-batch is given twice"));
    assert!(refusal(&[("memory-limit", "1MiB")]).contains("smallest that works"));
    let error = model(&[]).unwrap().generate(Request::new("a", 1).top_p(f32::NAN)).err().unwrap();
    assert!(error.to_string().starts_with("top_p") && !error.is_busy());
}
