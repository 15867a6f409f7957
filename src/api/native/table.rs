//! The fields of `/v1/surprisal` that hold a table's rows.

use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{IgnoredAny, SeqAccess};
use serde_json::value::RawValue;

use crate::api::error::Result;
use crate::api::exchange::Request;
use crate::api::prompts::Prompts;
use crate::params::Given;
use crate::params::values::{Count, List, visited};
use crate::service::{Columns, MAX_ROWS, Missing, Prompt, Rules, Scoring};

/// What reading and arranging take for a row, and for each byte of its cells.
const ROW_BYTES: usize = 640;
const CELL_COPIES: usize = 2;

#[derive(Deserialize)]
struct Switches<'a> {
    #[serde(borrow)]
    input: &'a RawValue,
    table: Option<bool>,
    trim: Option<bool>,
    one_text: Option<bool>,
    isolated: Option<bool>,
    missing: Option<Missing>,
    allow_gaps: Option<bool>,
    allow_repeats: Option<bool>,
    check_only: Option<bool>,
    /// Items of no size take no memory, so these can be counted before they are paid for.
    group_by: Option<Vec<IgnoredAny>>,
    order_by: Option<Vec<IgnoredAny>>,
    row_numbers: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
struct Lists {
    group_by: Option<List<Cell, MAX_ROWS>>,
    order_by: Option<List<Cell, MAX_ROWS>>,
    row_numbers: Option<List<Count, MAX_ROWS>>,
}

#[derive(Deserialize)]
struct Input<T> {
    input: T,
}

struct Cell(String);

visited!(Cell, "a string, a number or null", {
    fn visit_str<E>(self, text: &str) -> std::result::Result<Cell, E> {
        Ok(Cell(text.to_owned()))
    }

    fn visit_u64<E>(self, number: u64) -> std::result::Result<Cell, E> {
        Ok(Cell(number.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> std::result::Result<Cell, E> {
        Ok(Cell(number.to_string()))
    }

    fn visit_f64<E>(self, number: f64) -> std::result::Result<Cell, E> {
        // A large number is written with an exponent, so that it is no longer than it came.
        Ok(Cell(if number.fract() == 0.0 && number.abs() < 1e15 { number.to_string() } else { format!("{number:?}") }))
    }

    fn visit_unit<E>(self) -> std::result::Result<Cell, E> {
        Ok(Cell(String::new()))
    }
});

/// The texts of a table with groups, which may be many more than the sequences that score them.
struct Rows(Vec<Prompt>);

visited!(Rows, "a list of strings", {
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> std::result::Result<Rows, A::Error> {
        let List::<String, MAX_ROWS>(texts) = Deserialize::deserialize(SeqAccessDeserializer::new(items))?;
        Ok(Rows(texts.into_iter().map(Prompt::Text).collect()))
    }
});

/// Gives `scoring` the request's `input`, read by the rules that the request asks for.
pub fn read_input(request: &Request, given: &Given, scoring: &mut Scoring) -> Result<()> {
    let switches: Switches = given.read()?;
    let is_on = |switch: Option<bool>| switch.unwrap_or(false);
    let is_grouped = switches.group_by.is_some() || switches.order_by.is_some() || is_on(switches.one_text);
    let texts = is_grouped.then(|| serde_json::from_str(switches.input.get()).ok()).flatten();
    let lists = [&texts, &switches.group_by, &switches.order_by, &switches.row_numbers];
    if let Some(rows) = lists.into_iter().flatten().map(Vec::<IgnoredAny>::len).max() {
        // The service replaces this charge with the size of what is kept.
        let parsing = crate::memory::parsing_bytes(request.body.len());
        request
            .ticket
            .memory
            .set_parsed(parsing + rows.min(MAX_ROWS) * ROW_BYTES + request.body.len() * CELL_COPIES)?;
    }
    let Lists { group_by, order_by, row_numbers } = given.read()?;
    let cells = |list: List<Cell, MAX_ROWS>| list.0.into_iter().map(|cell| cell.0).collect();
    let columns = Columns {
        groups: group_by.map(cells),
        places: order_by.map(cells),
        numbers: row_numbers.map(|list| list.0.into_iter().map(|number| number.0).collect()),
        one_text: is_on(switches.one_text),
        rules: Rules {
            isolated: is_on(switches.isolated),
            missing: switches.missing,
            allow_gaps: is_on(switches.allow_gaps),
            allow_repeats: is_on(switches.allow_repeats),
        },
    };
    scoring.texts =
        if is_grouped { given.read::<Input<Rows>>()?.input.0 } else { given.read::<Input<Prompts>>()?.input.0 };
    let is_table = is_grouped || is_on(switches.table) || switches.missing.is_some();
    if switches.trim.unwrap_or(is_table) {
        scoring.trim();
    }
    if is_table {
        columns.arrange(scoring)?;
    } else if switches.isolated.is_some() {
        columns.check_single_words(scoring)?;
    }
    if is_on(switches.check_only) {
        (scoring.texts, scoring.rows) = (vec![Prompt::Text(String::new())], Some(Vec::new()));
        (scoring.contexts, scoring.groups) = Default::default();
    }
    Ok(())
}
