//! Chooses the model whose weights an adapter shares. On another model it would give plausible wrong answers.

use checkpoint::{Kinship, is_same_model, quoted};

use super::roster::{Key, Roster};

const PAIR: &str = "pair it with a served model by --base-model NAME, or by `base_model` in its config section";

#[derive(Clone)]
pub struct Base {
    pub key: Key,
    /// What the adapter's config calls this model, if that is how it was found.
    found_as: Option<String>,
}

impl Base {
    pub fn chosen(key: Key) -> Self {
        Self { key, found_as: None }
    }

    /// Looks among all the models that are asked for, so that an adapter does not move when its base fails to load.
    /// `before` is its base before a reload.
    pub fn find(trained_on: Option<String>, roster: &Roster, before: Option<&Self>) -> Result<Self, String> {
        let given = roster.whole_models().find(|(key, settings)| key.is_none() && !settings.is_fallback);
        let Some(trained_on) = trained_on else {
            let problem = || format!("it names no base model; give its base as --model, or {PAIR}");
            return given.map(|_| Self::chosen(None)).ok_or_else(problem);
        };
        let found = |key: &Key| Self { key: key.clone(), found_as: Some(trained_on.clone()) };
        // Names are tried first, as comparing weights reads them.
        let named = roster.whole_models().find(|(_, settings)| is_same_model(&trained_on, &settings.source));
        let copy = || roster.whole_models().find(|(key, _)| roster.kinship(&trained_on, key) == Kinship::Same);
        if let Some((key, _)) = named.or_else(copy) {
            return Ok(found(key));
        }
        let refuse = |problem: String, remedy: &str| {
            Err(format!("it was trained on {}, {problem}; {remedy}, or {PAIR}", quoted(&trained_on)))
        };
        let serve = "serve its base too, with --serve NAME=MODEL";
        let earlier = before.filter(|base| base.found_as.as_ref() == Some(&trained_on));
        if let Some(name) = earlier.and_then(|base| base.key.as_ref()) {
            return refuse(format!("which is no longer served as {}", quoted(name)), serve);
        }
        let Some((key, given)) = given else {
            return refuse("which is not being served".to_owned(), "give its base as --model");
        };
        if roster.kinship(&trained_on, key) == Kinship::Other {
            return refuse(format!("and {} is another model", quoted(&given.source)), serve);
        }
        // A model is often trained on in one folder, and served from a copy whose path ends alike.
        let likeness = |source: &str| shared_ending(source, &trained_on);
        let likelier = roster.whole_models().find(|(key, settings)| {
            likeness(&settings.source) > likeness(&given.source) && roster.kinship(&trained_on, key) != Kinship::Other
        });
        if let Some((_, other)) = likelier {
            let problem = format!("which could be {} or {}", quoted(&given.source), quoted(&other.source));
            return refuse(problem, "correct base_model_name_or_path in its adapter_config.json");
        }
        tracing::info!("its base, {}, is taken to be the model that --model gives", quoted(&trained_on));
        Ok(Self::chosen(None))
    }
}

/// How many parts two paths have in common at their ends.
fn shared_ending(first: &str, second: &str) -> usize {
    let [first, second] = [first, second].map(|path| path.rsplit(['/', '\\']).filter(|part| !["", "."].contains(part)));
    first.zip(second).take_while(|(first, second)| first == second).count()
}
