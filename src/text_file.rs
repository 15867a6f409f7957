//! Reads files that people write, however their editor saved them.

use std::io::Read;
use std::path::Path;

const MAX_BYTES: usize = 2 << 20;

/// A whole file, with any byte-order mark gone and every line ending as `\n`.
pub fn read(path: &Path) -> Result<String, String> {
    read_from(open(path)?)
}

pub fn read_from(source: impl Read) -> Result<String, String> {
    match read_limited(source)? {
        (text, false) => Ok(text),
        (_, true) => Err(format!("larger than the {MAX_BYTES} bytes allowed")),
    }
}

/// The same, but only the start of a file that is too large.
pub fn read_start(path: &Path) -> Result<String, String> {
    read_limited(open(path)?).map(|(text, _)| text)
}

fn open(path: &Path) -> Result<std::fs::File, String> {
    std::fs::File::open(path).map_err(|error| error.to_string())
}

fn read_limited(source: impl Read) -> Result<(String, bool), String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    let cut = bytes.len() > MAX_BYTES;
    Ok((clean(&bytes, cut)?, cut))
}

/// As `read`, for a file that is in memory.
pub fn from_bytes(bytes: &[u8]) -> Result<String, String> {
    clean(bytes, false)
}

fn clean(bytes: &[u8], cut: bool) -> Result<String, String> {
    let text = decode(bytes, cut).filter(|text| !text.contains('\0')).ok_or("not Unicode text; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// If the bytes were `cut`, their last character may be incomplete.
fn decode(bytes: &[u8], cut: bool) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        if cut { Some(String::from_utf16_lossy(&units)) } else { String::from_utf16(&units).ok() }
    };
    match (bytes, std::str::from_utf8(bytes)) {
        ([0xff, 0xfe, ..], _) => utf16(u16::from_le_bytes),
        ([0xfe, 0xff, ..], _) => utf16(u16::from_be_bytes),
        (_, Ok(text)) => Some(text.to_owned()),
        (_, Err(error)) if cut && error.error_len().is_none() => decode(&bytes[..error.valid_up_to()], false),
        (_, Err(_)) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(bytes: &[u8]) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        file
    }

    #[test]
    fn windows_forms_read_like_the_plain_one() {
        let windows = "\u{feff}é = 1\r\nb\r\n";
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [windows.as_bytes(), &little, &big] {
            assert_eq!(read(saved(bytes).path()).unwrap(), "é = 1\nb\n");
        }
        assert!(read(saved(b"caf\xe9 au lait").path()).unwrap_err().contains("UTF-8"));
    }

    #[test]
    fn a_large_file_is_refused_or_cut_at_a_character() {
        let file = saved("é".repeat(MAX_BYTES).as_bytes());
        assert!(read(file.path()).unwrap_err().contains("larger"));
        assert_eq!(read_start(file.path()).unwrap(), "é".repeat(MAX_BYTES / 2));
    }
}
