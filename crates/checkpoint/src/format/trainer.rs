//! Chooses among the `checkpoint-STEP` folders that transformers' Trainer leaves in its output folder.

use regex::Regex;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::error::{Result, quoted};
use super::folder::Folder;

/// Trainer writes this last, so a checkpoint that has it is complete.
const STATE: &str = "trainer_state.json";
/// The keys are sorted, so those that are read come before the log, which has no limit.
const STATE_HEAD_BYTES: u64 = 64 << 10;

pub struct Choice {
    pub name: String,
    /// Says which was chosen and why, for the log.
    pub note: String,
}

struct State {
    step: u64,
    /// The last part of the path, since the run may have moved.
    best: Option<String>,
}

impl State {
    /// `None` if the file is absent or cut off. It is not parsed whole, as Python writes a loss of NaN that JSON lacks.
    fn read(folder: &Folder) -> Option<Self> {
        let file = folder.untracked().file(STATE).ok()??;
        let head = file.head(STATE_HEAD_BYTES).ok()?;
        let text = String::from_utf8_lossy(&head);
        let field = |key: &str| {
            let start = Regex::new(&format!(r#""{key}"\s*:"#)).ok()?.find(&text)?.end();
            serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>().next()?.ok()
        };
        let best = field("best_model_checkpoint");
        if best.is_none() && serde_json::from_str::<IgnoredAny>(&text).is_err() {
            return None;
        }
        let last_part = |path: &str| path.rsplit(['/', '\\']).find(|part| !part.is_empty()).map(str::to_owned);
        Some(Self {
            step: field("global_step").and_then(|step| step.as_u64()).unwrap_or(0),
            best: best.as_ref().and_then(Value::as_str).and_then(last_part),
        })
    }
}

pub fn step_of(name: &str) -> Option<u64> {
    name.strip_prefix("checkpoint-")?.parse().ok()
}

/// Whether it is a checkpoint, or the folder in which some versions write one before they rename it.
pub fn is_checkpoint(name: &str) -> bool {
    step_of(name.trim_start_matches("tmp-")).is_some()
}

/// The best checkpoint if the newest state names one, and otherwise the last that is complete.
pub fn choose(run: &Folder, has_model: impl Fn(&Folder) -> bool) -> Result<Option<Choice>> {
    let mut steps = Vec::from_iter(run.names().into_iter().filter_map(|name| Some((step_of(&name)?, name))));
    steps.sort_by(|first, second| second.cmp(first));
    let newest = steps.iter().find_map(|(step, name)| Some(State { step: *step, ..State::read(&run.child(name))? }));
    let has_weights = |name: &str| has_model(&run.child(name));
    let is_complete = |name: &str| has_weights(name) && State::read(&run.child(name)).is_some();
    let names = || steps.iter().map(|(_, name)| name);
    // People delete the states along with the optimiser's files, and then the weights alone decide.
    let Some(last) = names().find(|name| is_complete(name)).or_else(|| names().find(|name| has_weights(name))) else {
        return Ok(None);
    };
    // `save_state` leaves one at the top too, which may be from an earlier run.
    let best = newest.into_iter().chain(State::read(run)).max_by_key(|state| state.step).and_then(|state| state.best);
    let (name, reason) = match best {
        Some(best) if names().any(|name| *name == best) && has_weights(&best) => (best, format!("the best by {STATE}")),
        Some(best) => {
            return Err(run.error(format!(
                "this is a Trainer's output folder, and its best checkpoint, {}, is gone; put that back, or name \
                 another, such as {}",
                quoted(&best),
                run.path.join(last).display()
            )));
        }
        None if *last == steps[0].1 => (last.clone(), "the last".to_owned()),
        None => (last.clone(), format!("the last that is complete, as {} is not", steps[0].1)),
    };
    let note = format!("{} is a Trainer's output folder; using {name}, {reason}", run.path.display());
    Ok(Some(Choice { name, note }))
}
