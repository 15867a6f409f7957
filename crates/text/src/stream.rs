//! Streams a reply's text, holding back whatever could be the start of a stop string.

use std::sync::Arc;

use super::Vocabulary;

/// What ends a reply's text.
#[derive(Debug, Default)]
pub struct Stops {
    /// None may be empty.
    pub strings: Vec<String>,
    /// How many of the first strings stay in the reply that they end.
    pub kept: usize,
    /// Whether to drop white space at the start, at the end, and before a stop string.
    pub trim: bool,
}

impl Stops {
    /// Whether a stop string ends within `token`, after the tokens of `reply`, whose first `respelled` bytes are the
    /// prompt's. It allocates nothing.
    pub fn end_within(&self, vocabulary: &Vocabulary, reply: &[u32], token: u32, respelled: usize) -> bool {
        let last = vocabulary.bytes(token);
        let ends_at = |stop: &String, end: usize| {
            let earlier = reply.iter().rev().flat_map(|&id| vocabulary.bytes(id).iter().rev());
            last[..end].iter().rev().chain(earlier).take(stop.len()).eq(stop.as_bytes().iter().rev())
                && vocabulary.spelled_bytes(reply) + end >= respelled + stop.len()
        };
        self.strings.iter().any(|stop| (1..=last.len()).any(|end| ends_at(stop, end)))
    }
}

pub struct TextStream {
    stops: Arc<Stops>,
    started: bool,
    held: String,
}

impl TextStream {
    /// Unless `is_at_start`, the text continues another and keeps any white space that it begins with.
    pub fn new(stops: Arc<Stops>, is_at_start: bool) -> Self {
        Self { stops, started: !is_at_start, held: String::new() }
    }

    /// Appends what can be released to `out`, and says whether a stop string has ended the reply. Unless `may_stop`,
    /// a stop string that ends within `text` is ordinary text.
    pub fn push(&mut self, text: &str, may_stop: bool, out: &mut String) -> bool {
        let (old, stops) = (self.held.len(), &self.stops.strings);
        self.held.push_str(text);
        let newly_completed = |(index, stop): (usize, &String)| {
            let from = self.held.ceil_char_boundary((old + 1).saturating_sub(stop.len()));
            let at = from + self.held[from..].find(stop.as_str())?;
            Some((at, if index < self.stops.kept { stop.len() } else { 0 }))
        };
        if let Some((at, kept)) = stops.iter().enumerate().filter(|_| may_stop).filter_map(newly_completed).min() {
            self.held.truncate(at + kept);
            if kept > 0 {
                // Trimming must not take white space from a stop string that is to stay.
                out.push_str(if self.stops.trim && !self.started {
                    self.held[..at].trim_start()
                } else {
                    &self.held[..at]
                });
                out.push_str(&self.held[at..]);
                self.held.clear();
            }
            self.finish(out);
            return true;
        }
        let longest = stops.iter().map(String::len).max().unwrap_or(0);
        let could_begin_stop = |&at: &usize| {
            let tail = &self.held.as_bytes()[at..];
            stops.iter().any(|stop| stop.len() > tail.len() && stop.as_bytes().starts_with(tail))
        };
        let certain = (self.held.len().saturating_sub(longest)..self.held.len()).find(could_begin_stop);
        self.release(certain.unwrap_or(self.held.len()), out);
        false
    }

    /// Ends the reply, and releases any partial stop string as text.
    pub fn finish(&mut self, out: &mut String) {
        self.release(self.held.len(), out);
        self.held.clear();
    }

    fn release(&mut self, end: usize, out: &mut String) {
        let end = if self.stops.trim { self.held[..end].trim_end().len() } else { end };
        let text = &self.held[..end];
        out.push_str(if self.stops.trim && !self.started { text.trim_start() } else { text });
        self.started |= end > 0;
        self.held.drain(..end);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn stream(strings: Vec<String>, trim: bool) -> TextStream {
        TextStream::new(Arc::new(Stops { strings, kept: 0, trim }), true)
    }

    /// The reference, which searches the whole text again after each piece.
    fn expected(pieces: &[String], stops: &[String], trim: bool) -> (String, bool) {
        let first_stop = |count: usize| {
            let text = pieces[..count].concat();
            stops.iter().filter_map(|stop| text.find(stop.as_str())).min().map(|at| text[..at].to_owned())
        };
        let stopped = (1..=pieces.len()).find_map(first_stop);
        let text = stopped.clone().unwrap_or(pieces.concat());
        (if trim { text.trim().to_owned() } else { text }, stopped.is_some())
    }

    proptest! {
        #![proptest_config(testing::seeded(3000))]

        #[test]
        fn a_stream_joins_to_the_text_before_the_first_stop(
            pieces in prop::collection::vec("[ab é\n]{0,3}", 0..10),
            stops in prop::collection::vec("[ab é\n]{1,4}", 0..4),
            trim: bool,
        ) {
            let (mut stream, mut text) = (stream(stops.clone(), trim), String::new());
            let stopped = pieces.iter().any(|piece| stream.push(piece, true, &mut text));
            stream.finish(&mut text);
            prop_assert_eq!((text, stopped), expected(&pieces, &stops, trim));
        }
    }

    #[test]
    fn only_a_possible_stop_is_held_back() {
        let (mut stream, mut text) = (stream(vec!["END".to_owned()], false), String::new());
        stream.push("the EN", true, &mut text);
        assert_eq!(text, "the ");
        stream.push("T", true, &mut text);
        assert_eq!(text, "the ENT");
    }

    #[test]
    fn a_stop_that_came_too_early_stays_text() {
        let (mut stream, mut text) = (stream(vec!["aa".to_owned()], false), String::new());
        assert!(!stream.push("xaa", false, &mut text));
        assert!(!stream.push("b", true, &mut text));
        assert!(stream.push("aa", true, &mut text));
        assert_eq!(text, "xaab");
    }
}
