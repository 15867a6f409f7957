//! Detects which format a path holds.

use std::path::Path;

use super::adapter::{self, Adapter};
use super::doubt::{Assumption, Doubt};
use super::error::{CheckpointError, Result};
use super::folder::Folder;
use super::manifest::Manifest;
use super::tokenizer_files::TokenizerFiles;
use super::torch::{self, TorchFile};
use super::{gguf, gguf_header, huggingface, llmc, nanogpt, tensorflow, trainer};

/// How many levels of subfolders are searched. gpt-2-simple writes `checkpoint/run1`.
const MAX_DEPTH: usize = 2;
/// An archive gets one more level, for its own top folder.
const MAX_ARCHIVE_DEPTH: usize = 3;
const MAX_CHOICES_SHOWN: usize = 8;
const MODEL_EXTENSIONS: [&str; 6] = ["gguf", "safetensors", "pt", "pth", "ckpt", "tar"];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Files that explain why a folder holds no usable model, with the error for each.
const DEAD_ENDS: [(&str, &str); 3] = [
    ("tf_model.h5", "Keras weights are not supported; load them in transformers 4 with from_tf=True, and save them"),
    (
        "flax_model.msgpack",
        "Flax weights are not supported; load them in transformers 4 with from_flax=True, and save them",
    ),
    (huggingface::CONFIG, "there is no model.safetensors or pytorch_model.bin beside it; download the weights too"),
];

pub enum Contents {
    Model(Box<Manifest>),
    /// An adapter, and the model whose weights are beside it, if any. A fault in those matters only if they are used.
    Adapter(Box<Adapter>, Option<Result<Box<Manifest>>>),
}

/// One of the files of a model that a search has found.
struct Found {
    folder: Folder,
    name: String,
    /// Says why it was chosen over others.
    note: Option<String>,
}

fn split(file: &Path) -> (Folder, String) {
    let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    (Folder::on_disk(file.parent().unwrap_or(file)), name)
}

/// A path may be a folder, an archive, or any one of a model's files.
pub fn open(path: &Path) -> Result<Contents> {
    if path.is_dir() {
        path.read_dir()
            .map_err(|error| CheckpointError::new(path, format!("cannot be read ({error}); check its permissions")))?;
        return Folder::on_disk(path).open_consistently(|folder| open_folder(folder, MAX_DEPTH));
    }
    let (folder, name) = split(path);
    folder.open_consistently(|folder| open_file(folder, &name))
}

pub fn open_tokenizer(path: &Path) -> Result<TokenizerFiles> {
    let (folder, name) = split(path);
    let found = if path.is_dir() {
        Folder::on_disk(path).open_consistently(TokenizerFiles::find)
    } else {
        folder.open_consistently(|folder| TokenizerFiles::with_file(folder, &name))
    };
    let needed =
        "tokenizer.json, vocab.json with merges.txt, encoder.json with vocab.bpe, vocab.txt, spiece.model or meta.pkl";
    found?.ok_or_else(|| CheckpointError::new(path, format!("holds no tokenizer; it needs {needed}")))
}

fn open_folder(folder: &Folder, depth: usize) -> Result<Contents> {
    let mut found = Vec::new();
    search(folder, depth, &mut found)?;
    match &found[..] {
        [Found { folder, name, note }] => {
            note.iter().for_each(|note| tracing::info!("{note}"));
            open_file(folder, name)
        }
        [] => Err(match DEAD_ENDS.iter().find(|(name, _)| folder.has(name)) {
            Some((name, problem)) => folder.child(name).error(problem),
            None => folder.error("holds no model; expected Hugging Face, TensorFlow 1, nanoGPT, llm.c or GGUF files"),
        }),
        several => {
            let paths = several.iter().take(MAX_CHOICES_SHOWN).map(|found| found.folder.path.join(&found.name));
            let paths: Vec<_> =
                paths.map(|path| path.strip_prefix(&folder.path).unwrap_or(&path).display().to_string()).collect();
            Err(folder.error(format!("holds several models; name one of {}", paths.join(", "))))
        }
    }
}

