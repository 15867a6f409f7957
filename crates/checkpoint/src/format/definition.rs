//! Reads a tokenizer's vocabulary and merges from any supported format.

use std::collections::{HashMap, HashSet};

use super::binary::Fields;
use super::blob::Blob;
use super::error::{Result, damaged, quoted};
use super::gguf_header::{Header, Value};
use super::pickle::{self, Pickle};
use super::sentencepiece::SentencePiece;
use super::tokenizer_files::{AddedToken, TokenizerFiles, TokenizerFormat};

/// GPT-2's tokenizer takes 71 bytes for each token, in the longest form that transformers writes.
const MAX_BYTES_PER_TOKEN: u64 = 256;
const MIN_BYTES_ALLOWED: u64 = 4 << 20;

/// llama.cpp's names for GPT-2's pre-tokenizer.
const GPT2_SPLITS: [&str; 10] =
    ["gpt-2", "default", "phi-2", "jina-es", "jina-de", "gigachat", "jina-v2-es", "jina-v2-de", "a.x-4.0", "mellum"];
/// llama.cpp's names for other pre-tokenizers that occur with the GPT-2 architecture.
const OTHER_SPLITS: [&str; 15] = [
    "llama3",
    "llama-v3",
    "llama-bpe",
    "qwen2",
    "gpt-4o",
    "falcon",
    "starcoder",
    "refact",
    "smollm",
    "bloom",
    "gpt3-finnish",
    "poro-chat",
    "viking",
    "deepseek-llm",
    "deepseek-coder",
];

pub enum Definition {
    Json(String),
    /// GPT-2's byte-level BPE.
    Bpe {
        vocab: HashMap<String, u32>,
        merges: Vec<(String, String)>,
        added: Vec<AddedToken>,
        /// The name of a pre-tokenizer that may or may not be GPT-2's.
        unknown_split: Option<String>,
    },
    WordPiece(Vec<String>),
    SentencePiece(SentencePiece),
    Characters(Vec<String>),
}

/// A file is refused unread if it is far too large for a model with `vocab` tokens.
pub fn most_bytes(vocab: usize) -> u64 {
    MIN_BYTES_ALLOWED.max(vocab as u64 * MAX_BYTES_PER_TOKEN)
}

impl Definition {
    pub fn read(files: &TokenizerFiles, vocab: usize) -> Result<Self> {
        let (file, most) = (&files.file, most_bytes(vocab));
        Ok(match &files.format {
            TokenizerFormat::Json => Self::Json(file.text(most)?),
            TokenizerFormat::Bpe(merges_file) => {
                let vocab = serde_json::from_str(&file.text(most)?).map_err(|error| file.error(damaged(error)))?;
                let text = merges_file.text(most)?;
                let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
                let merges = merges(merges_file, lines, &vocab)?;
                check_complete(merges_file, &merges, &vocab, &files.added)?;
                Self::Bpe { merges, vocab, added: Vec::new(), unknown_split: None }
            }
            TokenizerFormat::WordPiece => Self::WordPiece(file.text(most)?.lines().map(str::to_owned).collect()),
            TokenizerFormat::SentencePiece => Self::SentencePiece(SentencePiece::read(file, most)?),
            TokenizerFormat::Characters => Self::Characters(characters(file)?),
            TokenizerFormat::Gguf => from_gguf(file)?,
        })
    }
}

fn merges<'a>(
    file: &Blob,
    lines: impl Iterator<Item = &'a str>,
    vocab: &HashMap<String, u32>,
) -> Result<Vec<(String, String)>> {
    let merge = |line: &str| {
        let known = |(left, right): &(&str, &str)| {
            [*left, *right, &format!("{left}{right}")].iter().all(|token| vocab.contains_key(*token))
        };
        let (left, right) = line.split_once(' ').filter(known).ok_or_else(|| {
            file.error(format!("the merge {} does not fit the vocabulary; use both from one tokenizer", quoted(line)))
        })?;
        Ok((left.to_owned(), right.to_owned()))
    };
    lines.map(merge).collect()
}

