//! Decodes tokens one at a time, into the text that the tokenizer gives them all at once.

use super::utf8::Utf8Decoder;
use super::vocabulary::Vocabulary;

/// transformers' `clean_up_tokenization_spaces` removes the spaces from each of these in turn.
const UNTIDY: [&str; 10] = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];
/// Text that could still become one of those is held back, up to this length.
const MAX_UNTIDY_BYTES: usize = 64;

#[derive(Default)]
pub struct Detokenizer {
    is_at_start: bool,
    /// Whether the text is nothing but its tokens' bytes, which is what a grammar has matched.
    is_literal: bool,
    skips_first_space: bool,
    /// How many of the next tokens' bytes have been written already.
    ahead: usize,
    /// The last token ended a word with a space, which is written only if another token follows.
    owes_space: bool,
    utf8: Utf8Decoder,
    /// The text of a run of byte-fallback tokens. One invalid byte turns each of the run's bytes into U+FFFD.
    run: Vec<u8>,
    run_is_invalid: bool,
    /// The text that has yet to be tidied, if the tokenizer tidies spaces.
    untidy: Option<String>,
    /// The number of characters written.
    written: usize,
}

impl Detokenizer {
    /// For a whole text.
    pub fn new(vocabulary: &Vocabulary) -> Self {
        Self { is_at_start: true, untidy: vocabulary.tidies_spaces.then(String::new), ..Self::default() }
    }

    /// For the text that follows a prompt which ends with this token.
    pub fn after(vocabulary: &Vocabulary, last: u32) -> Self {
        Self { is_at_start: false, owes_space: vocabulary.owes_space(last), ..Self::new(vocabulary) }
    }

    /// The most bytes that it holds back during a text of this many tokens.
    pub fn held_bytes(vocabulary: &Vocabulary, tokens: usize) -> usize {
        usize::from(vocabulary.has_fallback_bytes()) * tokens + usize::from(vocabulary.tidies_spaces) * MAX_UNTIDY_BYTES
    }

    /// From here on, writes exactly the tokens' bytes, apart from a first space if that is to be skipped.
    pub fn make_literal(&mut self, skips_first_space: bool) {
        (self.is_literal, self.skips_first_space, self.owes_space, self.untidy) =
            (true, skips_first_space, false, None);
    }

    /// Appends the text that is now certain. Returns the index of the character that holds the token's first byte.
    pub fn push(&mut self, vocabulary: &Vocabulary, id: u32, out: &mut String) -> usize {
        let is_first = std::mem::take(&mut self.is_at_start);
        let mut bytes = if is_first { vocabulary.opening_bytes(id) } else { vocabulary.bytes(id) };
        let written = self.ahead.min(bytes.len());
        (bytes, self.ahead) = (&bytes[written..], self.ahead - written);
        if std::mem::take(&mut self.skips_first_space) {
            bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
        }
        let in_run = !self.is_literal && !bytes.is_empty() && vocabulary.is_fallback_byte(id);
        if !in_run {
            self.end_run(out);
        }
        if std::mem::take(&mut self.owes_space) {
            self.write(" ", out);
        }
        if in_run {
            return self.extend_run(bytes, out);
        }
        if let Some(word) = bytes.strip_suffix(b" ").filter(|_| vocabulary.drops_last_space && !self.is_literal) {
            (bytes, self.owes_space) = (word, true);
        }
        self.write_bytes(bytes, out)
    }

    /// Writes the bytes with which the next tokens are known to begin, so that those tokens add only what is new.
    /// Returns the index of the first byte's character.
    pub fn push_ahead(&mut self, vocabulary: &Vocabulary, bytes: &[u8], out: &mut String) -> usize {
        let drops_space = std::mem::take(&mut self.is_at_start) && vocabulary.marks_words();
        self.end_run(out);
        if std::mem::take(&mut self.owes_space) {
            self.write(" ", out);
        }
        let offset = self.write_bytes(bytes.strip_prefix(b" ").filter(|_| drops_space).unwrap_or(bytes), out);
        self.release(out);
        self.ahead = bytes.len();
        offset
    }

