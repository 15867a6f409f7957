//! Finds the distinct texts of a table whose rows each have a place in a group, and may come in any order or number.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use super::rules::{Stop, quoted};

/// The most memory for the distinct places and words, which holds about four million.
const MAX_BYTES: usize = 512 << 20;
/// What a place takes in a tree of half-full nodes, and what a word or a key takes beside its bytes.
const PLACE_BYTES: usize = 96;
const STRING_BYTES: usize = 96;

/// A finite number that is not -0, so that its bits identify it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place(u64);

impl Place {
    /// A comma is a decimal comma, unless it could also set off thousands.
    fn parse(cell: &str) -> Option<Self> {
        let cell = Some(cell.trim()).filter(|cell| cell.split_once(',').is_none_or(|(_, digits)| digits.len() != 3))?;
        let number = cell.replacen(',', ".", 1).parse::<f64>().ok().filter(|number| number.is_finite())?;
        Some(Self((number + 0.0).to_bits()))
    }

    fn number(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl Ord for Place {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.number().total_cmp(&other.number())
    }
}

impl PartialOrd for Place {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// Collects rows. `R` names a row in a message.
pub struct Arranger<R> {
    /// Each key's number, in the order in which the groups first came.
    groups: HashMap<String, usize>,
    words: HashSet<Arc<str>>,
    /// The word at each place of each group, and the first row that had it.
    places: BTreeMap<(usize, Place), (Arc<str>, R)>,
    bytes: usize,
}

impl<R> Default for Arranger<R> {
    fn default() -> Self {
        Self { groups: HashMap::new(), words: HashSet::new(), places: BTreeMap::new(), bytes: 0 }
    }
}

impl<R: Display> Arranger<R> {
    /// An empty word holds its place, and yields to any other.
    pub fn add(&mut self, row: R, key: String, place: &str, word: &str) -> Result<(), Stop> {
        let Some(place) = Place::parse(place) else {
            let problem = format!(
                "a place must be a plain number such as 1200 or 3.5, with no mark for thousands, not {}",
                quoted(place)
            );
            return Err(Stop::new("order_by", row, problem));
        };
        if self.bytes > MAX_BYTES {
            let problem =
                format!("the distinct words and places take over {} MiB; score the table in parts", MAX_BYTES >> 20);
            return Err(Stop::new("order_by", row, problem));
        }
        let (count, key_bytes) = (self.groups.len(), key.len());
        let group = *self.groups.entry(key).or_insert(count);
        self.bytes += if group == count { STRING_BYTES + key_bytes } else { 0 };
        let shared = self.words.get(word).cloned().unwrap_or_else(|| {
            self.bytes += STRING_BYTES + word.len();
            let shared = Arc::<str>::from(word);
            self.words.insert(Arc::clone(&shared));
            shared
        });
        match self.places.entry((group, place)) {
            Entry::Vacant(free) => {
                self.bytes += PLACE_BYTES;
                free.insert((shared, row));
            }
            Entry::Occupied(taken) if word.is_empty() || taken.get().0 == shared => {}
            Entry::Occupied(mut taken) if taken.get().0.is_empty() => drop(taken.insert((shared, row))),
            Entry::Occupied(taken) => {
                let (other_word, other_row) = taken.get();
                let problem = format!(
                    "{} is at place {} of its group, where {other_row} has {}; correct one, or if they are in \
                     different texts, add the column that tells those apart to `group_by`",
                    quoted(word),
                    place.number(),
                    quoted(other_word)
                );
                return Err(Stop::new("group_by", row, problem));
            }
        }
        Ok(())
    }

