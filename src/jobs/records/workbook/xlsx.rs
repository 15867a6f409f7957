//! Reads Excel's format, which stores each number beside a code for how to show it.

use std::io::{Read, Seek};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Style, Xlsx};
use ssfmt::{DateSystem, FormatOptions, NumberFormat};

use super::sheet::{Result, Sheet, SheetWriter, uncalculated};

/// Excel takes no longer format code.
const MAX_CODE_BYTES: usize = 255;
const MAX_FRACTION_DIGITS: usize = 9;
/// The day after 31 December 9999, past which Excel shows no date.
const LAST_DAY: f64 = 2_958_466.0;

pub fn read(file: impl Read + Seek, wanted: Option<&str>) -> Result<(Vec<String>, Vec<Sheet>)> {
    let mut book = Xlsx::new(file).map_err(|error| format!("this is no readable .xlsx workbook ({error})"))?;
    let date_system = if book.has_1904_epoch() { DateSystem::Date1904 } else { DateSystem::Date1900 };
    let (options, mut out) = (FormatOptions { date_system, ..FormatOptions::default() }, SheetWriter::new(wanted)?);
    for sheet in book.sheets_metadata().to_vec() {
        if !out.begin(&sheet.name, sheet.visible == SheetVisible::Visible) || sheet.typ != SheetType::WorkSheet {
            continue;
        }
        let (mut cells, mut row, mut has_blanks) = (book.worksheet_cells_reader(&sheet.name)?, 0, false);
        let formats = Vec::from_iter(cells.styles().iter().map(number_format));
        while let Some((cell, style)) = cells.next_cell_with_style_id()? {
            let (own_row, column) = cell.get_position();
            has_blanks |= *cell.get_value() == DataRef::Empty;
            if own_row != row {
                out.end_row(std::mem::replace(&mut row, own_row).into(), 1)?;
            }
            out.cell(column as usize, &shown(cell.get_value(), formats.get(style).and_then(Option::as_ref), &options))?;
        }
        out.end_row(row.into(), 1)?;
        drop(cells);
        // The reader gives a cell's style or its formula, but not both.
        let mut cells = book.worksheet_cells_reader(&sheet.name)?;
        while has_blanks && let Some(cell) = cells.next_cell_with_formula()? {
            if cell.formula.is_some() && cell.value == DataRef::Empty {
                return Err(uncalculated(&sheet.name, cell.pos.0.into()));
            }
        }
    }
    out.finish()
}

/// `None` is the general format.
fn number_format(style: &Style) -> Option<NumberFormat> {
    let format = style.number_format.as_ref()?;
    let code = match (format.format_id, &*format.format_code) {
        // Excel shows these in the order of its user's country, which the file does not record.
        (Some(14), "mm-dd-yy") | (Some(27..=31 | 34..=36 | 50..=58), "General") => "yyyy-mm-dd",
        (Some(22), "m/d/yy h:mm") => "yyyy-mm-dd hh:mm",
        (Some(32 | 33), "General") => "hh:mm:ss",
        (Some(47), "mmss.0") => "mm:ss.0",
        (_, code) if code.eq_ignore_ascii_case("General") || code == "@" || code.len() > MAX_CODE_BYTES => return None,
        (_, code) => code,
    };
    parse(code)
}

fn parse(code: &str) -> Option<NumberFormat> {
    // The formatter overflows on a fraction or a second that has more digits.
    let has_long_digits = code.matches(['0', '#', '?']).count() > MAX_FRACTION_DIGITS;
    NumberFormat::parse(code).ok().filter(|format| {
        !has_long_digits || !format.sections().iter().any(|section| section.has_date_parts()) && !code.contains('/')
    })
}

fn shown(value: &DataRef, format: Option<&NumberFormat>, options: &FormatOptions) -> String {
    let number = match value {
        DataRef::Int(number) => *number as f64,
        DataRef::Float(number) => *number,
        DataRef::DateTime(moment) => moment.as_f64(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => return text.clone(),
        DataRef::SharedString(text) => return (*text).to_owned(),
        DataRef::Bool(truth) => return if *truth { "TRUE" } else { "FALSE" }.to_owned(),
        DataRef::Error(error) => return error.to_string(),
        DataRef::Empty => return String::new(),
    };
    let fits = |format: &&NumberFormat| number.abs() < if format.is_date_format() { LAST_DAY } else { 1e15 };
    // Excel rounds the decimal number, so 1.005 shows as 1.01 though its double is a little less.
    let nudged = if number.fract() == 0.0 { number } else { number * (1.0 + f64::EPSILON) };
    match format.filter(fits).and_then(|format| format.try_format(nudged, options).ok()) {
        Some(text) if text.parse() == Ok(0.0) => text.trim_start_matches('-').to_owned(),
        Some(text) => text.trim().to_owned(),
        // A wide enough column shows Excel's 15 digits. Fewer could make two long ids the same.
        None => format!("{number:.14e}").parse().unwrap_or(number).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_with_too_many_digits_counts_as_the_general_format() {
        for code in ["ss.0000000000", "0;ss.0000000000", "# ?/??????????"] {
            assert!(parse(code).is_none(), "{code}");
        }
        assert!(parse("0.0000000000").is_some() && parse("ss.000").is_some());
    }
}
