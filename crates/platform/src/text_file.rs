//! Reads small text files: UTF-8, or UTF-16 with a byte-order mark. Every line ending becomes `\n`.

use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use encoding_rs::{DecoderResult, UTF_8};

const MAX_BYTES: usize = 2 << 20;
/// A file that has not changed for this long is taken to be completely written.
const QUIET_TIME: Duration = Duration::from_millis(100);

/// Gives the writer of a file that was just modified the time to show that it is still at work.
pub fn wait_for_writer(modified: SystemTime) {
    std::thread::sleep(modified.elapsed().map_or(Duration::ZERO, |age| QUIET_TIME.saturating_sub(age)));
}

/// Runs `read`, and fails if the file at `path` is being written meanwhile.
pub fn unless_changing<T>(path: Option<&Path>, read: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let version = || path?.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok();
    let before = version();
    before.inspect(|&(modified, _)| wait_for_writer(modified));
    let result = read();
    let Some(path) = path.filter(|_| version() != before) else { return result };
    Err(format!("{}: changed while it was being read; try again once it is completely written", path.display()))
}

pub fn read(path: &Path) -> Result<String, String> {
    read_from(crate::open(path).map_err(|error| error.to_string())?)
}

pub fn read_from(source: impl Read) -> Result<String, String> {
    match read_limited(source).map_err(|error| error.to_string())? {
        bytes if bytes.len() > MAX_BYTES => Err(format!("larger than the {MAX_BYTES} bytes allowed")),
        bytes => from_bytes(&bytes),
    }
}

/// Like [`read`], but truncates a file that is too large.
pub fn read_start(path: &Path) -> Result<String, String> {
    let bytes = crate::open(path).and_then(read_limited).map_err(|error| error.to_string())?;
    decode(&bytes, bytes.len() <= MAX_BYTES)
}

pub fn from_bytes(bytes: &[u8]) -> Result<String, String> {
    decode(bytes, true)
}

fn read_limited(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// Unless the bytes are the `whole` file, an incomplete last character is dropped.
fn decode(bytes: &[u8], whole: bool) -> Result<String, String> {
    let mut decoder = UTF_8.new_decoder();
    let mut text = String::with_capacity(decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(0));
    let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, whole);
    // UTF-16 without a byte-order mark is valid UTF-8, but has a NUL beside each ASCII character.
    if result != DecoderResult::InputEmpty || text.contains('\0') {
        return Err("not Unicode text; save it as UTF-8".to_owned());
    }
    // A tokenizer's file has megabytes, so it is copied only if it must change.
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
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
        assert_eq!(from_bytes(b"a\r\r\n\nb\r").unwrap(), "a\n\n\nb\n");
        for bytes in [&b"caf\xe9 au lait"[..], b"caf\xe9", b"a\0b\0", b"\xff\xfe\0\xd8a\0", b"\xff\xfea\0\n"] {
            assert!(from_bytes(bytes).unwrap_err().contains("UTF-8"));
        }
    }

    #[test]
    fn a_large_file_is_refused_or_cut_at_a_character() {
        let file = saved("é".repeat(MAX_BYTES).as_bytes());
        assert!(read(file.path()).unwrap_err().contains("larger"));
        assert_eq!(read_start(file.path()).unwrap(), "é".repeat(MAX_BYTES / 2));
    }
}
