//! `gpt2-server generate`

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use serde_json::{Value, json};

use super::local::Local;
use super::sampling::SamplingFlags;
use super::terminal::{self, Keyboard};
use super::{Error, reply};
use crate::api::completions::Completions;
use crate::service::Service;
use crate::{api, text_file};

/// The line between two samples.
const SEPARATOR: &str = "====================\n";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpt2-server generate \"The old lighthouse\"
  gpt2-server generate \"Once upon a time\" -n 3 --temperature 0.8 --max-tokens 60 --seed 1
  cat opening.txt | gpt2-server generate --model ./my-fine-tune --echo > story.txt
  gpt2-server generate                          keep asking for prompts")]
pub struct Generate {
    /// The text to continue [default: standard input, less its last line break; on a terminal, each line typed]
    prompt: Option<String>,

    /// How many samples to write
    #[arg(short, long, value_name = "N", default_value = "1")]
    n: u32,

    /// Write the prompt before each sample
    #[arg(long)]
    echo: bool,

    /// Write the API's whole reply as a line of JSON, instead of streaming text
    #[arg(long)]
    json: bool,

    /// With --json: report each token's log-probability, and this many alternatives
    #[arg(long, value_name = "N", requires = "json")]
    logprobs: Option<u32>,

    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    local: Local,
}

impl Generate {
    pub fn run(self) -> Result<(), Error> {
        let mut body = self.sampling.body()?;
        (body["n"], body["echo"], body["logprobs"]) = (json!(self.n), json!(self.echo), json!(self.logprobs));
        let prompt = match self.prompt.as_deref() {
            None if std::io::stdin().is_terminal() => None,
            None | Some("-") => Some(read_prompt()?),
            Some(prompt) => Some(prompt.to_owned()),
        };
        self.local.run(async |service| {
            if let Some(prompt) = prompt {
                return self.answer(service, body, &prompt).await;
            }
            reply::check_flags::<Completions>(service, &body).await?;
            let mut keyboard = Keyboard::new()?;
            terminal::remark(&format!(
                "Type a text for {} to continue. Ctrl-C stops it; Ctrl-D leaves.\n",
                service.name
            ));
            while let Some(prompt) = keyboard.line("> ")? {
                terminal::interruptible(self.answer(service, body.clone(), &prompt)).await?;
            }
            Ok(())
        })
    }

    async fn answer(&self, service: &Arc<Service>, mut body: Value, prompt: &str) -> Result<(), Error> {
        body["prompt"] = json!(prompt);
        if self.json { write_json(service, &body).await } else { self.stream(service, &body, prompt).await }
    }

    /// The samples run side by side, and each waits its turn to be written.
    async fn stream(&self, service: &Arc<Service>, body: &Value, prompt: &str) -> Result<(), Error> {
        let mut reply = reply::start::<Completions>(service, body).await?;
        let mut samples = vec![(String::new(), false); reply.choices()];
        for index in 0..samples.len() {
            terminal::print(if index > 0 { SEPARATOR } else { "" })?;
            terminal::lead_in(if self.echo { "" } else { prompt });
            terminal::print(&std::mem::take(&mut samples[index].0))?;
            while !samples[index].1
                && let Some(delta) = reply::next(&mut reply).await?
            {
                samples[delta.index].1 = delta.finish.is_some();
                if delta.index == index {
                    terminal::print(&delta.text)?;
                } else {
                    reply.memory.charge(2 * delta.text.len())?;
                    samples[delta.index].0.push_str(&delta.text);
                }
            }
            terminal::print("\n")?;
        }
        Ok(())
    }
}

fn read_prompt() -> Result<String, Error> {
    let text = text_file::read_from(std::io::stdin()).map_err(|problem| format!("standard input: {problem}"))?;
    // `echo` and editors add it, and GPT-2 would start a new paragraph.
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

async fn write_json(service: &Arc<Service>, body: &Value) -> Result<(), Error> {
    let body = serde_json::to_vec(body)?;
    let ticket = reply::admit(service, &body).await?;
    let _memory = Arc::clone(&ticket.memory);
    let json = match api::answer::<Completions>(service, ticket, &body).await {
        Ok(json) => json,
        Err(error) => return Err(reply::explain(error).await),
    };
    let mut out = std::io::stdout().lock();
    json.copy_to(&mut out)?;
    Ok(writeln!(out)?)
}
