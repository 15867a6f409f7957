//! The table of fields, and how a name is looked up in it.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::field::{Field, harmless};
use super::foreign_fields::{GENERATION_CONFIG, HARMLESS, REFUSED};
use super::overrides::SETTINGS;
use super::route::Route;
use super::route_fields::ROUTE_FIELDS;
use super::scoring_fields::SCORING_FIELDS;

/// No field's name is near one that is longer than this.
const MAX_NAME_BYTES: usize = 64;
/// Names of these lengths may have one typo, and two.
const TYPO_LENGTHS: [usize; 2] = [4, 10];
/// Fields that do the same job on different routes.
const COUNTERPARTS: [&[&str]; 8] = [
    &["prefix", "prompt", "messages", "input", "inputs", "tokens", "content"],
    &["max_tokens", "length"],
    &["n", "nsamples"],
    &["echo", "return_full_text", "include_prefix"],
    &["top_logprobs", "logprobs", "top_n_tokens"],
    &["add_bos", "add_special_tokens"],
    &["truncation", "truncate", "truncate_prompt_tokens"],
    &["normalize", "use_activation"],
];

/// Every field. Where a name has several rows, the first that lists a route applies there.
pub static FIELDS: LazyLock<Vec<Field>> = LazyLock::new(|| {
    let with_reason = |&(why, names): &(&'static str, &'static [&'static str])| {
        names.iter().map(move |name| harmless(name).instead(why))
    };
    // A classifier reads each text alone, so padding changes no score.
    let padding = harmless("padding").instead(HARMLESS[1].0).on(&[Route::HfClassification]);
    // Hugging Face's `options` are about waiting and caching, but Ollama's hold its settings.
    let options = harmless("options").instead(HARMLESS[0].0).on(&[Route::HfBody, Route::HfGeneration]);
    let listed = [ROUTE_FIELDS, SCORING_FIELDS, SETTINGS, &[padding, options], GENERATION_CONFIG, REFUSED].concat();
    listed.into_iter().chain(HARMLESS.iter().flat_map(with_reason)).collect()
});

pub fn honoured_on(route: Route) -> impl Iterator<Item = &'static Field> {
    FIELDS.iter().filter(move |field| field.kind().is_some() && field.routes.contains(&route))
}

/// The table's copy of a name, and the rows that are spelled so, on any route.
pub(super) fn rows_spelled(name: &str) -> Option<(&'static str, &'static [&'static Field])> {
    static INDEX: LazyLock<HashMap<&str, Vec<&Field>>> = LazyLock::new(|| {
        let mut index = HashMap::<_, Vec<_>>::new();
        for field in FIELDS.iter() {
            field.spellings().for_each(|spelling| index.entry(spelling).or_default().push(field));
        }
        index
    });
    INDEX.get_key_value(name).map(|(&name, rows)| (name, &rows[..]))
}

/// The field of this route that does the job of another route's.
pub(super) fn counterpart(field: &Field, route: Route) -> Option<&'static str> {
    let group = COUNTERPARTS.iter().find(|group| group.contains(&field.name))?;
    group.iter().copied().find(|&name| honoured_on(route).any(|own| own.name == name))
}

/// The known name that an unknown one is a near miss of. Case and separators do not count, and this route's names win.
pub(super) fn near_miss(name: &str, route: Route) -> Option<&'static str> {
    fn letters(name: &str) -> String {
        name.to_lowercase().replace(['_', '-', ' '], "")
    }
    static KNOWN: LazyLock<Vec<(&Field, &str, String)>> = LazyLock::new(|| {
        FIELDS.iter().flat_map(|field| field.spellings().map(move |known| (field, known, letters(known)))).collect()
    });
    let typed = letters(Some(name).filter(|name| name.len() <= MAX_NAME_BYTES)?);
    let candidates = KNOWN.iter().filter_map(|(field, known, spelled)| {
        let allowed = TYPO_LENGTHS.iter().filter(|&&length| typed.len().min(spelled.len()) >= length).count();
        // A typo brings in at most one letter that the known name lacks, and counting those is much quicker.
        let is_close = typed.len().abs_diff(spelled.len()) <= allowed
            && typed.chars().filter(|&letter| !spelled.contains(letter)).count() <= allowed;
        let typos = is_close.then(|| strsim::osa_distance(&typed, spelled)).filter(|&typos| typos <= allowed)?;
        Some(((typos, field.kind().is_none() || !field.routes.contains(&route)), *known))
    });
    candidates.min_by_key(|&(rank, _)| rank).map(|(_, known)| known)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn every_field_of_the_other_programs_has_a_row() {
        let programs: HashMap<String, Vec<String>> = testing::json("request-fields.json");
        let generation_config: Vec<String> = testing::json("fine-tunes/generation-fields.json");
        assert!(programs.len() == 5 && programs.values().all(|names| names.len() > 20) && generation_config.len() > 60);
        let names = programs.values().flatten().chain(&generation_config);
        assert_eq!(Vec::from_iter(names.filter(|name| rows_spelled(name).is_none())), [""; 0]);
    }

    #[test]
    fn no_route_honours_one_spelling_twice() {
        for route in Route::ALL {
            let mut spellings = Vec::from_iter(honoured_on(route).flat_map(Field::spellings));
            spellings.sort_unstable();
            assert_eq!(spellings.windows(2).find(|pair| pair[0] == pair[1]), None, "{route:?}");
        }
    }
}
