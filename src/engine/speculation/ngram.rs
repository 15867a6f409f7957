//! Drafts the tokens that followed the same n-gram earlier in the text.

pub const MAX_NGRAM_TOKENS: usize = 3;

const SHORTEST_MATCH: usize = 2;
const LONGEST_MATCH: usize = 6;
/// How far back to look.
const WINDOW_TOKENS: usize = 2048;
/// The weight of the latest draft in the moving average of the hit rate.
const LEARNING_RATE: f32 = 0.25;
/// An extra row costs up to about this share of a step, so rarer hits do not pay.
const PAYING_HIT_RATE: f32 = 0.3;

#[derive(Default)]
pub struct NgramDrafter {
    draft: [u32; MAX_NGRAM_TOKENS],
    /// Whether `draft[0]` has yet to be compared with a drawn token.
    open: bool,
    hit_rate: f32,
}

impl NgramDrafter {
    /// Makes a draft, and returns how many of its tokens are worth running. A draft that is not run still updates the
    /// hit rate, which is how speculation comes back on when the text starts to repeat.
    pub fn propose(&mut self, tokens: &[u32]) -> usize {
        let tokens = &tokens[tokens.len().saturating_sub(WINDOW_TOKENS)..];
        let matched = |&end: &usize| {
            tokens[..end].iter().rev().zip(tokens.iter().rev()).take(LONGEST_MATCH).take_while(|(a, b)| a == b).count()
        };
        // Of equally long matches, this takes the latest.
        let best = (1..tokens.len()).max_by_key(matched).filter(|end| matched(end) >= SHORTEST_MATCH);
        self.open = best.is_some();
        let Some(end) = best else { return 0 };
        for (draft, &token) in self.draft.iter_mut().zip(tokens[end..].iter().cycle()) {
            *draft = token;
        }
        (1..=MAX_NGRAM_TOKENS).take_while(|&depth| self.hit_rate.powi(depth as i32) >= PAYING_HIT_RATE).count()
    }

    pub fn draft(&self) -> &[u32] {
        &self.draft
    }

    pub fn observe(&mut self, drawn: u32) {
        if std::mem::take(&mut self.open) {
            self.hit_rate += LEARNING_RATE * (f32::from(drawn == self.draft[0]) - self.hit_rate);
        }
    }
}
