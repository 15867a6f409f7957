//! What a process serves, and within which limits.
//!
//! Each setting is declared once, as a field of [`Config`] or of a struct inside it. Its flag, its `GPT2_*` variable,
//! its key in the config file, its name in the library, `docs/settings.md` and `config/default.toml` follow from that.

#[cfg(test)]
mod reference;

mod loaded;

mod file;

mod config;
mod host;
mod model;

mod declaration;
mod layer;

pub use self::config::{Config, LogFormat, flags};
pub use self::declaration::section;
pub use self::host::{BackendName, DEFAULT_MAX_BATCH, DEFAULT_MAX_QUEUE, HostSettings};
pub use self::layer::problem;
pub use self::loaded::LoadedConfig;
pub use self::model::{DefaultsSource, ModelSettings, NamedModel};
