//! The fields of `/v1/surprisal`.

use super::field::Kind::{self, Integer, Json, Named, OneOf, Switch, Text};
use super::field::{Field, honoured};
use super::overrides::COUNT;
use super::route::Route::Surprisal;
use super::route_fields::{LAYERS, POSITIVE};

/// The most of the likeliest tokens at each scored position.
pub const MAX_ALTERNATIVES: usize = 100;

const CELLS: Kind = Json(r#"{"type": "array", "items": {"type": ["string", "number", "null"]}}"#);
const COUNTS: Kind = Json(r#"{"type": "array", "items": {"type": "integer", "minimum": 0}}"#);

#[rustfmt::skip]
pub const SCORING_FIELDS: &[Field] = &[
    honoured("input", Named("Prompts"), "A text of any length, a list of token ids, or a list of either.").on(&[Surprisal]).required(),
    honoured("context", Named("Prompts"), "Read first but not scored: one for all texts, or one for each.").on(&[Surprisal]),
    honoured("separator", Text, "Put after a context and between a group's rows. By default a space, where a writer would put one.")
        .on(&[Surprisal]),
    honoured("trim", Switch, "Remove the white space around each text and context. Default false, or true for a table.")
        .on(&[Surprisal]),
    honoured("add_bos", Switch, "Begin with the document-start token, so that the first word has a score too. Default true.")
        .off_at(&[]).on(&[Surprisal]),
    honoured("bow_correction", Switch, "Apply the word-boundary correction of Pimentel and Meister (2024).").on(&[Surprisal]),
    honoured("stride", POSITIVE, "How far each window of a text longer than the context moves. Default half the context.")
        .on(&[Surprisal]),
    honoured("context_words", COUNT, "Score each word after only this many words before it.").on(&[Surprisal]),
    honoured("layer", LAYERS, "Score with the logit lens at this index into `hidden_states`. With several, each text has an entry for each.")
        .on(&[Surprisal]),
    honoured("summary_only", Switch, "Leave out `text`, `tokens` and `words`.").on(&[Surprisal]),
    honoured("entropy", Switch, "Give each token its `entropy` and `rank`, and each word those of its first token that is not white space.")
        .on(&[Surprisal]),
    honoured("variance", Switch, "Give those, and the `variance` of the natural log-probability under the model's distribution.")
        .on(&[Surprisal]),
    honoured("alternatives", Integer(0.0, MAX_ALTERNATIVES as f64), "Give each token and word this many of the likeliest tokens there.")
        .off_at(&["0"]).on(&[Surprisal]),
    honoured("page", COUNTS, "`[from, to]` scores only those words of each text, or rows of each group. They count from 0, and `to` is left out.")
        .on(&[Surprisal]),

    honoured("table", Switch, "`input` is a table's column, so stop where it has two readings. The next four imply this.").on(&[Surprisal]),
    honoured("group_by", CELLS, "Each row's group, whose rows are scored as one text.").on(&[Surprisal]),
    honoured("order_by", CELLS, "Each row's place in its group. Rows may then come in any order, and any number of times.").on(&[Surprisal]),
    honoured("one_text", Switch, "All rows are one group.").on(&[Surprisal]),
    honoured("missing", OneOf(&["\"text\"", "\"empty\""]), "What a row such as `NA` is.").on(&[Surprisal]),
    honoured("isolated", Switch, "Whether single words are a word list. False stops at them even without `table`.").on(&[Surprisal]),
    honoured("allow_gaps", Switch, "Accept gaps in whole-numbered places.").on(&[Surprisal]),
    honoured("allow_repeats", Switch, "Accept a group that repeats itself, or each of its words.").on(&[Surprisal]),
    honoured("row_numbers", COUNTS, "Each row's number in its table, for messages. Without `order_by`, a group's must be consecutive.")
        .on(&[Surprisal]),
    honoured("check_only", Switch, "Make a table's stops, and score nothing.").on(&[Surprisal]),
];
