//! Reads a GGUF file of the `gpt2` architecture, as llama.cpp does.

use super::architecture::{Architecture, TOKEN_TABLE};
use super::blob::Blob;
use super::error::{Result, damaged};
use super::folder::Folder;
use super::gguf_header::{Header, Value};
use super::manifest::{Manifest, TextFiles};
use super::names;
use super::stored::Tensors;
use super::tokenizer_files::TokenizerFiles;

pub fn open(folder: &Folder, blob: &Blob) -> Result<Manifest> {
    let mut header = Header::read(blob)?;
    if header.size("split.count").is_some_and(|count| count > 1) {
        return Err(blob.error("this is one part of a split file; join the parts with `llama-gguf-split --merge`"));
    }
    let mut tensors: Tensors = header.tensors.drain().map(|(name, tensor)| (names::from_gguf(&name), tensor)).collect();
    names::transpose_linears(&mut tensors);
    let missing = |what: &str| blob.error(damaged(format!("it has no {what}")));
    let size = |key: &str| header.size(key).ok_or_else(|| missing(key));
    let vocab = tensors.get(TOKEN_TABLE).and_then(|table| table.shape.first()).ok_or_else(|| missing("token_embd"))?;
    let epsilon_key = "gpt2.attention.layer_norm_epsilon";
    let Some(&Value::Real(epsilon)) = header.metadata.get(epsilon_key) else { return Err(missing(epsilon_key)) };
    let standard = Architecture::standard(
        *vocab,
        size("gpt2.context_length")?,
        size("gpt2.embedding_length")?,
        size("gpt2.block_count")?,
        size("gpt2.attention.head_count")?,
    );
    let mlp_width = header.size("gpt2.feed_forward_length").unwrap_or(standard.mlp_width);
    let architecture = Architecture { mlp_width, norm_epsilon: epsilon as f32, ..standard };

    let token = |role: &str| u32::try_from(header.size(&format!("tokenizer.ggml.{role}_token_id"))?).ok();
    let tokenizer = match TokenizerFiles::in_gguf(blob, &header) {
        None => TokenizerFiles::find(folder),
        own => Ok(own),
    };
    let end_tokens = ["eos", "eot"].into_iter().filter_map(token).collect();
    let text = TextFiles { start_token: token("bos"), end_tokens, ..TextFiles::new(tokenizer) };
    Manifest::new("GGUF", blob.clone(), architecture, tensors, text)
}
