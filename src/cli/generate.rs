//! `gpt2-server generate`

use std::io::{IsTerminal, Write};

use platform::text_file;

use super::local::{self, Local};
use super::sampling::SamplingFlags;
use super::terminal::{self, Keyboard};
use super::{Error, reply};
use crate::api::openai::completions::Completions;
use crate::api::openai::{Envelope, Presentation};
use crate::api::{ApiError, Replier};
use crate::host::Host;
use crate::service::{Generation, Input, Prompt, Reply};

const SEPARATOR: &str = "====================\n";

#[derive(clap::Args)]
#[command(after_help = "\
Without --max-tokens or a length of the model's own, it writes up to 128 tokens.

Examples:
  gpt2-server generate \"The old lighthouse\"
  gpt2-server generate \"Once upon a time\" -n 3 --temperature 0.8 --max-tokens 60 --seed 1
  cat opening.txt | gpt2-server generate --model ./my-fine-tune --echo > story.txt
  gpt2-server generate                          keep asking for prompts")]
pub struct Generate {
    /// The text to continue [default: standard input, less its last line break; on a terminal, each line typed]
    prompt: Option<String>,

    /// How many samples to write, or how many of a beam search's best texts [default: 1]
    #[arg(short, long, value_name = "N")]
    n: Option<u32>,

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
        let requester = self.sampling.requester(self.n)?;
        let prompt = match self.prompt.as_deref() {
            None if std::io::stdin().is_terminal() => None,
            None | Some("-") => Some(read_prompt()?),
            Some(prompt) => Some(prompt.to_owned()),
        };
        self.local.run(&Default::default(), async |host| {
            let request = |prompt| Generation {
                echo: self.echo,
                top_logprobs: self.logprobs.map(|count| count as usize),
                streamed: !self.json,
                ..requester(Input::Prompts("prompt", vec![prompt]))
            };
            let answer = async |prompt: &str| {
                let reply = reply::start(host, request(Prompt::Text(prompt.to_owned()))).await?;
                if self.json { self.write_json(host, reply).await } else { self.stream(reply, prompt).await }
            };
            if let Some(prompt) = prompt {
                return answer(&prompt).await;
            }
            reply::check_flags(host, request(Prompt::Ids(vec![0]))).await?;
            let (mut keyboard, name) = (Keyboard::new()?, host.default_model().identity.name.clone());
            terminal::remark(&format!("Type a text for {name} to continue. Ctrl-C stops it; Ctrl-D leaves.\n"));
            while let Some(prompt) = keyboard.line("> ")? {
                terminal::interruptible(answer(&prompt)).await?;
            }
            Ok(())
        })
    }

    async fn write_json(&self, host: &Host, mut reply: Reply) -> Result<(), Error> {
        let presentation = Presentation { logprobs: self.logprobs.is_some(), ..Presentation::default() };
        let envelope = Envelope::new::<Completions>(Replier::new(&host.default_model(), &reply.memory), presentation);
        let json = envelope.whole(Completions, &mut reply).await;
        local::wait_if(json.as_ref().is_err_and(ApiError::is_worker_gone)).await;
        let mut out = std::io::stdout().lock();
        json?.copy_to(&mut out)?;
        Ok(writeln!(out)?)
    }

    /// Prints the samples in order. They are generated in one batch, so later ones are buffered until their turn.
    async fn stream(&self, mut reply: Reply, prompt: &str) -> Result<(), Error> {
        let mut samples = vec![(String::new(), false); reply.choices()];
        for index in 0..samples.len() {
            // A beam search may find fewer texts than were asked for.
            while index > 0 && samples[index].0.is_empty() && !samples[index].1 {
                if !buffer_next(&mut reply, &mut samples, index).await? {
                    return Ok(());
                }
            }
            terminal::print(if index > 0 { SEPARATOR } else { "" })?;
            terminal::lead_in(if self.echo { "" } else { prompt });
            loop {
                terminal::print(&std::mem::take(&mut samples[index].0))?;
                if samples[index].1 || !buffer_next(&mut reply, &mut samples, index).await? {
                    break;
                }
            }
            terminal::print("\n")?;
        }
        Ok(())
    }
}

/// Adds the next delta to its sample's unprinted text, and notes whether that has ended. Says whether there was one.
async fn buffer_next(reply: &mut Reply, samples: &mut [(String, bool)], printing: usize) -> Result<bool, Error> {
    let Some(delta) = reply::next(reply).await? else { return Ok(false) };
    if delta.index != printing {
        reply.memory.charge(2 * delta.text.len())?;
    }
    let (text, has_ended) = &mut samples[delta.index];
    text.push_str(&delta.text);
    *has_ended = delta.finish.is_some();
    Ok(true)
}

fn read_prompt() -> Result<String, Error> {
    let text = text_file::read_from(std::io::stdin()).map_err(|problem| format!("standard input: {problem}"))?;
    // `echo` and editors add a final line break, which would make GPT-2 start a new paragraph.
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}
