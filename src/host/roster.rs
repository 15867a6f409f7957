//! The list of what the settings ask to be served.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::Path;

use parking_lot::Mutex;
use tracing::Span;
use tracing::span::EnteredSpan;

use crate::checkpoint::{Kinship, Unmerged, quoted};
use crate::settings::{BackendName, HostSettings, ModelSettings, NamedModel};

const MAX_MODELS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

/// What identifies a model from one reload to the next: its name, or `None` for `--model`, which its files name.
pub type Key = Option<String>;

#[expect(clippy::large_enum_variant, reason = "the list is short")]
pub enum Wanted {
    Whole(Key, ModelSettings),
    /// Its settings depend on its base, which its files name.
    Lora(NamedModel),
}

impl Wanted {
    pub fn name(&self) -> Option<&String> {
        match self {
            Self::Whole(key, _) => key.as_ref(),
            Self::Lora(named) => Some(&named.name),
        }
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.name().into_iter().chain(match self {
            Self::Whole(_, settings) => &settings.aliases,
            Self::Lora(named) => &named.aliases,
        })
    }

    /// While this is held, each line of the log names the model. That of `--model` stays as it is.
    pub fn log_span(&self) -> EnteredSpan {
        self.name().map_or(Span::none(), |name| tracing::error_span!("model", name)).entered()
    }

    pub fn blame(&self, problem: impl Display) -> String {
        self.name().map_or_else(|| problem.to_string(), |name| format!("model {}: {problem}", quoted(name)))
    }
}

pub struct Roster {
    /// The default model, then the other whole ones, and then the adapters.
    pub wanted: Vec<Wanted>,
    positions: HashMap<Key, usize>,
    /// Many adapters name one base, and comparing it with a model may read them both.
    kinships: Mutex<HashMap<(String, Key), Kinship>>,
}

impl Roster {
    pub fn new(settings: &HostSettings) -> Result<Self, String> {
        let mut named = settings.named.clone();
        for folder in &settings.lora_dirs {
            let found = adapters_in(folder).map_err(|problem| format!("--lora-dir {}: {problem}", folder.display()))?;
            named.extend(found);
        }
        if named.len() > MAX_MODELS {
            return Err(format!("at most {MAX_MODELS} models and adapters can be served beside --model"));
        }
        let is_name = |name: &str| {
            (1..=MAX_NAME_BYTES).contains(&name.len()) && name.trim() == name && !name.contains(char::is_control)
        };
        if let Some(NamedModel { name, source, .. }) = named.iter().find(|named| !is_name(&named.name)) {
            return Err(format!(
                "{} cannot name a model ({}); use 1 to {MAX_NAME_BYTES} printable bytes, with no space at either end",
                quoted(name),
                quoted(source)
            ));
        }
        let has_adapters = !settings.lora_dirs.is_empty() || named.iter().any(|named| named.is_lora);
        let is_base_shared = has_adapters && settings.model.base.is_some();
        let (default, mut wanted) = (&ModelSettings { is_base_shared, ..settings.model.clone() }, Vec::new());
        wanted.extend((!default.source.is_empty()).then(|| Wanted::Whole(None, default.clone())));
        let (adapters, models): (Vec<_>, Vec<_>) = named.into_iter().partition(|named| named.is_lora);
        for model in models {
            let ModelSettings { precision, generation_defaults, .. } = *default;
            let common = ModelSettings {
                precision,
                generation_defaults,
                defaults: default.defaults.clone(),
                assumed: default.assumed.clone(),
                ..Default::default()
            };
            let mut own = model.over(if wanted.is_empty() { default.clone() } else { common })?;
            own.is_base_shared &= own.base == default.base;
            wanted.push(Wanted::Whole(Some(model.name), own));
        }
        if settings.backend == BackendName::Candle && !adapters.is_empty() {
            return Err("the candle backend cannot keep an adapter unmerged; serve it with --serve".to_owned());
        }
        wanted.extend(adapters.into_iter().map(Wanted::Lora));
        let mut taken = HashSet::new();
        for model in &wanted {
            if let Wanted::Whole(_, own) = model {
                settings.check(own)?;
            }
            let own = HashSet::<&String>::from_iter(model.names().filter(|name| !name.is_empty()));
            if let Some(name) = own.into_iter().find(|&name| !taken.insert(name)) {
                return Err(named_twice(name));
            }
        }
        let positions = wanted.iter().map(|model| model.name().cloned()).zip(0..).collect();
        Ok(Self { wanted, positions, kinships: Mutex::default() })
    }

    pub fn position(&self, key: &Key) -> Option<usize> {
        self.positions.get(key).copied()
    }

    /// The model that is to answer to a name or an alias.
    pub fn owner(&self, name: &str) -> Option<Key> {
        self.wanted.iter().find(|wanted| wanted.names().any(|own| own == name)).map(|wanted| wanted.name().cloned())
    }

    /// Each one's key and settings, the default first.
    pub fn whole_models(&self) -> impl Iterator<Item = (&Key, &ModelSettings)> {
        self.wanted.iter().filter_map(|wanted| match wanted {
            Wanted::Whole(key, settings) => Some((key, settings)),
            Wanted::Lora(_) => None,
        })
    }

    /// How a whole model is related to the base that an adapter names.
    pub fn kinship(&self, base: &str, key: &Key) -> Kinship {
        let compare = || match self.position(key).map(|index| &self.wanted[index]) {
            Some(Wanted::Whole(_, settings)) => Kinship::of(base, settings.sources()),
            _ => Kinship::Unknown,
        };
        *self.kinships.lock().entry((base.to_owned(), key.clone())).or_insert_with(compare)
    }

    /// Refuses the name that `--model` got from its files if another model has it.
    pub fn check_name(&self, name: &str) -> Result<(), String> {
        let is_taken = self.wanted[1..].iter().flat_map(Wanted::names).any(|other| other == name);
        if is_taken { Err(named_twice(name)) } else { Ok(()) }
    }
}

fn named_twice(name: &str) -> String {
    format!("two models are named {}; give each its own name", quoted(name))
}

/// A folder whose name starts with a dot is passed over, so that an adapter can be copied in and then renamed.
fn adapters_in(folder: &Path) -> Result<Vec<NamedModel>, String> {
    if Unmerged::is_in(folder) {
        return Err("this is one adapter, and not a folder of them; use --lora NAME=PATH".to_owned());
    }
    let mut adapters = Vec::new();
    for entry in folder.read_dir().map_err(|error| error.to_string())? {
        let entry = entry.map_err(|error| error.to_string())?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if name.starts_with('.') || !path.is_dir() {
            continue;
        }
        if !Unmerged::is_in_run(&path) {
            tracing::warn!("--lora-dir: {} holds no adapter, so it is not served", quoted(&name));
        } else if adapters.len() <= MAX_MODELS {
            adapters.push(NamedModel { name, source: path.display().to_string(), is_lora: true, ..Default::default() });
        }
    }
    adapters.sort_by(|first, second| first.name.cmp(&second.name));
    Ok(adapters)
}
