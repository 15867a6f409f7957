//! Reads the header of a safetensors file.

use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::binary::Fields;
use super::blob::Blob;
use super::error::{ParseError, Result, damaged};
use super::stored::{Encoding, Stored, Tensors};

const MAX_HEADER_BYTES: u64 = 4 << 20;

pub fn tensors(blob: &Blob) -> Result<Tensors> {
    let (metadata, data_start) = blob.parse(|input| {
        let mut fields = Fields::new(input, u64::MAX);
        let header_bytes = fields.unsigned::<8>()?;
        if header_bytes > MAX_HEADER_BYTES {
            let problem = format!("not a safetensors file: its header claims {header_bytes} bytes; download it again");
            return Err(ParseError::Refused(problem));
        }
        // Deserialising checks that the tensors are contiguous and as long as their shapes say.
        let metadata: Metadata = serde_json::from_slice(&fields.bytes(header_bytes)?).map_err(damaged)?;
        Ok((metadata, fields.position()))
    })?;
    let needed = data_start.saturating_add(metadata.data_len() as u64);
    if blob.length < needed {
        return Err(blob.cut_off(needed));
    }
    let tensors = metadata.tensors().into_iter().map(|(name, info)| {
        let encoding = match info.dtype {
            Dtype::F32 => Encoding::F32,
            Dtype::F16 => Encoding::F16,
            Dtype::BF16 => Encoding::Bf16,
            Dtype::F64 => Encoding::F64,
            other => Encoding::of_type(other),
        };
        (name, Stored::new(blob, data_start + info.data_offsets.0 as u64, encoding, info.shape.clone()))
    });
    Ok(tensors.collect())
}
