//! A model's tokenizer, checked against the model, with its special tokens.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use checkpoint::{
    Assumption, Checkpoint, CheckpointError, Definition, Doubt, GPT2_END_TOKEN, TextFiles, quoted, token_text,
};
use tokenizers::{Encoding, ModelWrapper, NormalizedString, Normalizer, Token};

use super::assemble::{Assembled, assemble, without_panic};
use super::classes::END_OF_TEXT;
use super::pieces::{EncodeError, NO_SUCH_TOKEN, PieceEncoder, Unread};
use super::vocabulary::Vocabulary;

/// Embedding tables are often padded to a multiple of 64 or 128 rows.
const MAX_USUAL_PADDING: usize = 128;
/// Megatron pads to a multiple of 128 rows for each of the GPUs that share the table, usually 8 at most.
const MAX_PARALLEL_PADDING: usize = 8 * MAX_USUAL_PADDING;
/// People add a few tokens to a tokenizer without resizing the model. One with more is another model's.
const MAX_EXCESS_TOKENS: usize = 128;

/// The tokens that `add_special_tokens` puts around a text.
#[derive(Debug, Default, PartialEq)]
pub struct Frame {
    pub before: Vec<u32>,
    pub after: Vec<u32>,
}

/// The texts of the special tokens other than BOS and EOS, by names such as `pad_token`. Only templates use them.
pub type Roles = BTreeMap<String, String>;

pub struct Tokenizer {
    pub(super) pieces: PieceEncoder,
    pub vocabulary: Vocabulary,
    /// The beginning-of-sequence (BOS) token.
    pub start_token: Option<u32>,
    /// Every token that ends a reply. There may be none.
    pub end_tokens: Vec<u32>,
    /// Every token that the tokenizer or the model names as an end.
    pub named_end_tokens: Vec<u32>,
    /// The end-of-sequence (EOS) token that the tokenizer names, or else the first of those.
    pub end_token: Option<u32>,
    /// Whether special tokens in a prompt are plain text, and the model ends a text by spelling out `END_OF_TEXT`.
    pub spelled_end: bool,
    pub roles: Roles,
    pub frame: Frame,
}

impl Tokenizer {
    pub fn load(checkpoint: &Checkpoint) -> Result<Self, CheckpointError> {
        let (files, rows) = (checkpoint.tokenizer_files()?, checkpoint.architecture.vocab);
        let fail = |problem: String| files.file.error(format!("{problem}; name the model's own with --tokenizer"));
        let unusable = |error| fail(format!("not a usable tokenizer: {error}"));
        let Assembled { tokenizer: mut inner, mut roles, remarks } =
            assemble(Definition::read(files, rows)?, files).map_err(unusable)?;
        let doubt = |assumption, problem: String| {
            let problem = format!("{problem}; name the model's own with --tokenizer");
            Doubt::new(assumption, &files.file, problem).settle(&checkpoint.assumed)
        };
        remarks.doubt.map_or(Ok(()), |problem| doubt(Assumption::PlainTokenizer, problem))?;
        remarks.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        remarks.notes.iter().for_each(|note| tracing::info!("{note}"));
        let tokens = check_size(&inner, rows).map_err(fail)?;
        if !is_padding(tokens, rows) && !suppresses(&checkpoint.text, tokens..rows) {
            let problem =
                format!("it has only {tokens} of the model's {rows} tokens, so it may be cut off or another model's");
            doubt(Assumption::PaddedTable, problem)?;
        }
        let (settings, spelled_end) =
            (&files.settings, checkpoint.text.spelled_end || files.settings["split_special_tokens"] == true);
        inner.set_encode_special_tokens(spelled_end);
        let (mut vocabulary, frame) =
            without_panic(|| Ok((Vocabulary::new(&inner, tokens, rows)?, find_frame(&inner)?))).map_err(unusable)?;
        vocabulary.tidies_spaces = settings["clean_up_tokenization_spaces"] == true
            && (!matches!(inner.get_model(), ModelWrapper::BPE(_))
                || settings["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"] == true);
        if settings["add_bos_token"] == true && frame.before.is_empty() {
            tracing::warn!("add_bos_token is set, but as in transformers, this tokenizer adds no start token");
        }
        for role in ["unk", "pad", "sep", "cls", "mask"] {
            let usual = format!("[{}]", role.to_uppercase());
            if inner.token_to_id(&usual).is_some_and(|id| vocabulary.is_special(id)) {
                roles.entry(format!("{role}_token")).or_insert(usual);
            }
        }
        let spaces_first_word = inner.encode_fast("a", false).is_ok_and(|a| vocabulary.decode(a.get_ids()) == " a");
        let pieces = PieceEncoder { inner, marks_start: spaces_first_word || vocabulary.marks_words() };
        let (start_token, end_tokens, named_end_tokens, end_token) = Default::default();
        let mut tokenizer = Self {
            pieces,
            vocabulary,
            start_token,
            end_tokens,
            named_end_tokens,
            end_token,
            spelled_end,
            roles,
            frame,
        };
        tokenizer.find_bounds(&checkpoint.text, settings);
        Ok(tokenizer)
    }

