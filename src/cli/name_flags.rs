//! The flags of a local command whose requests choose a model by name.

use super::flags::HostFlags;
use super::status::Status;
use super::terminal;
use crate::settings::{HostSettings, flags, section};

/// The default value is for a command that runs one model.
#[derive(Clone, Default, clap::Args)]
#[command(args = flags(&[section::SEVERAL_MODELS]))]
pub struct NameFlags {
    #[arg(skip = true)]
    takes_names: bool,
}

impl NameFlags {
    pub fn settings(&self, host: &HostFlags) -> HostSettings {
        let settings = if self.takes_names { Ok(host.loaded().all_models()) } else { host.loaded().one_model() };
        settings.unwrap_or_else(|problem| {
            terminal::remark(&format!("error: {problem}\n"));
            std::process::exit(Status::Usage as i32)
        })
    }
}
