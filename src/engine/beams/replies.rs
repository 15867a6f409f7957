//! Ranks a beam search's replies, and ends the search, as transformers does.

use super::frontier::Frontier;
use crate::engine::{EarlyStopping, Finish, ReplyGoal};
use crate::sampling::SamplingError;

/// Moves the steps that end a reply to the results, and leaves those to be taken. Says whether the search is over.
/// `prompt` is the index of the search's input.
pub fn settle(frontier: &mut Frontier, goal: &ReplyGoal, prompt: usize) -> Result<bool, SamplingError> {
    let Frontier { input, beams, steps, results, .. } = frontier;
    let (length, width, mut rank) = (frontier.generated, beams.len(), 0);
    let score = |sum: f32, length: usize| sum / (length as f64).powf(goal.length_penalty.into()) as f32;
    steps.retain(|step| {
        let parent = &mut beams[step.parent];
        let reply = &parent.tokens[input.prompt.len()..];
        let is_stop = goal.sampling.stop_tokens.contains(&step.token)
            || goal.stop_rule.as_ref().is_some_and(|rule| rule.ends(prompt, reply, step.token));
        let goes_on = !is_stop && length < input.max_tokens;
        // The steps past the first `width` are only there to replace those that end.
        if !goes_on && rank < width {
            let finish = if is_stop { Finish::StopToken } else { Finish::Length };
            results.offer(score(step.sum, length), finish, parent.records_with(step));
        }
        rank += 1;
        goes_on
    });
    steps.truncate(width);
    let is_settled = |worst: f32| match goal.early_stopping {
        EarlyStopping::WhenFull => true,
        EarlyStopping::Never if goal.length_penalty > 0.0 => score(steps[0].sum, input.max_tokens) <= worst,
        _ => score(steps[0].sum, length) <= worst,
    };
    let is_over = steps.is_empty() || results.score_at(width - 1).is_some_and(is_settled);
    if is_over && results.is_empty() { Err(SamplingError::NothingAllowed) } else { Ok(is_over) }
}
