//! Reads llm.c's `.bin`: a header of 256 integers, then every tensor in a fixed order.

use super::architecture::{Architecture, POSITION_TABLE, TOKEN_TABLE};
use super::binary::Fields;
use super::blob::Blob;
use super::error::{Result, damaged};
use super::folder::Folder;
use super::manifest::{Manifest, TextFiles};
use super::names;
use super::stored::{Encoding, Stored, Tensors};
use super::tokenizer_files::TokenizerFiles;

pub const MAGIC: [u8; 4] = 20_240_326u32.to_le_bytes();
const HEADER_BYTES: u64 = 1024;

pub fn open(folder: &Folder, blob: &Blob) -> Result<Manifest> {
    let header: [u8; 32] = blob.parse(|input| Fields::new(input, HEADER_BYTES).array())?;
    let [_magic, version, context, vocab, layers, heads, width, padded_vocab] =
        std::array::from_fn(|index| u32::from_le_bytes(header.as_chunks().0[index]) as usize);
    let encoding = match version {
        3 => Encoding::F32,
        5 => Encoding::Bf16,
        _ => {
            return Err(
                blob.error(format!("llm.c version {version} is not 3 or 5; write it again with a current llm.c"))
            );
        }
    };
    let architecture = Architecture::standard(vocab, context, width, layers, heads);
    architecture.validate().map_err(|problem| blob.error(problem))?;
    if padded_vocab < vocab {
        return Err(blob.error(damaged("its padded vocabulary is smaller than its vocabulary")));
    }

    let (mut tensors, mut end) = (Tensors::new(), HEADER_BYTES);
    for (name, shape) in order(&architecture, padded_vocab) {
        let tensor = Stored::new(blob, end, encoding.clone(), shape);
        end = tensor.end();
        tensors.insert(name, tensor);
    }
    if blob.length < end {
        return Err(blob.cut_off(end));
    }
    // Nothing but the length can show that the header's sizes are wrong.
    if blob.length > end {
        return Err(blob.error(damaged(format!("it has {} bytes where its header implies {end}", blob.length))));
    }
    // llm.c leaves the padding out of its softmax.
    tensors.entry(TOKEN_TABLE.to_owned()).and_modify(|table| table.shape[0] = vocab);
    names::transpose_linears(&mut tensors);
    Manifest::new("llm.c", blob.clone(), architecture, tensors, TextFiles::new(TokenizerFiles::find(folder)))
}

fn order(model: &Architecture, padded_vocab: usize) -> Vec<(String, Vec<usize>)> {
    let width = model.width;
    let mut order = vec![
        (TOKEN_TABLE.to_owned(), vec![padded_vocab, width]),
        (POSITION_TABLE.to_owned(), vec![model.context, width]),
    ];
    let [qkv, attention_out, mlp_in, mlp_out] =
        model.linears().map(|(name, inputs, outputs)| (name, vec![outputs, inputs]));
    for (module, weight) in [("ln_1", vec![width]), qkv, attention_out, ("ln_2", vec![width]), mlp_in, mlp_out] {
        for (parameter, shape) in [("weight", &weight[..]), ("bias", &weight[..1])] {
            order.extend((0..model.layers).map(|layer| (format!("h.{layer}.{module}.{parameter}"), shape.to_vec())));
        }
    }
    order.extend(["ln_f.weight", "ln_f.bias"].map(|name| (name.to_owned(), vec![width])));
    order
}