/// Detects a truncated merges file: each lost merge leaves a token that joins two others but is never produced.
fn check_complete(
    file: &Blob,
    merges: &[(String, String)],
    vocab: &HashMap<String, u32>,
    added: &[AddedToken],
) -> Result<()> {
    const MAX_TOKEN_BYTES: usize = 256;
    let ids = merges.iter().filter_map(|(left, right)| vocab.get(&format!("{left}{right}")));
    let made: HashSet<&u32> = ids.chain(added.iter().filter_map(|token| vocab.get(&token.text))).collect();
    let is_pair = |token: &str| {
        token.char_indices().skip(1).any(|(at, _)| vocab.contains_key(&token[..at]) && vocab.contains_key(&token[at..]))
    };
    let lost = vocab
        .iter()
        .filter(|(token, id)| !made.contains(id) && token.len() <= MAX_TOKEN_BYTES && is_pair(token))
        .count();
    // A few are allowed, because people add words to a vocabulary by hand.
    if lost > 8 + vocab.len() / 1000 {
        return Err(file.error(format!("cut off: no merge makes {lost} of the tokens; download or copy it again")));
    }
    Ok(())
}

fn characters(file: &Blob) -> Result<Vec<String>> {
    let pickle = file.parse(|input| Pickle::read(&mut Fields::new(input, pickle::MAX_BYTES)))?;
    let is_character = |text: &&str| text.len() <= 4 && text.chars().count() == 1;
    let entries = pickle.root().get("itos").into_iter().flat_map(|table| table.entries());
    let by_id: Option<HashMap<usize, &str>> =
        entries.map(|(id, text)| Some((id.size()?, text.text().filter(is_character)?))).collect();
    let listed = by_id.filter(|by_id| !by_id.is_empty()).and_then(|by_id| {
        (0..by_id.len()).map(|id| by_id.get(&id).map(|&text| text.to_owned())).collect::<Option<Vec<_>>>()
    });
    listed.ok_or_else(|| file.error("it has no `itos` that maps each id to a character; name another with --tokenizer"))
}

fn from_gguf(file: &Blob) -> Result<Definition> {
    // The values of llama.cpp's `llama_token_type`.
    const UNKNOWN: usize = 2;
    const CONTROL: usize = 3;
    const USER_DEFINED: usize = 4;
    const UNUSED: usize = 5;

    let header = Header::read(file)?;
    let unsupported = |what: &str, name: &str| {
        file.error(format!("its {what} is {}, not GPT-2's; name the model's own with --tokenizer", quoted(name)))
    };
    let unknown_split =
        match (header.text("tokenizer.ggml.model").unwrap_or_default(), header.text("tokenizer.ggml.pre")) {
            ("gpt2", Some(split)) if OTHER_SPLITS.contains(&split) => return Err(unsupported("pre-tokenizer", split)),
            // llama.cpp's converter makes people invent a name for their own GPT-2's pre-tokenizer.
            ("gpt2", split) => split.filter(|split| !GPT2_SPLITS.contains(split)).map(str::to_owned),
            (model, _) => return Err(unsupported("tokenizer", model)),
        };
    let texts = |key: &str| header.list(key).iter().map(|value| value.text().unwrap_or_default());
    let kind = |id: u32| header.list("tokenizer.ggml.token_type").get(id as usize).and_then(Value::size);
    let (mut vocab, mut added) = (HashMap::new(), Vec::new());
    for (id, text) in (0..).zip(texts("tokenizer.ggml.tokens")).filter(|&(id, _)| kind(id) != Some(UNUSED)) {
        vocab.insert(text.to_owned(), id);
        if let Some(kind @ (UNKNOWN | CONTROL | USER_DEFINED)) = kind(id) {
            let (text, special) = (text.to_owned(), kind != USER_DEFINED);
            added.push(AddedToken { text, id: Some(id), special, ..AddedToken::default() });
        }
    }
    Ok(Definition::Bpe { merges: merges(file, texts("tokenizer.ggml.merges"), &vocab)?, vocab, added, unknown_split })
}