    /// Finds the BOS and EOS tokens. The tokenizer's config wins over the model's, whose ids are often stale. But in a
    /// folder that transformers would load, only the model's ids end a reply, as they do there.
    fn find_bounds(&mut self, text: &TextFiles, settings: &serde_json::Value) {
        let [usual_start, usual_end] = ["bos_token", "eos_token"].map(|role| self.roles.remove(role));
        let (inner, vocabulary) = (&self.pieces.inner, &self.vocabulary);
        let is_meant = |&id: &u32| {
            let stale = id == GPT2_END_TOKEN && !vocabulary.is_special(id) && vocabulary.decode(&[id]) != END_OF_TEXT;
            (id as usize) < vocabulary.len() && !stale
        };
        let find = |text: &str| inner.token_to_id(text).filter(|&id| (id as usize) < vocabulary.len());
        let named = |role: &str| find(token_text(&settings[role])?);
        let mut ends: Vec<u32> = text.end_tokens.iter().copied().filter(is_meant).collect();
        if let Some(id) = named("eos_token").filter(|id| !ends.contains(id)) {
            ends.insert(0, id);
        }
        let (usual_start, usual_end) = match vocabulary.kind {
            _ if vocabulary.is_byte_level => (None, find(END_OF_TEXT)),
            "WordPiece" => (find("[CLS]"), find("[SEP]")),
            // nanoGPT starts a sample from a line break.
            "characters" => (find("\n"), find(END_OF_TEXT)),
            _ => (usual_start.as_deref().and_then(find), usual_end.as_deref().and_then(find)),
        };
        if ends.is_empty() {
            ends.extend(usual_end);
        }
        let start = named("bos_token").or(text.start_token.filter(is_meant)).or(usual_start).or(ends.first().copied());
        (self.start_token, self.end_token) = (start, named("eos_token").or(ends.first().copied()));
        let stated =
            text.generation_end_tokens().map(|ids| ids.into_iter().filter(|&id| (id as usize) < vocabulary.len()));
        self.end_tokens = stated.map_or_else(|| ends.clone(), Vec::from_iter);
        self.named_end_tokens = ends;
    }

    /// The tokens with which a grammar may end a reply.
    pub fn closing_tokens(&self) -> &[u32] {
        if self.end_tokens.is_empty() { &self.named_end_tokens } else { &self.end_tokens }
    }

    /// A token as it is written in a prompt or a template.
    pub fn token_text(&self, id: u32) -> String {
        let added = self.pieces.inner.get_added_vocabulary().get_added_tokens_decoder().get(&id);
        added.map_or_else(|| self.vocabulary.decode(&[id]), |token| token.content.clone())
    }

    /// The tokens' ids and texts, for a message.
    pub fn describe(&self, ids: &[u32]) -> String {
        let described = Vec::from_iter(ids.iter().map(|&id| format!("{id} {}", quoted(&self.token_text(id)))));
        if ids.is_empty() { "none".to_owned() } else { described.join(", ") }
    }

    /// What `add_special_tokens` would do, if anything.
    pub fn describe_frame(&self) -> Option<String> {
        let sides = [(&self.frame.before, "before"), (&self.frame.after, "after")];
        let sides = sides.iter().filter(|(ids, _)| !ids.is_empty());
        let sides = Vec::from_iter(sides.map(|(ids, side)| format!("{} {side} a text", self.describe(ids))));
        (!sides.is_empty()).then(|| sides.join(" and "))
    }

