//! Turns a SentencePiece model into the parts of a tokenizer that gives the same ids.

use std::collections::HashSet;

use base64::Engine;
use checkpoint::{PieceKind, SentencePiece};
use serde_json::json;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::unigram::Unigram;
use tokenizers::{AddedToken, Result};

use super::parts::{Parts, metaspace, piece_decoder, replace, replace_matches, sequence, when};

/// With `legacy`, the text after each special token starts a new word too.
pub fn convert(model: &SentencePiece, as_unigram: bool, legacy: bool) -> Result<Parts> {
    let (trainer, rules) = (&model.trainer, model.normalizer.clone().unwrap_or_default());
    let of_kind = |kind| model.pieces.iter().filter(move |piece| piece.kind() == kind).map(|piece| &*piece.text);
    let mut own_symbols: Vec<&str> = of_kind(PieceKind::UserDefined).collect();
    let mut parts = if as_unigram {
        let scored = model.pieces.iter().map(|piece| (piece.text.clone(), piece.score.into())).collect();
        Parts::of(Unigram::from(scored, Some(trainer.unk_id() as usize), trainer.byte_fallback)?)
    } else {
        let vocab: Vocab = model.pieces.iter().map(|piece| piece.text.clone()).zip(0..).collect();
        let bpe = BPE::builder()
            .vocab_and_merges(vocab, merges(model))
            .unk_token(model.piece(trainer.unk_id()).unwrap_or_default().to_owned())
            .fuse_unk(true)
            .byte_fallback(trainer.byte_fallback)
            .ignore_merges(!own_symbols.is_empty());
        Parts::of(bpe.build()?)
    };
    parts.added_tokens = of_kind(PieceKind::Control).map(|text| AddedToken::from(text, true)).collect();

    let character_map = base64::engine::general_purpose::STANDARD.encode(&rules.character_map);
    parts.normalizer = sequence(
        "normalizers",
        [
            when(!character_map.is_empty(), json!({"type": "Precompiled", "precompiled_charsmap": character_map})),
            when(rules.removes_extra_spaces(), replace_matches(r"\A +| +\z", "")),
            when(rules.removes_extra_spaces(), replace_matches(" {2,}", " ")),
            when(rules.escapes_spaces(), replace(" ", "▁")),
            // Metaspace adds no prefix to a text that starts with a space, but SentencePiece does.
            when(rules.adds_prefix() && legacy, replace_matches(r"\A▁", "▁▁")),
        ],
    );
    own_symbols.sort_by_key(|symbol| std::cmp::Reverse(symbol.len()));
    let symbols = Vec::from_iter(own_symbols.into_iter().map(regex_syntax::escape)).join("|");
    let isolate = json!({"type": "Split", "pattern": {"Regex": symbols}, "behavior": "Isolated", "invert": false});
    let prefix = metaspace(if legacy { "always" } else { "first" }, false);
    parts.pre_tokenizer =
        sequence("pretokenizers", [when(rules.adds_prefix(), prefix), when(!symbols.is_empty(), isolate)]);
    parts.decoder = piece_decoder(trainer.byte_fallback, rules.adds_prefix());
    Ok(parts)
}

/// SentencePiece stores no merges. It joins the two neighbours that make the piece with the best score.
fn merges(model: &SentencePiece) -> Vec<(String, String)> {
    let mut ranked = Vec::from_iter(model.pieces.iter().filter(|piece| piece.kind() == PieceKind::Normal));
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    let known: HashSet<&str> = ranked.iter().map(|piece| &*piece.text).collect();
    let splits = ranked.iter().flat_map(|piece| piece.text.char_indices().map(|(at, _)| piece.text.split_at(at)));
    let merges = splits.filter(|(left, right)| known.contains(left) && known.contains(right));
    merges.map(|(left, right)| (left.to_owned(), right.to_owned())).collect()
}
