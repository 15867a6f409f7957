//! The flags of a local command whose requests choose a model by name.

use super::status::{Error, Status};
use crate::settings::{HostSettings, LoadedConfig, flags, section};

/// The default value is for a command that runs one model.
#[derive(Clone, Default, clap::Args)]
#[command(args = flags(&[section::SEVERAL_MODELS]))]
pub struct NameFlags {
    #[arg(skip = true)]
    takes_names: bool,
}

impl NameFlags {
    pub fn settings(&self, loaded: &LoadedConfig) -> Result<HostSettings, Error> {
        let settings = if self.takes_names { Ok(loaded.all_models()) } else { loaded.one_model() };
        settings.map_err(|problem| Status::Usage.error(problem))
    }
}
