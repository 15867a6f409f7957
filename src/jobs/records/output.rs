//! Writes rows as CSV, TSV or JSON Lines.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

use super::record::Cell;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub enum OutputFormat {
    Csv,
    Tsv,
    Jsonl,
}

#[derive(Clone)]
pub enum Field<'a> {
    /// A cell copied from the input.
    Kept(&'a Cell),
    Text(Cow<'a, str>),
    Count(usize),
    Number(Option<f64>),
    Flag(bool),
}

impl Field<'_> {
    fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        Ok(match self {
            Self::Kept(Cell::Json(json)) => return out.write_all(json.as_bytes()),
            Self::Kept(Cell::Text(text)) => serde_json::to_writer(out, text),
            Self::Text(text) => serde_json::to_writer(out, text),
            Self::Count(count) => serde_json::to_writer(out, count),
            Self::Number(number) => serde_json::to_writer(out, number),
            Self::Flag(flag) => serde_json::to_writer(out, flag),
        }?)
    }

    fn for_spreadsheet(&self) -> Cow<'_, str> {
        match self {
            Self::Kept(Cell::Text(text)) if !is_number(text) => escape_formula(text),
            Self::Kept(cell) => cell.text().into(),
            Self::Text(text) => escape_formula(text),
            Self::Count(count) => count.to_string().into(),
            Self::Flag(flag) => flag.to_string().into(),
            Self::Number(number) => number.map(|number| number.to_string()).unwrap_or_default().into(),
        }
    }
}

/// Whether the text is a number, with a decimal point or a decimal comma.
fn is_number(text: &str) -> bool {
    text.trim().replacen(',', ".", 1).parse::<f64>().is_ok_and(f64::is_finite)
}

/// Prevents CSV injection: a spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn escape_formula(text: &str) -> Cow<'_, str> {
    if text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

impl OutputFormat {
    /// Whether it has a header, whose columns every row must have.
    pub fn is_table(self) -> bool {
        self != Self::Jsonl
    }

    pub fn write_row<'a>(
        self,
        out: &mut impl Write,
        fields: impl Iterator<Item = (&'a str, Field<'a>)>,
    ) -> io::Result<()> {
        if self == Self::Jsonl {
            for (index, (name, field)) in fields.enumerate() {
                out.write_all(if index == 0 { b"{" } else { b"," })?;
                serde_json::to_writer(&mut *out, name)?;
                out.write_all(b":").and_then(|()| field.write_json(out))?;
            }
            return out.write_all(b"}\n");
        }
        let delimiter = if self == Self::Tsv { b'\t' } else { b',' };
        // The row goes through memory, since `csv` loses an error's kind, by which a closed pipe is recognised.
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).buffer_capacity(256).from_writer(Vec::new());
        writer.write_record(fields.map(|(_, field)| field.for_spreadsheet().into_owned()))?;
        writer.flush()?;
        out.write_all(writer.get_ref())
    }
}
