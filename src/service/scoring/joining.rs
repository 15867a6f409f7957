//! Joins a text to its context, and a table's rows to each other, with a space only where a writer would put one.

use std::ops::Range;

use text::is_han_or_kana;

const OPENING_MARKS: &str = "([{¿¡（［｛「『【〈《〔";
const CLOSING_MARKS: &str = ",;!?)]}%”、。，．：；！？）］｝」』】〉》〕";
/// These close a word, but may also begin one, as in ".5".
const DOTS: &str = ".:…";
/// Each mark that can open a quotation, and the one that then closes it.
const QUOTES: [(char, char); 8] =
    [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’'), ('„', '“'), ('‚', '‘'), ('«', '»'), ('»', '«')];
const CLITICS: [&str; 8] = ["'s", "'m", "'d", "'re", "'ve", "'ll", "'t", "n't"];
/// French and Italian write these as part of the next word.
const ELISIONS: [&str; 9] = ["l'", "d'", "j'", "n'", "m'", "t'", "s'", "c'", "qu'"];

/// These end in s, but a lone apostrophe after them opens a quotation.
const NOT_PLURALS: [&str; 12] =
    ["says", "asks", "replies", "writes", "reads", "means", "is", "was", "has", "as", "his", "this"];

/// Whether a mark can only begin a word.
pub fn is_opening(mark: char) -> bool {
    OPENING_MARKS.contains(mark) || "“‘„".contains(mark)
}

fn is_among(word: &str, list: &[&str]) -> bool {
    let plain = |letter: char| if letter == '’' { '\'' } else { letter.to_ascii_lowercase() };
    list.iter().any(|known| word.chars().map(plain).eq(known.chars()))
}

/// What a text's end says about the space after it.
#[derive(Clone, Default)]
pub struct Ending {
    last: Option<char>,
    /// Whether it is an opening bracket or the like.
    binds_next: bool,
    /// Whether a lone apostrophe after it would make a possessive.
    is_plural: bool,
    /// The closing mark of each open quotation.
    awaited: String,
}

impl Ending {
    pub fn of(text: &str) -> Self {
        let mut ending = Self::default();
        ending.read(text);
        ending
    }

    fn read(&mut self, text: &str) {
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            if character.is_ascii_alphanumeric() {
                (self.last, self.binds_next) = (Some(character), false);
                continue;
            }
            let starts_word = self.binds_next || self.last.is_none_or(char::is_whitespace);
            let closer = QUOTES.iter().find(|(opener, _)| *opener == character).map(|&(_, closer)| closer);
            let is_apostrophe = "'’".contains(character) && characters.peek().is_some_and(|next| next.is_alphabetic());
            self.binds_next = OPENING_MARKS.contains(character) || starts_word && closer.is_some();
            match closer {
                Some(closer) if starts_word => self.awaited.extend((!self.awaited.contains(closer)).then_some(closer)),
                _ if is_apostrophe => {}
                _ => self.awaited.retain(|awaited| awaited != character),
            }
            self.last = Some(character);
        }
        let last_word = text.rsplit(char::is_whitespace).next().unwrap_or_default();
        if !text.is_empty() {
            self.is_plural = last_word.ends_with('s') && !is_among(last_word, &NOT_PLURALS);
        }
        self.binds_next |= last_word == "``" || is_among(last_word, &ELISIONS);
    }

    /// What goes between this text and the next.
    pub fn separator<'a>(&self, next: &str, chosen: Option<&'a str>) -> &'a str {
        let (Some(last), Some(first)) = (self.last, next.chars().next()) else { return "" };
        let is_spaced = last.is_whitespace() || first.is_whitespace();
        let is_joined = || self.binds_next || is_unspaced(last, first) || self.is_closed_by(next, first);
        chosen.unwrap_or_else(|| if is_spaced || is_joined() { "" } else { " " })
    }

    /// Whether the next text begins with closing punctuation or a clitic.
    fn is_closed_by(&self, next: &str, first: char) -> bool {
        let word = next.split(char::is_whitespace).next().unwrap_or_default();
        let letters = word.trim_end_matches(|character: char| !character.is_alphanumeric());
        let is_possessive = word == "'" && self.is_plural;
        let closes = DOTS.contains(first) || self.awaited.contains(first) || first == '’' || word == "''";
        CLOSING_MARKS.contains(first) || letters.is_empty() && (closes || is_possessive) || is_among(letters, &CLITICS)
    }

    /// Whether the next text would follow with no space.
    pub fn runs_into(&self, next: &str, separator: Option<&str>) -> bool {
        self.separator(next, separator).chars().chain(next.chars()).next().is_some_and(|first| first != ' ')
    }

    /// Whether every tokenizer starts a new token with the next text, so that the two can be scored apart.
    pub fn is_apart_from(&self, next: &str, separator: Option<&str>) -> bool {
        let follows_a_stop = self.last.is_some_and(|last| "。！？".contains(last));
        separator.is_some()
            || next.starts_with(' ')
            || self.separator(next, None) == " "
            || follows_a_stop && next.starts_with(char::is_alphanumeric)
    }
}

