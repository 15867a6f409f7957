//! The settings in the shapes that `local.rs` and `reload.rs` read.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::OnceLock;

use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::settings::section::{ENGINE, INFERENCE, MODEL};
use crate::settings::{Config, DefaultsSource, HostSettings, LoadedConfig, flags};

/// The settings that the process started with.
static STARTED: OnceLock<LoadedConfig> = OnceLock::new();

pub struct SourceFlags {
    pub generation_defaults: DefaultsSource,
    pub config: Option<PathBuf>,
}

pub struct ModelFlags {
    pub source: SourceFlags,
    pub threads: usize,
}

pub struct HostFlags {
    pub model: ModelFlags,
    loaded: LoadedConfig,
}

impl HostFlags {
    fn new(loaded: LoadedConfig) -> Self {
        STARTED.get_or_init(|| loaded.clone());
        let Config { engine, file, .. } = &loaded.config;
        let source = SourceFlags { generation_defaults: engine.model.generation_defaults, config: file.clone() };
        Self { model: ModelFlags { source, threads: engine.threads }, loaded }
    }

    pub fn loaded(&self) -> LoadedConfig {
        let mut loaded = self.loaded.clone();
        loaded.config.engine.model.generation_defaults = self.model.source.generation_defaults;
        loaded
    }

    pub fn settings(&self) -> HostSettings {
        self.loaded.all_models()
    }
}

impl FromArgMatches for HostFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        LoadedConfig::from_arg_matches(matches).map(Self::new)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Args for HostFlags {
    fn augment_args(command: Command) -> Command {
        command.args(flags(&[MODEL, INFERENCE, ENGINE]))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

#[derive(Args)]
pub struct StepTimeout {
    #[arg(skip = STARTED.get().expect("the host's flags come first").config.step_timeout)]
    pub seconds: u64,
}

pub struct Address {
    pub host: String,
    pub port: u16,
}

pub struct Names;

impl Names {
    pub fn settings(&self, host: &HostFlags) -> HostSettings {
        host.settings()
    }
}

pub struct ServeFlags {
    pub host: HostFlags,
    pub names: Names,
    pub address: Address,
    pub step_timeout: StepTimeout,
    pub is_configured: bool,
}

impl ServeFlags {
    pub fn new(loaded: LoadedConfig) -> Self {
        let Config { host, port, step_timeout, .. } = loaded.config.clone();
        let (address, step_timeout) = (Address { host, port }, StepTimeout { seconds: step_timeout });
        Self { names: Names, address, step_timeout, is_configured: loaded.is_configured, host: HostFlags::new(loaded) }
    }

    pub fn reread() -> Result<Self, String> {
        STARTED.get().expect("the server has started").reread().map(Self::new)
    }
}

impl Deref for ServeFlags {
    type Target = Config;

    fn deref(&self) -> &Config {
        &self.host.loaded.config
    }
}
