//! Results are in the requests' order and each has its request's digest as its id, so they are their own history.

use std::io::BufRead;
use std::sync::Arc;

use super::request::Request;
use super::stored::{self, LINE_START, StoredLine};
use super::version1::{Audit, changed_figure};
use crate::host::Host;
use crate::jobs::records::Compression;
use crate::jobs::{Error, History, Reached, ResultsFile};

const ID_DIGITS: usize = 32;
const ADVICE: &str = "choose another --output, or add --overwrite to start again";

#[derive(Default)]
pub struct Tally {
    pub results: u64,
    pub failures: u64,
}

impl Tally {
    pub fn count(&mut self, is_success: bool) {
        self.results += 1;
        self.failures += u64::from(!is_success);
    }
}

pub struct EarlierResults<'a> {
    file: &'a ResultsFile,
    compression: Option<Compression>,
    /// The length of the complete results that the file begins with, and their text.
    whole_bytes: u64,
    text: Box<dyn BufRead>,
    /// The line that is being checked, and its number from 1.
    line: StoredLine,
    number: u64,
    tally: &'a mut Tally,
    host: &'a Arc<Host>,
    audit: Audit,
}

impl<'a> EarlierResults<'a> {
    pub fn open(file: &'a ResultsFile, host: &'a Arc<Host>, tally: &'a mut Tally) -> Result<Self, Error> {
        let compression = Compression::of_content(&mut file.read(0..u64::MAX)?)?;
        let whole_bytes = stored::whole_bytes(file, compression)?;
        let (text, audit) = (stored::text(file, 0..whole_bytes, compression)?, Audit::default());
        Ok(Self { file, compression, whole_bytes, text, line: StoredLine::default(), number: 0, tally, host, audit })
    }

    fn foreign(&self) -> Error {
        let number = self.number;
        self.file.error(format!("line {number} is not a result of `batch`, so the file is left as it is; {ADVICE}"))
    }
}

impl History<Request> for EarlierResults<'_> {
    fn advance(&mut self) -> Result<Option<Reached>, Error> {
        (self.line, self.number) = (StoredLine::default(), self.number + 1);
        if self.text.fill_buf()?.is_empty() {
            let torn = stored::torn_result(self.file, self.whole_bytes, self.compression)?;
            self.line = torn.ok_or_else(|| self.foreign())?;
            return Ok((self.line.start.len() > LINE_START.len() + ID_DIGITS).then_some(Reached::Begun));
        }
        self.line.read(&mut self.text)?;
        self.tally.count(self.line.is_success());
        // A power cut can leave zeros among the last bytes.
        let StoredLine { start, end } = &self.line;
        let is_result = start.starts_with(LINE_START.as_bytes()) && !start.contains(&0) && !end.contains(&0);
        if is_result { Ok(Some(Reached::Finished)) } else { Err(self.foreign()) }
    }

    async fn check(&mut self, request: Option<&Request>) -> Result<(), Error> {
        let (path, line) = (self.file.path.display(), self.number);
        match request {
            Some(request) if self.line.has_id(&request.id) => return Ok(()),
            Some(request) if self.audit.accepts(request, &self.line, self.host).await => {
                let change = self.line.is_success().then(|| changed_figure(request)).flatten();
                let refusal = |change| format!("{path}, line {line}: the run cannot go on, since {change}; {ADVICE}");
                return change.map_or(Ok(()), |change| Err(refusal(change).into()));
            }
            _ => {}
        }
        Err(format!(
            "{path}, line {line}: this is not the result of request {line} with this model, precision and settings, so \
             the run cannot go on from here; {ADVICE}"
        )
        .into())
    }

    fn close(self) -> Result<u64, Error> {
        if !self.audit.replayed_alike() {
            let problem = "it was begun with another model, since its first requests now get other answers";
            return Err(self.file.error(format_args!("{problem}; {ADVICE}")));
        }
        Ok(self.whole_bytes)
    }
}
