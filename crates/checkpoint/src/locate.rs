//! Resolves the value of `--model` or `--tokenizer` to a path.

use std::path::{Path, PathBuf};

use super::format::{Adapter, CheckpointError, NANOGPT_CHECKPOINT, Result};
pub use super::hub::GPT2;
use super::hub::{self, Freshness, Gathered, Reference, SnapshotPath, Wanted};

const MODELS_FOLDER: &str = "models";
/// The extensions of single-file models, which are named after the file.
const NAMED_EXTENSIONS: [&str; 5] = ["gguf", "tar", "bin", "pt", "pth"];

#[derive(Default)]
pub struct Located {
    /// The model's name in the API.
    pub name: String,
    pub path: PathBuf,
    /// Whether the user named one file, and not its folder or its repository.
    pub is_file_named: bool,
    /// The commit of a model from the hub.
    pub revision: Option<String>,
    /// The hub cache's folder for the tokenizer, which may be above the weights.
    pub tokenizer: Option<PathBuf>,
}

/// Tries a path, a name under `models/`, an official size and a hub id, in that order.
pub fn model(typed: &str, with_tokenizer: bool, freshness: Freshness) -> Result<Located> {
    if let Some(path) = local(typed) {
        return Ok(Located {
            name: local_name(&path),
            is_file_named: path.is_file(),
            path,
            revision: None,
            tokenizer: None,
        });
    }
    let (reference, wanted) = (reference(typed)?, if with_tokenizer { Wanted::Both } else { Wanted::Weights });
    let Gathered { path, tokenizer } = hub::fetch(reference, wanted, freshness)?;
    let (name, is_file_named) = (reference.id.to_owned(), reference.file.is_some());
    let revision = SnapshotPath::parse(&path.to_string_lossy()).map(|snapshot| snapshot.commit);
    Ok(Located { name, revision, path, is_file_named, tokenizer })
}

/// Whether the base that an adapter names is the folder, file or hub repository that is `served`. An adapter that
/// names no revision fits any.
pub fn is_same_model(base: &str, served: &str) -> bool {
    if let Some(path) = local(base) {
        return path
            .canonicalize()
            .is_ok_and(|path| local(served).and_then(|other| other.canonicalize().ok()) == Some(path));
    }
    let (Some(base), Some(served)) = (on_hub(base), on_hub(served)) else { return false };
    // The hub redirects this name, as it does those of OpenAI's models.
    let [first, second] = [base.id, served.id].map(|id| if id == "distilgpt2" { "distilbert/distilgpt2" } else { id });
    first.eq_ignore_ascii_case(second) && ["main", served.revision].contains(&base.revision)
}

/// Finds a model on this machine, at a path or in the hub's cache.
pub fn at_hand(typed: &str) -> Option<PathBuf> {
    local(typed).or_else(|| hub::cached_weights(Reference::parse(typed)?))
}

pub fn on_hub(typed: &str) -> Option<Reference<'_>> {
    Reference::parse(typed).filter(|_| local(typed).is_none())
}

/// The hub id of a snapshot's own folder.
pub fn id_of_snapshot(path: &str) -> Option<String> {
    SnapshotPath::parse(path).filter(|snapshot| snapshot.is_root).map(|snapshot| snapshot.id)
}

/// The value of `--base-model` that an adapter's config stands for. A relative path may start from the adapter's folder.
pub fn base_of(adapter: &Adapter) -> Option<String> {
    let named = adapter.config.base_model_name_or_path.as_ref().filter(|name| !name.is_empty())?;
    let nearby = adapter.config_file.path.with_file_name(named);
    Some(match &adapter.config.revision {
        _ if local(named).is_some() => named.clone(),
        _ if nearby.exists() => nearby.display().to_string(),
        Some(revision) => format!("{}@{revision}", id_of_snapshot(named).as_ref().unwrap_or(named)),
        None => id_of_snapshot(named).unwrap_or_else(|| named.clone()),
    })
}

pub fn tokenizer(typed: &str, freshness: Freshness) -> Result<PathBuf> {
    local(typed).map_or_else(|| Ok(hub::fetch(reference(typed)?, Wanted::Tokenizer, freshness)?.path), Ok)
}

/// Finds a local path. Symlinks are not resolved, because the hub cache's point to blobs with no useful name.
pub fn local(typed: &str) -> Option<PathBuf> {
    // TensorFlow names a checkpoint by the common prefix of its files.
    let exists = |path: &PathBuf| path.exists() || path.with_added_extension("index").is_file();
    [PathBuf::from(typed), Path::new(MODELS_FOLDER).join(typed)].into_iter().find(exists)
}

/// Names a local model after one component of its path, so that clients do not learn the server's folders.
fn local_name(path: &Path) -> String {
    let generic = |name: &str| {
        name == NANOGPT_CHECKPOINT || name.starts_with("pytorch_model") || name.starts_with("adapter_model")
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let folder = match name.rsplit_once('.') {
        _ if path.is_dir() => path.to_owned(),
        Some((stem, extension)) if NAMED_EXTENSIONS.contains(&extension) && !generic(&name) => return stem.to_owned(),
        _ => path.with_file_name("."),
    };
    let absolute = if folder.ends_with("..") { folder.canonicalize() } else { std::path::absolute(&folder) };
    absolute.unwrap_or(folder).file_name().map_or("gpt2".into(), |name| name.to_string_lossy().into_owned())
}

fn reference(typed: &str) -> Result<Reference<'_>> {
    let hint = if typed.contains('"') {
        "; its quotation mark is part of the name, as when a quoted Windows path ends with a backslash"
    } else if typed.contains(char::is_control) {
        "; it holds a control character, as when the backslashes of a Windows path are read as escapes"
    } else {
        ""
    };
    let problem =
        format!("no such folder or file, here or under {MODELS_FOLDER}/, and not a hub id such as owner/name{hint}");
    Reference::parse(typed).ok_or_else(|| CheckpointError::new(typed, problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_path_is_never_sent_to_the_hub() {
        for path in ["./missing", "/no/such", "../x", "a/b/c", "", r"C:\models\x", "a/b@../x", "a/b:../x", "a/b@"] {
            assert!(reference(path).is_err(), "{path}");
        }
        for path in ["C:model", r"d:runs\x.gguf", "C:/models/x", r"\\host\share\x", r"runs\x"] {
            assert!(reference(path).is_err(), "{path}");
        }
        for (mangled, cause) in [(r#"C:\my model" --port 1"#, "ends with a backslash"), ("C:\temp\new", "escapes")] {
            assert!(reference(mangled).unwrap_err().to_string().ends_with(cause), "{mangled}");
        }
        let expected = Reference { id: GPT2, typed_id: "gpt2", revision: "refs/pr/1", file: Some("q/m.gguf") };
        assert_eq!(reference("gpt2@refs/pr/1:q/m.gguf").unwrap(), expected);
    }

    #[test]
    fn a_local_model_is_named_after_its_folder_or_its_one_file() {
        for path in ["plain", "plain/", "plain/model.safetensors"].map(testing::fixture) {
            assert_eq!(model(path.to_str().unwrap(), true, Freshness::Cached).unwrap().name, "plain");
        }
        for (path, name) in
            [("out/ckpt.pt", "out"), ("a/poems.Q8_0.gguf", "poems.Q8_0"), ("run1/model-9.index", "run1")]
        {
            assert_eq!(local_name(Path::new(path)), name);
        }
    }
}
