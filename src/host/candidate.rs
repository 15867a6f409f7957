//! A model that has been found and opened, but whose weights have not been read.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use backend::{BackendChoice, Lora};
use checkpoint::{Assumption, Checkpoint, Freshness, Stamp, TextFiles, Unmerged, is_same_model, quoted, stamp};
use platform::text_file;

use super::base::Base;
use super::loading::measuring_bytes;
use super::name_bytes::unusual_bytes;
use super::parts::{Parts, compiling_bytes};
use super::planner::{Adapter, Version};
use super::result::Result;
use super::roster::{Key, Listed, Roster, Source};
use crate::memory::ModelNeeds;
use crate::service::Classifier;
use crate::settings::{ModelSettings, NamedModel};

static NEXT_VERSION_ID: AtomicU64 = AtomicU64::new(0);

/// What is kept of a candidate once it is served: enough to tell whether it has changed, and to lay adapters over it.
pub struct Record {
    pub version: Version,
    pub settings: ModelSettings,
    /// Covers all that its tokenizer is built from.
    pub tokenizer_files: Stamp,
    /// What a whole model hands down to its adapters.
    text: Option<TextFiles>,
    /// How an adapter found its base.
    base: Option<Base>,
    /// Whether it is an adapter that is merged into its base.
    is_merged: bool,
}

pub type Records = HashMap<Key, Arc<Record>>;

pub struct Candidate {
    pub record: Arc<Record>,
    pub checkpoint: Checkpoint,
    pub draft: Option<Checkpoint>,
    /// What its tokenizer takes, once that has been measured.
    pub tokenizer_bytes: usize,
    /// `None` until its tokenizer has been built.
    pub parts: Option<Parts>,
}

pub fn about_draft(problem: impl std::fmt::Display) -> String {
    format!("--draft-model: {problem}")
}

impl Candidate {
    /// Blocks while it downloads. `served` are the models that are loaded, or will be before this one.
    pub fn open(listed: &Listed, roster: &Roster, device: BackendChoice, served: &Records) -> Result<Self> {
        let (record, checkpoint, draft) = match &listed.source {
            Source::Whole(settings) => open_whole(&listed.key, settings, roster, device)?,
            Source::Lora(named) => open_lora(named, roster, served)?,
        };
        Ok(Self { record: Arc::new(record), checkpoint, draft, tokenizer_bytes: 0, parts: None })
    }
}

type Opened = (Record, Checkpoint, Option<Checkpoint>);

fn open_whole(key: &Key, settings: &ModelSettings, roster: &Roster, device: BackendChoice) -> Result<Opened> {
    let checkpoint = settings.open(Freshness::Cached)?;
    checkpoint.check_filled_to_the_end()?;
    if key.is_none() {
        roster.check_name(&checkpoint.name)?;
    }
    let draft = settings.of_draft().map(|draft| draft.open(Freshness::Cached)).transpose().map_err(about_draft)?;
    let needs = ModelNeeds {
        architecture: checkpoint.architecture,
        backend: settings.backend(device),
        draft: draft.as_ref().map(|draft| draft.architecture),
        has_adapters: false,
    };
    let mut record = Record::new(key.clone(), settings.clone(), &checkpoint, needs)?;
    let (version, draft_stamp) = (&mut record.version, draft.as_ref().map(Checkpoint::weights_stamp));
    // The tokenizer gives the sample that the weights are rounded for, and the count of tokens that can be drawn.
    version.weights = stamp((version.weights, record.tokenizer_files, needs.backend.precision(), draft_stamp));
    version.stamp = stamp((version.stamp, version.weights));
    record.text = Some(checkpoint.text.to_keep());
    Ok((record, checkpoint, draft))
}

