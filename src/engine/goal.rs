//! What a beam search looks for. The engine knows no text, so the service supplies the rules that read it.

use crate::sampling::Sampling;

#[allow(clippy::large_enum_variant, reason = "a submission has only one")]
pub enum Goal {
    Replies(ReplyGoal),
    /// Each result's score is the log-probability of its phrase, however that is tokenised.
    Phrases(Box<dyn PhraseRule>),
}

pub struct ReplyGoal {
    /// Only the penalties, bans and stop tokens apply.
    pub sampling: Sampling,
    /// How many alternatives to record with each token's log-probability; `None` records only the token.
    pub top_logprobs: Option<usize>,
    /// Each step waits for a grammar's mask for each beam; see [`super::Mailbox::allow`].
    pub constrained: bool,
    pub length_penalty: f32,
    pub early_stopping: EarlyStopping,
    pub stop_rule: Option<Box<dyn StopRule>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EarlyStopping {
    /// Stop as soon as there are `width` finished replies.
    WhenFull,
    /// Stop when the best beam, at its present length, would not be among them.
    WhenUnlikely,
    /// Stop when no beam could be among them at any length.
    Never,
}

/// Ends a beam for a reason that lies in its text.
pub trait StopRule: Send + Sync {
    /// Whether `token` ends a reply to the submission's prompt of this index, with `earlier` before it. This runs on
    /// the worker, so it must not allocate.
    fn ends(&self, prompt: usize, earlier: &[u32], token: u32) -> bool;
}

pub trait PhraseRule: Send + Sync {
    /// Reads `reply`, followed by `token` if there is one. This runs on the worker, so it must not allocate.
    fn read(&self, reply: &[u32], token: Option<u32>) -> PhraseState<'_>;
}

/// What a reply's text amounts to. A key is a hash of a phrase's text.
pub enum PhraseState<'a> {
    /// It has yet to spell the end of the prompt again. `covering` tokens would finish that, and `partial` ones not.
    Respelling { covering: &'a [u32], partial: &'a [u32] },
    /// It goes on with one of `next`. Any other token ends it, as the phrase with this key if there is one.
    Open { next: &'a [u32], key: Option<u64> },
    /// It holds a whole phrase.
    Whole { key: u64 },
    /// It is not text, or is too long.
    Useless,
}

impl Goal {
    pub(super) fn stop_tokens(&self) -> &[u32] {
        if let Self::Replies(goal) = self { &goal.sampling.stop_tokens } else { &[] }
    }

    pub(super) fn top_logprobs(&self) -> Option<usize> {
        if let Self::Replies(goal) = self { goal.top_logprobs } else { None }
    }

    pub(super) fn is_constrained(&self) -> bool {
        matches!(self, Self::Replies(ReplyGoal { constrained: true, .. }))
    }

    /// How many steps are compared. It leaves `width` that go on even if every beam's best steps are stop tokens.
    pub(super) fn contenders(&self, width: usize) -> usize {
        (1 + self.stop_tokens().len()).max(2) * width
    }
}
