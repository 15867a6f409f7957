//! `gpt2-server chat`

use std::collections::VecDeque;
use std::io::IsTerminal;

use text::Message;

use super::local::Local;
use super::sampling::SamplingFlags;
use super::terminal::{self, Keyboard};
use super::{Error, reply};
use crate::host::Host;
use crate::jobs::records::Lines;
use crate::service::{self, Generation, Input};

const HELP: &str = "Ctrl-C stops a reply, /reset starts again, and Ctrl-D leaves.\n";

const NO_TEMPLATE: &str = "\
This model has no chat template, so it continues a transcript of `User:` and `Assistant:` lines. A base GPT-2 is not an assistant.
If it was trained on another form, use --chat-template FILE, or --chat-template dialogpt for DialoGPT's.
";

/// Both history limits exceed what a context holds. The service drops further turns that do not fit.
const MAX_TURNS: usize = 512;
const MAX_HISTORY_BYTES: usize = 256 * 1024;

#[derive(clap::Args)]
#[command(after_help = "\
Type /reset to start again, and /exit or Ctrl-D to leave. Ctrl-C stops a reply.
From a pipe, each line is one turn.

Examples:
  gpt2-server chat --model ./my-chat-bot --temperature 0.7
  gpt2-server chat --system \"A pirate answers questions.\" --max-tokens 40")]
pub struct Chat {
    /// A system message to begin with
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,

    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    local: Local,
}

struct Conversation<'a> {
    command: &'a Chat,
    requester: &'a dyn Fn(Input) -> Generation,
    /// Whether the person has been told that the oldest turns no longer fit.
    has_overflowed: bool,
    /// Each turn's user message and reply.
    turns: VecDeque<(String, String)>,
}

impl Conversation<'_> {
    fn request<'a>(&self, messages: impl IntoIterator<Item = (&'static str, &'a str)>) -> Generation {
        let messages =
            messages.into_iter().map(|(role, content)| Message { role, content: content.to_owned(), name: None });
        (self.requester)(Input::Chat(service::Conversation::new("messages", messages.collect())))
    }

    async fn say(&mut self, host: &Host, line: &str) -> Result<(), Error> {
        match line.trim() {
            "" => return Ok(()),
            "/reset" => {
                self.turns.clear();
                terminal::lead_in("(a new conversation)\n");
                return Ok(());
            }
            "/help" => {
                terminal::remark(HELP);
                return Ok(());
            }
            _ => self.forget_oldest(),
        }
        let earlier = self.turns.iter().flat_map(|(said, reply)| [("user", &**said), ("assistant", reply)]);
        let system = self.command.system.as_deref().map(|text| ("system", text));
        let messages = system.into_iter().chain(earlier).chain([("user", line)]);
        let mut reply = reply::start(host, self.request(messages)).await?;
        let dropped = reply.usage().dropped_messages;
        if !std::mem::replace(&mut self.has_overflowed, dropped > 0) && dropped > 0 {
            terminal::remark(&format!(
                "(The oldest {dropped} messages no longer fit, and more will go as the chat grows.)\n"
            ));
        }
        // Record the turn first, so that an interrupted reply stays in the history as far as it was shown.
        let turn = self.turns.len();
        self.turns.push_back((line.to_owned(), String::new()));
        terminal::lead_in("model> ");
        while let Some(delta) = reply::next(&mut reply).await? {
            terminal::print(&delta.text)?;
            self.turns[turn].1.push_str(&delta.text);
        }
        Ok(terminal::print("\n")?)
    }

    fn forget_oldest(&mut self) {
        while self.turns.len() > MAX_TURNS
            || self.turns.iter().map(|(said, reply)| said.len() + reply.len()).sum::<usize>() > MAX_HISTORY_BYTES
        {
            self.turns.pop_front();
        }
    }
}

impl Chat {
    pub fn run(self) -> Result<(), Error> {
        let requester = self.sampling.requester(Some(1))?;
        let stays = |line: &String| !matches!(line.trim(), "/exit" | "/quit");
        self.local.run(&Default::default(), async |host| {
            let mut talk =
                Conversation { command: &self, requester: &requester, has_overflowed: false, turns: VecDeque::new() };
            if host.default_model().template.is_built_in() {
                terminal::remark(NO_TEMPLATE);
            }
            if !std::io::stdin().is_terminal() {
                let mut lines = Lines::open("-".as_ref(), None)?;
                while let Some(line) = lines.next_text()?.map(|line| line.text).filter(stays) {
                    talk.say(host, &line).await?;
                }
                return Ok(());
            }
            reply::check_flags(host, talk.request([("user", "")])).await?;
            let mut keyboard = Keyboard::new()?;
            terminal::remark(HELP);
            while let Some(line) = keyboard.line("you> ")?.filter(stays) {
                terminal::interruptible(talk.say(host, &line)).await?;
            }
            Ok(())
        })
    }
}