    pub fn finish(self, allow_gaps: bool) -> Result<Arrangement, Stop> {
        if !allow_gaps {
            self.check_gaps()?;
        }
        let mut arrangement = Arrangement { words: vec!["".into()], texts: vec![0..1; 1], ..Arrangement::default() };
        let (mut starts, mut place_lists, mut layouts) = (HashMap::new(), HashSet::<Arc<[Place]>>::new(), Vec::new());
        for group in 0..self.groups.len() {
            let words = Vec::from_iter(self.group(group).map(|(_, word, _)| Arc::clone(word)));
            let start = *starts.entry(words).or_insert_with_key(|words| arrangement.add_text(words));
            let places = Arc::from_iter(self.group(group).map(|(place, ..)| place));
            let places = place_lists.get(&places).cloned().unwrap_or(places);
            place_lists.insert(Arc::clone(&places));
            layouts.push((start, places));
        }
        arrangement.groups = self.groups.into_iter().map(|(key, group)| (key, layouts[group].clone())).collect();
        Ok(arrangement)
    }

    /// A group's places in order, each with its word and its row.
    fn group(&self, group: usize) -> impl Iterator<Item = (Place, &Arc<str>, &R)> + Clone {
        let [least, most] = [f64::MIN, f64::MAX].map(|number| (group, Place(number.to_bits())));
        self.places.range(least..=most).map(|(&(_, place), (word, row))| (place, word, row))
    }

    /// Judges the whole-numbered places of each group in which most are so. Other places may be times.
    fn check_gaps(&self) -> Result<(), Stop> {
        let whole = |group: usize| {
            self.group(group).map(|(place, _, row)| (place.number(), row)).filter(|(place, _)| place.fract() == 0.0)
        };
        let advice = "words are missing from the context; put them in, or add `allow_gaps` to score the rest as it is";
        let (mut starts, mut ends) = (Vec::new(), HashSet::new());
        for group in (0..self.groups.len()).filter(|&group| 2 * whole(group).count() > self.group(group).count()) {
            for ((earlier, earlier_row), (place, row)) in whole(group).zip(whole(group).skip(1)) {
                if place - earlier > 1.0 {
                    let problem = format!("place {place} follows place {earlier} ({earlier_row}), so {advice}");
                    return Err(Stop::new("allow_gaps", row, problem));
                }
            }
            starts.extend(whole(group).next().map(|(place, row)| (group, place, row)));
            ends.extend(whole(group).last().map(|(place, _)| place as i64));
        }
        let Some(&(first, least, _)) = starts.iter().min_by(|one, other| one.1.total_cmp(&other.1)) else {
            return Ok(());
        };
        let words = |group: usize| self.group(group).map(|(_, word, _)| word);
        let origin = if least == 0.0 { 0.0 } else { 1.0 };
        // Places may run on from group to group, and the table may be an excerpt of such a one.
        let runs_on = |group: usize, place: f64| {
            ends.contains(&(place as i64 - 1)) || place == least && place > 2.0 && words(group).eq(words(first))
        };
        match starts.into_iter().find(|&(group, place, _)| place > origin && !runs_on(group, place)) {
            Some((_, place, row)) => {
                Err(Stop::new("allow_gaps", row, format!("its group begins at place {place}, so {advice}")))
            }
            None => Ok(()),
        }
    }
}

#[derive(Default)]
pub struct Arrangement {
    /// The words of each distinct text in turn. The first text is one empty word, which stands for every empty cell.
    pub words: Vec<Arc<str>>,
    /// Each text's range of those words.
    pub texts: Vec<Range<usize>>,
    /// By its key, the index of each group's first word, and its words' places.
    groups: HashMap<String, (usize, Arc<[Place]>)>,
}

impl Arrangement {
    /// Returns the index of its first word.
    fn add_text(&mut self, words: &[Arc<str>]) -> usize {
        let start = self.words.len();
        self.words.extend_from_slice(words);
        self.texts.push(start..self.words.len());
        start
    }

    /// The index of a row's word, or `None` if no such row was arranged.
    pub fn find(&self, key: &str, place: &str, word: &str) -> Option<usize> {
        let (start, places) = self.groups.get(key)?;
        let index = start + places.binary_search(&Place::parse(place)?).ok()?;
        if word.is_empty() { Some(0) } else { (*self.words[index] == *word).then_some(index) }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let strings = self.words.iter().map(|word| word.len()).chain(self.groups.keys().map(String::len));
        strings.map(|bytes| STRING_BYTES + bytes).sum()
    }
}
