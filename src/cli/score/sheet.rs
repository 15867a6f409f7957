//! Writes `score`'s results. Each row has the text's number, the input's own columns, and the measures.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use crate::cli::Error;
use crate::cli::records::{Field, MAX_COLUMNS, Output, Record};
use crate::service::{Piece, TextScore, bits};
use crate::text::Vocabulary;

const ROW: &str = "row";
/// The limit on the total length of the input's column names.
const MAX_NAME_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Level {
    Tokens,
    Words,
    /// One row for each text, with its perplexity
    Totals,
}

impl Level {
    fn measures(self) -> &'static [&'static str] {
        match self {
            Self::Tokens => &["position", "token", "token_id", "start", "end", "logprob", "surprisal"],
            Self::Words => &["position", "word", "start", "end", "logprob", "surprisal"],
            Self::Totals => &["scored_tokens", "logprob", "surprisal", "perplexity"],
        }
    }

    /// The index and a unique output name for each input column that the results keep. Only totals keep the text:
    /// repeating it for each word would make the output quadratic in its length.
    fn kept(self, record: &Record) -> Vec<(usize, String)> {
        let mut taken: HashSet<String> =
            [&ROW].into_iter().chain(self.measures()).map(|&name| name.to_owned()).collect();
        // Numbering a repeated name resumes from its last number, which keeps this linear.
        let (mut kept, mut last_numbers) = (Vec::new(), HashMap::new());
        for (column, name) in record.names.iter().enumerate() {
            if self == Self::Totals || column != record.text_column {
                let prefixed = std::iter::once_with(|| format!("input_{name}"));
                let numbered = std::iter::repeat_with(|| {
                    let number = last_numbers.entry(name).or_insert(column);
                    *number = column.max(*number) + 1;
                    format!("input_{name}_{number}")
                });
                let mut names = [name.clone()].into_iter().chain(prefixed).chain(numbered);
                kept.extend(names.find(|name| taken.insert(name.clone())).map(|name| (column, name)));
            }
        }
        kept
    }
}

/// The union of all records' kept columns, which in JSON Lines may differ from line to line.
#[derive(Default)]
pub struct Columns {
    names: Vec<String>,
    places: HashMap<String, usize>,
    bytes: usize,
    /// The latest record's column names, and [`Level::kept`] for them. A table's records all have the same.
    latest: (Arc<[String]>, Vec<(usize, String)>),
}

impl Columns {
    fn visit(&mut self, record: &Record, level: Level) {
        if self.latest.0 != record.names {
            self.latest = (Arc::clone(&record.names), level.kept(record));
        }
    }

    pub fn add(&mut self, record: &Record, level: Level) -> Result<(), Error> {
        self.visit(record, level);
        for (_, name) in &self.latest.1 {
            if !self.places.contains_key(name) {
                self.bytes += name.len();
                self.places.insert(name.clone(), self.names.len());
                self.names.push(name.clone());
            }
        }
        if self.names.len() > MAX_COLUMNS || self.bytes > MAX_NAME_BYTES {
            return Err(format!("line {}: too many columns for a table; use --to jsonl", record.line).into());
        }
        Ok(())
    }
}

pub struct Sheet {
    output: Output,
    level: Level,
    columns: Columns,
    started: bool,
}

impl Sheet {
    /// If `columns` is empty, the first record decides them.
    pub fn new(output: Output, level: Level, columns: Columns) -> Self {
        Self { output, level, columns, started: false }
    }

    fn start(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.started, true) {
            return Ok(());
        }
        let kept = self.columns.names.iter().map(String::as_str);
        self.output.header([ROW].into_iter().chain(kept).chain(self.level.measures().iter().copied()))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.start()?;
        self.output.flush()
    }

    pub fn write(
        &mut self,
        row: usize,
        record: &Record,
        score: TextScore,
        vocabulary: &Vocabulary,
    ) -> Result<(), Error> {
        if self.output.has_header() && !self.started {
            self.columns.add(record, self.level)?;
        }
        self.start()?;
        self.columns.visit(record, self.level);
        let Columns { names, places, latest: (_, kept), .. } = &self.columns;
        let mut kept: Vec<_> = kept.iter().map(|(at, name)| (&**name, Field::Kept(&record.cells[*at]))).collect();
        if self.output.has_header() {
            let mut placed: Vec<_> = names.iter().map(|name| (&**name, Field::Number(None))).collect();
            for (name, field) in kept {
                let late = || {
                    format!("line {}: the first line has no {name:?}; use --to jsonl, or a file for input", record.line)
                };
                placed[*places.get(name).ok_or_else(late)?].1 = field;
            }
            kept = placed;
        }
        let level = self.level;
        let mut write = |measures: Vec<Field>| {
            let measures = level.measures().iter().copied().zip(measures);
            self.output.row([(ROW, Field::Count(row))].into_iter().chain(kept.iter().cloned()).chain(measures))
        };
        let Some((text, tokens, words)) = &score.detail else {
            let totals = [Some(score.logprob), Some(bits(score.logprob)), score.perplexity()].map(Field::Number);
            write([Field::Count(score.scored_tokens)].into_iter().chain(totals).collect())?;
            return Ok(self.output.flush()?);
        };
        let characters: Vec<char> = text.chars().collect();
        for (index, piece) in if level == Level::Words { words } else { tokens }.iter().enumerate() {
            let Piece { characters: span, logprob, .. } = piece;
            let mut fields = vec![Field::Count(index + 1)];
            if level == Level::Words {
                fields.push(Field::Text(piece.text(&characters).into()));
            } else {
                fields
                    .extend([Field::Text(vocabulary.label(score.ids[index])), Field::Count(score.ids[index] as usize)]);
            }
            fields.extend([span.start, span.end].map(Field::Count));
            fields.extend([*logprob, logprob.map(bits)].map(Field::Number));
            write(fields)?;
        }
        Ok(self.output.flush()?)
    }
}
