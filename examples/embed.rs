// cargo run --release --example embed [MODEL]

use std::io::Write;

use gpt2_server::{Model, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).unwrap_or("openai-community/gpt2".to_owned());
    let model = Model::load(&name, &[("precision", "int8"), ("memory-limit", "256MiB")])?;

    print!("The old lighthouse");
    for piece in model.generate(Request::new("The old lighthouse", 40).temperature(0.8).seed(7))? {
        print!("{}", piece?);
        std::io::stdout().flush()?;
    }
    println!("\n");

    for word in model.score("The cat sat on the trombone.")? {
        println!("{:>5.1} bits  {}", word.surprisal.unwrap_or(f64::NAN), word.text);
    }
    Ok(())
}
