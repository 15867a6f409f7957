//! transformers' tokenizer classes. Each takes only the vocabulary from the files, and makes the rest from its settings.

use checkpoint::{quoted, token_text};
use serde_json::{Value, json};
use tokenizers::models::unigram::Unigram;
use tokenizers::{AddedToken, ModelWrapper, Result};

use super::parts::{Parts, find_stage, metaspace, piece_decoder, plain, replace, replace_matches, sequence, when};

pub const END_OF_TEXT: &str = "<|endoftext|>";
const MAX_T5_SENTINELS: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Uses the file as it is.
    Generic,
    Gpt2,
    Bert,
    T5,
    Albert,
    Llama,
    GptSw3,
}

impl Class {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.trim_end_matches("Fast") {
            "PreTrainedTokenizer" | "TokenizersBackend" => Self::Generic,
            "GPT2Tokenizer" => Self::Gpt2,
            "BertTokenizer" => Self::Bert,
            "T5Tokenizer" => Self::T5,
            "AlbertTokenizer" => Self::Albert,
            "LlamaTokenizer" => Self::Llama,
            "GPTSw3Tokenizer" => Self::GptSw3,
            _ => return None,
        })
    }

    /// Whether the file holds the kind of tokenizer that this class is for.
    pub fn suits(self, parts: &Parts) -> bool {
        match (self, &parts.model) {
            (Self::Gpt2, ModelWrapper::BPE(_)) => parts.is_byte_level(),
            (Self::Llama, ModelWrapper::BPE(_)) => !parts.is_byte_level(),
            (Self::Bert, ModelWrapper::WordPiece(_)) | (Self::T5 | Self::Albert, ModelWrapper::Unigram(_)) => true,
            _ => matches!(self, Self::Generic | Self::GptSw3),
        }
    }

    /// The special tokens that the class has where the settings name none.
    pub fn usual_roles(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Generic => &[],
            Self::Gpt2 => &[("bos", END_OF_TEXT), ("eos", END_OF_TEXT), ("unk", END_OF_TEXT)],
            Self::Bert => &[("unk", "[UNK]"), ("sep", "[SEP]"), ("pad", "[PAD]"), ("cls", "[CLS]"), ("mask", "[MASK]")],
            Self::T5 => &[("eos", "</s>"), ("unk", "<unk>"), ("pad", "<pad>")],
            Self::Albert => &[
                ("bos", "[CLS]"),
                ("eos", "[SEP]"),
                ("unk", "<unk>"),
                ("sep", "[SEP]"),
                ("pad", "<pad>"),
                ("cls", "[CLS]"),
                ("mask", "[MASK]"),
            ],
            Self::Llama => &[("bos", "<s>"), ("eos", "</s>"), ("unk", "<unk>")],
            Self::GptSw3 => &[("bos", "<s>"), ("eos", END_OF_TEXT), ("unk", "<unk>"), ("pad", "<pad>")],
        }
    }

    /// The roles of the tokens that the class puts before and after every text, if it decides that itself.
    pub fn frame(self) -> Option<[Option<&'static str>; 2]> {
        match self {
            Self::Bert | Self::Albert => Some([Some("cls"), Some("sep")]),
            Self::T5 => Some([None, Some("eos")]),
            Self::GptSw3 => Some([None, None]),
            Self::Generic | Self::Gpt2 | Self::Llama => None,
        }
    }

    /// Replaces the stages that the class does not take from the file. The class must suit the parts.
    pub fn rebuild(self, mut parts: Parts, settings: &Value) -> Result<Parts> {
        let is_on = |key: &str, default: bool| settings[key].as_bool().unwrap_or(default);
        let character_map = find_stage(&parts.normalizer, "Precompiled").cloned().unwrap_or_default();
        let words = |scheme| sequence("pretokenizers", [plain("WhitespaceSplit"), metaspace(scheme, true)]);
        let prefix_scheme = if is_on("add_prefix_space", true) { "always" } else { "never" };
        match (self, &mut parts.model) {
            (Self::Gpt2, ModelWrapper::BPE(bpe)) => {
                (bpe.unk_token, bpe.ignore_merges) = (None, false);
                let prefix = is_on("add_prefix_space", false);
                let bytes =
                    json!({"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": true, "use_regex": true});
                (parts.normalizer, parts.pre_tokenizer, parts.decoder) = (Value::Null, bytes.clone(), bytes);
            }
            (Self::Bert, ModelWrapper::WordPiece(model)) => {
                token_text(&settings["unk_token"]).unwrap_or("[UNK]").clone_into(&mut model.unk_token);
                if tokenizers::Model::token_to_id(model, &model.unk_token).is_none() {
                    return Err(format!("a WordPiece vocabulary must have {}", quoted(&model.unk_token)).into());
                }
                parts.normalizer = json!({
                    "type": "BertNormalizer",
                    "clean_text": true,
                    "handle_chinese_chars": is_on("tokenize_chinese_chars", true),
                    "strip_accents": settings["strip_accents"].as_bool(),
                    "lowercase": is_on("do_lower_case", true),
                });
                parts.pre_tokenizer = plain("BertPreTokenizer");
                parts.decoder = json!({"type": "WordPiece", "prefix": "##", "cleanup": true});
            }
            (Self::T5, _) => {
                let count = settings["extra_ids"].as_u64().unwrap_or(100).min(MAX_T5_SENTINELS);
                let sentinels = (0..count).rev().map(|number| AddedToken::from(format!("<extra_id_{number}>"), true));
                parts.added_tokens.extend(sentinels);
                parts.model = with_unknown_id(parts.model, 2)?;
                (parts.normalizer, parts.pre_tokenizer) = (character_map, words("always"));
                parts.decoder = metaspace("always", true);
            }
            (Self::Albert, _) => {
                parts.model = with_unknown_id(parts.model, 1)?;
                let strips_accents = !is_on("keep_accents", false);
                parts.normalizer = sequence(
                    "normalizers",
                    [
                        replace("``", "\""),
                        replace("''", "\""),
                        when(strips_accents, plain("NFKD")),
                        when(strips_accents, plain("StripAccents")),
                        when(is_on("do_lower_case", true), plain("Lowercase")),
                        character_map,
                    ],
                );
                (parts.pre_tokenizer, parts.decoder) = (words(prefix_scheme), metaspace(prefix_scheme, true));
            }
            (Self::Llama, ModelWrapper::BPE(bpe)) => {
                (bpe.unk_token, bpe.fuse_unk, bpe.byte_fallback, bpe.ignore_merges) = (None, true, true, false);
                let has_prefix = prefix_scheme != "never";
                let scheme = if has_prefix && !is_on("legacy", false) { "first" } else { prefix_scheme };
                (parts.normalizer, parts.pre_tokenizer) = (Value::Null, metaspace(scheme, false));
                parts.decoder = piece_decoder(true, has_prefix);
            }
            (Self::GptSw3, _) => {
                let unprintable = replace_matches(r"[\x00-\x08\x0b-\x1f\x{7f}-\x{a0}\x{ad}\x{200b}]", "");
                let spaces = r"[\x{2002}\x{2003}\x{2005}\x{2008}-\x{200a}\x{202f}\x{3000}\x{fffc}]";
                parts.normalizer = sequence(
                    "normalizers",
                    [unprintable, replace_matches(spaces, " "), plain("NFC"), parts.normalizer],
                );
            }
            _ => {}
        }
        Ok(parts)
    }
}

/// T5's and ALBERT's classes fix the unknown token's id, whatever the file says.
fn with_unknown_id(model: ModelWrapper, id: usize) -> Result<ModelWrapper> {
    let ModelWrapper::Unigram(unigram) = model else { return Ok(model) };
    let pieces = unigram.iter().cloned().collect();
    drop(unigram);
    Ok(Unigram::from(pieces, Some(id), false)?.into())
}
