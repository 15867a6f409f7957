//! The command line.

mod batch;
mod chat;
mod check;
mod devices;
mod embed;
mod generate;
mod health;
mod models;
mod score;
mod serve;

mod reload;

mod job;
mod logging;
mod name_flags;
mod owner;
mod reply;
mod sampling;

mod local;
mod terminal;
mod texts;

mod status;

use std::io::Write;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::serve::Serve;
use self::status::{Error, Status};
use crate::settings::{self, LogFormat, section};

const NAME: &str = "gpt2-server";

const EXAMPLES: &str = "\
Examples:
  gpt2-server                                   serve GPT-2 124M, with a playground, on 127.0.0.1:8000
  gpt2-server --model ./my-fine-tune --port 9000
  gpt2-server --serve poet=./poet --lora-dir ./adapters
  gpt2-server --precision int8 --memory-limit 256MiB
  gpt2-server --model 1558M --device gpu --gpu-memory-limit 4GiB
  gpt2-server generate \"The old lighthouse\"
  gpt2-server score items.csv -o surprisals.csv
  gpt2-server check --model ./my-fine-tune      see what each precision does to it
  gpt2-server inspect checkpoint_run1.tar
  gpt2-server export out/ckpt.pt --output my-model";

const COMPLETION_EXAMPLES: &str = "\
Examples:
  source <(gpt2-server completions bash)
  gpt2-server completions fish > ~/.config/fish/completions/gpt2-server.fish";

/// Serves any GPT-2 checkpoint over an OpenAI-compatible API.
#[derive(Parser)]
#[command(name = NAME, version, args = settings::flags(&section::ALL), args_conflicts_with_subcommands = true)]
#[command(after_help = format!("{EXAMPLES}\n\n{}", status::HELP))]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the API (the default)
    Serve(Serve),
    /// Continue a text
    Generate(generate::Generate),
    /// Talk with the model in the terminal
    Chat(chat::Chat),
    /// Write the surprisal of each word, token or text in a file
    Score(score::Score),
    /// Write the hidden states of each text, word or token in a file, as a NumPy array
    Embed(embed::Embed),
    /// Answer a file of requests in OpenAI's batch format
    Batch(batch::Batch),
    /// Compare each precision with the reference, on your model and your text
    Check(check::Check),
    /// Show a model's format, shape and tokenizer, and the memory that each precision needs
    Inspect(models::Subject),
    /// Write a model as a Hugging Face safetensors folder
    Export(models::Export),
    /// Download a model ahead of time, and print where it is
    Pull(models::Pull),
    /// List what --device can name, with the best GPU first
    Devices,
    /// Exit with 0 if the server at this address is ready
    Health(health::Health),
    /// Write a script that completes these commands in a shell
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

fn parse() -> Result<Command, clap::Error> {
    let matches = Cli::command().try_get_matches_from(owner::take_flag())?;
    match Cli::from_arg_matches(&matches)?.command {
        Some(command) => Ok(command),
        None => Serve::from_arg_matches(&matches).map(Command::Serve),
    }
}

fn write_completions(shell: clap_complete::Shell) -> Result<(), Error> {
    // The library panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), NAME, &mut script);
    // For bash it spells the hyphen in our name two ways, and then completes nothing after a subcommand.
    let script = String::from_utf8(script)?.replace("gpt2__subcmd__server", "gpt2__server");
    Ok(std::io::stdout().write_all(script.as_bytes())?)
}

pub fn run() -> ExitCode {
    let command = match parse() {
        Ok(command) => command,
        Err(error) => {
            match (error.kind(), settings::problem(&error)) {
                (_, problem) if owner::is_waiting() => owner::answer(Err(&problem)),
                // This message quotes the config file, which may hold control characters.
                (ErrorKind::Io, problem) => terminal::remark(&format!("error: {problem}\n")),
                _ => error.exit(),
            }
            return ExitCode::from(Status::Usage as u8);
        }
    };
    let format = if let Command::Serve(serve) = &command { serve.settings.config.log_format } else { LogFormat::Text };
    let log = logging::start(format, !matches!(command, Command::Serve(_)));
    let result = match command {
        Command::Serve(serve) => serve.run(),
        Command::Generate(generate) => generate.run(),
        Command::Chat(chat) => chat.run(),
        Command::Score(score) => score.run(),
        Command::Embed(embed) => embed.run(),
        Command::Batch(batch) => batch.run(),
        Command::Check(check) => check.run(),
        Command::Inspect(subject) => models::inspect(subject),
        Command::Export(export) => export.run(),
        Command::Pull(pull) => pull.run(),
        Command::Devices => devices::run(),
        Command::Health(health) => health.run(),
        Command::Completions { shell } => write_completions(shell),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    let status = Status::of(&error);
    match format {
        _ if status == Status::Success => {}
        _ if owner::is_waiting() => owner::answer(Err(&error.to_string())),
        LogFormat::Json => tracing::error!("{error}"),
        LogFormat::Text => log.end_with(&terminal::harmless(&format!("error: {error}\n"))),
    }
    ExitCode::from(status as u8)
}
