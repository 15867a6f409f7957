//! The command line.

mod check;
mod health;
mod logging;
mod models;
mod serve;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::config::{ConfigFile, LogFormat, with_port_variable};

type Error = Box<dyn std::error::Error + Send + Sync>;

/// As clap exits for a mistake in the arguments.
const USAGE_ERROR: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  gpt2-server                                   serve GPT-2 124M on 127.0.0.1:8000
  gpt2-server --model ./my-fine-tune --port 9000
  gpt2-server --precision int8 --memory-limit 256MiB
  gpt2-server check --model ./my-fine-tune      see what each precision does to it
  gpt2-server inspect checkpoint_run1.tar
  gpt2-server export out/ckpt.pt --output my-model";

/// Serves any GPT-2 checkpoint over an OpenAI-compatible API.
#[derive(Parser)]
#[command(name = "gpt2-server", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Serve,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the API (the default)
    Serve(serve::Serve),
    /// Compare each precision with the reference, on your model and your text
    Check(check::Check),
    /// Show a model's format, shape and tokenizer, and the memory that each precision needs
    Inspect(models::Inspect),
    /// Write a model as a Hugging Face safetensors folder
    Export(models::Export),
    /// Download a model ahead of time, and print where it is
    Pull(models::Pull),
    /// Exit with 0 if the server at this address is ready
    Health(health::Health),
}

/// Parses twice: once to find the config file, and once with that file's values as the defaults.
fn parse(arguments: &[OsString]) -> Result<Command, String> {
    let mut command = with_port_variable(Cli::command()).mut_subcommands(with_port_variable);
    let matches = command.clone().get_matches_from(arguments);
    if let Some(path) = matches.subcommand().map_or(&matches, |(_, matches)| matches).get_one::<PathBuf>("config") {
        let file = ConfigFile::read(path)?;
        command = file.apply(command).mut_subcommands(|subcommand| file.apply(subcommand));
    }
    let cli = Cli::from_arg_matches(&command.get_matches_from(arguments)).map_err(|error| error.to_string())?;
    Ok(cli.command.unwrap_or(Command::Serve(cli.serve)))
}

pub fn run() -> ExitCode {
    let command = match parse(&std::env::args_os().collect::<Vec<_>>()) {
        Ok(command) => command,
        Err(problem) => {
            eprintln!("error: {problem}");
            return ExitCode::from(USAGE_ERROR);
        }
    };
    let format = if let Command::Serve(serve) = &command { serve.http.log_format } else { LogFormat::Text };
    let log = logging::start(format);
    let result = match command {
        Command::Serve(serve) => serve.run(),
        Command::Check(check) => check.run(),
        Command::Inspect(inspect) => inspect.run(),
        Command::Export(export) => export.run(),
        Command::Pull(pull) => pull.run(),
        Command::Health(health) => health.run(),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    match format {
        LogFormat::Json => tracing::error!("{error}"),
        LogFormat::Text => log.end_with(&format!("error: {error}\n")),
    }
    ExitCode::FAILURE
}
