//! GGUF's quantisation types, which encode weights in groups of a fixed size.

use std::borrow::Cow;

use candle_core::CpuStorage;
use candle_core::quantized::GgmlDType;
use half::f16;

use super::error::{ParseError, Parsed};

/// The values that the four bits of GGUF's IQ4 formats stand for.
const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quantisation {
    pub name: &'static str,
    decoder: Decoder,
}

/// candle lacks the IQ4 types.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Decoder {
    Candle(GgmlDType),
    Iq4Nl,
    Iq4Xs,
}

impl Quantisation {
    pub fn of_gguf_type(id: u64) -> Option<Self> {
        let (name, decoder) = match id {
            2 => ("Q4_0", Decoder::Candle(GgmlDType::Q4_0)),
            3 => ("Q4_1", Decoder::Candle(GgmlDType::Q4_1)),
            6 => ("Q5_0", Decoder::Candle(GgmlDType::Q5_0)),
            7 => ("Q5_1", Decoder::Candle(GgmlDType::Q5_1)),
            8 => ("Q8_0", Decoder::Candle(GgmlDType::Q8_0)),
            10 => ("Q2_K", Decoder::Candle(GgmlDType::Q2K)),
            11 => ("Q3_K", Decoder::Candle(GgmlDType::Q3K)),
            12 => ("Q4_K", Decoder::Candle(GgmlDType::Q4K)),
            13 => ("Q5_K", Decoder::Candle(GgmlDType::Q5K)),
            14 => ("Q6_K", Decoder::Candle(GgmlDType::Q6K)),
            20 => ("IQ4_NL", Decoder::Iq4Nl),
            23 => ("IQ4_XS", Decoder::Iq4Xs),
            _ => return None,
        };
        Some(Self { name, decoder })
    }

    /// The size of a group, as (elements, bytes).
    pub fn group(self) -> (usize, usize) {
        match self.decoder {
            Decoder::Candle(dtype) => (dtype.block_size(), dtype.type_size()),
            Decoder::Iq4Nl => (32, 18),
            Decoder::Iq4Xs => (256, 136),
        }
    }

    pub fn decode(self, bytes: &[u8], out: &mut [f32]) -> Parsed<()> {
        let (group_elements, group_bytes) = self.group();
        match self.decoder {
            Decoder::Candle(dtype) => match dtype.from_data(Cow::Borrowed(bytes)).dequantize(out.len()) {
                Ok(CpuStorage::F32(values)) => out.copy_from_slice(&values),
                _ => {
                    return Err(ParseError::Refused(format!(
                        "{} cannot be decoded; quantise the model to Q8_0",
                        self.name
                    )));
                }
            },
            Decoder::Iq4Nl => bytes.chunks(group_bytes).zip(out.chunks_mut(group_elements)).for_each(iq4_nl),
            Decoder::Iq4Xs => bytes.chunks(group_bytes).zip(out.chunks_mut(group_elements)).for_each(iq4_xs),
        }
        Ok(())
    }
}

/// The low nibbles of 16 bytes are the first 16 weights, and the high nibbles are the rest.
fn iq4_levels(scale: f32, packed: &[u8], out: &mut [f32]) {
    for (index, weight) in out.iter_mut().enumerate() {
        *weight = scale * f32::from(IQ4_LEVELS[usize::from(packed[index % 16] >> (index / 16 * 4) & 15)]);
    }
}

fn iq4_nl((group, out): (&[u8], &mut [f32])) {
    iq4_levels(f16::from_le_bytes([group[0], group[1]]).to_f32(), &group[2..], out);
}

/// After the group's scale come eight 6-bit factors, as all their high two bits and then all their low four.
fn iq4_xs((group, out): (&[u8], &mut [f32])) {
    let scale = f16::from_le_bytes([group[0], group[1]]).to_f32();
    for (part, (packed, out)) in group[8..].chunks(16).zip(out.chunks_mut(32)).enumerate() {
        let (high, low) = (group[2 + part / 4] >> (part % 4 * 2) & 3, group[4 + part / 2] >> (part % 2 * 4) & 15);
        iq4_levels(scale * (f32::from(high << 4 | low) - 32.0), packed, out);
    }
}
