//! Reads a TensorFlow 1 checkpoint, from openai/gpt-2, gpt-2-simple or nshepperd's fork.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};

use prost::Message;
use serde::Deserialize;

use super::architecture::{Architecture, POSITION_TABLE, TOKEN_TABLE};
use super::blob::Blob;
use super::error::{Result, damaged};
use super::folder::Folder;
use super::manifest::{Manifest, TextFiles};
use super::stored::{Encoding, Stored, Tensors};
use super::tokenizer_files::TokenizerFiles;
use super::{leveldb, names};

const HPARAMS: &str = "hparams.json";
const MAX_INDEX_BYTES: u64 = 8 << 20;
/// OpenAI's four sizes as (width, layers, heads).
const OFFICIAL_SHAPES: [(usize, usize, usize); 4] = [(768, 12, 12), (1024, 24, 16), (1280, 36, 20), (1600, 48, 25)];

/// The messages of TensorFlow's `tensor_bundle.proto`, with the fields that matter here.
#[derive(Message)]
struct BundleHeader {
    #[prost(uint32, tag = "1")]
    shards: u32,
    #[prost(bool, tag = "2")]
    big_endian: bool,
}

#[derive(Message)]
struct BundleEntry {
    #[prost(uint32, tag = "1")]
    dtype: u32,
    #[prost(message, required, tag = "2")]
    shape: Shape,
    #[prost(uint32, tag = "3")]
    shard: u32,
    #[prost(uint64, tag = "4")]
    offset: u64,
    #[prost(uint64, tag = "5")]
    size: u64,
    #[prost(fixed32, tag = "6")]
    masked_crc: u32,
    #[prost(bytes = "vec", optional, tag = "7")]
    slice: Option<Vec<u8>>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "2")]
    dimensions: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(uint64, tag = "1")]
    size: u64,
}

#[derive(Deserialize)]
struct Hparams {
    n_vocab: usize,
    n_ctx: usize,
    n_embd: usize,
    n_head: usize,
    n_layer: usize,
}

/// The prefix of the checkpoint that the `checkpoint` file names, or else of the one with the highest step.
pub fn latest(folder: &Folder) -> Result<Option<String>> {
    let mut saves: Vec<String> =
        folder.names().iter().filter_map(|name| name.strip_suffix(".index")).map(str::to_owned).collect();
    // Other programs write `.index` files too.
    if saves.is_empty() || !(folder.has("checkpoint") || folder.names().iter().any(|name| name.contains(".data-"))) {
        return Ok(None);
    }
    let state =
        folder.untracked().file("checkpoint")?.map(|blob| blob.settings_text()).transpose()?.unwrap_or_default();
    let path = state.lines().find_map(|line| line.trim_start().strip_prefix("model_checkpoint_path:"));
    // The path is often one on the machine that trained the model.
    let named = path.and_then(|path| path.trim().trim_matches('"').rsplit(['/', '\\']).next());
    saves.sort_by_key(|save| {
        (Some(save.as_str()) == named, save.rsplit('-').next().and_then(|step| step.parse::<u64>().ok()))
    });
    Ok(saves.pop())
}

/// The prefix of the checkpoint that a file belongs to.
pub fn save_of(file: &str) -> Option<&str> {
    let (save, extension) = file.rsplit_once('.')?;
    (matches!(extension, "index" | "meta") || extension.starts_with("data-")).then_some(save)
}

pub fn open(folder: &Folder, save: &str) -> Result<Manifest> {
    let index = folder.require(&format!("{save}.index"), "copy it from where the model was trained")?;
    let (tensors, checksums) = read_index(folder, save, &index)?;
    let (architecture, home) = architecture(folder, &index, &tensors)?;
    let text = TextFiles { spelled_end: true, ..TextFiles::new(TokenizerFiles::find(&home)) };
    let manifest = Manifest::new("TensorFlow 1", index, architecture, tensors, text)?;
    for (name, _) in manifest.architecture.tensors() {
        verify(&name, &manifest.tensors[&name], checksums[&name])?;
    }
    Ok(manifest)
}