/// Collects one file for each model in the folder or, if it has none, in the folders inside it.
fn search(folder: &Folder, depth: usize, found: &mut Vec<Found>) -> Result<()> {
    let mut add = |folder: &Folder, names: Vec<String>, note: Option<String>| {
        found.extend(names.into_iter().map(|name| Found { folder: folder.clone(), name, note: note.clone() }));
    };
    let (own, names) = (model_files(folder)?, folder.names());
    if !own.is_empty() {
        let is_run = names.iter().any(|name| trainer::step_of(name).is_some() && !folder.has(name));
        let note = || format!("using the model at the top of {}, and none of its checkpoints", folder.path.display());
        add(folder, own, is_run.then(note));
        return Ok(());
    }
    let has_weights = |step: &Folder| has_adapter_weights(step) || !matches!(hugging_face_weights(step), Ok(None));
    let choice = trainer::choose(folder, has_weights)?;
    let is_run = choice.is_some();
    if let Some(trainer::Choice { name, note }) = choice {
        add(&folder.child(&name), model_files(&folder.child(&name))?, Some(note));
    }
    if depth > 0 && (is_run || !DEAD_ENDS.iter().any(|(name, _)| folder.has(name))) {
        for name in names.iter().filter(|name| !(folder.has(name) || is_run && trainer::is_checkpoint(name))) {
            if found.len() < MAX_CHOICES_SHOWN {
                search(&folder.child(name), depth - 1, found)?;
            }
        }
    }
    Ok(())
}

fn hugging_face_weights(folder: &Folder) -> Result<Option<String>> {
    // A clone may hold one form of the weights, and only a Git LFS pointer to another.
    let forms = huggingface::WEIGHTS.into_iter().filter(|name| folder.has(name));
    let usual = || forms.min_by_key(|name| folder.untracked().file(name).is_err()).map(str::to_owned);
    Ok(huggingface::named_weights(folder)?.or_else(usual))
}

fn has_adapter_weights(folder: &Folder) -> bool {
    adapter::WEIGHTS.iter().any(|name| folder.has(name))
}

/// Whether a folder holds an adapter's config or its weights. With `in_steps`, a Trainer's checkpoints count too.
pub fn holds_adapter(path: &Path, in_steps: bool) -> bool {
    let (folder, holds) =
        (Folder::on_disk(path), |folder: &Folder| folder.has(adapter::CONFIG) || has_adapter_weights(folder));
    holds(&folder)
        || in_steps && folder.names().iter().any(|name| trainer::step_of(name).is_some() && holds(&folder.child(name)))
}

fn model_files(folder: &Folder) -> Result<Vec<String>> {
    if let Some(name) = hugging_face_weights(folder)? {
        return Ok(vec![name]);
    }
    if let Some(save) = tensorflow::latest(folder)? {
        return Ok(vec![format!("{save}.index")]);
    }
    if folder.has(nanogpt::CHECKPOINT) {
        return Ok(vec![nanogpt::CHECKPOINT.to_owned()]);
    }
    if folder.has(adapter::CONFIG) || has_adapter_weights(folder) {
        return Ok(vec![adapter::CONFIG.to_owned()]);
    }
    let is_model = |name: &String| match name.rsplit_once('.') {
        // llm.c keeps its tokenizer, its data and its optimiser in other `.bin` files.
        Some((_, "bin")) => folder
            .untracked()
            .file(name)
            .is_ok_and(|file| file.is_some_and(|file| file.head(4).is_ok_and(|head| head == llmc::MAGIC))),
        Some((_, extension)) => {
            folder.has(name) && (MODEL_EXTENSIONS.contains(&extension) || extension.starts_with("data-00000"))
        }
        None => false,
    };
    Ok(folder.names().into_iter().filter(is_model).collect())
}

