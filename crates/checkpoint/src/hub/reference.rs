//! Parses a reference to a model on the hub.

use crate::format::stays_inside;

const OFFICIAL_SIZES: [(&str, &str); 4] = [
    ("124M", GPT2),
    ("355M", "openai-community/gpt2-medium"),
    ("774M", "openai-community/gpt2-large"),
    ("1558M", "openai-community/gpt2-xl"),
];
pub const GPT2: &str = "openai-community/gpt2";

/// `owner/name[@revision][:file]`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reference<'a> {
    /// The repository's present id.
    pub id: &'a str,
    /// The id as it was given, which may be an older one. Python names a cache's folder after it.
    pub typed_id: &'a str,
    pub revision: &'a str,
    pub file: Option<&'a str>,
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (text, file) = text.split_once(':').map_or((text, None), |(text, file)| (text, Some(file)));
        let (id, revision) = text.split_once('@').unwrap_or((text, "main"));
        let is_name = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|next| next.is_ascii_alphanumeric() || "-_.".contains(next))
        };
        let is_drive = id.len() == 1 && file.is_some();
        let is_id = !is_drive && id.split('/').count() <= 2 && id.split('/').all(is_name);
        let official = || OFFICIAL_SIZES.iter();
        let typed_id = official().find(|(size, _)| size.eq_ignore_ascii_case(id)).map_or(id, |(_, full)| full);
        let reference = Self {
            id: official().find(|(_, full)| without_owner(full) == id).map_or(typed_id, |(_, full)| full),
            typed_id,
            revision,
            file,
        };
        (is_id && stays_inside(revision) && file.is_none_or(stays_inside)).then_some(reference)
    }

    /// Whether it is one of OpenAI's four models.
    pub(super) fn is_official(&self) -> bool {
        OFFICIAL_SIZES.iter().any(|(_, id)| *id == self.id)
    }

    /// The ids that the model may be cached under, the typed one first. OpenAI's models once had no owner.
    pub(super) fn cache_names(&self) -> impl Iterator<Item = &'a str> {
        let other = if self.typed_id == self.id { without_owner(self.id) } else { self.id };
        std::iter::once(self.typed_id).chain(self.is_official().then_some(other))
    }
}

fn without_owner(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_old_names_are_the_official_models() {
        for (typed, id, cache_names) in [
            ("124m", GPT2, &[GPT2, "gpt2"][..]),
            ("1558M", "openai-community/gpt2-xl", &["openai-community/gpt2-xl", "gpt2-xl"]),
            ("gpt2-medium", "openai-community/gpt2-medium", &["gpt2-medium", "openai-community/gpt2-medium"]),
            ("distilgpt2", "distilgpt2", &["distilgpt2"]),
            ("team/gpt2", "team/gpt2", &["team/gpt2"]),
        ] {
            let reference = Reference::parse(typed).unwrap();
            assert_eq!((reference.id, &Vec::from_iter(reference.cache_names())[..]), (id, cache_names));
        }
    }
}
