//! Builds a `tokenizers::Tokenizer` from any [`Definition`], as transformers would.

use std::cell::Cell;
use std::collections::HashMap;
use std::panic;
use std::sync::Once;

use serde_json::Value;
use tokenizers::decoders::{fuse::Fuse, wordpiece};
use tokenizers::models::{bpe::BPE, bpe::Vocab, wordpiece::WordPiece};
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::{bert::BertPreTokenizer, byte_level::ByteLevel};
use tokenizers::processors::bert::BertProcessing;
use tokenizers::{PreTokenizerWrapper, Result, Tokenizer};

use crate::checkpoint::{AddedToken, Definition, TokenizerFiles, quoted, token_text};

pub const END_OF_TEXT: &str = "<|endoftext|>";
const WORD_PIECE_SPECIALS: [&str; 5] = ["[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"];

pub fn assemble(definition: Definition, files: &TokenizerFiles) -> Result<Tokenizer> {
    without_panic(|| {
        let (settings, mut added) = (&files.settings, files.added.clone());
        let special = |text: &str| AddedToken { text: text.to_owned(), special: true, ..AddedToken::default() };
        let mut tokenizer = match definition {
            Definition::Json(json) => {
                let mut tokenizer = Tokenizer::from_bytes(json)?;
                if let Some(&PreTokenizerWrapper::ByteLevel(bytes)) = tokenizer.get_pre_tokenizer()
                    && settings["add_prefix_space"] == true
                {
                    tokenizer.with_pre_tokenizer(Some(bytes.add_prefix_space(true)));
                }
                tokenizer
            }
            Definition::Bpe { vocab, merges, added: own } => {
                added.extend(own.into_iter().chain([special(END_OF_TEXT)]));
                byte_level(with_added(vocab, &added), merges, settings)?
            }
            Definition::WordPiece(tokens) => {
                added.extend(WORD_PIECE_SPECIALS.map(special));
                word_piece(with_added(tokens.into_iter().zip(0..).collect(), &added), settings)?
            }
            Definition::Characters(characters) => {
                let vocab: Vocab = characters.into_iter().zip(0..).collect();
                let mut tokenizer = Tokenizer::new(BPE::builder().vocab_and_merges(vocab, Vec::new()).build()?);
                tokenizer.with_decoder(Some(Fuse::new()));
                tokenizer
            }
        };
        add_tokens(&mut tokenizer, &added)?;
        // Training runs leave truncation and padding in the file, which would silently change a prompt.
        tokenizer.with_truncation(None)?.with_padding(None);
        Ok(tokenizer)
    })
}

/// Puts added tokens into the vocabulary, because `tokenizers` would renumber them if their saved ids have gaps.
fn with_added(vocab: HashMap<String, u32>, added: &[AddedToken]) -> Vocab {
    let last = vocab.values().copied().max();
    let beyond = added.iter().filter(|token| token.id > last).filter_map(|token| Some((token.text.clone(), token.id?)));
    beyond.chain(vocab).collect()
}

fn byte_level(vocab: Vocab, merges: Vec<(String, String)>, settings: &Value) -> Result<Tokenizer> {
    let mut tokenizer = Tokenizer::new(BPE::builder().vocab_and_merges(vocab, merges).build()?);
    let bytes = ByteLevel::default().add_prefix_space(settings["add_prefix_space"] == true);
    tokenizer.with_pre_tokenizer(Some(bytes)).with_decoder(Some(bytes));
    Ok(tokenizer)
}

fn word_piece(vocab: Vocab, settings: &Value) -> Result<Tokenizer> {
    let unknown = token_text(&settings["unk_token"]).unwrap_or(WORD_PIECE_SPECIALS[0]);
    if !vocab.contains_key(unknown) {
        return Err(format!("a WordPiece vocabulary must have {}", quoted(unknown)).into());
    }
    let [end, start] = ["[SEP]", "[CLS]"].map(|token| vocab.get(token).map(|&id| (token.to_owned(), id)));
    let mut tokenizer = Tokenizer::new(WordPiece::builder().vocab(vocab).unk_token(unknown.to_owned()).build()?);
    let (split_chinese, lowercase) = (settings["tokenize_chinese_chars"] != false, settings["do_lower_case"] != false);
    tokenizer
        .with_normalizer(Some(BertNormalizer::new(
            true,
            split_chinese,
            settings["strip_accents"].as_bool(),
            lowercase,
        )))?
        .with_pre_tokenizer(Some(BertPreTokenizer))
        // Only `export` uses the post-processor.
        .with_post_processor(end.zip(start).map(|(end, start)| BertProcessing::new(end, start)))
        .with_decoder(Some(wordpiece::WordPiece::default()));
    Ok(tokenizer)
}

fn add_tokens(tokenizer: &mut Tokenizer, added: &[AddedToken]) -> Result<()> {
    let mut known: HashMap<String, tokenizers::AddedToken> =
        tokenizer.get_added_tokens_decoder().into_values().map(|token| (token.content.clone(), token)).collect();
    let mut changed = Vec::new();
    for saved in added.iter().filter(|token| token.id.is_some() || tokenizer.token_to_id(&token.text).is_some()) {
        let flag = |name: &str, default: bool| saved.matching[name].as_bool().unwrap_or(default);
        let token = match known.get(&saved.text) {
            Some(token) if token.special || !saved.special => continue,
            Some(token) => token.clone().special(true),
            None => tokenizers::AddedToken::from(&saved.text, saved.special)
                .lstrip(flag("lstrip", false))
                .rstrip(flag("rstrip", false))
                .single_word(flag("single_word", false))
                .normalized(flag("normalized", !saved.special)),
        };
        known.insert(saved.text.clone(), token.clone());
        changed.push(token);
    }
    tokenizer.add_tokens(changed)?;
    match added.iter().find(|token| token.id.is_some() && token.id != tokenizer.token_to_id(&token.text)) {
        Some(token) => Err(format!("the added token {} cannot have the id saved for it", quoted(&token.text)).into()),
        None => Ok(()),
    }
}

/// `tokenizers` panics on some files that are well formed but inconsistent.
fn without_panic<T>(build: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static EXPECTED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !EXPECTED.get() {
                report(panic);
            }
        }));
    });
    EXPECTED.set(true);
    let built = panic::catch_unwind(panic::AssertUnwindSafe(build));
    EXPECTED.set(false);
    built.unwrap_or_else(|_| Err("its vocabulary, merges and settings are inconsistent".into()))
}