    /// Whether either can stand in for the other, apart from their roles.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let outline = |this: &Self| {
            let vocabulary = &this.vocabulary;
            (this.start_token, this.end_token, this.spelled_end, vocabulary.len(), vocabulary.tidies_spaces)
        };
        (outline(self), &self.end_tokens, &self.named_end_tokens, &self.frame)
            == (outline(other), &other.end_tokens, &other.named_end_tokens, &other.frame)
            && (0..self.vocabulary.len() as u32).all(|id| self.vocabulary.bytes(id) == other.vocabulary.bytes(id))
            && self.definition().is_some_and(|definition| Some(definition) == other.definition())
    }

    /// The post-processor is left out, because the frame is all that is used of it.
    fn definition(&self) -> Option<Vec<u8>> {
        let inner = &self.pieces.inner;
        let stages = (inner.get_normalizer(), inner.get_pre_tokenizer(), inner.get_decoder());
        serde_json::to_vec(&(inner.get_model(), inner.get_added_vocabulary(), stages)).ok()
    }

    /// Leaves out the two settings that only this program's own encoding has.
    pub fn to_json(&self) -> tokenizers::Result<String> {
        let mut json = serde_json::to_value(&self.pieces.inner)?;
        if json["model"]["unk_token"] == NO_SUCH_TOKEN {
            json["model"]["unk_token"].take();
        }
        if let Some(rate) = json["model"].get_mut("dropout") {
            rate.take();
        }
        Ok(json.to_string())
    }

    /// The text without the characters that the vocabulary lacks.
    pub fn known_part(&self, text: &str) -> String {
        let characters: BTreeSet<char> = text.chars().collect();
        let unknown: Vec<char> = characters.into_iter().filter(|&character| !self.pieces.knows(character)).collect();
        text.replace(&unknown[..], "")
    }

    /// The text in the case and the Unicode form that tokens are spelled in.
    pub fn normalise(&self, text: &str) -> Result<String, EncodeError> {
        let mut text = NormalizedString::from(text);
        self.pieces.inner.get_normalizer().map(|normaliser| normaliser.normalize(&mut text)).transpose()?;
        Ok(text.get().to_owned())
    }

    /// Refuses a token that the tokenizer has and the model lacks.
    pub fn check_embedded(&self, ids: &[u32]) -> Result<(), EncodeError> {
        let missing = ids.iter().find(|&&id| id as usize >= self.vocabulary.len());
        missing.map_or(Ok(()), |&id| Err(EncodeError::NoEmbedding(self.token_text(id))))
    }

    /// Encodes synchronously, for start-up and the commands. Requests go through an [`super::Encoder`].
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, EncodeError> {
        self.encode_until(text, usize::MAX)
    }

    /// As `encode`, but stops early once there are more than `enough`.
    pub fn encode_until(&self, text: &str, enough: usize) -> Result<Vec<u32>, EncodeError> {
        let (mut ids, mut rest) = (Vec::new(), Unread::new(text));
        while !rest.is_empty() && ids.len() <= enough {
            ids.extend(self.pieces.ids(self.pieces.cut(&mut rest)?)?);
        }
        self.check_embedded(&ids).map(|()| ids)
    }
}

/// Returns the number of tokens, unless it shows that the tokenizer is another model's.
fn check_size(tokenizer: &tokenizers::Tokenizer, rows: usize) -> Result<usize, String> {
    let tokens = tokenizer.get_vocab(true).into_values().max().map_or(0, |last| last as usize + 1);
    let sizes = format!("the tokenizer has {tokens} tokens but the model has {rows}");
    let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
    let are_all_added = || (rows..tokens).all(|id| added.contains_key(&(id as u32)));
    if tokens == 0 || tokens > rows + MAX_EXCESS_TOKENS && !are_all_added() {
        return Err(sizes);
    }
    if let Some(first) = (rows..tokens).find_map(|id| tokenizer.id_to_token(id as u32)) {
        tracing::warn!("{sizes}, so a text that holds {} or a later token is refused", quoted(&first));
    }
    Ok(tokens)
}

