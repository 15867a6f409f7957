//! A model that has been found and opened, but whose tokenizer and weights have not been read.

use super::Result;
use super::base::Base;
use super::name_bytes::unusual_bytes;
use super::roster::{Key, Roster, Wanted};
use crate::backend::{BackendChoice, Lora};
use crate::checkpoint::{
    Architecture, Assumption, Checkpoint, Freshness, Stamp, TextFiles, Unmerged, is_same_model, quoted, stamp,
};
use crate::memory::ModelNeeds;
use crate::service::Classifier;
use crate::settings::{ModelSettings, NamedModel};
use crate::text_file;

/// What is kept of a candidate once it is served: enough to tell whether it has changed, and to lay adapters over it.
#[derive(Clone)]
pub struct Record {
    pub key: Key,
    /// Its name, and then its aliases.
    pub names: Vec<String>,
    pub settings: ModelSettings,
    pub architecture: Architecture,
    pub backend: BackendChoice,
    pub kind: Kind,
    /// Covers every file and setting, so an equal stamp means that there is nothing to reload.
    pub stamp: Stamp,
    pub tokenizer_stamp: Stamp,
    /// Covers all that decides the loaded weights. For an adapter, this is its base's.
    pub weights_stamp: Stamp,
    /// Whether it is an adapter that is merged into its base.
    is_merged: bool,
    pub classifier_bytes: usize,
    /// What an unusually long template and generation settings take.
    pub settings_bytes: usize,
    /// What merging or reading an adapter takes for a moment.
    pub loading_bytes: usize,
}

#[derive(Clone)]
pub enum Kind {
    Whole(Box<TextFiles>),
    Lora { base: Base, stamp: Stamp, bytes: usize },
}

pub struct Candidate {
    pub record: Record,
    pub checkpoint: Checkpoint,
    pub draft: Option<Checkpoint>,
}

pub fn about_draft(problem: impl std::fmt::Display) -> String {
    format!("--draft-model: {problem}")
}

impl Candidate {
    /// Blocks while it downloads. `served` are the models that are loaded, or will be before this one.
    pub fn open(wanted: &Wanted, roster: &Roster, device: BackendChoice, served: &[&Record]) -> Result<Self> {
        let (key, settings) = match wanted {
            Wanted::Whole(key, settings) => (key, settings),
            Wanted::Lora(named) => return Self::open_lora(named, roster, served),
        };
        let checkpoint = settings.open(Freshness::Cached)?;
        checkpoint.check_filled_to_the_end()?;
        if key.is_none() {
            roster.check_name(&checkpoint.name)?;
        }
        let draft = settings.of_draft().map(|draft| draft.open(Freshness::Cached)).transpose().map_err(about_draft)?;
        let (backend, kind) = (settings.backend(device), Kind::Whole(Box::new(checkpoint.text.clone())));
        let mut record = Record::new(key.clone(), settings.clone(), &checkpoint, backend, kind)?;
        // The tokenizer gives the sample that the weights are rounded for, and the count of tokens that can be drawn.
        let draft_stamp = draft.as_ref().map(Checkpoint::weights_stamp);
        record.weights_stamp = stamp((record.weights_stamp, record.tokenizer_stamp, backend.precision(), draft_stamp));
        record.stamp = stamp((record.stamp, record.weights_stamp));
        Ok(Self { record, checkpoint, draft })
    }

    fn open_lora(named: &NamedModel, roster: &Roster, served: &[&Record]) -> Result<Self> {
        let adapter = Unmerged::open(&named.source, Freshness::Cached)?;
        let (choice, base, text) = choose_base(named, &adapter, roster, served)?;
        let settings = named.over(ModelSettings {
            chat_template: base.settings.chat_template.clone().filter(|_| !adapter.has_template()),
            defaults: base.settings.defaults.clone(),
            assumed: base.settings.assumed.clone(),
            generation_defaults: base.settings.generation_defaults,
            ..ModelSettings::default()
        })?;
        let checkpoint =
            adapter.assuming(&settings.assumed).over(base.architecture, text.clone(), settings.tokenizer.as_deref())?;
        let (own, bytes) = (checkpoint.weights_stamp(), Lora::bytes_for(&checkpoint));
        let kind = Kind::Lora { base: choice, stamp: own, bytes };
        let record = Record::new(Some(named.name.clone()), settings, &checkpoint, base.backend, kind)?;
        let stamp = stamp((record.stamp, own, base.stamp));
        Ok(Self { record: Record { stamp, weights_stamp: base.weights_stamp, ..record }, checkpoint, draft: None })
    }

