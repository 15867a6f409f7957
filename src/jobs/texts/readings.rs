//! Reads a file's records, and stops where the file has two readings and no flag has chosen one.

use std::sync::Arc;

use super::selection::{Line, Selection};
use crate::jobs::records::{Doubt, Input, InputError, Record, Source};
use crate::service::WordSample;

pub struct Readings {
    pub input: Input,
    selection: Arc<Selection>,
    pub has_records: bool,
    /// `None` if single words would be no sign of anything.
    sample: Option<WordSample>,
    follows_a_row: bool,
}

impl Readings {
    pub fn open(file: &Source, selection: &Arc<Selection>) -> Result<Self, InputError> {
        let is_settled = selection.has_context() || selection.is_paired() || selection.rules.isolated;
        let (input, sample) = (Input::open(file, &selection.input)?, (!is_settled).then(WordSample::default));
        Ok(Self { input, selection: Arc::clone(selection), has_records: false, sample, follows_a_row: false })
    }

    pub fn next_record(&mut self) -> Result<Option<Record>, InputError> {
        let Some(record) = self.input.next_record()? else {
            self.sample.iter().try_for_each(|sample| sample.judge(self.input.name()))?;
            return Ok(None);
        };
        self.has_records = true;
        let line = Line(self.input.name(), record.line);
        let follows_a_row = std::mem::replace(&mut self.follows_a_row, record.doubt == Some(Doubt::LikeARow));
        let problem = match record.doubt {
            Some(Doubt::LikeAHeader) => Some(
                "this looks like a table's header below a title; name the text's column with --column, or add --format \
                 text to read whole lines",
            ),
            Some(Doubt::LikeARow) if follows_a_row => Some(
                "this and the line before look like a table's rows; name the text's column with --column, or add \
                 --format text to read whole lines",
            ),
            Some(Doubt::SwallowsRows) if !self.selection.quoting => Some(
                "a quoted cell holds what looks like more rows; add --no-quoting if they are, or --quoting if it is \
                 one cell",
            ),
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(InputError::new(format!("{line}: {problem}")));
        }
        for cell in record.contexts().chain(record.texts()).filter(|_| self.input.has_columns()) {
            self.selection.rules.check_cell(line, cell)?;
        }
        self.sample.iter_mut().try_for_each(|sample| sample.add(line.0, self.selection.text(&record)))?;
        Ok(Some(record))
    }
}
