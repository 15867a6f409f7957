//! Chooses which of a repository's files a model needs.

use std::path::{Path, PathBuf};

use super::cache::Lookup;
use super::reference::Reference;
use crate::format::{
    ADAPTER_CONFIG, ADAPTER_WEIGHTS, CONFIG, CheckpointError, DEFINITION_FILES, Folder, GENERATION_CONFIG,
    NANOGPT_CHECKPOINT, Result, SETTINGS_FILES, TOKENIZER_JSON, WEIGHTS, configured_weights, shard_names, stays_inside,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Weights,
    Tokenizer,
    Both,
}

type Get<'a> = &'a mut dyn FnMut(&str) -> Result<Lookup>;

pub struct Gathered {
    /// The weights or the named file, or the folder if only a tokenizer was wanted.
    pub path: PathBuf,
    pub tokenizer: Option<PathBuf>,
}

/// How much a file matters to a model that can be loaded without it.
#[derive(Clone, Copy)]
pub enum Need {
    /// It could change the answers, and many models have it.
    Usual,
    /// It could change the answers, but few models have it, and transformers may never ask for it.
    Unusual,
    /// Another file serves in its place, such as another form of the weights.
    Spare,
}

/// A file that is neither in the cache nor known to be absent.
pub struct Gap {
    pub file: String,
    /// Whether the model is known to have it.
    pub exists: bool,
    pub need: Need,
}

pub struct Survey {
    pub gathered: Gathered,
    pub gaps: Vec<Gap>,
    /// The name of one of the files that were found.
    pub cached_file: String,
}

/// Requests files by their known names, which needs no listing and so works with any mirror.
pub fn gather(reference: Reference, wanted: Wanted, get: Get) -> Result<Survey> {
    let mut search = Search { get, gaps: Vec::new(), cached_file: String::new() };
    let gathered = search.model(reference, wanted)?;
    Ok(Survey { gathered, gaps: search.gaps, cached_file: search.cached_file })
}

struct Search<'a> {
    get: Get<'a>,
    gaps: Vec<Gap>,
    cached_file: String,
}

