//! Turns what the user typed after `--model` into a folder and a name.

use std::path::{Path, PathBuf};

use super::{CheckpointError, Result, hub};

const MODELS_FOLDER: &str = "models";
const OFFICIAL_SIZES: [(&str, &str); 4] = [
    ("124M", "openai-community/gpt2"),
    ("355M", "openai-community/gpt2-medium"),
    ("774M", "openai-community/gpt2-large"),
    ("1558M", "openai-community/gpt2-xl"),
];

pub struct Located {
    /// What the API calls the model.
    pub name: String,
    pub folder: PathBuf,
}

/// Tries a path, a name under `models/`, an official size and a hub id, in that order.
pub fn locate(model: &str) -> Result<Located> {
    for path in [PathBuf::from(model), Path::new(MODELS_FOLDER).join(model)] {
        if let Ok(absolute) = path.canonicalize() {
            // A file stands for its folder. Its link is not followed: the hub's cache links to nameless blobs.
            let folder = if absolute.is_file() { path.with_file_name(".") } else { path };
            // Clients have no business knowing the server's folders.
            let named =
                if folder.ends_with("..") { absolute } else { std::path::absolute(&folder).unwrap_or(absolute) };
            let name = named.file_name().map_or("gpt2".into(), |name| name.to_string_lossy().into_owned());
            return Ok(Located { name, folder });
        }
    }
    let id = official_id(model).unwrap_or(model);
    if !is_hub_id(id) {
        let problem = format!("no such folder, here or under {MODELS_FOLDER}/, and not a hub id such as owner/name");
        return Err(CheckpointError::new(model, problem));
    }
    Ok(Located { name: id.to_owned(), folder: hub::fetch(id)? })
}

/// Also knows the hub's old names without an owner, such as `gpt2-xl`.
fn official_id(model: &str) -> Option<&'static str> {
    let matches = |size: &str, id: &str| size.eq_ignore_ascii_case(model) || id.rsplit('/').next() == Some(model);
    OFFICIAL_SIZES.iter().find(|(size, id)| matches(size, id)).map(|&(_, id)| id)
}

fn is_hub_id(id: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|next| next.is_ascii_alphanumeric() || "-_.".contains(next))
    };
    id.split('/').count() <= 2 && id.split('/').all(is_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_old_names_are_the_official_models() {
        assert_eq!(official_id("124m"), Some("openai-community/gpt2"));
        assert_eq!(official_id("1558M"), Some("openai-community/gpt2-xl"));
        assert_eq!(official_id("gpt2-medium"), Some("openai-community/gpt2-medium"));
        assert_eq!(official_id("distilgpt2"), None);
    }

    #[test]
    fn a_mistyped_path_is_never_sent_to_the_hub() {
        for path in ["./missing", "/no/such", "../x", "a/b/c", "", r"C:\models\x"] {
            assert!(!is_hub_id(path), "{path}");
        }
        assert!(is_hub_id("distilbert/distilgpt2"));
    }

    #[test]
    fn a_local_model_is_named_after_its_folder() {
        for path in ["tests/fixtures/plain", "tests/fixtures/plain/", "tests/fixtures/plain/model.safetensors"] {
            let located = locate(path).unwrap();
            assert_eq!(located.name, "plain");
            assert!(located.folder.join("config.json").is_file());
        }
    }
}
