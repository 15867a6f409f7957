//! The fields of `/v1/surprisal`.

use super::field::Kind::{Switch, Text, Texts};
use super::field::{Field, honoured};
use super::route::Route::Surprisal;
use super::route_fields::POSITIVE;

#[rustfmt::skip]
pub const SCORING_FIELDS: &[Field] = &[
    honoured("input", Texts, "A text or a list of them, of any length.").on(&[Surprisal]).required(),
    honoured("context", Texts, "Read first but not scored: one for all texts, or one for each.").on(&[Surprisal]),
    honoured("separator", Text, "Put between a context and its text. By default a space, unless white space is there already.")
        .on(&[Surprisal]),
    honoured("add_bos", Switch, "Begin with the document-start token, so that the first word has a score too. Default true.")
        .off_at(&[]).on(&[Surprisal]),
    honoured("bow_correction", Switch, "Apply the word-boundary correction of Pimentel and Meister (2024).").on(&[Surprisal]),
    honoured("stride", POSITIVE, "How far each window of a text longer than the context moves. Default half the context.")
        .on(&[Surprisal]),
    honoured("summary_only", Switch, "Leave out `text`, `tokens` and `words`.").on(&[Surprisal]),
    honoured("entropy", Switch, "Give each token its `entropy` and `rank`, and each word those of its first token.")
        .on(&[Surprisal]),
];
