//! Reads a LevelDB table, which is a TensorFlow checkpoint's index. LevelDB's `doc/table_format.md` gives the format;
//! what it calls a block is a section here.

use super::error::{ParseError, Parsed, damaged};

const FOOTER_BYTES: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
/// The decoded size is capped: keys share prefixes and a section can be listed twice, so a small table can expand a
/// lot.
const MAX_SPELLED_BYTES: usize = 16 << 20;

pub type Entry<'a> = (Vec<u8>, &'a [u8]);

/// The form in which LevelDB and TensorFlow store a CRC32C.
pub fn masked(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

pub fn entries(table: &[u8]) -> Parsed<Vec<Entry<'_>>> {
    let footer = table.last_chunk::<FOOTER_BYTES>().filter(|footer| footer.ends_with(&MAGIC.to_le_bytes()));
    let not_a_table =
        || ParseError::Refused("cut off, or not a TensorFlow index; download or copy it again".to_owned());
    let mut footer = &footer.ok_or_else(not_a_table)?[..];
    let (_metadata_offset, _metadata_size) = (varint(&mut footer)?, varint(&mut footer)?);
    let (mut entries, mut budget) = (Vec::new(), MAX_SPELLED_BYTES);
    for (_, handle) in section(table, footer, &mut budget)? {
        entries.extend(section(table, handle, &mut budget)?);
    }
    Ok(entries)
}

fn varint(bytes: &mut &[u8]) -> Parsed<usize> {
    prost::encoding::decode_varint(bytes).map_err(damaged)?.try_into().map_err(damaged)
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Parsed<&'a [u8]> {
    bytes.split_off(..count).ok_or_else(|| damaged("a length points past the end"))
}

fn spend(budget: &mut usize, bytes: usize) -> Parsed<()> {
    *budget = budget.checked_sub(bytes).ok_or_else(|| damaged("its entries are too large for an index"))?;
    Ok(())
}

/// Decodes the section whose offset and size `handle` holds.
fn section<'a>(mut table: &'a [u8], mut handle: &[u8], budget: &mut usize) -> Parsed<Vec<Entry<'a>>> {
    take(&mut table, varint(&mut handle)?)?;
    let (contents, compression) = (take(&mut table, varint(&mut handle)?)?, take(&mut table, 1)?);
    spend(budget, contents.len())?;
    let crc = masked(crc32c::crc32c_append(crc32c::crc32c(contents), compression));
    // A fuzzer would never get past a checksum.
    if take(&mut table, 4)? != crc.to_le_bytes() && !cfg!(fuzzing) {
        return Err(damaged("a checksum does not match"));
    }
    if compression != [0] {
        return Err(ParseError::Refused(
            "the index is compressed; save the checkpoint again with TensorFlow".to_owned(),
        ));
    }
    // The section ends with a list of restart points, and then that list's length.
    let restart_bytes = contents.last_chunk().map_or(4, |&count| 4 * u64::from(u32::from_le_bytes(count)) + 4);
    let end = (contents.len() as u64).checked_sub(restart_bytes).ok_or_else(|| damaged("a section is too short"))?;
    let (mut rest, mut key, mut entries) = (&contents[..end as usize], Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (shared, added, value_bytes) = (varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?);
        if shared > key.len() {
            return Err(damaged("a key's shared prefix is longer than the previous key"));
        }
        key.truncate(shared);
        key.extend(take(&mut rest, added)?);
        spend(budget, key.len() + size_of::<Entry>())?;
        entries.push((key.clone(), take(&mut rest, value_bytes)?));
    }
    Ok(entries)
}
