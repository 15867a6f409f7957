//! Parses a reference to a model on the hub.

use crate::checkpoint::format::stays_inside;

/// `owner/name[@revision][:file]`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reference<'a> {
    pub id: &'a str,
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
        let is_id = id.split('/').count() <= 2 && id.split('/').all(is_name);
        (is_id && stays_inside(revision) && file.is_none_or(stays_inside)).then_some(Self { id, revision, file })
    }
}
