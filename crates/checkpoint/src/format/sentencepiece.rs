//! Reads a SentencePiece model. The field numbers and defaults are those of `sentencepiece_model.proto`.

use prost::Message;

use super::blob::Blob;
use super::error::{Result, damaged};

#[derive(Clone, PartialEq, Message)]
pub struct SentencePiece {
    #[prost(message, repeated, tag = "1")]
    pub pieces: Vec<Piece>,
    #[prost(message, required, tag = "2")]
    pub trainer: TrainerSpec,
    #[prost(message, optional, tag = "3")]
    pub normalizer: Option<NormalizerSpec>,
    #[prost(message, optional, tag = "5")]
    denormalizer: Option<NormalizerSpec>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Piece {
    #[prost(string, tag = "1")]
    pub text: String,
    #[prost(float, tag = "2")]
    pub score: f32,
    #[prost(enumeration = "PieceKind", optional, tag = "3")]
    kind: Option<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum PieceKind {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Algorithm {
    Unigram = 1,
    Bpe = 2,
    Word = 3,
    Character = 4,
}

#[derive(Clone, PartialEq, Message)]
pub struct TrainerSpec {
    #[prost(enumeration = "Algorithm", optional, tag = "3")]
    algorithm: Option<i32>,
    #[prost(bool, tag = "24")]
    whitespace_as_suffix: bool,
    #[prost(bool, tag = "35")]
    pub byte_fallback: bool,
    #[prost(int32, optional, tag = "40", default = "0")]
    unk_id: Option<i32>,
    #[prost(int32, optional, tag = "41", default = "1")]
    bos_id: Option<i32>,
    #[prost(int32, optional, tag = "42", default = "2")]
    eos_id: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NormalizerSpec {
    #[prost(bytes, tag = "2")]
    pub character_map: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    adds_prefix: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    removes_extra_spaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    escapes_spaces: Option<bool>,
}

impl SentencePiece {
    pub(crate) fn read(file: &Blob, most_bytes: u64) -> Result<Self> {
        let model = Self::decode(&*file.bytes(most_bytes)?).map_err(|error| file.error(damaged(error)))?;
        // The normaliser comes after the pieces, so a file that was cut between two fields lacks it.
        if model.normalizer.is_none() || model.piece(model.trainer.unk_id()).is_none() {
            return Err(file.error("cut off, or not a SentencePiece model; download or copy it again"));
        }
        let unsupported = match model.trainer.algorithm() {
            Algorithm::Word => "--model_type=word",
            _ if model.trainer.whitespace_as_suffix => "--treat_whitespace_as_suffix",
            _ if model.denormalizer.as_ref().is_some_and(|rules| !rules.character_map.is_empty()) => {
                "--denormalization_rule_tsv"
            }
            _ => return Ok(model),
        };
        Err(file.error(format!(
            "it was trained with {unsupported}, which neither transformers nor this server follows; convert it to a \
             tokenizer.json"
        )))
    }

    /// A piece's text. The id of a special token that the model lacks is -1.
    pub fn piece(&self, id: i32) -> Option<&str> {
        Some(&self.pieces.get(usize::try_from(id).ok()?)?.text)
    }
}
