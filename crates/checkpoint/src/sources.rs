//! Opens a model from all that names it: its weights, any adapter's base, and its tokenizer.

use std::path::Path;

use tracing::subscriber::{self, NoSubscriber};

use super::format::{self, Adapter, Contents, Manifest, Updates};
use super::locate::{self, Located};
use super::merge::Merger;
use super::reader::Reader;
use super::{
    Activation, Adapted, Architecture, Assumption, Checkpoint, CheckpointError, Freshness, GPT2_END_TOKEN, Result,
    TextFiles, quoted, stamp,
};

/// GPT-2's vocabulary size, plain and as nanoGPT pads it.
const GPT2_VOCABS: [usize; 2] = [50257, 50304];

/// The values of `--model`, `--tokenizer`, `--base-model`, `--activation` and `--assume`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sources<'a> {
    pub model: &'a str,
    pub tokenizer: Option<&'a str>,
    pub base: Option<&'a str>,
    pub activation: Option<Activation>,
    pub assumed: &'a [Assumption],
    /// Whether `base` is for other adapters, unless this model is one.
    pub is_base_shared: bool,
}

/// How a model is related to the base that an adapter names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kinship {
    Same,
    Other,
    /// The base is not here to be compared.
    Unknown,
}

impl Kinship {
    /// Reads the weights of both if `base` is on this machine, up to their first difference.
    pub fn of(base: &str, model: Sources) -> Self {
        let by_name = |served: &str| {
            let are_on_hub = locate::on_hub(base).is_some() && locate::on_hub(served).is_some();
            are_on_hub.then(|| if locate::is_same_model(base, served) { Self::Same } else { Self::Other })
        };
        let open = || {
            let (located, manifest, updates, _) = gather(model, Freshness::Cached)?;
            Ok(Checkpoint::new(located, manifest, updates))
        };
        match by_name(model.model).unwrap_or_else(|| Self::by_weights(base, open)) {
            Self::Unknown => {
                let other = locate::id_of_snapshot(model.model).and_then(|id| by_name(&id));
                other.filter(|&kinship| kinship == Self::Other && !base.contains('@')).unwrap_or(Self::Unknown)
            }
            known => known,
        }
    }

    fn by_weights(base: &str, open: impl FnOnce() -> Result<Checkpoint>) -> Self {
        let compare = || {
            let path = locate::at_hand(base)?;
            let (Contents::Model(manifest) | Contents::Adapter(_, Some(Ok(manifest)))) = format::open(&path).ok()?
            else {
                return None;
            };
            Checkpoint::bare(*manifest).has_same_weights(&mut open().ok()?).ok()
        };
        // What there is to say of a model is logged when it is opened to be served.
        match subscriber::with_default(NoSubscriber::new(), compare) {
            Some(true) => Self::Same,
            Some(false) => Self::Other,
            None => Self::Unknown,
        }
    }
}

impl Checkpoint {
    /// Downloads the files if need be.
    pub fn open(sources: Sources, freshness: Freshness) -> Result<Self> {
        let (located, mut manifest, updates, adapter) = gather(sources, freshness)?;
        let mut assumed = sources.assumed.to_vec();
        assumed.extend(sources.activation.map(|_| Assumption::Activation));
        manifest.doubts.iter().try_for_each(|doubt| doubt.settle(&assumed))?;
        choose_tokenizer(&mut manifest, sources.tokenizer, &located, freshness)?;
        manifest.architecture.activation = sources.activation.unwrap_or(manifest.architecture.activation);
        Ok(Self { adapter, assumed, ..Self::new(located, manifest, updates) })
    }

    /// A checkpoint that is only to be compared with another.
    fn bare(manifest: Manifest) -> Self {
        Self::new(Located::default(), manifest, Updates::new())
    }

