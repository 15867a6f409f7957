//! Reads and writes gzip and zstd.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use flate2::bufread::{GzDecoder, MultiGzDecoder};
use flate2::write::GzEncoder;

/// A zstd file says how much earlier text its reader must keep. 8 MiB covers every level up to 19, and fits in the
/// memory that the plan keeps for a server's connections.
const MAX_ZSTD_WINDOW_BITS: u32 = 23;

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    /// The compression that a file's name shows, and the name without it.
    pub fn of_name(path: &Path) -> (Option<Self>, &Path) {
        let compression = match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
            "gz" | "gzip" => Self::Gzip,
            "zst" | "zstd" => Self::Zstd,
            _ => return (None, path),
        };
        (Some(compression), path.file_stem().map_or(path, Path::new))
    }

    /// The compression that a source's first bytes show.
    pub fn of_content(source: &mut impl BufRead) -> io::Result<Option<Self>> {
        Ok(match source.fill_buf()? {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second form is a skippable frame, with which pzstd begins a file.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        })
    }

    pub fn all_frames(self, source: impl BufRead + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Gzip => Box::new(Explained(MultiGzDecoder::new(source), "gzip data is damaged or cut short")),
            Self::Zstd => {
                let problem = "zstd data is damaged, is cut short, or needs over 8 MiB to unpack; for that, pipe it \
                               from `zstd -dc --long=31`";
                Box::new(Explained(zstd_decoder(source)?, problem))
            }
        })
    }

    /// Compresses the text as one frame.
    pub fn frame(self, text: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(text).and_then(|()| encoder.finish())
            }
            Self::Zstd => zstd::bulk::compress(text, zstd::DEFAULT_COMPRESSION_LEVEL),
        }
    }

    /// Unpacks the next frame, and leaves the source at its end.
    pub fn one_frame<'a>(self, source: &'a mut impl BufRead) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(GzDecoder::new(source)),
            Self::Zstd => Box::new(zstd_decoder(source)?.single_frame()),
        })
    }
}

fn zstd_decoder<R: BufRead>(source: R) -> io::Result<zstd::Decoder<'static, R>> {
    let mut decoder = zstd::Decoder::with_buffer(source)?;
    decoder.window_log_max(MAX_ZSTD_WINDOW_BITS).map(|()| decoder)
}

/// Unpacks a source whose first bytes show that it is compressed. Refuses Parquet.
pub fn unpacked(mut source: impl BufRead + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    if let Some(compression) = Compression::of_content(&mut source)? {
        return compression.all_frames(source);
    }
    Ok(match source.fill_buf()? {
        [b'P', b'A', b'R', b'1', 0x15 | 0x19, ..] => {
            return Err(io::Error::other(
                "this is a Parquet file, which is read through the Python package: \
                 gpt2_server.Model(\"gpt2\").score(pandas.read_parquet(path)[\"text\"]); see docs/python.md",
            ));
        }
        _ => Box::new(source),
    })
}

struct Explained<R>(R, &'static str);

impl<R: Read> Read for Explained<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| io::Error::new(error.kind(), format!("its {} ({error})", self.1)))
    }
}