/// Chinese and Japanese have no spaces, and their punctuation is as wide as if it had.
fn is_unspaced(last: char, first: char) -> bool {
    let is_wide_mark = |mark: char| matches!(mark, '\u{3001}'..='\u{301f}' | '\u{ff01}'..='\u{ff65}');
    let may_adjoin = |other: char| is_han_or_kana(other) || other.is_numeric() || "“”‘’—…".contains(other);
    is_wide_mark(last)
        || is_wide_mark(first)
        || is_han_or_kana(last) && may_adjoin(first)
        || is_han_or_kana(first) && may_adjoin(last)
}

/// A text that is put together from parts.
#[derive(Default)]
pub struct Joined {
    pub text: String,
    pub ending: Ending,
    characters: usize,
}

impl Joined {
    /// An empty text that follows another.
    pub fn after(ending: Ending) -> Self {
        Self { ending, ..Self::default() }
    }

    /// Returns the part's place among the text's characters.
    pub fn push(&mut self, part: &str, separator: Option<&str>) -> Range<usize> {
        let [start, end] = [self.ending.separator(part, separator), part].map(|piece| {
            self.text.push_str(piece);
            self.ending.read(piece);
            self.characters += piece.chars().count();
            self.characters
        });
        start..end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_join_as_their_sentence_is_written() {
        for sentence in [
            "The |dog|'s |bone|, |it |seems|, |is|n't |here|.",
            "It |(|the |dog|) |ate |50|%|; |the |dogs|' |bowl |held |.5 |or |'90s |fare|...",
            "She |said|, |\"|Do|n’t |go|.|\" |He |said|: |“|(|No|)|”|, and left.",
            "A |'|so-called|' |friend |- |l'|ami|!",
            "She |says |'|no|' |now|… |…and |so",
            "Er |sagte |„|ja|“ |und |»|nein|«|.",
            "他|说|：|“|我|有|2|本|书|。|”|これ|は|「|本|」|です",
            "The |word |日本 |means |Japan",
            "One |line\n|two||| three",
        ] {
            let mut joined = Joined::default();
            for part in sentence.split('|').map(|part| part.trim_end_matches(' ')) {
                let place = joined.push(part, None);
                assert_eq!(String::from_iter(joined.text.chars().take(place.end).skip(place.start)), part);
            }
            assert_eq!(joined.text, sentence.replace('|', ""));
        }
    }

    #[test]
    fn a_chosen_separator_goes_between_all_texts_that_are_not_empty() {
        let mut joined = Joined::default();
        let places = ["", "(", "", "a", "."].map(|part| joined.push(part, Some(" ")));
        assert_eq!((&*joined.text, &places[4]), ("( a .", &(4..5)));
    }
}