    /// `None` for an adapter, which needs no weights but its base's.
    pub fn needs(&self) -> Option<ModelNeeds> {
        let Record { architecture, backend, .. } = self.record;
        let draft = self.draft.as_ref().map(|draft| draft.architecture);
        self.record.base().is_none().then_some(ModelNeeds { architecture, backend, draft, has_adapters: false })
    }
}

impl Record {
    fn new(
        key: Key,
        settings: ModelSettings,
        checkpoint: &Checkpoint,
        backend: BackendChoice,
        kind: Kind,
    ) -> Result<Self> {
        let mut names = vec![key.clone().unwrap_or_else(|| checkpoint.name.clone())];
        for alias in &settings.aliases {
            if !alias.is_empty() && !names.contains(alias) {
                names.push(alias.clone());
            }
        }
        // A tokenizer that was built on a guess is not handed to a model that does not accept the guess.
        let guesses = [Assumption::PlainTokenizer, Assumption::PaddedTable].map(|one| settings.assumed.contains(&one));
        let is_class_stated = checkpoint.tokenizer_files()?.is_class_stated;
        let tokenizer_stamp = stamp((checkpoint.tokenizer_stamp()?, guesses, is_class_stated));
        let template = settings.chat_template.as_deref().map(text_file::read);
        let own_template = checkpoint.tokenizer_files()?.chat_template.as_deref();
        let source = template.as_ref().and_then(|read| read.as_deref().ok()).or(own_template);
        let settings_bytes = unusual_bytes(checkpoint, &settings, source.unwrap_or_default());
        let files = (tokenizer_stamp, checkpoint.settings_stamp(), template, &checkpoint.revision);
        Ok(Self {
            stamp: stamp((files, &names, format!("{settings:?}"))),
            tokenizer_stamp,
            weights_stamp: checkpoint.weights_stamp(),
            is_merged: checkpoint.adapter.is_some(),
            classifier_bytes: Classifier::bytes(checkpoint),
            settings_bytes,
            loading_bytes: checkpoint.merging_bytes(),
            architecture: checkpoint.architecture,
            key,
            names,
            settings,
            backend,
            kind,
        })
    }

    /// The key of the model whose weights it shares, if it is an adapter.
    pub fn base(&self) -> Option<&Key> {
        if let Kind::Lora { base, .. } = &self.kind { Some(&base.key) } else { None }
    }
}

fn choose_base<'a>(
    named: &NamedModel,
    adapter: &Unmerged,
    roster: &Roster,
    served: &[&'a Record],
) -> Result<(Base, &'a Record, &'a TextFiles)> {
    let default = served.iter().find(|record| roster.position(&record.key) == Some(0) && !record.is_merged);
    let shared = roster.whole_models().next().filter(|(_, own)| own.is_base_shared && default.is_some());
    let base = match named.over(ModelSettings::default())?.base.or(shared.and_then(|(_, own)| own.base.clone())) {
        Some(name) => {
            let by_name = || Some(served.iter().find(|record| record.names[0] == name)?.key.clone());
            let by_source =
                || Some(roster.whole_models().find(|(_, own)| is_same_model(&name, &own.source))?.0.clone());
            let key = roster.owner(&name).or_else(by_name).or_else(by_source);
            Base::chosen(key.ok_or_else(|| format!("base_model: no model is served as {}", quoted(&name)))?)
        }
        None => {
            let before = served.iter().find_map(|record| match &record.kind {
                Kind::Lora { base, .. } if record.key.as_ref() == Some(&named.name) => Some(base),
                _ => None,
            });
            Base::find(adapter.named_base(), roster, before)?
        }
    };
    let record = served.iter().find(|record| record.key == base.key && roster.position(&base.key).is_some());
    match record.map(|&record| (record, &record.kind)) {
        Some((record, Kind::Whole(text))) => Ok((base, record, text)),
        Some(_) => Err("base_model: that is an adapter too, and a base must be a whole model".into()),
        None => {
            Err(format!("its base, {}, is not being served", base.key.as_deref().map_or("--model".into(), quoted))
                .into())
        }
    }
}
