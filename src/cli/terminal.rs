//! Terminal input and output.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use futures_util::FutureExt;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::status::{Error, Status};

const HISTORY_LINES: usize = 200;

/// Escapes control characters, so that a text cannot send commands to the terminal.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let commands = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    if !text.contains(commands) {
        return text.into();
    }
    let spell = |character: char| {
        if commands(character) { character.escape_default().collect() } else { character.to_string() }
    };
    text.chars().map(spell).collect::<String>().into()
}

/// Writes a result to standard output and flushes. Control characters are escaped only on a terminal.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let text = if out.is_terminal() { harmless(text) } else { text.into() };
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// Writes a message for the user to standard error.
pub fn remark(text: &str) {
    // A failure to write to standard error cannot be reported.
    let _ = io::stderr().write_all(harmless(text).as_bytes());
}

/// Writes a prefix for a result, such as its prompt, if standard output and standard error are both terminals.
pub fn lead_in(text: &str) {
    if io::stdout().is_terminal() && io::stderr().is_terminal() {
        remark(text);
    }
}

pub struct Keyboard(DefaultEditor);

impl Keyboard {
    /// Opens the line editor, after which Ctrl-C no longer ends the process. Call this within a tokio runtime.
    pub fn new() -> Result<Self, Error> {
        tokio::signal::ctrl_c().now_or_never().transpose()?;
        // The editor would otherwise draw on standard output, even if that is a file.
        let config = Config::builder().behavior(Behavior::PreferTerm).auto_add_history(true);
        Ok(Self(DefaultEditor::with_config(config.max_history_size(HISTORY_LINES)?.build())?))
    }

    /// Reads a line, or returns `None` at Ctrl-D. Ctrl-C discards the line being typed.
    pub fn line(&mut self, prompt: &str) -> Result<Option<String>, Error> {
        loop {
            match self.0.readline(prompt) {
                Ok(line) => return Ok(Some(line)),
                Err(ReadlineError::Eof) => return Ok(None),
                Err(ReadlineError::Interrupted) => remark("(Ctrl-D leaves)\n"),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// Runs one interactive reply. Ctrl-C cancels it, and an error caused only by this input is printed, not returned.
pub async fn interruptible(reply: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let result = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => return Ok(print("\n")?),
        result = reply => result,
    };
    match result {
        Err(error) if !error.is::<io::Error>() && Status::of(&error) == Status::Failure => {
            remark(&format!("error: {error}\n"));
            Ok(())
        }
        result => result,
    }
}
