//! The hub's metadata for a file, and the check of a local copy against it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use sha1::Sha1;
use sha2::{Digest, Sha256};

pub const BUFFER_BYTES: usize = 128 << 10;

pub struct RemoteFile {
    /// The ETag, which is also the file's name in the cache's `blobs`.
    pub etag: String,
    /// False if the ETag is known not to be a SHA of the content, whatever it looks like.
    pub etag_may_be_hash: bool,
    /// The size in bytes, which not every mirror gives.
    pub size: Option<u64>,
}

impl RemoteFile {
    /// Compares the size and, where the ETag is one, the hash. A file that cannot be read does not match.
    pub fn matches(&self, path: &Path) -> bool {
        let Ok(length) = path.metadata().map(|file| file.len()) else { return false };
        let is_etag = |digest: io::Result<String>| digest.is_ok_and(|digest| digest.eq_ignore_ascii_case(&self.etag));
        let is_hash = self.etag_may_be_hash && self.etag.bytes().all(|digit| digit.is_ascii_hexdigit());
        self.size.is_none_or(|size| size == length)
            && match self.etag.len() {
                // A file in Git LFS.
                64 if is_hash => is_etag(hex_digest(Sha256::new(), path)),
                // Git's id for a small file. Some mirrors give the plain SHA-1 instead.
                40 if is_hash => [Sha1::new_with_prefix(format!("blob {length}\0")), Sha1::new()]
                    .into_iter()
                    .any(|hash| is_etag(hex_digest(hash, path))),
                _ => true,
            }
    }
}

fn hex_digest(mut hash: impl Digest, path: &Path) -> io::Result<String> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
    while let piece @ [_, ..] = input.fill_buf()? {
        hash.update(piece);
        let count = piece.len();
        input.consume(count);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