    /// The number of characters so far, counting those that are held back or incomplete.
    pub fn characters_begun(&self) -> usize {
        self.settled() + characters_in(&self.run) + self.utf8.characters_begun() - self.utf8.characters()
    }

    /// Writes all that is held back but an incomplete character, which a later token may still complete.
    pub fn flush(&mut self, out: &mut String) {
        if std::str::from_utf8(&self.run).is_ok() {
            self.end_run(out);
        }
        self.release(out);
    }

    /// Ends the text. A character left unfinished becomes U+FFFD.
    pub fn finish(&mut self, out: &mut String) {
        self.end_run(out);
        let mut text = String::new();
        self.utf8.finish(&mut text);
        self.write(&text, out);
        self.release(out);
    }

    fn settled(&self) -> usize {
        self.written + self.untidy.as_deref().map_or(0, |text| tidy(text).chars().count())
    }

    fn extend_run(&mut self, bytes: &[u8], out: &mut String) -> usize {
        self.run.extend_from_slice(bytes);
        // Only the last character can be new, so the check starts at its first byte.
        let earlier = &self.run[..self.run.len() - bytes.len()];
        let last = earlier.iter().rposition(|&byte| !is_continuation(byte)).unwrap_or(0);
        self.run_is_invalid |= std::str::from_utf8(&self.run[last..]).is_err_and(|error| error.error_len().is_some());
        if self.run_is_invalid {
            let count = std::mem::take(&mut self.run).len();
            self.write(&"\u{fffd}".repeat(count), out);
        }
        self.characters_begun() - bytes.len()
    }

    fn end_run(&mut self, out: &mut String) {
        self.run_is_invalid = false;
        let text = String::from_utf8(std::mem::take(&mut self.run));
        self.write(&text.unwrap_or_else(|error| "\u{fffd}".repeat(error.as_bytes().len())), out);
    }

    fn write_bytes(&mut self, bytes: &[u8], out: &mut String) -> usize {
        let (before, mut text) = (self.settled(), String::new());
        let skipped = self.utf8.characters();
        let offset = before + self.utf8.push(bytes, &mut text) - skipped;
        self.write(&text, out);
        offset
    }

    fn write(&mut self, text: &str, out: &mut String) {
        let Some(untidy) = &mut self.untidy else {
            self.written += text.chars().count();
            return out.push_str(text);
        };
        untidy.push_str(text);
        let has_late_space = untidy.bytes().rev().take(3).any(|byte| byte == b' ');
        if !(has_late_space && untidy.ends_with([' ', '\'', 'n', 'v', 'r'])) || untidy.len() > MAX_UNTIDY_BYTES {
            self.release(out);
        }
    }

    fn release(&mut self, out: &mut String) {
        if let Some(text) = self.untidy.as_mut().map(|untidy| tidy(&std::mem::take(untidy))) {
            self.written += text.chars().count();
            out.push_str(&text);
        }
    }
}

impl Vocabulary {
    pub fn decode(&self, ids: &[u32]) -> String {
        let (mut detokenizer, mut text) = (Detokenizer::new(self), String::with_capacity(self.spelled_bytes(ids)));
        for &id in ids {
            detokenizer.push(self, id, &mut text);
        }
        detokenizer.finish(&mut text);
        text
    }

    /// The peak memory of `decode`: a growing text, in which each invalid byte has become three.
    pub fn decoding_bytes(&self, ids: &[u32]) -> usize {
        5 * self.spelled_bytes(ids)
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

fn characters_in(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| !is_continuation(byte)).count()
}

fn tidy(text: &str) -> String {
    UNTIDY.iter().fold(text.to_owned(), |text, pattern| text.replace(pattern, pattern.trim()))
}
