//! Notices a group that holds several readers' rows, in a table whose rows have no places.

use std::collections::HashSet;
use std::fmt::Display;

use twox_hash::XxHash3_64;

use super::rules::Stop;

/// Up to this many rows, a group is searched for a second reading. A longer one is judged by its phrases.
const MAX_SHORT_ROWS: usize = 128;
/// Prose hardly ever repeats a quarter of its phrases of this length. Two readers who each skip a few words do.
const PHRASE_ROWS: usize = 6;

/// How many words are followed from a place where the group may start again, and how far ahead each may be found.
const FOLLOWED_ROWS: usize = 64;
const MAX_SKIPPED: usize = 5;
/// With this many different words, chance finds few of them.
const VARIED_WORDS: usize = 24;

/// The hashes of one group's words, in the table's order.
#[derive(Default)]
pub struct Repeats(Vec<u32>);

impl Repeats {
    pub fn add(&mut self, word: &str) {
        self.0.extend((!word.trim().is_empty()).then(|| hash(word.trim().as_bytes())));
    }

    /// Judges the group that begins at `row`, and starts on the next.
    pub fn close(&mut self, row: impl Display) -> Result<(), Stop> {
        let words = &mut std::mem::take(&mut self.0);
        let stutters = repeats_each_word(words);
        let what = if !stutters && (starts_again(words) || repeats_itself(words)) {
            "repeats itself"
        } else if stutters || is_multiplied(words) {
            "repeats each of its words"
        } else {
            return Ok(());
        };
        let problem = format!(
            "the group that begins here {what}; if several people read it, name the column that gives each word's \
             place with `order_by`, or add `allow_repeats` if the text is so"
        );
        Err(Stop::new("order_by", row, problem))
    }
}

fn hash(bytes: &[u8]) -> u32 {
    XxHash3_64::oneshot(bytes) as u32
}

fn repeats_each_word(words: &[u32]) -> bool {
    let runs = || words.chunk_by(u32::eq);
    2 * runs().filter(|run| run.len() > 1).count() > runs().count()
}

/// In rows that are shuffled, each word still comes once for each reader.
fn is_multiplied(words: &mut [u32]) -> bool {
    words.sort_unstable();
    let counts = || words.chunk_by(u32::eq).map(<[u32]>::len);
    counts().min().is_some_and(|least| least > 1 && counts().all(|count| count % least == 0))
}

/// Whether the group's opening comes again, and most of the same words follow in order. Either reader may skip some.
fn starts_again(words: &[u32]) -> bool {
    let is_varied = HashSet::<&u32>::from_iter(words.iter().take(FOLLOWED_ROWS)).len() >= VARIED_WORDS;
    let mut restarts = (3..words.len()).filter(|&at| words[..at.min(MAX_SKIPPED)].contains(&words[at]));
    restarts.any(|at| {
        let (mut text, mut followed, mut found) = (&words[..at], 0, 0);
        for word in &words[at..words.len().min(at + FOLLOWED_ROWS)] {
            followed += 1;
            if let Some(skipped) = text.iter().take(MAX_SKIPPED + 1).position(|own| own == word) {
                (text, found) = (&text[skipped + 1..], found + 1);
            }
            if text.is_empty() {
                break;
            }
        }
        let is_long = is_varied && followed >= VARIED_WORDS;
        // Prose may echo its opening too, so a few words count only if they are a good part of a short text.
        let is_telling = found >= 3 && 5 * found >= 2 * at && (is_varied || words.len() <= FOLLOWED_ROWS);
        if is_long { 20 * found > 11 * followed } else { is_telling && 4 * found > 3 * followed }
    })
}

fn repeats_itself(words: &mut [u32]) -> bool {
    if words.len() > MAX_SHORT_ROWS {
        let mut phrases = Vec::from_iter(words.windows(PHRASE_ROWS).map(|phrase| hash(bytemuck::cast_slice(phrase))));
        phrases.sort_unstable();
        phrases.dedup();
        return 4 * phrases.len() <= 3 * (words.len() + 1 - PHRASE_ROWS);
    }
    // Any reader may have skipped a word, so the last one's rows are tried as the whole text too.
    (0..2).any(|_| {
        words.reverse();
        (2..words.len()).any(|length| reads_again(&words[..length], &words[length..]))
    })
}

/// Whether `rest` goes through `text` once or more, each time from one of its first words, and with few words skipped.
fn reads_again(text: &[u32], rest: &[u32]) -> bool {
    let (mut next, mut readings) = (0, 1);
    for word in rest {
        let find = |from: usize| text[from..].iter().take(3).position(|own| own == word).map(|at| from + at + 1);
        let Some(end) = find(next).or_else(|| find(0).inspect(|_| readings += 1)) else { return false };
        next = end;
    }
    // The last of several readers may have stopped early.
    rest.len() > 1 && 3 * rest.len() >= 2 * text.len() * (readings - 1).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stops(text: &str) -> bool {
        let mut repeats = Repeats::default();
        text.split(' ').for_each(|word| repeats.add(word));
        repeats.close("row 0").is_err()
    }

    #[test]
    fn several_readers_are_told_from_prose() {
        let prose = Vec::from_iter(text::SAMPLE_TEXT.split_whitespace());
        let skipping = |nth: usize| prose.chunks(nth).flat_map(|words| &words[1..]).copied().collect::<Vec<_>>();
        for readers in [
            "The dog barked. The dog barked.",
            "The The dog dog barked. barked.",
            "The The dog barked. barked.",
            "The dog barked. The barked.",
            "The barked. The dog barked.",
            "The old dog barked. old dog barked. The old",
            "Stop. Stop.",
            "The dog barked the cat today. The old dog barked at cat today.",
            "The old dog barked at the cat. The old dog",
            "dog The ran. ran. The ran. dog The dog",
            &[skipping(5), skipping(4)].concat().join(" "),
            &[&prose[..], &prose[..40]].concat().join(" "),
            &[skipping(29), skipping(31)].concat().join(" "),
        ] {
            assert!(stops(readers), "{readers}");
        }
        for text in [
            "He had had enough.",
            "very very good",
            "The dog barked. The dog ran.",
            "The dog saw the dog",
            "The dog ran home. The cat ran home.",
        ] {
            assert!(!stops(text), "{text}");
        }
        for length in [1, 2, 3, 5, 8, 20, 100, prose.len()] {
            prose.windows(length).for_each(|words| assert!(!stops(&words.join(" ")), "{words:?}"));
        }
    }
}