    fn new(located: Located, manifest: Manifest, updates: Updates) -> Self {
        let Manifest { format, file, architecture, tensors, text, .. } = manifest;
        Self {
            name: located.name,
            revision: located.revision,
            format,
            file: file.path.to_path_buf(),
            architecture,
            text,
            adapter: None,
            assumed: Vec::new(),
            tensors,
            reader: Reader::default(),
            merger: Merger::new(updates),
            digest: Default::default(),
        }
    }
}

/// To name the weights' own file is to ask for them without an adapter that has lost its weights.
fn open_located(located: &Located) -> Result<Contents> {
    let mut contents = format::open(&located.path)?;
    if let Contents::Model(model) = &mut contents
        && located.is_file_named
        && model.file.path.file_name() == located.path.file_name()
    {
        model.doubts.retain(|doubt| doubt.assumption != Assumption::NoAdapter);
    }
    Ok(contents)
}

/// Finds the weights, and lays any adapter over its base.
fn gather(sources: Sources, freshness: Freshness) -> Result<(Located, Manifest, Updates, Option<Adapted>)> {
    let mut located = locate::model(sources.model, sources.tokenizer.is_none(), freshness)?;
    match open_located(&located)? {
        Contents::Model(model) if sources.base.is_some() && !sources.is_base_shared => {
            Err(model.file.error("this is a whole model and not an adapter, so leave out --base-model"))
        }
        Contents::Model(model) => Ok((located, *model, Updates::new(), None)),
        Contents::Adapter(adapter, beside) => {
            let (base, name) = match beside.filter(|_| sources.base.is_none()) {
                Some(beside) => (check_beside(&adapter, *beside?)?, "the weights beside it".to_owned()),
                None => open_base(&adapter, sources, &mut located, freshness)?,
            };
            let kind = if adapter.config.uses_dora() { "DoRA" } else { "LoRA" };
            let adapted = Adapted { kind, file: adapter.file.path.to_path_buf(), base: name };
            let (manifest, updates) = adapter.apply(base)?;
            Ok((located, manifest, updates, Some(adapted)))
        }
    }
}

/// The weights beside an adapter may have it merged in already, or be another model's.
fn check_beside(adapter: &Adapter, beside: Manifest) -> Result<Manifest> {
    let is_other =
        |named: &String| Kinship::by_weights(named, || Ok(Checkpoint::bare(beside.clone()))) == Kinship::Other;
    let Some(named) = locate::base_of(adapter).filter(is_other) else { return Ok(beside) };
    Err(adapter.config_file.error(format!(
        "it was trained on {named}, and the weights beside it are others; give --base-model {named} or --base-model \
         {}, or if the adapter is merged into those already, move its files away",
        beside.file.path.display()
    )))
}

/// An adapter that is to share the weights of a base that is already served.
pub struct Unmerged {
    located: Located,
    adapter: Box<Adapter>,
    assumed: Vec<Assumption>,
}

impl Unmerged {
    pub fn open(source: &str, freshness: Freshness) -> Result<Self> {
        let located = locate::model(source, true, freshness)?;
        match format::open(&located.path)? {
            Contents::Adapter(adapter, None) => Ok(Self { located, adapter, assumed: Vec::new() }),
            Contents::Adapter(adapter, Some(beside)) => {
                beside?;
                Err(adapter.file.error("its base's weights are beside it, so it shares none; serve it with --serve"))
            }
            Contents::Model(model) => {
                Err(model.file.error("this is a whole model and not an adapter; serve it with --serve"))
            }
        }
    }

    /// Whether a folder holds an adapter's config or its weights.
    pub fn is_in(folder: &Path) -> bool {
        format::holds_adapter(folder, false)
    }

    /// As `is_in`, or whether the folder is a Trainer's, with adapters for its checkpoints.
    pub fn is_in_run(folder: &Path) -> bool {
        format::holds_adapter(folder, true)
    }

    /// The model that it was trained on, as a value of `--model`.
    pub fn named_base(&self) -> Option<String> {
        locate::base_of(&self.adapter)
    }

