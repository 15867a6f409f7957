//! Unpacks the sheets of an `.xlsx` or `.ods` file, with each cell as the spreadsheet shows it.

mod ods;
mod xlsx;

mod sheet;

use std::io::{self, BufReader, Read, Seek};

use zip::ZipArchive;

pub use self::sheet::Sheet;
use self::sheet::{MAX_UNPACKED_BYTES, Result, too_large};
use super::lines::MAX_RECORD_BYTES;
use super::spool::Spool;

pub const MAGIC: &[u8] = b"PK\x03\x04";
/// Unlike a sheet, a workbook's other XML is held in memory. The largest is the list of its distinct texts.
const MAX_HELD_BYTES: u64 = 64 << 20;
const MAX_PARTS: usize = 10_000;
const ODS_CONTENT: &str = "content.xml";

/// Returns the sheet with this name, or else with this number. With none wanted, it is each visible sheet that has cells.
pub fn unpack(bytes: impl Read, wanted: Option<&str>) -> Result<Vec<Sheet>> {
    let mut file = Spool::copy_of(bytes.take(MAX_UNPACKED_BYTES + 1))?;
    if file.clone().seek(io::SeekFrom::End(0))? > MAX_UNPACKED_BYTES {
        return Err(too_large());
    }
    let damaged = |error| format!("this workbook is damaged or cut short ({error})");
    let mut archive = ZipArchive::new(BufReader::new(file.clone())).map_err(damaged)?;
    check_size(&mut archive)?;
    file.rewind()?;
    let (names, mut sheets) = if archive.index_for_name(ODS_CONTENT).is_some() {
        ods::read(BufReader::new(archive.by_name(ODS_CONTENT)?), wanted)?
    } else if archive.index_for_name("[Content_Types].xml").is_some() {
        xlsx::read(BufReader::new(file), wanted)?
    } else {
        return Err("this is an archive, and no .xlsx or .ods workbook; unpack it".into());
    };
    if let Some(wanted) = wanted {
        let chosen = sheets.iter().position(|sheet| sheet.is_named(wanted)).unwrap_or(0);
        let lacking = || format!("--sheet: no sheet is named {wanted:?} (found {})", listed(&names));
        sheets = vec![sheets.into_iter().nth(chosen).ok_or_else(lacking)?];
    }
    sheets.retain(|sheet| sheet.width > 0);
    if sheets.is_empty() { Err("there are no cells to read".into()) } else { Ok(sheets) }
}

/// Some sheets' names, for a message.
pub fn listed(names: &[String]) -> String {
    Vec::from_iter(names.iter().take(12).map(|name| format!("\"{:.40}\"", name.escape_debug().to_string()))).join(", ")
}

/// Refuses by the sizes that the archive declares, and then checks that they are true.
fn check_size(archive: &mut ZipArchive<impl Read + Seek>) -> Result<()> {
    if archive.len() > MAX_PARTS {
        return Err(format!("this workbook has more than the {MAX_PARTS} parts allowed").into());
    }
    let (mut total, mut held, mut parts) = (0_u64, 0_u64, Vec::new());
    for index in 0..archive.len() {
        let part = archive.by_index_raw(index)?;
        let name = part.name()?.to_lowercase();
        total = total.saturating_add(part.size());
        if ["sharedstrings", "styles", "workbook.xml"].iter().any(|word| name.contains(word)) {
            held = held.saturating_add(part.size());
        }
        if ![".png", ".jpg", ".jpeg", ".gif", ".emf", ".bin"].iter().any(|picture| name.ends_with(picture)) {
            parts.push(index);
        }
    }
    if total > MAX_UNPACKED_BYTES {
        return Err(too_large());
    }
    if held > MAX_HELD_BYTES {
        let most = MAX_HELD_BYTES >> 20;
        return Err(
            format!("this workbook's texts and styles unpack to over the {most} MiB allowed; save it as CSV").into()
        );
    }
    for index in parts {
        let part = archive.by_index(index).map_err(|error| format!("this workbook cannot be unpacked ({error})"))?;
        let declared = part.size();
        if io::copy(&mut part.take(declared + 1), &mut LongestText::default())? > declared {
            return Err("this workbook is damaged: a part unpacks to more than it declares".into());
        }
    }
    Ok(())
}

/// Counts the bytes since the last tag began, since an XML reader holds them all.
#[derive(Default)]
struct LongestText(usize);

impl io::Write for LongestText {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = bytes.iter().rev().position(|&byte| byte == b'<').unwrap_or(self.0 + bytes.len());
        if self.0 > 2 * MAX_RECORD_BYTES {
            return Err(io::Error::other(format!("a cell is longer than the {MAX_RECORD_BYTES} bytes allowed")));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
