//! Streams a reply's text, holding back whatever could be the start of a stop string.

use std::sync::Arc;

pub struct TextStream {
    stops: Arc<[String]>,
    /// Whether to drop white space at the start, at the end, and before a stop string.
    trim: bool,
    started: bool,
    held: String,
}

impl TextStream {
    /// No stop string may be empty.
    pub fn new(stops: Arc<[String]>, trim: bool) -> Self {
        Self { stops, trim, started: false, held: String::new() }
    }

    /// Appends what can be released to `out`, and says whether a stop string has ended the reply. Unless `may_stop`,
    /// a stop string that ends within `text` is ordinary text.
    pub fn push(&mut self, text: &str, may_stop: bool, out: &mut String) -> bool {
        let old = self.held.len();
        self.held.push_str(text);
        let newly_completed = |stop: &String| {
            let from = self.held.ceil_char_boundary((old + 1).saturating_sub(stop.len()));
            self.held[from..].find(stop.as_str()).map(|at| from + at)
        };
        if let Some(at) = self.stops.iter().filter(|_| may_stop).filter_map(newly_completed).min() {
            self.held.truncate(at);
            self.finish(out);
            return true;
        }
        let longest = self.stops.iter().map(String::len).max().unwrap_or(0);
        let could_begin_stop = |&at: &usize| {
            let tail = &self.held.as_bytes()[at..];
            self.stops.iter().any(|stop| stop.len() > tail.len() && stop.as_bytes().starts_with(tail))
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
        let end = if self.trim { self.held[..end].trim_end().len() } else { end };
        let text = &self.held[..end];
        out.push_str(if self.trim && !self.started { text.trim_start() } else { text });
        self.started |= end > 0;
        self.held.drain(..end);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
        #![proptest_config(crate::testing::seeded(3000))]

        #[test]
        fn a_stream_joins_to_the_text_before_the_first_stop(
            pieces in prop::collection::vec("[ab é\n]{0,3}", 0..10),
            stops in prop::collection::vec("[ab é\n]{1,4}", 0..4),
            trim: bool,
        ) {
            let (mut stream, mut text) = (TextStream::new(stops.clone().into(), trim), String::new());
            let stopped = pieces.iter().any(|piece| stream.push(piece, true, &mut text));
            stream.finish(&mut text);
            prop_assert_eq!((text, stopped), expected(&pieces, &stops, trim));
        }
    }

    #[test]
    fn only_a_possible_stop_is_held_back() {
        let (mut stream, mut text) = (TextStream::new(["END".to_owned()].into(), false), String::new());
        stream.push("the EN", true, &mut text);
        assert_eq!(text, "the ");
        stream.push("T", true, &mut text);
        assert_eq!(text, "the ENT");
    }

    #[test]
    fn a_stop_that_came_too_early_stays_text() {
        let (mut stream, mut text) = (TextStream::new(["aa".to_owned()].into(), false), String::new());
        assert!(!stream.push("xaa", false, &mut text));
        assert!(!stream.push("b", true, &mut text));
        assert!(stream.push("aa", true, &mut text));
        assert_eq!(text, "xaab");
    }
}