    pub fn has_template(&self) -> bool {
        self.adapter.tokenizer.iter().flatten().any(|files| files.chat_template.is_some())
    }

    pub fn assuming(self, assumed: &[Assumption]) -> Self {
        Self { assumed: assumed.to_vec(), ..self }
    }

    /// The checkpoint has the adapter's factors and any classifier's head, and none of the base's tensors.
    pub fn over(self, base: Architecture, text: TextFiles, tokenizer: Option<&str>) -> Result<Checkpoint> {
        let (mut manifest, updates) = self.adapter.apply_unmerged(base, text)?;
        manifest.doubts.iter().try_for_each(|doubt| doubt.settle(&self.assumed))?;
        choose_tokenizer(&mut manifest, tokenizer, &self.located, Freshness::Cached)?;
        Ok(Checkpoint { assumed: self.assumed, ..Checkpoint::new(self.located, manifest, updates) })
    }
}

/// Returns the adapter's base and its name. `own` gains the base's tokenizer if the adapter has none.
fn open_base(
    adapter: &Adapter,
    sources: Sources,
    own: &mut Located,
    freshness: Freshness,
) -> Result<(Manifest, String)> {
    let fail = |problem: String| adapter.config_file.error(format!("{problem}; name the base with --base-model"));
    let named = sources.base.map(str::to_owned).or_else(|| locate::base_of(adapter));
    let named = named.ok_or_else(|| fail("it names no base model".to_owned()))?;
    let needs_tokenizer =
        sources.tokenizer.is_none() && own.tokenizer.is_none() && matches!(adapter.tokenizer, Ok(None));
    let opened = locate::model(&named, needs_tokenizer, freshness).and_then(|base| Ok((open_located(&base)?, base)));
    let is_itself = |found: &Adapter| stamp(&found.file) == stamp(&adapter.file);
    match opened {
        Ok((Contents::Model(model), base)) => {
            own.tokenizer = own.tokenizer.take().or(base.tokenizer);
            Ok((*model, base.name))
        }
        Ok((Contents::Adapter(found, Some(beside)), base)) if is_itself(&found) => Ok((*beside?, base.name)),
        Ok((Contents::Adapter(..), _)) => {
            Err(fail(format!("its base {} is an adapter too, so export that first", quoted(&named))))
        }
        Err(error) if sources.base.is_some() => Err(error),
        Err(error) => Err(fail(format!("its base model cannot be opened ({error})"))),
    }
}

fn choose_tokenizer(
    manifest: &mut Manifest,
    chosen: Option<&str>,
    located: &Located,
    freshness: Freshness,
) -> Result<()> {
    let Manifest { file, architecture, text, .. } = manifest;
    let fetch = |tokenizer: &str| format::open_tokenizer(&locate::tokenizer(tokenizer, freshness)?);
    if let Some(chosen) = chosen {
        let mut chosen = fetch(chosen)?;
        let own_template = text.tokenizer.as_mut().ok().and_then(|own| own.take()?.chat_template);
        chosen.chat_template = chosen.chat_template.or(own_template);
        text.tokenizer = Ok(Some(chosen));
    } else if let (Ok(None), Some(folder)) = (&text.tokenizer, &located.tokenizer) {
        text.tokenizer = format::open_tokenizer(folder).map(Some);
    } else if matches!(text.tokenizer, Ok(None))
        && GPT2_VOCABS.contains(&architecture.vocab)
        && text.end_tokens.iter().all(|&id| id == GPT2_END_TOKEN)
    {
        tracing::info!("{} has no tokenizer, so GPT-2's is used", located.name);
        text.tokenizer = fetch(locate::GPT2).map(Some).map_err(|error: CheckpointError| {
            file.error(format!(
                "it has no tokenizer, and GPT-2's could not be fetched ({error}); name one with --tokenizer"
            ))
        });
    }
    Ok(())
}