fn open_file(folder: &Folder, name: &str) -> Result<Contents> {
    let is_weights = || {
        huggingface::WEIGHTS.contains(&name)
            || hugging_face_weights(folder).is_ok_and(|own| own.as_deref() == Some(name))
    };
    let is_adapted = folder.has(adapter::CONFIG) && is_weights();
    if name == adapter::CONFIG || adapter::WEIGHTS.contains(&name) || is_adapted && has_adapter_weights(folder) {
        return Ok(Contents::Adapter(Box::new(Adapter::open(folder)?), weights_beside(folder).transpose()));
    }
    let mut contents = open_by_kind(folder, name)?;
    if is_adapted && let Contents::Model(model) = &mut contents {
        let problem = format!(
            "the adapter's weights are not beside it; add {}, or to serve the model without it, name the file {}",
            adapter::WEIGHTS[0],
            folder.path.join(name).display()
        );
        let config = folder.require(adapter::CONFIG, "check the path")?;
        model.doubts.push(Doubt::new(Assumption::NoAdapter, &config, problem));
    }
    Ok(contents)
}

/// As in transformers, an adapter applies to the weights that are beside it, if their config is there too.
fn weights_beside(folder: &Folder) -> Result<Option<Box<Manifest>>> {
    let Some(name) = hugging_face_weights(folder)?.filter(|_| folder.has(huggingface::CONFIG)) else { return Ok(None) };
    let file = folder.require(&name, "check the path")?;
    if name.ends_with(".bin") && TorchFile::open(&file).is_ok_and(|torch| huggingface::is_value_head(&torch)) {
        return Ok(None);
    }
    Ok(match open_by_kind(folder, &name)? {
        Contents::Model(model) => Some(model),
        Contents::Adapter(..) => None,
    })
}

/// Opens a file by its magic bytes if it has any, and otherwise by its name.
fn open_by_kind(folder: &Folder, name: &str) -> Result<Contents> {
    let model = |manifest| Contents::Model(Box::new(manifest));
    // TensorFlow names a checkpoint by a prefix, which is not itself a file.
    let save = if folder.has(&format!("{name}.index")) { Some(name) } else { tensorflow::save_of(name) };
    if let Some(save) = save {
        return tensorflow::open(folder, save).map(model);
    }
    let file = folder.require(name, "check the path")?;
    let (head, extension) = (file.head(512)?, name.rsplit('.').next().unwrap_or_default().to_lowercase());
    if let Some(index) = huggingface::index_of_shard(name).filter(|index| folder.has(index)) {
        return huggingface::open_sharded(folder, &index).map(model);
    }
    let manifest = match extension.as_str() {
        _ if head.is_empty() => Err(file.error("cut off: it is empty; download or copy it again")),
        "json" if name.ends_with(".index.json") => huggingface::open_sharded(folder, name),
        "safetensors" => huggingface::open_safetensors(folder, file),
        _ if head.starts_with(&llmc::MAGIC) => llmc::open(folder, &file),
        _ if head.starts_with(&gguf_header::MAGIC) || extension == "gguf" => gguf::open(folder, &file),
        _ if torch::is_torch(&head) => {
            let torch = TorchFile::open(&file)?;
            nanogpt::open(folder, &file, &torch)?.map_or_else(|| huggingface::open_torch(folder, file, &torch), Ok)
        }
        _ if head.starts_with(&GZIP_MAGIC) => Err(file.error("it is compressed; unpack it, or gunzip it to a .tar")),
        _ if folder.is_on_disk() && (head.get(257..262) == Some(b"ustar") || extension == "tar") => {
            return open_folder(&Folder::in_archive(&file)?, MAX_ARCHIVE_DEPTH);
        }
        // A config or tokenizer file stands for its folder.
        "json" | "txt" | "bpe" | "pkl" | "model" | "checkpoint" => return open_folder(folder, 0),
        _ => {
            Err(file.error("not a safetensors, PyTorch, llm.c, GGUF or tar file; check the path, or download it again"))
        }
    };
    manifest.map(model)
}
