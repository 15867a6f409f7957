//! Reads what `torch.save` writes: a pickle that describes tensors, and their bytes. Since PyTorch 1.6 the two are
//! entries of a zip; before, they follow each other in one stream.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};

use zip::{CompressionMethod, ZipArchive};

use super::binary::Fields;
use super::blob::Blob;
use super::error::{ParseError, Parsed, Result, damaged, quoted};
use super::pickle::{self, Object, Pickle};
use super::stored::{Encoding, Stored, Tensors};

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// The magic number of the older stream format, as pickled.
const STREAM_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// Trainers wrap the weights in a dictionary or two.
const MAX_NESTING: usize = 3;
/// Dictionaries may share members, so a small pickle can hold very many paths.
const MAX_ENTRIES: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 256;
const MAX_DIMENSIONS: usize = 8;

pub struct TorchFile {
    blob: Blob,
    pickle: Pickle,
    /// The start and the length of each storage's bytes.
    storages: HashMap<String, (u64, u64)>,
    /// Whether it has the `byteorder` entry, which PyTorch has written since version 2.1, of October 2023.
    pub is_recent: bool,
}

pub fn is_torch(head: &[u8]) -> bool {
    head.starts_with(ZIP_MAGIC) || head.windows(STREAM_MAGIC.len()).take(12).any(|bytes| bytes == STREAM_MAGIC)
}

impl TorchFile {
    pub fn open(blob: &Blob) -> Result<Self> {
        let head = blob.head(32)?;
        if !is_torch(&head) {
            return Err(blob.error("not a file that torch.save wrote; download or copy it again"));
        }
        let (pickle, storages, is_recent) =
            blob.parse(|input| if head.starts_with(ZIP_MAGIC) { read_zip(input) } else { read_stream(input) })?;
        Ok(Self { blob: blob.clone(), pickle, storages, is_recent })
    }

    pub fn root(&self) -> Object<'_> {
        self.pickle.root()
    }

    pub fn state_dict(&self) -> Result<Tensors> {
        self.tensors(self.root())
    }

    /// The tensors in a dictionary and in those inside it, whose keys are joined by dots.
    pub fn tensors(&self, dictionary: Object) -> Result<Tensors> {
        if let Some((name, _)) = dictionary.call() {
            return Err(self.blob.error(format!(
                "its pickle holds a call to {}, which is never run; save the model's state_dict() instead",
                quoted(name)
            )));
        }
        let (mut tensors, mut entries) = (Tensors::new(), 0);
        let mut waiting = vec![(String::new(), dictionary, 1)];
        while let Some((prefix, dictionary, depth)) = waiting.pop() {
            for (key, value) in dictionary.entries() {
                entries += 1;
                if entries > MAX_ENTRIES {
                    return Err(self.blob.error(damaged(format!("it has more than {MAX_ENTRIES} entries"))));
                }
                let Some(key) = key.text().filter(|key| prefix.len() + key.len() <= MAX_NAME_BYTES) else { continue };
                if let Some(tensor) = self.tensor(value) {
                    tensors.insert(format!("{prefix}{key}"), tensor);
                } else if depth < MAX_NESTING {
                    waiting.push((format!("{prefix}{key}."), value, depth + 1));
                }
            }
        }
        Ok(tensors)
    }

    fn tensor(&self, object: Object) -> Option<Stored> {
        let (function, arguments) = match object.call()? {
            (function, arguments) if function.starts_with("torch._utils._rebuild_parameter") => {
                arguments.items().next()?.call()?
            }
            call => call,
        };
        let mut arguments = arguments.items();
        if !matches!(function, "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2") {
            return None;
        }
        let storage = Storage::described_by(arguments.next()?)?;
        let first_element = arguments.next()?.size()? as u64;
        let mut sizes = || arguments.next()?.items().take(MAX_DIMENSIONS).map(Object::size).collect::<Option<Vec<_>>>();
        let (shape, strides) = (sizes()?, sizes()?);
        let &(start, length) = self.storages.get(storage.key)?;
        let (encoding, element_bytes) = storage.element()?;
        let offset = start.saturating_add(first_element.saturating_mul(element_bytes));
        let mut tensor = Stored::new(&self.blob, offset, encoding, shape);
        tensor.transposed = !is_dense(tensor.shape.iter().rev(), strides.iter().rev());
        if strides.len() != tensor.shape.len() || tensor.transposed && !is_dense(&tensor.shape, &strides) {
            tensor.encoding = Encoding::Unusable("not contiguous".to_owned());
        } else if tensor.end() > start.saturating_add(length) {
            tensor.encoding = Encoding::Unusable("larger than its storage".to_owned());
        }
        Some(tensor)
    }
}

/// Whether the elements follow each other with no gaps. The fastest dimension comes first.
fn is_dense<'a>(shape: impl IntoIterator<Item = &'a usize>, strides: impl IntoIterator<Item = &'a usize>) -> bool {
    let mut step = 1usize;
    shape.into_iter().zip(strides).all(|(&size, &stride)| {
        let dense = size == 1 || stride == step;
        step = step.saturating_mul(size);
        dense
    })
}