impl Search<'_> {
    /// The weights come last, so a download that is cut short leaves nothing that looks like a model.
    fn model(&mut self, reference: Reference, wanted: Wanted) -> Result<Gathered> {
        let fail = |problem: &str| CheckpointError::new(reference.id, problem);
        let missing =
            |file: &str| fail(&format!("the hub has no {file} for this model; check the name and the revision"));
        if let Some(file) = reference.file.filter(|file| file.ends_with(".gguf")) {
            return Ok(Gathered { path: self.file(file, Need::Usual)?.ok_or_else(|| missing(file))?, tokenizer: None });
        }
        // The named file's folder and those above it, each as a prefix of names.
        let named = reference.file.unwrap_or_default();
        let folders: Vec<&str> = named.rmatch_indices('/').map(|(slash, _)| &named[..=slash]).chain([""]).collect();
        // A config is in the same folder as the file that it describes.
        let beside = |name: &str| format!("{}{name}", folders[0]);
        // Weights that need a config do not load without it. An adapter seldom has one.
        let config = if wanted == Wanted::Tokenizer { None } else { self.file(&beside(CONFIG), Need::Unusual)? };
        if config.is_some() {
            self.file(&beside(GENERATION_CONFIG), Need::Usual)?;
        }
        let searched = match wanted {
            Wanted::Weights => &[],
            Wanted::Tokenizer => &folders[..1],
            // A trainer keeps one tokenizer at the root for the checkpoints in all its folders.
            Wanted::Both => &folders[..],
        };
        let tokenizer = searched.iter().find_map(|folder| self.tokenizer(folder).transpose()).transpose()?;
        if wanted == Wanted::Weights && config.is_some() {
            // Where the tokenizer that replaces the model's own has no chat template, the model's still applies.
            let earlier = self.gaps.len();
            self.tokenizer(folders[0])?;
            self.gaps[earlier..].iter_mut().for_each(|gap| gap.need = Need::Spare);
        }
        let mut adapter = None;
        // transformers asks for this file only where PEFT is installed.
        if wanted != Wanted::Tokenizer && self.file(&beside(ADAPTER_CONFIG), Need::Unusual)?.is_some() {
            adapter = self.first_form(folders[0], &ADAPTER_WEIGHTS)?.map(|(_, path)| path);
        }
        if let Some(file) = reference.file.filter(|file| !file.ends_with(".index.json")) {
            return Ok(Gathered { path: self.file(file, Need::Usual)?.ok_or_else(|| missing(file))?, tokenizer });
        }
        if wanted == Wanted::Tokenizer {
            return Ok(Gathered { path: tokenizer.clone().ok_or_else(|| missing("tokenizer"))?, tokenizer });
        }
        let index = reference.file.and_then(|file| file.rsplit('/').next());
        let configured =
            || configured_weights(&Folder::on_disk(config.as_ref()?.parent()?)).filter(|name| stays_inside(name));
        let chosen = index.map(str::to_owned).or_else(configured);
        let forms = match &chosen {
            Some(chosen) => &[chosen.as_str()][..],
            None if config.is_some() => &WEIGHTS,
            None => &[],
        };
        if let Some((form, path)) = self.first_form(folders[0], forms)? {
            if form.ends_with(".index.json") {
                let name = form.rsplit('/').next().unwrap_or(form);
                for shard in shard_names(&Folder::on_disk(&folder_of(&path)), name)? {
                    self.file(&beside(&shard), Need::Usual)?.ok_or_else(|| missing(&shard))?;
                }
            }
            return Ok(Gathered { path, tokenizer });
        }
        if let Some(chosen) = chosen {
            return Err(missing(&chosen));
        }
        let path = self.file(NANOGPT_CHECKPOINT, Need::Unusual)?.or(adapter).ok_or_else(|| {
            fail(&format!(
                "no such path, and the hub has no {} by this name and revision; check them, set HF_TOKEN if the model \
                 is private, or name one file, as in owner/name:model.gguf",
                if config.is_some() { "safetensors or PyTorch weights" } else { "model" }
            ))
        })?;
        Ok(Gathered { path, tokenizer })
    }

    /// Returns the tokenizer's folder in the cache, if the repository has one under this prefix.
    fn tokenizer(&mut self, prefix: &str) -> Result<Option<PathBuf>> {
        let earlier = self.gaps.len();
        for names in DEFINITION_FILES {
            let Some(path) = self.file(&format!("{prefix}{}", names[0]), Need::Usual)? else { continue };
            // transformers asks for tokenizer.json and for the files of the tokenizer's own class, and for no others.
            for gap in self.gaps[earlier..].iter_mut().filter(|gap| gap.file[prefix.len()..] != *TOKENIZER_JSON) {
                gap.need = Need::Unusual;
            }
            for name in names[1..].iter().chain(&SETTINGS_FILES) {
                self.file(&format!("{prefix}{name}"), Need::Usual)?;
            }
            return Ok(Some(folder_of(&path)));
        }
        Ok(None)
    }

    /// Finds the first of several forms of the same weights.
    fn first_form<'a>(&mut self, prefix: &str, forms: &[&'a str]) -> Result<Option<(&'a str, PathBuf)>> {
        let earlier = self.gaps.len();
        for &form in forms {
            if let Some(path) = self.file(&format!("{prefix}{form}"), Need::Usual)? {
                self.gaps[earlier..].iter_mut().for_each(|gap| gap.need = Need::Spare);
                return Ok(Some((form, path)));
            }
        }
        Ok(None)
    }

    fn file(&mut self, name: &str, need: Need) -> Result<Option<PathBuf>> {
        match (self.get)(name)? {
            Lookup::Found(path) => {
                name.clone_into(&mut self.cached_file);
                return Ok(Some(path));
            }
            Lookup::Absent => {}
            Lookup::Uncached => self.gaps.push(Gap { file: name.to_owned(), exists: true, need }),
            Lookup::Unknown => self.gaps.push(Gap { file: name.to_owned(), exists: false, need }),
        }
        Ok(None)
    }
}

fn folder_of(file: &Path) -> PathBuf {
    file.parent().map(Path::to_owned).unwrap_or_default()
}
