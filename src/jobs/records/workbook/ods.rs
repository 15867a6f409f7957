//! Reads OpenDocument's format, which stores each cell's text as it is shown.
//!
//! calamine's reader drops that text for numbers and dates, and holds every sheet in memory, so this one is ours.

use std::io::BufRead;

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::sheet::{Result, Sheet, SheetWriter, uncalculated};
use crate::jobs::records::lines::MAX_RECORD_BYTES;

/// Where a cell has no text, the first of these that it has is its value.
const VALUES: [&str; 5] =
    ["office:string-value", "office:date-value", "office:time-value", "office:boolean-value", "office:value"];
/// The limit on open elements, each of whose names the XML reader holds.
const MAX_DEPTH: usize = 256;
const MAX_SHEETS: usize = 10_000;

#[derive(Default)]
struct Cell {
    repeats: usize,
    value: Option<String>,
    has_formula: bool,
    text: String,
    paragraphs: usize,
    is_in_paragraph: bool,
}

#[derive(Default)]
struct Content {
    /// The style that is being read, and those that hide a sheet.
    style: String,
    hiding_styles: Vec<String>,
    sheets: usize,
    sheet: String,
    row: u64,
    row_repeats: u64,
    column: usize,
    cell: Option<Cell>,
}

pub fn read(xml: impl BufRead, wanted: Option<&str>) -> Result<(Vec<String>, Vec<Sheet>)> {
    let (mut reader, mut out, mut content) = (Reader::from_reader(xml), SheetWriter::new(wanted)?, Content::default());
    reader.config_mut().expand_empty_elements = true;
    // While an element is passed over, this is the depth outside it.
    let (mut buffer, mut depth, mut skipped_from) = (Vec::new(), 0, None);
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer)? {
            Event::Start(_) if depth == MAX_DEPTH => return Err("this workbook's XML is nested too deeply".into()),
            Event::Start(tag) => {
                if skipped_from.is_none() && !content.open(&tag, &mut out)? {
                    skipped_from = Some(depth);
                }
                depth += 1;
            }
            Event::End(tag) => {
                depth -= 1;
                match skipped_from {
                    Some(outside) => skipped_from = Some(outside).filter(|&outside| outside < depth),
                    None => content.close(tag.name().as_ref(), &mut out)?,
                }
            }
            Event::Eof if depth == 0 => return out.finish(),
            Event::Eof => return Err("this workbook is cut short".into()),
            _ if skipped_from.is_some() => {}
            Event::Text(text) => content.push(&text.xml10_content(), 1)?,
            Event::CData(text) => content.push(&text.xml10_content(), 1)?,
            Event::GeneralRef(name) => match name.resolve_char_ref()? {
                Some(character) => content.push(&character.to_string(), 1)?,
                None => content.push(resolve_xml_entity(&name).ok_or("this workbook has an unknown XML entity")?, 1)?,
            },
            _ => {}
        }
    }
}

fn attribute(tag: &BytesStart, name: &str) -> Result<Option<String>> {
    let Some(found) = tag.try_get_attribute(name)? else { return Ok(None) };
    Ok(Some(found.normalized_value(XmlVersion::Implicit1_0)?.into_owned()))
}

fn count(tag: &BytesStart, name: &str) -> Result<usize> {
    let parse = |count: String| count.parse::<u32>().map_err(|_| format!("this workbook has a bad {name}"));
    Ok(attribute(tag, name)?.map_or(Ok(1), parse)? as usize)
}

impl Content {
    /// Says whether the element's content is to be read.
    fn open(&mut self, tag: &BytesStart, out: &mut SheetWriter) -> Result<bool> {
        match (tag.name().as_ref(), &mut self.cell) {
            ("text:p" | "text:h", Some(cell)) => {
                (cell.is_in_paragraph, cell.paragraphs) = (true, cell.paragraphs + 1);
                let breaks = usize::from(cell.paragraphs > 1);
                self.push("\n", breaks)?;
            }
            ("text:s", _) => self.push(" ", count(tag, "text:c")?)?,
            ("text:tab", _) => self.push("\t", 1)?,
            ("text:line-break", _) => self.push("\n", 1)?,
            // Comments, drawings and a reading above the text are not the cell's text.
            (name, Some(_)) => return Ok(name.starts_with("text:") && name != "text:ruby-text"),
            ("table:shapes" | "table:tracked-changes" | "table:dde-links", _) => return Ok(false),
            ("style:style", _) => self.style = attribute(tag, "style:name")?.unwrap_or_default(),
            ("style:table-properties", _) if attribute(tag, "table:display")?.is_some_and(|shown| shown == "false") => {
                self.hiding_styles
                    .extend((self.hiding_styles.len() < MAX_SHEETS).then(|| std::mem::take(&mut self.style)));
            }
            ("table:table", _) if self.sheets == MAX_SHEETS => {
                return Err(format!("this workbook has more than {MAX_SHEETS} sheets").into());
            }
            ("table:table", _) => {
                let is_hidden =
                    attribute(tag, "table:style-name")?.is_some_and(|own| self.hiding_styles.contains(&own));
                (self.sheets, self.row) = (self.sheets + 1, 0);
                self.sheet = attribute(tag, "table:name")?.unwrap_or_default();
                return Ok(out.begin(&self.sheet, !is_hidden));
            }
            ("table:table-row", _) => {
                (self.column, self.row_repeats) = (0, count(tag, "table:number-rows-repeated")? as u64)
            }
            ("table:table-cell" | "table:covered-table-cell", _) => {
                let value = VALUES.iter().find_map(|name| attribute(tag, name).transpose()).transpose()?;
                let (repeats, has_formula) =
                    (count(tag, "table:number-columns-repeated")?, attribute(tag, "table:formula")?.is_some());
                self.cell = Some(Cell { repeats, value, has_formula, ..Cell::default() });
            }
            _ => {}
        }
        Ok(true)
    }

    fn close(&mut self, name: &str, out: &mut SheetWriter) -> Result<()> {
        match name {
            "text:p" | "text:h" => self.cell.iter_mut().for_each(|cell| cell.is_in_paragraph = false),
            "table:table-cell" | "table:covered-table-cell" => {
                let Cell { repeats, value, has_formula, text, paragraphs, .. } = self.cell.take().unwrap_or_default();
                if has_formula && value.is_none() && paragraphs == 0 {
                    return Err(uncalculated(&self.sheet, self.row));
                }
                let (text, first) = (if text.is_empty() { value.unwrap_or_default() } else { text }, self.column);
                self.column = first.saturating_add(repeats);
                (first..if text.is_empty() { first } else { self.column })
                    .try_for_each(|column| out.cell(column, &text))?;
            }
            "table:table-row" => {
                out.end_row(self.row, self.row_repeats)?;
                self.row = self.row.saturating_add(self.row_repeats);
            }
            _ => {}
        }
        Ok(())
    }

    fn push(&mut self, text: &str, times: usize) -> Result<()> {
        let Some(cell) = self.cell.as_mut().filter(|cell| cell.is_in_paragraph) else { return Ok(()) };
        if cell.text.len() + text.len() * times > MAX_RECORD_BYTES {
            return Err(format!("a cell is longer than the {MAX_RECORD_BYTES} bytes allowed").into());
        }
        cell.text.extend(std::iter::repeat_n(text, times));
        Ok(())
    }
}
