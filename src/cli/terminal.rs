//! Lines typed at a terminal, and text written to one.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use futures_util::FutureExt;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::Error;

const HISTORY_LINES: usize = 200;

/// With control characters spelled out, so that a text cannot command the terminal.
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

/// Writes a result at once. Anything but a terminal gets it exactly.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let text = if out.is_terminal() { harmless(text) } else { text.into() };
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// Writes what is not a result, for a person who is watching.
pub fn remark(text: &str) {
    // Nobody is left to tell of a failure.
    let _ = io::stderr().write_all(harmless(text).as_bytes());
}

/// Writes what leads into a result, if both will show on the terminal.
pub fn lead_in(text: &str) {
    if io::stdout().is_terminal() && io::stderr().is_terminal() {
        remark(text);
    }
}

pub struct Keyboard(DefaultEditor);

impl Keyboard {
    /// From here on Ctrl-C no longer ends the process. It must be called within the runtime.
    pub fn new() -> Result<Self, Error> {
        tokio::signal::ctrl_c().now_or_never().transpose()?;
        // The editor would otherwise draw on standard output, even if that is a file.
        let config = Config::builder().behavior(Behavior::PreferTerm).auto_add_history(true);
        Ok(Self(DefaultEditor::with_config(config.max_history_size(HISTORY_LINES)?.build())?))
    }

    /// `None` at Ctrl-D. Ctrl-C drops the line.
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

/// Runs one reply at a terminal. Ctrl-C stops it, and what is wrong only with this input does not end the program.
pub async fn interruptible(reply: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let result = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => return Ok(print("\n")?),
        result = reply => result,
    };
    match result {
        Err(error) if !error.is::<io::Error>() && super::Status::of(&error) == super::Status::Failure => {
            remark(&format!("error: {error}\n"));
            Ok(())
        }
        result => result,
    }
}
