//! The texts of one call to the model.

use super::selection::Selection;
use crate::jobs::records::MAX_RECORD_BYTES;
use crate::memory::heap_bytes;
use crate::service::{Joined, MAX_SEQUENCES};

/// A long group goes to the model in pieces of about this size, each with the group's earlier text as its context.
const PIECE_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub struct Excerpt {
    pub texts: Vec<String>,
    /// How many texts each group has. With no groups, each text stands alone.
    pub groups: Vec<usize>,
    /// One for each group or lone text.
    pub contexts: Vec<String>,
    /// Whether the last group goes on after the excerpt, with no space.
    pub runs_on: bool,
}

impl Excerpt {
    pub fn bytes(&self) -> usize {
        self.texts.iter().chain(&self.contexts).map(|text| heap_bytes(text.len()) + size_of::<String>()).sum()
    }

    /// Each context, with the texts that follow it.
    pub fn runs(&self) -> impl Iterator<Item = (&str, &[String])> {
        let mut rest = &self.texts[..];
        self.contexts.iter().enumerate().map(move |(run, context)| {
            let texts;
            (texts, rest) = rest.split_at(self.groups.get(run).copied().unwrap_or(1));
            (&**context, texts)
        })
    }
}

/// Joins a group's rows, and says where to cut it into pieces.
#[derive(Default)]
pub struct GroupText {
    pub joined: Joined,
    /// The size of the latest piece.
    rows: usize,
    bytes: usize,
}

impl GroupText {
    /// Begins a new piece, and returns its context.
    pub fn cut(&mut self) -> String {
        (self.rows, self.bytes) = (0, 0);
        self.joined.text.clone()
    }

    /// Whether the piece should end before this text. That waits for a place where no token could span the cut.
    pub fn is_full_before(&self, text: &str, selection: &Selection) -> bool {
        let times_full = (self.bytes / PIECE_BYTES).max(self.rows / MAX_SEQUENCES);
        let is_apart = || self.joined.ending.is_apart_from(text, selection.separator.as_deref());
        times_full > 3 || times_full > 0 && is_apart()
    }

    /// `bytes` is the memory that the text's row takes.
    pub fn push(&mut self, text: &str, bytes: usize, selection: &Selection) -> Result<(), String> {
        self.joined.push(text, selection.separator.as_deref());
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + bytes);
        if self.joined.text.len() > MAX_RECORD_BYTES {
            return Err(format!("this group has more than the {MAX_RECORD_BYTES} bytes of text allowed"));
        }
        Ok(())
    }
}