fn open_lora(named: &NamedModel, roster: &Roster, served: &Records) -> Result<Opened> {
    let adapter = Unmerged::open(&named.source, Freshness::Cached)?;
    let choice = choose_base(named, &adapter, roster, served)?;
    if roster.get(&choice.key).is_some_and(|listed| listed.whole().is_none()) {
        return Err("base_model: that is an adapter too, and a base must be a whole model".into());
    }
    let base = served.get(&choice.key).filter(|_| roster.position(&choice.key).is_some());
    let Some((base, text)) = base.and_then(|base| Some((base, base.text.clone()?))) else {
        let name = choice.key.as_deref().map_or("--model".into(), quoted);
        return Err(format!("its base, {name}, is not being served").into());
    };
    let settings = named.over(ModelSettings {
        chat_template: base.settings.chat_template.clone().filter(|_| !adapter.has_template()),
        defaults: base.settings.defaults.clone(),
        assumed: base.settings.assumed.clone(),
        generation_defaults: base.settings.generation_defaults,
        ..ModelSettings::default()
    })?;
    let needs = base.version.needs;
    let checkpoint =
        adapter.assuming(&settings.assumed).over(needs.architecture, text, settings.tokenizer.as_deref())?;
    let mut record = Record::new(Some(named.name.clone()), settings, &checkpoint, needs)?;
    let version = &mut record.version;
    let factors = std::mem::replace(&mut version.weights, base.version.weights);
    version.adapter = Some(Adapter { base: choice.key.clone(), stamp: factors, bytes: Lora::bytes_for(&checkpoint) });
    version.stamp = stamp((version.stamp, factors, base.version.stamp));
    record.base = Some(choice);
    Ok((record, checkpoint, None))
}

fn choose_base(named: &NamedModel, adapter: &Unmerged, roster: &Roster, served: &Records) -> Result<Base> {
    let is_default_plain = served.get(roster.default_key()).is_some_and(|default| !default.is_merged);
    let shared = roster.whole_models().next().filter(|(_, own)| own.is_base_shared && is_default_plain);
    let Some(name) = named.over(ModelSettings::default())?.base.or(shared.and_then(|(_, own)| own.base.clone())) else {
        let before = served.get(&Some(named.name.clone())).and_then(|record| record.base.as_ref());
        return Ok(Base::find(adapter.named_base(), roster, before)?);
    };
    // The model from `--model` gets its name from its files, so the roster does not know it.
    let by_files = || served.get(&None).map(|record| &record.version).filter(|version| version.names[0] == name);
    let by_source = || Some(roster.whole_models().find(|(_, own)| is_same_model(&name, &own.source))?.0);
    let key = roster.owner(&name).or_else(|| Some(&by_files()?.key)).or_else(by_source);
    Ok(Base::chosen(key.ok_or_else(|| format!("base_model: no model is served as {}", quoted(&name)))?.clone()))
}

impl Record {
    /// The stamps cover only this checkpoint and these settings. The caller adds a base or a draft model.
    fn new(key: Key, settings: ModelSettings, checkpoint: &Checkpoint, needs: ModelNeeds) -> Result<Self> {
        let mut names = vec![key.clone().unwrap_or_else(|| checkpoint.name.clone())];
        for alias in &settings.aliases {
            if !alias.is_empty() && !names.contains(alias) {
                names.push(alias.clone());
            }
        }
        // A tokenizer that was built on a guess is not handed to a model that does not accept the guess.
        let guesses = [Assumption::PlainTokenizer, Assumption::PaddedTable].map(|one| settings.assumed.contains(&one));
        let files = checkpoint.tokenizer_files()?;
        let tokenizer_files = stamp((checkpoint.tokenizer_stamp()?, guesses, files.is_class_stated));
        let template = settings.chat_template.as_deref().map(text_file::read);
        let source = template.as_ref().and_then(|read| read.as_deref().ok()).or(files.chat_template.as_deref());
        let has_template = template.is_some() || source.is_some();
        let compiling_bytes = if has_template { compiling_bytes(source.unwrap_or_default()) } else { 0 };
        let small_files = (tokenizer_files, checkpoint.settings_stamp(), &template, &checkpoint.revision);
        let version = Version {
            id: NEXT_VERSION_ID.fetch_add(1, Relaxed),
            stamp: stamp((small_files, &names, format!("{settings:?}"))),
            weights: checkpoint.weights_stamp(),
            own_bytes: Classifier::bytes(checkpoint) + unusual_bytes(checkpoint, &settings, source.unwrap_or_default()),
            loading_bytes: checkpoint.merging_bytes(),
            probing_bytes: measuring_bytes(checkpoint)?.max(compiling_bytes),
            adapter: None,
            tokenizer: None,
            key,
            names,
            needs,
        };
        Ok(Self { version, settings, tokenizer_files, text: None, base: None, is_merged: checkpoint.adapter.is_some() })
    }
}