/// Whether the table has no more rows beyond the tokenizer's than trainers add to make its size round.
fn is_padding(tokens: usize, rows: usize) -> bool {
    let spare = rows.saturating_sub(tokens);
    spare <= MAX_USUAL_PADDING || rows.is_multiple_of(MAX_USUAL_PADDING) && spare < MAX_PARALLEL_PADDING.min(rows / 16)
}

/// Whether the model's settings ban all these ids, as `export` does to mark them as padding.
fn suppresses(text: &TextFiles, mut ids: Range<usize>) -> bool {
    let banned = text.generation.as_ref().and_then(|file| file.token_ids("suppress_tokens"));
    let banned = BTreeSet::from_iter(banned.unwrap_or_default());
    ids.all(|id| banned.contains(&(id as u32)))
}

/// Shows the post-processor a text of one impossible token, to see what it puts on each side.
fn find_frame(tokenizer: &tokenizers::Tokenizer) -> tokenizers::Result<Frame> {
    let text = Encoding::from_tokens(vec![Token::new(u32::MAX, String::new(), (0, 0))], 0);
    let framed = tokenizer.post_process(text, None, true)?;
    match Vec::from_iter(framed.get_ids().split(|&id| id == u32::MAX))[..] {
        [before, after] => Ok(Frame { before: before.to_vec(), after: after.to_vec() }),
        _ => Err("its post-processor drops or repeats the text".into()),
    }
}

#[cfg(test)]
pub fn fixture(name: &str) -> Tokenizer {
    Tokenizer::load(&testing::checkpoint(name)).unwrap()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pieces::MAX_WORD_BYTES;

    #[test]
    fn ids_are_transformers() {
        for name in testing::FIXTURES {
            let (tokenizer, expected) = (crate::tokenizer::fixture(name), testing::expected(name));
            assert_eq!(tokenizer.encode(&expected.text).unwrap(), expected.ids);
            assert_eq!(tokenizer.vocabulary.decode(&expected.ids), expected.text);
        }
    }

    #[test]
    fn megatron_s_tables_are_padded_and_a_short_tokenizer_is_not() {
        assert!([50257, 50264, 50304, 50432, 50688, 51200].into_iter().all(|rows| is_padding(50257, rows)));
        assert!(!is_padding(30_000, 50257) && !is_padding(50257, 52_000) && !is_padding(384, 1024));
    }

    #[test]
    fn every_token_has_a_label_of_its_own() {
        let vocabulary = crate::tokenizer::fixture("plain").vocabulary;
        let labels: std::collections::HashSet<_> =
            (0..vocabulary.len() as u32).map(|id| vocabulary.label(id)).collect();
        assert_eq!(labels.len(), vocabulary.len());
        assert!(labels.contains("bytes:\\xe2"));
    }

    #[test]
    fn an_endless_word_is_refused() {
        let tokenizer = crate::tokenizer::fixture("plain");
        assert!(tokenizer.encode(&"a".repeat(MAX_WORD_BYTES)).is_ok());
        assert!(matches!(tokenizer.encode(&"a".repeat(2 * MAX_WORD_BYTES)), Err(EncodeError::EndlessWord)));
    }

    #[test]
    fn a_word_is_measured_after_it_is_normalised() {
        let mut tokenizer = crate::tokenizer::fixture("plain");
        let _ = tokenizer.pieces.inner.with_normalizer(Some(tokenizers::normalizers::NFKC));
        // Unicode's longest decomposition makes these 3 bytes 33.
        assert!(tokenizer.encode(&"\u{fdfa}".repeat(500)).is_ok());
        assert!(matches!(tokenizer.encode(&"\u{fdfa}".repeat(5000)), Err(EncodeError::EndlessWord)));
    }

    proptest! {
        #![proptest_config(testing::seeded(24))]

        #[test]
        fn long_text_gets_the_ids_it_would_whole(
            parts in prop::collection::vec(
                prop::sample::select(vec![" the", "in", " ", "  ", "\n", "\n\n", "'s", "'", "!", "42", "é", "e\u{301}", "日本", "<|endoftext|>"]),
                3000..4000,
            ),
        ) {
            let (tokenizer, text) = (crate::tokenizer::fixture("plain"), parts.concat());
            prop_assert_eq!(tokenizer.encode(&text).unwrap(), tokenizer.pieces.ids(Unread::new(&text)).unwrap());
        }
    }
}
