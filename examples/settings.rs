// cargo run --release --example settings gpt2 "The best way to learn is" '{"num_beams": 4, "no_repeat_ngram_size": 2}'

use gpt2_server::{Model, Request};
use serde_json::{Map, Value};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Ok([model, prompt, settings]) = <[String; 3]>::try_from(Vec::from_iter(std::env::args().skip(1))) else {
        return Err("give a model, a prompt and a JSON object of settings".into());
    };
    let settings: Map<String, Value> = serde_json::from_str(&settings)?;
    let request =
        settings.into_iter().fold(Request::new(prompt, 40), |request, (name, value)| request.set(&name, value));
    println!("{}", Model::load(&model, &[])?.generate(request)?.collect::<Result<String, _>>()?);
    Ok(())
}
