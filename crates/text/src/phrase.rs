//! Finds where a suggested word or phrase ends.
//!
//! A word here is a run of letters, marks and digits, with any apostrophes between them. Chinese and Japanese put no
//! space between words, so each of their characters counts as one, as in Unicode's word boundaries (UAX #29).

use regex_syntax::is_word_character;

/// How far a text has got toward the number of words that is wanted. Each length is in bytes.
#[derive(Debug, PartialEq)]
pub enum Phrase {
    /// It has no word yet.
    Unbegun,
    /// More words are wanted, but if nothing follows, the phrase has this length.
    Short(usize),
    /// It is in its last word, and has this length unless that word goes on.
    InLastWord(usize),
    Whole(usize),
}

impl Phrase {
    /// A line break after the first word also ends a phrase.
    pub fn of(text: &str, words: usize) -> Self {
        let (mut count, mut in_word, mut end) = (0, false, 0);
        let mut characters = text.char_indices().peekable();
        while let Some((at, character)) = characters.next() {
            if in_word && is_apostrophe(character) && characters.peek().is_none_or(|&(_, next)| is_letter(next)) {
                continue;
            }
            in_word &= is_letter(character);
            if !in_word && count == words {
                return Self::Whole(end);
            }
            if character == '\n' && count > 0 {
                return Self::Whole(text[..at].trim_end().len());
            }
            if in_word || character.is_alphanumeric() {
                (count, in_word, end) =
                    (count + usize::from(!in_word), is_letter(character), at + character.len_utf8());
            }
        }
        match count {
            0 => Self::Unbegun,
            _ if count < words => Self::Short(text.trim_end().len()),
            _ if in_word => Self::InLastWord(end),
            _ => Self::Whole(end),
        }
    }

    pub fn bytes(&self) -> usize {
        let (Self::Short(bytes) | Self::InLastWord(bytes) | Self::Whole(bytes)) = *self else { return 0 };
        bytes
    }
}

fn is_apostrophe(character: char) -> bool {
    matches!(character, '\'' | '\u{2019}')
}

/// Whether the character belongs to a word that can go on after it.
fn is_letter(character: char) -> bool {
    is_word_character(character) && !is_han_or_kana(character)
}

/// Whether the character is in the blocks of Chinese and Japanese script.
pub fn is_han_or_kana(character: char) -> bool {
    matches!(character, '\u{3005}'..='\u{3007}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{ff66}'..='\u{ff9d}' | '\u{20000}'..='\u{3ffff}')
}

/// Whether a word could go on with these bytes. A part of a character may turn out to be a letter.
pub fn may_continue_word(bytes: &[u8]) -> bool {
    let mut characters = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()).chars();
    characters
        .next()
        .is_none_or(|first| is_letter(first) || is_apostrophe(first) && characters.next().is_none_or(is_letter))
}

/// The word that a text ends in, which is empty if it ends in anything else.
pub fn last_word(text: &str) -> &str {
    let before = text.trim_end_matches(|character| is_letter(character) || is_apostrophe(character));
    text[before.len()..].trim_start_matches(is_apostrophe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_ends_with_its_last_word_or_its_line() {
        for (text, words, phrase) in [
            (", \n", 1, Phrase::Unbegun),
            ("ring", 1, Phrase::InLastWord(4)),
            ("ring.", 1, Phrase::Whole(4)),
            (", and so", 1, Phrase::Whole(5)),
            (" don'", 1, Phrase::InLastWord(4)),
            (" don\u{2019}t ", 1, Phrase::Whole(8)),
            (" dogs' ", 1, Phrase::Whole(5)),
            (" well-known", 1, Phrase::Whole(5)),
            (" cafe\u{301}!", 1, Phrase::Whole(7)),
            ("\n\nThe end ", 3, Phrase::Short(9)),
            (" you. \nThe", 3, Phrase::Whole(5)),
            ("日本語", 2, Phrase::Whole(6)),
            ("日", 1, Phrase::Whole(3)),
            ("a日", 1, Phrase::Whole(1)),
        ] {
            assert_eq!(Phrase::of(text, words), phrase, "{text:?}");
        }
    }
}