struct Storage<'a> {
    class: &'a str,
    key: &'a str,
}

impl<'a> Storage<'a> {
    /// Parses `("storage", class, key, device, elements)`. PyTorch 0.3 could add a view, which is not supported.
    fn described_by(object: Object<'a>) -> Option<Self> {
        let mut parts = object.persistent()?.items().skip(1);
        let storage = Self { class: parts.next()?.global()?, key: parts.next()?.text()? };
        let is_view = parts.nth(2).is_some_and(|view| view.items().len() > 0);
        (!is_view && storage.key.len() <= MAX_NAME_BYTES).then_some(storage)
    }

    /// An element's encoding, and its size in bytes.
    fn element(&self) -> Option<(Encoding, u64)> {
        let name = self.class.rsplit('.').next()?.strip_suffix("Storage")?;
        Some(match name {
            "Float" => (Encoding::F32, 4),
            "Half" => (Encoding::F16, 2),
            "BFloat16" => (Encoding::Bf16, 2),
            "Double" => (Encoding::F64, 8),
            "Bool" | "Byte" | "Char" | "Untyped" | "QInt8" | "QUInt8" => (Encoding::of_type(name), 1),
            "Short" => (Encoding::of_type(name), 2),
            "Int" | "QInt32" => (Encoding::of_type(name), 4),
            "Long" => (Encoding::of_type(name), 8),
            _ => return None,
        })
    }
}

type Contents = (Pickle, HashMap<String, (u64, u64)>, bool);

fn big_endian() -> ParseError {
    ParseError::Refused("it was saved on a big-endian machine; save it again as safetensors".to_owned())
}

fn read_zip(input: impl Read + Seek) -> Parsed<Contents> {
    // A zip's directory is at its end, so a truncated file looks like a damaged one.
    let unreadable = |error| ParseError::Refused(format!("cut off or damaged ({error}); download or copy it again"));
    let mut zip = ZipArchive::new(input).map_err(unreadable)?;
    let (mut pickle, mut storages, mut is_recent) = (None, HashMap::new(), false);
    for index in 0..zip.len() {
        let entry = zip.by_index_raw(index).map_err(unreadable)?;
        let path = String::from_utf8_lossy(entry.name_raw()).into_owned();
        // All entries are in one folder, which is named after the file as it was first saved.
        let name = path.split_once('/').map_or("", |(_, name)| name);
        let storage = name.strip_prefix("data/");
        is_recent |= name == "byteorder";
        if entry.compression() != CompressionMethod::Stored && (storage.is_some() || name == "data.pkl") {
            let problem = "its entries are compressed, which torch.save never does; load it in torch and save it again";
            return Err(ParseError::Refused(problem.to_owned()));
        }
        if let (Some(key), Some(start)) = (storage, entry.data_start()) {
            storages.insert(key.to_owned(), (start, entry.size()));
        } else if name == "data.pkl" && pickle.is_none() {
            pickle = Some(Pickle::read(&mut Fields::new(entry, pickle::MAX_BYTES))?);
        } else if name == "byteorder" && Fields::new(entry, 3).bytes(3)? == b"big" {
            return Err(big_endian());
        }
    }
    let missing = || ParseError::Refused("a zip archive that torch.save did not write; unpack it first".to_owned());
    Ok((pickle.ok_or_else(missing)?, storages, is_recent))
}

/// Reads the older format: five pickles, then each storage's element count and bytes.
fn read_stream(mut input: impl Read + Seek) -> Parsed<Contents> {
    let mut fields = Fields::new(&mut input, pickle::MAX_BYTES);
    let mut next = || Pickle::read(&mut fields);
    let (_magic, _version) = (next().map(drop)?, next().map(drop)?);
    if next()?.root().get("little_endian").and_then(Object::size) == Some(0) {
        return Err(big_endian());
    }
    let (pickle, keys) = (next()?, next()?);
    let (mut position, end) = (fields.position(), input.seek(SeekFrom::End(0))?);
    let described = pickle.objects().filter_map(Storage::described_by);
    let element_bytes: HashMap<&str, u64> =
        described.filter_map(|storage| Some((storage.key, storage.element()?.1))).collect();
    let mut storages = HashMap::new();
    for key in keys.root().items() {
        let known =
            key.text().filter(|key| key.len() <= MAX_NAME_BYTES).and_then(|key| element_bytes.get_key_value(key));
        let (&key, &element_bytes) = known.ok_or_else(|| damaged("it lists a storage of unknown type"))?;
        input.seek(SeekFrom::Start(position))?;
        let length = Fields::new(&mut input, 8).unsigned::<8>()?.saturating_mul(element_bytes);
        storages.insert(key.to_owned(), (position + 8, length));
        position = (position + 8).saturating_add(length);
        if position > end {
            return Err(ParseError::CutOff);
        }
    }
    Ok((pickle, storages, false))
}
