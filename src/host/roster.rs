//! The list of what the settings ask to be served.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;

use checkpoint::{Kinship, Unmerged, quoted};
use parking_lot::Mutex;
use tracing::Span;
use tracing::span::EnteredSpan;

use crate::settings::{BackendName, HostSettings, ModelSettings, NamedModel};

const MAX_MODELS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

/// What identifies a model from one reload to the next: its name, or `None` for `--model`, which its files name.
pub type Key = Option<String>;

/// One model of the roster.
pub struct Listed {
    pub key: Key,
    pub source: Source,
}

#[expect(clippy::large_enum_variant, reason = "the list is short")]
pub enum Source {
    Whole(ModelSettings),
    /// An adapter's settings depend on its base, which its files name.
    Lora(NamedModel),
}

impl Listed {
    fn names(&self) -> impl Iterator<Item = &String> {
        self.key.iter().chain(match &self.source {
            Source::Whole(settings) => &settings.aliases,
            Source::Lora(named) => &named.aliases,
        })
    }

    pub fn whole(&self) -> Option<&ModelSettings> {
        if let Source::Whole(settings) = &self.source { Some(settings) } else { None }
    }

    /// While this is held, each line of the log names the model. The lines about `--model` name none.
    pub fn log_span(&self) -> EnteredSpan {
        self.key.as_ref().map_or(Span::none(), |name| tracing::error_span!("model", name)).entered()
    }

    pub fn blame(&self, problem: impl Display) -> String {
        self.key.as_ref().map_or_else(|| problem.to_string(), |name| format!("model {}: {problem}", quoted(name)))
    }
}

pub struct Roster {
    /// The default model, then the other whole ones, and then the adapters.
    pub listed: Vec<Listed>,
    positions: HashMap<Key, usize>,
    /// The position of the model that is to answer to each name or alias.
    owners: HashMap<String, usize>,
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
        let (default, mut listed) = (&ModelSettings { is_base_shared, ..settings.model.clone() }, Vec::new());
        listed
            .extend((!default.source.is_empty()).then(|| Listed { key: None, source: Source::Whole(default.clone()) }));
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
            let mut own = model.over(if listed.is_empty() { default.clone() } else { common })?;
            own.is_base_shared &= own.base == default.base;
            listed.push(Listed { key: Some(model.name), source: Source::Whole(own) });
        }
        if settings.backend == BackendName::Candle && !adapters.is_empty() {
            return Err("the candle backend cannot keep an adapter unmerged; serve it with --serve".to_owned());
        }
        listed.iter().filter_map(Listed::whole).try_for_each(|own| settings.check(own))?;
        listed.extend(
            adapters.into_iter().map(|lora| Listed { key: Some(lora.name.clone()), source: Source::Lora(lora) }),
        );
        Self::of(listed)
    }

    pub fn of(listed: Vec<Listed>) -> Result<Self, String> {
        let mut owners = HashMap::new();
        for (position, model) in listed.iter().enumerate() {
            for name in model.names().filter(|name| !name.is_empty()) {
                if owners.insert(name.clone(), position).is_some_and(|other| other != position) {
                    return Err(named_twice(name));
                }
            }
        }
        let positions = listed.iter().map(|model| model.key.clone()).zip(0..).collect();
        Ok(Self { listed, positions, owners, kinships: Mutex::default() })
    }

    pub fn default_key(&self) -> &Key {
        &self.listed[0].key
    }

    pub fn position(&self, key: &Key) -> Option<usize> {
        self.positions.get(key).copied()
    }

    pub fn get(&self, key: &Key) -> Option<&Listed> {
        self.position(key).map(|position| &self.listed[position])
    }

    /// The model that is to answer to a name or an alias.
    pub fn owner(&self, name: &str) -> Option<&Key> {
        self.owners.get(name).map(|&position| &self.listed[position].key)
    }

    /// The key and settings of each whole model, the default first.
    pub fn whole_models(&self) -> impl Iterator<Item = (&Key, &ModelSettings)> {
        self.listed.iter().map_while(|listed| Some((&listed.key, listed.whole()?)))
    }

    /// Whether both are whole models that come from the same files, at the same precision.
    pub fn have_same_source(&self, first: &Key, second: &Key) -> bool {
        let source = |key| self.get(key)?.whole().map(|settings| (&settings.source, settings.precision));
        source(first).is_some() && source(first) == source(second)
    }

    /// How a whole model is related to the base that an adapter names.
    pub fn kinship(&self, base: &str, key: &Key) -> Kinship {
        let settings = self.get(key).and_then(Listed::whole);
        let compare = || settings.map_or(Kinship::Unknown, |settings| Kinship::of(base, settings.sources()));
        *self.kinships.lock().entry((base.to_owned(), key.clone())).or_insert_with(compare)
    }

    /// Refuses the name that `--model` got from its files if another model has it.
    pub fn check_name(&self, name: &str) -> Result<(), String> {
        if self.owner(name).is_some_and(Option::is_some) { Err(named_twice(name)) } else { Ok(()) }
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
