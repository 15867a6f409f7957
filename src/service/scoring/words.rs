//! What counts as a word, and which tokens count toward it.

use std::ops::Range;

use text::{Vocabulary, is_han_or_kana};

use super::joining::is_opening;

/// Each word's range of characters. A word is a run of characters between white space, punctuation included. Chinese
/// and Japanese have no spaces, so each of their characters is a word, again with its punctuation.
pub fn word_ranges(text: &str) -> impl Iterator<Item = Range<usize>> {
    let stands_alone = |character: char| is_han_or_kana(character) && character.is_alphanumeric();
    let mut characters = text.chars().enumerate().peekable();
    std::iter::from_fn(move || {
        let (start, first) = characters.find(|(_, character)| !character.is_whitespace())?;
        // A word's last letter, if it has one yet.
        let (mut end, mut letter) = (start + 1, Some(first).filter(|first| first.is_alphanumeric()));
        while let Some((_, next)) = characters.next_if(|&(_, next)| match letter {
            _ if next.is_whitespace() => false,
            Some(letter) if stands_alone(letter) => !next.is_alphanumeric() && !is_opening(next),
            Some(_) => !stands_alone(next),
            None => true,
        }) {
            (end, letter) = (end + 1, Some(next).filter(|next| next.is_alphanumeric()).or(letter));
        }
        Some(start..end)
    })
}

/// Whether a token spells nothing but white space.
pub fn is_blank(id: u32, vocabulary: &Vocabulary) -> bool {
    str::from_utf8(vocabulary.bytes(id)).is_ok_and(|text| !text.is_empty() && text.trim().is_empty())
}

/// The tokens that count toward one part of a text.
pub struct Share {
    pub tokens: Range<usize>,
    /// The first of them that is not white space.
    pub first_shown: Option<usize>,
}

/// Shares a text's tokens among its parts, which are ascending ranges of characters. A token counts toward the part in
/// which it starts to show, and one of nothing but white space toward the next part. At the end it counts toward none.
pub fn share_tokens(
    text: &str,
    spans: &[Range<usize>],
    parts: impl Iterator<Item = Range<usize>>,
) -> impl Iterator<Item = (Range<usize>, Share)> {
    let blank = Vec::from_iter(text.chars().map(char::is_whitespace));
    let shown = spans.iter().enumerate();
    let shown = shown.filter_map(move |(index, span)| Some((index, span.clone().find(|&at| !blank[at])?)));
    let (mut shown, mut end) = (shown.peekable(), 0);
    parts.map(move |part| {
        let (start, mut first_shown) = (end, None);
        while let Some((index, _)) = shown.next_if(|&(_, at)| at < part.end) {
            (end, first_shown) = (index + 1, first_shown.or(Some(index)));
        }
        (part, Share { tokens: start..end, first_shown })
    })
}

/// The index of the first token of each word that has one.
pub fn first_tokens(text: &str, spans: &[Range<usize>]) -> impl Iterator<Item = usize> {
    share_tokens(text, spans, word_ranges(text)).filter_map(|(_, share)| share.first_shown.map(|_| share.tokens.start))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::service::scoring::placing::Placing;
    use crate::testing;

    fn words(text: &str) -> Vec<String> {
        word_ranges(text).map(|word| text.chars().take(word.end).skip(word.start).collect()).collect()
    }

    #[test]
    fn each_chinese_or_japanese_character_is_a_word_with_its_punctuation() {
        let expected = "他|说：|“好。”|用|iPhone，|「ほ|ん」|2024|年|人|々|한국어|(a)";
        assert_eq!(words("他说：“好。” 用iPhone， 「ほん」2024年人々 한국어 (a)").join("|"), expected);
    }

    proptest! {
        #![proptest_config(testing::seeded(300))]

        #[test]
        fn words_are_the_text_split_at_white_space(text in "( the|in|[ \n\t\u{a0}é한😀!a]){0,24}", skipped in 0..2usize) {
            let tokenizer = testing::tokenizer("plain");
            let ids = tokenizer.encode(&format!("{}{text}", " ".repeat(skipped))).unwrap();
            let (placed, spans) = Placing::Spelled { lead_characters: skipped }.place(&tokenizer.vocabulary, &ids);
            prop_assert_eq!(&placed, &text);
            prop_assert_eq!(words(&text), Vec::from_iter(text.split_whitespace()));
            let shared = Vec::from_iter(share_tokens(&text, &spans, word_ranges(&text)).flat_map(|(_, share)| share.tokens));
            let trimmed = tokenizer.encode(format!("{}{text}", " ".repeat(skipped)).trim_end()).unwrap();
            prop_assert_eq!(shared, Vec::from_iter(0..trimmed.len()));
        }
    }
}
