//! Reads a table that comes whole, as a request's lists.

use std::collections::HashSet;
use std::fmt;

use super::arrangement::Arranger;
use super::repeats::Repeats;
use super::rules::{Missing, Rules, Stop, WordSample};
use crate::service::scoring::layout::as_text;
use crate::service::scoring::question::Scoring;
use crate::service::{Prompt, Result, ServiceError};

/// The columns beside a call's texts. Each has a cell for each text.
pub struct Columns {
    pub groups: Option<Vec<String>>,
    pub places: Option<Vec<String>>,
    /// What a message calls each row. By default they count from 0.
    pub numbers: Option<Vec<usize>>,
    /// Whether all rows are one text.
    pub one_text: bool,
    pub rules: Rules,
}

#[derive(Clone, Copy)]
struct Row(usize);

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "row {}", self.0)
    }
}

impl Columns {
    pub fn is_grouped(&self) -> bool {
        self.groups.is_some() || self.places.is_some() || self.one_text
    }

    /// Makes every stop, and turns the rows into the call's groups.
    pub fn arrange(&self, scoring: &mut Scoring) -> Result<()> {
        self.check_shape(scoring)?;
        scoring.skips_empty = self.rules.missing == Some(Missing::Empty);
        for cells in [&mut scoring.texts, &mut scoring.contexts] {
            for (index, cell) in cells.iter_mut().enumerate() {
                self.rules.check_cell(self.row(index), as_text(cell)?)?;
                if self.rules.text(as_text(cell)?).is_empty() {
                    *cell = Prompt::Text(String::new());
                }
            }
        }
        match &self.places {
            Some(places) => self.arrange_by_place(scoring, places),
            None if self.is_grouped() => self.group_in_order(scoring),
            None => self.check_single_words(scoring),
        }
    }

    fn check_shape(&self, scoring: &Scoring) -> Result<()> {
        let lengths = [
            ("group_by", self.groups.as_ref().map(Vec::len)),
            ("order_by", self.places.as_ref().map(Vec::len)),
            ("row_numbers", self.numbers.as_ref().map(Vec::len)),
        ];
        let (field, problem) = match lengths.iter().find(|(_, own)| own.is_some_and(|own| own != scoring.texts.len())) {
            Some(&(field, _)) => (field, "must be a list as long as `input`"),
            None if self.is_grouped() && !scoring.contexts.is_empty() => ("context", "does not go with groups of rows"),
            None if self.is_grouped() && self.rules.isolated => ("isolated", "does not go with groups of rows"),
            None if self.one_text && self.groups.is_some() => ("one_text", "does not go with `group_by`"),
            None => return Ok(()),
        };
        Err(ServiceError::invalid(field, problem))
    }

    pub fn check_single_words(&self, scoring: &Scoring) -> Result<()> {
        let mut sample = WordSample::default();
        for text in scoring.texts.iter().filter(|_| !self.rules.isolated && scoring.contexts.is_empty()) {
            as_text(text).iter().try_for_each(|text| sample.add("in `input`", text))?;
        }
        Ok(sample.judge("in `input`")?)
    }

    fn row(&self, index: usize) -> Row {
        Row(self.numbers.as_ref().and_then(|numbers| numbers.get(index).copied()).unwrap_or(index))
    }

    fn key(&self, index: usize) -> std::result::Result<String, Stop> {
        self.rules.group_key(self.row(index), self.groups.iter().map(|groups| &*groups[index]))
    }

    fn group_in_order(&self, scoring: &mut Scoring) -> Result<()> {
        let (mut seen, mut repeats, mut start) = (HashSet::new(), Repeats::default(), 0);
        while start < scoring.texts.len() {
            let (key, mut end) = (self.key(start)?, start + 1);
            while end < scoring.texts.len() && self.row(end).0 == self.row(end - 1).0 + 1 && self.key(end)? == key {
                end += 1;
            }
            if !seen.insert(key) {
                return Err(Stop::comes_again(self.row(start)).into());
            }
            for text in scoring.texts[start..end].iter().filter(|_| !self.rules.allow_repeats) {
                repeats.add(as_text(text)?);
            }
            repeats.close(self.row(start))?;
            scoring.groups.push(end - std::mem::replace(&mut start, end));
        }
        Ok(())
    }

    fn arrange_by_place(&self, scoring: &mut Scoring, places: &[String]) -> Result<()> {
        let (mut arranger, rows) = (Arranger::default(), || scoring.texts.iter().zip(places).enumerate());
        for (index, (text, place)) in rows() {
            arranger.add(self.row(index), self.key(index)?, place, as_text(text)?)?;
        }
        let arrangement = arranger.finish(self.rules.allow_gaps)?;
        let find = |(index, (text, place)): (usize, (&Prompt, &String))| -> Result<usize> {
            Ok(arrangement.find(&self.key(index)?, place, as_text(text)?).expect("the row was arranged"))
        };
        let mut found = rows().map(find).collect::<Result<Vec<_>>>()?;
        // The empty text would count toward the limit on texts.
        let skipped = usize::from(!found.contains(&0));
        found.iter_mut().for_each(|word| *word -= skipped);
        scoring.rows = Some(found);
        scoring.groups = arrangement.texts[skipped..].iter().map(|text| text.len()).collect();
        scoring.texts = arrangement.words[skipped..].iter().map(|word| Prompt::Text(word.to_string())).collect();
        Ok(())
    }
}
