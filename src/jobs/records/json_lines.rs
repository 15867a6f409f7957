//! Parses one line of JSON Lines as a record.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::columns::WantedColumns;
use super::record::{Cell, Doubt, MAX_COLUMNS, Record};

/// The numbers that Python writes and JSON lacks, each with a valid one of the same length.
const NOT_FINITE: [(&str, &str); 2] = [("NaN", "0.0"), ("Infinity", "0.000000")];

/// A visitor that keeps the members' order and every digit of their numbers, and refuses duplicate names.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = (Vec<String>, Vec<&'de RawValue>);

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let (mut names, mut values, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some((name, value)) = members.next_entry::<String, _>()? {
            if names.len() == MAX_COLUMNS {
                return Err(Error::custom(format!("more than {MAX_COLUMNS} members")));
            }
            if !seen.insert(name.clone()) {
                return Err(Error::custom(format!("{name:.40?} is there twice")));
            }
            names.push(name);
            values.push(value);
        }
        Ok((names, values))
    }
}

/// Replaces Python's own numbers, outside strings, and moves no byte.
fn with_finite_numbers(text: &str) -> Cow<'_, str> {
    if !NOT_FINITE.iter().any(|(word, _)| text.contains(word)) {
        return text.into();
    }
    let (mut valid, mut is_in_string) = (String::with_capacity(text.len()), false);
    for piece in text.split_inclusive('"') {
        if is_in_string {
            valid.push_str(piece);
        } else {
            valid.push_str(
                &NOT_FINITE.iter().fold(piece.to_owned(), |piece, (word, number)| piece.replace(word, number)),
            );
        }
        let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_in_string = !is_in_string || backslashes % 2 == 1;
    }
    valid.into()
}

/// The names and the values of one object.
pub fn members(text: &str) -> serde_json::Result<(Vec<String>, Vec<Cell>)> {
    let valid = with_finite_numbers(text);
    let mut json = serde_json::Deserializer::from_str(&valid);
    let (names, values) = json.deserialize_map(Members).and_then(|members| json.end().map(|()| members))?;
    let cell = |value: &RawValue| {
        let written = &text[value.get().as_ptr().addr() - valid.as_ptr().addr()..][..value.get().len()];
        // A string with half a surrogate pair is no text, so it too is kept as it was written.
        let string = written.starts_with('"').then(|| serde_json::from_str(written).ok()).flatten();
        string.map_or_else(|| Cell::Json(written.to_owned()), Cell::Text)
    };
    Ok((names, values.into_iter().map(cell).collect()))
}

pub fn parse(line: u64, text: &str, wanted: &WantedColumns) -> Result<Record, String> {
    if text.trim_start().starts_with('[') {
        return Err(
            "this is a JSON list, but each line must be one object; from pandas, write it with lines=True".to_owned()
        );
    }
    let (names, cells) = members(text).map_err(|error| {
        let message = error.to_string();
        let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
        format!("each line must be one whole JSON object ({problem:.200})")
    })?;
    let places = wanted.find(&names)?;
    for column in places.read() {
        let problem = match &cells[column] {
            Cell::Json(json) if json.starts_with(['[', '{']) => "must be a string, not a list or an object",
            Cell::Json(json) if json.starts_with('"') => "has half of a surrogate pair, which is no character",
            _ => continue,
        };
        return Err(format!("`{}` {problem}", names[column]));
    }
    let is_padded = |&column: &usize| cells[column].text().trim() != cells[column].text();
    let is_doubtful = places.texts.iter().any(is_padded) && places.contexts.is_empty() && !wanted.groups_rows();
    let doubt = is_doubtful.then_some(Doubt::Padded);
    Ok(Record { line, names: names.into(), cells, places: places.into(), doubt })
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_member_costs_no_more_in_a_wide_line() {
        const MEMBERS: usize = 4000;
        let wanted = WantedColumns::default();
        let [narrow, wide] = [MEMBERS / 16, MEMBERS].map(|width| {
            let members: String = (1..width).map(|number| format!(r#""member {number:04}": 0, "#)).collect();
            let line = format!(r#"{{{members}"text": "a"}}"#);
            let time = |_| {
                let start = Instant::now();
                (0..MEMBERS / width).for_each(|_| assert_eq!(parse(1, &line, &wanted).unwrap().cells.len(), width));
                start.elapsed()
            };
            // The fastest of many short runs is one that nothing interrupted.
            (0..50).map(time).min().unwrap()
        });
        assert!(wide < 3 * narrow, "{wide:?} against {narrow:?}");
    }
}
