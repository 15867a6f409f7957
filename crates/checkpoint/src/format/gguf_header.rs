//! Reads a GGUF file's metadata and list of tensors. ggml's `docs/gguf.md` gives the format.
//!
//! candle's reader allocates whatever a header claims, so candle is used only to dequantise.

use std::collections::HashMap;
use std::io::Read;

use super::binary::Fields;
use super::blob::Blob;
use super::error::{ParseError, Parsed, Result, damaged, quoted};
use super::quantisation::Quantisation;
use super::stored::{Encoding, Stored, Tensors};

pub const MAGIC: [u8; 4] = *b"GGUF";
const ARCHITECTURE: &str = "general.architecture";
const MAX_BYTES: u64 = 32 << 20;
/// The limit on list elements leaves room for a vocabulary of a quarter of a million.
const MAX_VALUES: u64 = 1 << 20;
const MAX_ENTRIES: u64 = 1 << 14;
const MAX_DIMENSIONS: u64 = 4;
const DEFAULT_ALIGNMENT: usize = 32;

#[derive(Debug)]
pub enum Value {
    /// A negative number comes out as a large one, which no size or id may be.
    Whole(u64),
    Real(f64),
    Text(String),
    List(Vec<Value>),
}

impl Value {
    pub fn size(&self) -> Option<usize> {
        if let Self::Whole(number) = *self { number.try_into().ok() } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

pub struct Header {
    pub metadata: HashMap<String, Value>,
    pub tensors: Tensors,
}

impl Header {
    /// Refuses any architecture but GPT-2.
    pub fn read(blob: &Blob) -> Result<Self> {
        blob.parse(|input| Self::parse(blob, &mut Fields::new(input, MAX_BYTES)))
    }

    pub fn size(&self, key: &str) -> Option<usize> {
        self.metadata.get(key)?.size()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.metadata.get(key)?.text()
    }

    pub fn list(&self, key: &str) -> &[Value] {
        if let Some(Value::List(values)) = self.metadata.get(key) { values } else { &[] }
    }

    fn parse(blob: &Blob, fields: &mut Fields<impl Read>) -> Parsed<Self> {
        if fields.array()? != MAGIC {
            return Err(ParseError::Refused("not a GGUF file; download it again".to_owned()));
        }
        let version = fields.unsigned::<4>()?;
        if !matches!(version, 2 | 3) {
            return Err(ParseError::Refused(format!("GGUF version {version} is not 2 or 3; convert the model again")));
        }
        let (tensor_count, key_count) = (fields.unsigned::<8>()?, fields.unsigned::<8>()?);
        if tensor_count.max(key_count) > MAX_ENTRIES {
            return Err(damaged(format!("its header claims {tensor_count} tensors and {key_count} keys")));
        }
        let (mut header, mut values_left) = (Self { metadata: HashMap::new(), tensors: Tensors::new() }, MAX_VALUES);
        for _ in 0..key_count {
            let (key, kind) = (fields.text::<8>()?, fields.unsigned::<4>()?);
            let value = read_value(fields, kind, &mut values_left)?;
            // The architecture is checked at once, because another model's vocabulary may exceed the limits.
            if let Some(other) = value.text().filter(|&name| key == ARCHITECTURE && name != "gpt2") {
                let other = quoted(other);
                return Err(ParseError::Refused(format!(
                    "its architecture is {other}; only GPT-2 models can be served"
                )));
            }
            header.metadata.insert(key, value);
        }
        for _ in 0..tensor_count {
            header.tensors.insert(fields.text::<8>()?, read_tensor(blob, fields)?);
        }
        let alignment = header.size("general.alignment").unwrap_or(DEFAULT_ALIGNMENT);
        if !alignment.is_power_of_two() {
            return Err(damaged(format!("its alignment is {alignment}")));
        }
        let data_start = fields.position().next_multiple_of(alignment as u64);
        header.tensors.values_mut().for_each(|tensor| tensor.offset = tensor.offset.saturating_add(data_start));
        Ok(header)
    }
}

fn read_value(fields: &mut Fields<impl Read>, kind: u64, values_left: &mut u64) -> Parsed<Value> {
    const LIST: u64 = 9;
    Ok(match kind {
        0 | 1 | 7 => Value::Whole(fields.unsigned::<1>()?),
        2 | 3 => Value::Whole(fields.unsigned::<2>()?),
        4 | 5 => Value::Whole(fields.unsigned::<4>()?),
        10 | 11 => Value::Whole(fields.unsigned::<8>()?),
        6 => Value::Real(f32::from_le_bytes(fields.array()?).into()),
        12 => Value::Real(f64::from_le_bytes(fields.array()?)),
        8 => Value::Text(fields.text::<8>()?),
        LIST => {
            let (kind, count) = (fields.unsigned::<4>()?, fields.unsigned::<8>()?);
            *values_left =
                values_left.checked_sub(count).ok_or_else(|| damaged(format!("a list claims {count} values")))?;
            if kind == LIST {
                return Err(damaged("it has a list of lists"));
            }
            Value::List((0..count).map(|_| read_value(fields, kind, values_left)).collect::<Parsed<_>>()?)
        }
        _ => return Err(damaged(format!("a value has the unknown type {kind}"))),
    })
}

fn read_tensor(blob: &Blob, fields: &mut Fields<impl Read>) -> Parsed<Stored> {
    let dimensions = fields.unsigned::<4>()?;
    if dimensions > MAX_DIMENSIONS {
        return Err(damaged(format!("a tensor claims {dimensions} dimensions")));
    }
    let mut shape = (0..dimensions).map(|_| Ok(fields.unsigned::<8>()? as usize)).collect::<Parsed<Vec<_>>>()?;
    // The fastest dimension is listed first.
    shape.reverse();
    let encoding = match fields.unsigned::<4>()? {
        0 => Encoding::F32,
        1 => Encoding::F16,
        28 => Encoding::F64,
        30 => Encoding::Bf16,
        id => match Quantisation::of_gguf_type(id) {
            Some(quantisation) => Encoding::Quantised(quantisation),
            None => Encoding::Unusable(format!("of GGUF type {id}, which is not supported")),
        },
    };
    if !shape.last().is_none_or(|row| row.is_multiple_of(encoding.group().0)) {
        return Err(damaged("a tensor's rows are not whole quantisation groups"));
    }
    Ok(Stored::new(blob, fields.unsigned::<8>()?, encoding, shape))
}
