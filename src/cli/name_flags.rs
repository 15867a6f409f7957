//! The flags of the commands whose requests choose a model by name.

use std::path::PathBuf;

use clap::Args;

use super::flags::HostFlags;
use crate::settings::{HostSettings, NamedModel};

#[derive(Clone, Default, Args)]
#[command(next_help_heading = "Several models")]
pub struct NameFlags {
    /// Another name that requests may give for the default model; repeat it, or separate several with commas
    #[arg(long, env = "GPT2_ALIAS", value_name = "NAME", value_delimiter = ',')]
    alias: Vec<String>,

    /// Another model, named as for --model; repeat it, or separate several with commas. Without --model, the first is the default
    #[arg(long, env = "GPT2_SERVE", value_name = "NAME=MODEL", value_delimiter = ',', value_parser = parse_named)]
    serve: Vec<NamedModel>,

    /// A PEFT LoRA adapter that shares its base's weights; repeat it, or separate several with commas
    #[arg(long, env = "GPT2_LORA", value_name = "NAME=PATH", value_delimiter = ',', value_parser = parse_named)]
    lora: Vec<NamedModel>,

    /// A folder of such adapters, each in a subfolder that has its name
    #[arg(long, env = "GPT2_LORA_DIR", value_name = "FOLDER")]
    lora_dir: Vec<PathBuf>,

    /// The config file's `[models.NAME]` tables.
    #[arg(skip)]
    pub tables: Vec<NamedModel>,
}

fn parse_named(text: &str) -> Result<NamedModel, &'static str> {
    match text.split_once('=').map(|(name, source)| (name.trim(), source.trim())) {
        Some((name, source)) if !name.is_empty() && !source.is_empty() => {
            Ok(NamedModel { name: name.to_owned(), source: source.to_owned(), ..NamedModel::default() })
        }
        _ => Err("expected a name, `=` and a model, such as poet=./my-poet"),
    }
}

impl NameFlags {
    /// A flag outranks the table of the same name.
    pub fn settings(&self, host: &HostFlags) -> HostSettings {
        let loras = self.lora.iter().map(|named| NamedModel { is_lora: true, ..named.clone() });
        let flagged = Vec::from_iter(self.serve.iter().cloned().chain(loras));
        let tables = self.tables.iter().filter(|table| flagged.iter().all(|named| named.name != table.name));
        let named = tables.chain(&flagged).cloned().collect();
        let mut settings = HostSettings { named, lora_dirs: self.lora_dir.clone(), ..host.settings() };
        settings.model.aliases.clone_from(&self.alias);
        settings.model.is_fallback = host.model.source.model.is_none();
        if settings.model.is_fallback && settings.named.iter().any(|named| !named.is_lora) {
            settings.model.source.clear();
        }
        settings
    }
}