fn read_index(folder: &Folder, save: &str, index: &Blob) -> Result<(Tensors, HashMap<String, u32>)> {
    let table = index.bytes(MAX_INDEX_BYTES)?;
    let (mut tensors, mut checksums, mut shards) = (Tensors::new(), HashMap::new(), 1);
    let undecodable = |error| index.error(damaged(error));
    for (key, value) in leveldb::entries(&table).map_err(|error| index.error(error))? {
        if key.is_empty() {
            let header = BundleHeader::decode(value).map_err(undecodable)?;
            if header.big_endian {
                return Err(index.error("it was saved on a big-endian machine; save it again on another"));
            }
            shards = header.shards;
        }
        let Some(name) = std::str::from_utf8(&key).ok().and_then(names::from_tensorflow) else { continue };
        let entry = BundleEntry::decode(value).map_err(undecodable)?;
        let data = format!("{save}.data-{:05}-of-{shards:05}", entry.shard);
        let data = folder.require(&data, "it holds the weights, so copy it from where the model was trained")?;
        let mut shape: Vec<usize> = entry.shape.dimensions.iter().map(|dimension| dimension.size as usize).collect();
        // A matrix is saved as a convolution of width one.
        if let [1, _, _] = shape[..] {
            shape.remove(0);
        }
        let encoding = match entry.dtype {
            _ if entry.slice.is_some() => Encoding::Unusable("partitioned".to_owned()),
            1 => Encoding::F32,
            2 => Encoding::F64,
            14 => Encoding::Bf16,
            19 => Encoding::F16,
            other => Encoding::of_type(other),
        };
        checksums.insert(name.clone(), entry.masked_crc);
        tensors.insert(name, Stored::new(&data, entry.offset, encoding, shape));
    }
    Ok((tensors, checksums))
}

/// Returns the architecture, and the folder that holds the model's tokenizer.
fn architecture(folder: &Folder, index: &Blob, tensors: &Tensors) -> Result<(Architecture, Folder)> {
    let (Some(&[vocab, width]), Some(&[context, _])) = (
        tensors.get(TOKEN_TABLE).map(|table| &table.shape[..]),
        tensors.get(POSITION_TABLE).map(|table| &table.shape[..]),
    ) else {
        return Err(index.error("it has no model/wte and model/wpe; only GPT-2 models can be served"));
    };
    if let Some(file) = folder.file(HPARAMS)? {
        let Hparams { n_vocab, n_ctx, n_embd, n_head, n_layer } = file.json()?;
        let architecture = Architecture::standard(n_vocab, n_ctx, n_embd, n_layer, n_head);
        architecture.validate().map_err(|problem| file.error(problem))?;
        return Ok((architecture, folder.clone()));
    }
    // Shapes give all but the number of heads, which nshepperd's `checkpoint/RUN` leaves in `models/NAME`.
    let layers = (0..).take_while(|layer| tensors.contains_key(&format!("h.{layer}.ln_1.weight"))).count();
    let models = folder.parent().parent().child("models");
    let mut bases: Vec<(usize, Folder)> = models
        .names()
        .iter()
        .map(|name| models.child(name))
        .filter_map(|base| Some((base.untracked().file(HPARAMS).ok()??.json::<Hparams>().ok()?, base)))
        .filter(|(base, _)| (base.n_vocab, base.n_embd, base.n_layer) == (vocab, width, layers))
        .map(|(hparams, base)| (hparams.n_head, base))
        .collect();
    bases.dedup_by_key(|(heads, _)| *heads);
    let official = OFFICIAL_SHAPES.iter().find(|shape| (shape.0, shape.1) == (width, layers));
    let (heads, base) = match (&bases[..], official) {
        ([only], _) => only.clone(),
        ([], Some(&(_, _, heads))) => (heads, folder.clone()),
        _ => {
            return Err(folder
                .child(HPARAMS)
                .error("not found; copy it from the model that this one was trained from"));
        }
    };
    let home = if matches!(TokenizerFiles::find(folder), Ok(None)) { base } else { folder.clone() };
    Ok((Architecture::standard(vocab, context, width, layers, heads), home))
}

fn verify(name: &str, tensor: &Stored, masked_crc: u32) -> Result<()> {
    tensor.blob.parse(|mut input| {
        input.seek(SeekFrom::Start(tensor.offset))?;
        let mut summed = crc32c::Crc32cReader::new(input.take(tensor.bytes()));
        std::io::copy(&mut std::io::BufReader::with_capacity(1 << 16, &mut summed), &mut std::io::sink())?;
        let intact = leveldb::masked(summed.crc32c()) == masked_crc;
        if intact { Ok(()) } else { Err(damaged(format!("the checksum of tensor {name} does not match"))) }
    })
}
